"""Formatting rows as CSV or as an aligned text table."""

import csv
import io
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

TableRow = Mapping[str, Any]
# Without a byte order mark, Excel misreads non-ASCII text.
UTF8_BOM = "\ufeff".encode()
_FORMULA_PREFIXES = ("=", "+", "-", "@")


def _escape_formula(value: object) -> object:
    """Prefix an apostrophe to a string that a spreadsheet would evaluate as a formula."""
    is_formula = isinstance(value, str) and value.lstrip().startswith(_FORMULA_PREFIXES)
    return f"'{value}" if is_formula else value


def format_csv_line(values: Iterable[object]) -> bytes:
    """Return one UTF-8 CSV line, with spreadsheet formulas escaped."""
    line = io.StringIO()
    csv.writer(line).writerow(map(_escape_formula, values))
    return line.getvalue().encode(errors="backslashreplace")


def list_nonempty_columns(rows: Iterable[TableRow]) -> list[str]:
    """Return the keys whose value is not None in at least one row, in order of appearance."""
    rows = list(rows)
    names = dict.fromkeys(name for row in rows for name in row)
    return [name for name in names if any(row.get(name) is not None for row in rows)]


def to_csv(rows: Sequence[TableRow]) -> bytes:
    """Return a UTF-8 CSV file with a byte order mark and a header, omitting empty columns."""
    columns = list_nonempty_columns(rows)
    lines = (format_csv_line(map(row.get, columns)) for row in rows)
    return b"".join([UTF8_BOM, format_csv_line(columns), *lines])


def format_text_table(rows: Sequence[Mapping[str, str | None]]) -> str:
    """Return a table with a header, its first column left-aligned and the others right-aligned."""
    columns = list_nonempty_columns(rows)
    lines = [columns, *([row.get(name) or "" for name in columns] for row in rows)]
    first_width, *widths = (max(map(len, cells)) for cells in zip(*lines, strict=True))
    return "\n".join(
        "  ".join([first_cell.ljust(first_width), *map(str.rjust, cells, widths)]).rstrip()
        for first_cell, *cells in lines
    )
