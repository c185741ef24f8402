"""Read each image's true class from a CSV file or a similar text table."""

import csv
import io
import logging
import re
import statistics
import unicodedata
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable
from contextlib import suppress
from itertools import islice
from pathlib import Path, PurePosixPath
from typing import NamedTuple

from bs4 import UnicodeDammit

from advdemo.errors import InputError, format_value
from advdemo.imaging.io import read_file
from advdemo.models.class_names import ClassNames

_DELIMITERS = "\t;|, "
"""In order of preference: cells often contain the later ones."""
_SNIFFED_LINE_COUNT = 10
_CLASS_HEADING = re.compile(
    r"(true)?(label|class|category)(name)?s?|(ground)?truth|target|synset|wnid|predictionstring"
)
_ROW_INDEX_HEADINGS = ("index", "idx", "row", "unnamed:0")
_PREDICTION_HEADING = re.compile(
    r"predict|confidence|probabilit|(?<![a-z])(pred|conf|prob|score)s?(?![a-z])", re.IGNORECASE
)
_IMAGENET_BOXES = re.compile(r"(n\d{8})( \d+){4}( \1( \d+){4})*")
_SAVE_AS_UTF8 = "the file is not in UTF-8; save it as CSV UTF-8."


class _CsvRow(NamedTuple):
    line_number: int
    cells: list[str]

    def get_cell(self, column: int) -> str:
        return self.cells[column] if column < len(self.cells) else ""


def _normalize_path(text: str) -> str:
    """Return `text` in Unicode NFKC form, with forward slashes."""
    return unicodedata.normalize("NFKC", text).replace("\\", "/")


def _fold_path(text: str) -> str:
    """Return a lookup key that ignores letter case, and a number's leading zeros.

    Spreadsheets turn 007 into 7.
    """
    path = _normalize_path(text).casefold()
    return (path.lstrip("0") or "0") if path.isdigit() else path


class _ImageIndex:
    """Finds images by their path or any tail of it, with or without the file suffix."""

    def __init__(self, names: Collection[str]) -> None:
        self._look_up_exact = self._build_lookup(names, _normalize_path)
        self._look_up_folded = self._build_lookup(names, _fold_path)

    @staticmethod
    def _build_lookup(
        names: Collection[str], to_key: Callable[[str], str]
    ) -> Callable[[str], set[str]]:
        """Return a function from a cell to the matching image `names`, compared by `to_key`."""
        by_path: dict[str, set[str]] = defaultdict(set)
        by_tail: dict[str, set[str]] = defaultdict(set)
        for name in names:
            by_path[to_key(name)].add(name)
            for parts in (PurePosixPath(name).parts, PurePosixPath(name).with_suffix("").parts):
                for start in range(len(parts)):
                    by_tail[to_key("/".join(parts[start:]))].add(name)

        def look_up(cell: str) -> set[str]:
            key = to_key(cell)
            matches = by_path.get(key) or by_tail.get(key)
            # A longer path must end with an image's whole path: train/1.png is not val/1.png.
            while not matches and (key := key.partition("/")[2]):
                matches = by_path.get(key)
            return matches or set()

        return look_up

    def find_matches(self, cell: str) -> set[str]:
        """Return the images that `cell` names. A match in the same letter case takes precedence."""
        return self._look_up_exact(cell) or self._look_up_folded(cell)


def _sniff_delimiter(data_lines: Iterable[str]) -> str:
    """Return the delimiter of most of the first lines, sniffed singly as rows may be ragged."""
    sniffer = csv.Sniffer()
    sniffer.preferred = list(_DELIMITERS)
    delimiters = []
    for line in islice(data_lines, _SNIFFED_LINE_COUNT):
        with suppress(csv.Error):
            delimiters.append(sniffer.sniff(line[:1000].strip(), _DELIMITERS).delimiter)
    return statistics.mode(delimiters or ",")


def _parse_rows(text: str, images: _ImageIndex) -> list[_CsvRow]:
    """Split `text` into its non-empty rows."""
    lines = io.StringIO(text, newline="").readlines()
    delimiter = _sniff_delimiter(line for line in lines if _mentions_image(line, images))
    reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True, strict=True)
    rows, line_number = [], 1
    try:
        for cells in reader:
            if delimiter == " ":
                cells = [*cells[:1], " ".join(cells[1:])]
            rows.append(_CsvRow(line_number, [cell.strip() for cell in cells]))
            line_number = reader.line_num + 1
    except csv.Error as error:
        raise InputError(
            f"Line {line_number} has an unclosed or misplaced quote ({error}); correct it."
        ) from None
    return [row for row in rows if any(row.cells)]


def _mentions_image(line: str, images: _ImageIndex) -> bool:
    """Return whether a line names an image, when split at any of the possible delimiters."""
    cells = [*re.split(r'[\t;|,"]', line), line.partition(" ")[0]]
    return any(images.find_matches(cell.strip()) for cell in cells)


def _find_image_column(rows: list[_CsvRow], images: _ImageIndex) -> int | None:
    """Return the column that names the most images, or None if no row names one."""
    cells_by_column = defaultdict(set)
    for row in rows:
        for column, cell in enumerate(row.cells):
            if len(row.cells) > 1 and images.find_matches(cell):
                cells_by_column[column].add(cell)

    def rank_column(column: int) -> tuple[bool, bool, bool, int]:
        # Row and class indices can pass for file names such as 1.png.
        cells = cells_by_column[column]
        has_names = not all(map(str.isdigit, cells))
        is_class = any(_is_class_column(row, column) for row in rows[:_SNIFFED_LINE_COUNT])
        return has_names, not is_class, not _is_row_index(rows[0], column), len(cells)

    return max(sorted(cells_by_column), key=rank_column, default=None)


def _get_heading(header: _CsvRow, column: int) -> str:
    """Return the column's heading in lower case, without spaces, `_`, `#` or `-`."""
    return re.sub(r"[\s_#-]", "", header.get_cell(column)).lower()


def _is_class_column(header: _CsvRow, column: int) -> bool:
    return bool(_CLASS_HEADING.fullmatch(_get_heading(header, column)))


def _is_row_index(header: _CsvRow, column: int) -> bool:
    """Return whether the heading is that of a row index, which pandas leaves empty."""
    is_pandas_index = column == 0 and header.cells[:1] == [""]
    return is_pandas_index or _get_heading(header, column) in _ROW_INDEX_HEADINGS


def _get_class_text(row: _CsvRow, column: int) -> str:
    """Return the cell, without the boxes that follow a WordNet id in ImageNet's tables."""
    cell = row.get_cell(column)
    return boxes[1] if (boxes := _IMAGENET_BOXES.fullmatch(cell)) else cell


def _find_class_column(
    header: _CsvRow, rows: list[_CsvRow], image_column: int, classes: ClassNames
) -> int:
    """Return the column with a class heading, else the only other, else the one of class names."""
    column_count = max(len(row.cells) for row in (header, *rows))
    texts = {
        column: {_get_class_text(row, column) for row in rows} - {""}
        for column in range(column_count)
        if column != image_column
    }
    if headed_columns := [column for column in texts if _is_class_column(header, column)]:
        candidates = [column for column in headed_columns if texts[column]]
        if not candidates:
            raise InputError(f"Column {headed_columns[0] + 1} is empty; fill in the classes.")
    else:
        other_columns = [
            column
            for column in texts
            if texts[column]
            and not _is_row_index(header, column)
            and _get_heading(header, column) != "id"
        ]
        candidates = [
            column
            for column in other_columns
            if not _PREDICTION_HEADING.search(header.get_cell(column))
            and (len(other_columns) == 1 or all(map(classes.is_name, texts[column])))
        ]
        if not candidates:
            raise InputError("Cannot tell which column holds the classes; name it 'label'.")
    readable = [column for column in candidates if any(map(classes.find_name, texts[column]))]
    first, *others = readable or candidates[:1]
    for other in others:
        pairs = {(_get_class_text(row, first), _get_class_text(row, other)) for row in rows}
        if any(classes.find_name(left) != classes.find_name(right) for left, right in pairs):
            raise InputError(
                f"Columns {first + 1} and {other + 1} could each be the class; "
                "name one of them 'label', and the other something else."
            )
    return first


def _find_header(rows_above: list[_CsvRow]) -> _CsvRow:
    """Return the last row above the data that has a class heading, else the last one above it."""
    for row in reversed(rows_above):
        if any(_is_class_column(row, column) for column in range(len(row.cells))):
            return row
    return rows_above[-1] if rows_above else _CsvRow(0, [])


def _parse_table(
    text: str, is_unicode: bool, names: Collection[str], classes: ClassNames
) -> dict[str, str]:
    """Return the true class of each of the image `names` that the table `text` lists.

    `is_unicode` is False if the file was decoded as Windows-1252, which may be wrong.
    """
    if "\0" in text:
        raise InputError("It is not a text table; save it as CSV UTF-8.")
    images = _ImageIndex(names)
    all_rows = _parse_rows(text, images)
    image_column = _find_image_column(all_rows, images)
    if image_column is None:
        if not is_unicode:
            raise InputError(f"No row names an image, and {_SAVE_AS_UTF8}")
        raise InputError("No row names an image and its class; save it as CSV, with both columns.")
    rows = [row for row in all_rows if images.find_matches(row.get_cell(image_column))]
    rows_above = all_rows[: all_rows.index(rows[0])]
    class_column = _find_class_column(_find_header(rows_above), rows, image_column, classes)
    classes.check_zero_based({_get_class_text(row, class_column) for row in all_rows})

    true_classes: dict[str, str] = {}
    for row in all_rows:
        image_text, class_text = row.get_cell(image_column), _get_class_text(row, class_column)
        matches = sorted(images.find_matches(image_text))
        try:
            if not is_unicode and not _is_decoded_correctly(
                image_text, matches, class_text, classes
            ):
                raise InputError(f"It cannot be read, as {_SAVE_AS_UTF8}")
            if not matches or not class_text:
                continue
            name, *other_names = matches
            if other_names:
                raise InputError(
                    f"It matches both {format_value(name)} and {format_value(other_names[0])}; "
                    "give the exact path."
                )
            true_class = classes[class_text]
            if true_classes.setdefault(name, true_class) != true_class:
                raise InputError(
                    f"{format_value(name)} is {true_classes[name]} in an earlier line; keep one."
                )
        except InputError as error:
            raise InputError(f"Line {row.line_number}: {error}") from None
    if unmatched_count := len(all_rows) - len(rows_above) - len(rows):
        logging.warning("Table lines that name no image in the directory: %d.", unmatched_count)
    return true_classes


def _is_decoded_correctly(
    image_text: str, matches: list[str], class_text: str, classes: ClassNames
) -> bool:
    """Return False if non-ASCII text matches nothing, as happens when the code page is wrong."""
    if matches:
        return class_text.isascii() or classes.find_name(class_text) is not None
    is_data_row = (
        bool(PurePosixPath(image_text).suffix) or classes.find_name(class_text) is not None
    )
    return image_text.isascii() or not is_data_row


def read_label_csv(path: Path, names: Collection[str], classes: ClassNames) -> dict[str, str]:
    """Return the true class of each of the image `names` that the table at `path` lists.

    The file is in UTF-8, UTF-16 with a byte-order mark, or Windows-1252.
    Raises InputError, with the line or column, if the table is malformed or ambiguous.
    """
    decoded = UnicodeDammit(read_file(path), user_encodings=["utf-8", "windows-1252"])
    is_unicode = (decoded.original_encoding or "utf").startswith("utf")
    try:
        return _parse_table(decoded.unicode_markup or "", is_unicode, names, classes)
    except InputError as error:
        raise InputError(f"{format_value(path.name)}: {error}") from None
