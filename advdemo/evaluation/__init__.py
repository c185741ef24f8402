"""Evaluation of attacks over a data set, and grading of submissions."""
