"""Verdicts, the JSON report, and commands that reproduce a result."""
