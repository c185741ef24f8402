"""Store an evaluation's rows in SQLite, so that a killed process neither loses nor repeats one."""

import json
import sqlite3
from collections import Counter
from collections.abc import Iterator
from contextlib import closing, contextmanager
from typing import Any

from advdemo.datasets.image_directory import ImageEntry
from advdemo.errors import InputError, format_value
from advdemo.evaluation.config import EvaluationConfig
from advdemo.evaluation.jobs import CLASS_ABSENT, OK, ResultRow, list_score_columns
from advdemo.evaluation.migration import migrate_database
from advdemo.evaluation.model_fingerprint import is_same_model
from advdemo.outputs.directory import OVERWRITE_HINT, OutputDirectory

DATABASE_FILE = "progress.sqlite"
DATABASE_FILES = (DATABASE_FILE, f"{DATABASE_FILE}-journal")
_SCHEMA = """
    PRAGMA locking_mode = EXCLUSIVE;
    BEGIN;
    CREATE TABLE IF NOT EXISTS plan (identity TEXT);
    CREATE TABLE IF NOT EXISTS status AS SELECT 0 AS is_finished;
    -- The columns are the fields of ResultRow, in order.
    CREATE TABLE IF NOT EXISTS outcomes (
        image TEXT, version TEXT, setting INTEGER, row TEXT, overlaps TEXT,
        PRIMARY KEY (image, version, setting)
    );
    -- The rows of a changed or removed image stay in `outcomes`, in case it is restored.
    CREATE TEMP TABLE present (image TEXT, version TEXT, PRIMARY KEY (image, version));
    CREATE TEMP VIEW current AS SELECT outcomes.* FROM outcomes JOIN present USING (image, version);
"""


class ResultDatabase:
    """The rows of the images that are now in the data set. Create with `open_result_database`."""

    def __init__(self, connection: sqlite3.Connection) -> None:
        self._connection = connection
        (self.row_count,) = connection.execute("SELECT count(*) FROM current").fetchone()

    def get_completed_config_indices(self, image: ImageEntry) -> set[int]:
        query = "SELECT setting FROM current WHERE image = ?"
        return {index for (index,) in self._connection.execute(query, [image.name])}

    def add_row(self, row: ResultRow) -> None:
        """Insert and commit `row`, and mark the evaluation as unfinished."""
        key = (row.image_name, row.image_version, row.config_index)
        content = (json.dumps(row.values), json.dumps(row.iou_counts))
        with self._connection:
            self._connection.execute("INSERT INTO outcomes VALUES (?, ?, ?, ?, ?)", key + content)
            self._connection.execute("UPDATE status SET is_finished = 0")
        self.row_count += 1

    def set_finished(self, is_finished: bool) -> None:
        with self._connection:
            self._connection.execute("UPDATE status SET is_finished = ?", [is_finished])

    def iterate_rows(self) -> Iterator[ResultRow]:
        """Yield the rows, sorted by image name and config index."""
        query = "SELECT * FROM current ORDER BY image, setting"
        for name, version, index, values, iou_counts in self._connection.execute(query):
            yield ResultRow(name, version, index, json.loads(values), json.loads(iou_counts))

    def count_skipped_images(self) -> dict[str, int]:
        """Return the number of images with each status other than OK."""
        statuses = {(row.image_name, row.values["status"]) for row in self.iterate_rows()}
        return dict(sorted(Counter(status for _, status in statuses if status != OK).items()))


def _is_same_identity(stored: Any, identity: dict[str, Any]) -> bool:
    """Compare two results of `compute_identity`, allowing for rounding in model fingerprints."""
    return (
        isinstance(stored, dict)
        and {**stored, "models": None} == {**identity, "models": None}
        and all(map(is_same_model, stored["models"], identity["models"]))
    )


def _is_reusable(row: ResultRow, config: EvaluationConfig) -> bool:
    """Return whether a resumed evaluation keeps `row` instead of computing it again."""
    if row.values["status"] != OK:
        # Any other error may have been transient, and is cheap to reproduce.
        return row.values["status"] == CLASS_ABSENT
    if row.values.get("code_version") != config.code_versions[row.config_index]:
        return False
    # The data set may have gained or lost its true classes, while this image never had one.
    return ("correct_before" in row.values) == ("correct_before" in list_score_columns(config))


def _delete_stale_rows(connection: sqlite3.Connection, config: EvaluationConfig) -> None:
    keys = [
        (row.image_name, row.image_version, row.config_index)
        for row in ResultDatabase(connection).iterate_rows()
        if not _is_reusable(row, config)
    ]
    connection.executemany("DELETE FROM outcomes WHERE (image, version, setting) = (?, ?, ?)", keys)


def _resume_or_restart(
    connection: sqlite3.Connection,
    output: OutputDirectory,
    identity: dict[str, Any],
    overwrite: bool,
) -> None:
    """Keep the stored evaluation if it can be resumed; otherwise clear it and store `identity`.

    Raises InputError if it has another identity and `overwrite` is False.
    """
    if stored := connection.execute("SELECT identity, is_finished FROM plan, status").fetchone():
        stored_identity, is_finished = stored
        if _is_same_identity(json.loads(stored_identity), identity):
            if not (overwrite and is_finished):
                return
        elif not overwrite:
            raise InputError(
                f"{format_value(str(output.path))} holds an evaluation with other settings, "
                f"another model or another image directory; {OVERWRITE_HINT}."
            )
    connection.execute("DELETE FROM outcomes")
    connection.execute("DELETE FROM plan")
    connection.execute("INSERT INTO plan VALUES (?)", [json.dumps(identity)])
    connection.execute("UPDATE status SET is_finished = 0")


@contextmanager
def open_result_database(
    output: OutputDirectory,
    config: EvaluationConfig,
    identity: dict[str, Any],
    images: list[ImageEntry],
    overwrite: bool,
) -> Iterator[ResultDatabase]:
    """Open the database in `output`, with the rows that are still valid for `config` and `images`.

    `overwrite` discards a finished evaluation or one of another `identity`, and never an
    unfinished one of the same. SQLite errors are raised as InputError.
    """
    path = output.path / DATABASE_FILE
    for name in DATABASE_FILES:
        output.add_entry(name)
    try:
        with closing(sqlite3.connect(path, timeout=1)) as connection:
            with connection:
                connection.executescript(_SCHEMA)
                keys = ((image.name, image.version) for image in images)
                connection.executemany("INSERT OR IGNORE INTO present VALUES (?, ?)", keys)
                migrate_database(connection, config, identity, images)
                _resume_or_restart(connection, output, identity, overwrite)
                _delete_stale_rows(connection, config)
            yield ResultDatabase(connection)
    except sqlite3.Error as error:
        raise InputError(
            f"Cannot use {format_value(str(path))} ({error}); the saved rows are kept, "
            "so fix that and run the same command again."
        ) from None
