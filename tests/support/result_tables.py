"""Read the CSV files of an evaluation."""

import csv


def read_rows(path, exclude=("seconds",)):
    """Return the rows as dicts of strings, without the columns in `exclude`."""
    with path.open(encoding="utf-8-sig", newline="") as file:
        return [{k: v for k, v in row.items() if k not in exclude} for row in csv.DictReader(file)]
