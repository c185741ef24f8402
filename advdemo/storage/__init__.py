"""Reading and writing saved results, and formatting tables."""
