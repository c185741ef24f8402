"""The examples and the lessons."""
