"""Infer the manifest of a directory that has none: output of 0.1.0 or 0.2.0, or an extracted zip.

Each `_find_*_files` function returns the expected SHA-256 of each file of one kind of output.
"""

import csv
import io
import json
import sqlite3
from collections.abc import Iterator
from contextlib import closing, suppress
from pathlib import Path
from typing import Any

from advdemo.outputs.manifest import (
    APPLIED_KIND,
    EVALUATION_KIND,
    LEARNED_KIND,
    RESULT_KIND,
    SURVIVAL_KIND,
    DiskOrZipPath,
    ManifestEntry,
    hash_file,
    is_inside_directory,
)

Digests = dict[str, str | None]
_EVALUATION_REPORTS = ("results.csv", "summary.csv", "plots.png")


def _read_text(path: DiskOrZipPath) -> str:
    """Return the file's content as UTF-8 text, or "" if it does not exist."""
    return path.read_bytes().decode("utf-8-sig", "replace") if path.is_file() else ""


def _read_csv_rows(path: DiskOrZipPath) -> list[dict[str, str]]:
    """Return the CSV's rows, without a last line that a kill truncated."""
    complete_lines = _read_text(path).rpartition("\n")[0]
    return list(csv.DictReader(io.StringIO(complete_lines, newline="")))


def _read_report(path: DiskOrZipPath, *required_keys: str) -> dict[str, Any]:
    """Return a JSON report, or {} if it is missing, invalid or lacks one of `required_keys`."""
    with suppress(ValueError, RecursionError):
        report = json.loads(_read_text(path))
        if isinstance(report, dict) and report.keys() >= {"format", *required_keys}:
            return report
    return {}


def _hash_files(directory: DiskOrZipPath, *names: str) -> Digests:
    """Return the SHA-256 of each of `names` that exists in `directory`."""
    return {name: digest for name in names if (digest := hash_file(directory / name))}


def _get_report_digests(
    directory: DiskOrZipPath, report: dict[str, Any], *default_names: str
) -> Digests:
    """Return the digests that `report` lists; if it lists none, hash the files `default_names`."""
    digests = report.get("files")
    return digests if isinstance(digests, dict) else _hash_files(directory, *default_names)


def _find_result_files(directory: DiskOrZipPath) -> Digests:
    """Return the digests of the files that `attack` or `predict` saved in `directory`."""
    digests: Digests = {}
    if report := _read_report(directory / "report.json", "recipe", "metrics", "history"):
        names = ["original.png", "adversarial.png", "perturbation.png", "figure.png"]
        if report.get("ground_truth"):
            names.append("labels.png")
        if isinstance(report["history"], list) and len(report["history"]) > 1:
            names.append("steps.png")
        digests |= _get_report_digests(directory, report, *names) | _hash_files(
            directory, "report.json"
        )
    if report := _read_report(directory / "prediction.json", "model", "classes"):
        digests |= _get_report_digests(
            directory, report, "original.png", "figure.png", "prediction.png"
        )
        digests |= _hash_files(directory, "prediction.json")
    return digests


def _find_survival_files(directory: DiskOrZipPath) -> Digests:
    """Return the digests of the files that `survive` saved in `directory`."""
    header = _read_text(directory / "survival.csv").partition("\n")[0]
    if header.startswith("treatment,") and ",clean_kept" in header:
        return _hash_files(directory, "survival.csv", "survival.png")
    return {}


def _find_learned_files(directory: DiskOrZipPath) -> Digests:
    """Return the digests of the files that `learn` saved in `directory`."""
    # The checkpoint's reader rejects another program's file before anything replaces it.
    digests = _hash_files(directory, "progress.safetensors")
    if report := _read_report(directory / "learned.json", "course", "files"):
        digests |= _get_report_digests(directory, report) | _hash_files(directory, "learned.json")
    return digests


def _find_applied_files(directory: DiskOrZipPath) -> Digests:
    """Return the digests of the files that `apply` saved in `directory`."""
    if not (report := _read_report(directory / "applied.json", "recipe", "files")):
        return {}
    rows = _read_csv_rows(directory / "scores.csv")
    digests: Digests = {row["file"]: row["sha256"] for row in rows if row.get("sha256")}
    digests |= _get_report_digests(directory, report, "scores.csv", "clip.mp4")
    return digests | _hash_files(directory, "applied.json")


def _is_table_unedited(path: Path, database_rows: list[dict[str, Any]]) -> bool:
    """Return whether every row of results.csv equals a row of the database."""
    if not (rows := _read_csv_rows(path)):
        return True
    expected_rows = {
        tuple("" if row.get(name) is None else str(row[name]).lstrip("'") for name in rows[0])
        for row in database_rows
    }
    return all(tuple(str(v).lstrip("'") for v in row.values()) in expected_rows for row in rows)


def _find_evaluation_files(directory: DiskOrZipPath) -> Digests:
    """Return the digests of the files that `evaluate` saved, except an edited results.csv."""
    if not isinstance(directory, Path) or not (directory / "progress.sqlite").is_file():
        return {}
    with closing(sqlite3.connect(directory / "progress.sqlite", timeout=1)) as database:
        rows = [json.loads(row) for (row,) in database.execute("SELECT row FROM outcomes")]
        digests = _hash_files(directory, *_EVALUATION_REPORTS)
        if database.execute("SELECT 1 FROM sqlite_master WHERE name = 'written'").fetchone():
            digests.update(database.execute("SELECT name, digest FROM written"))
    if not _is_table_unedited(directory / "results.csv", rows):
        del digests["results.csv"]
    return digests | {"progress.sqlite": None, "progress.sqlite-journal": None}


def _find_copied_evaluation_files(directory: DiskOrZipPath) -> Digests:
    """Return the digests of an evaluation's files, recognised by their names alone.

    They are then not read as images. No command replaces this kind.
    """
    digests = _hash_files(directory, *_EVALUATION_REPORTS)
    if (directory / "progress.sqlite").is_file():
        return digests | {"progress.sqlite": None}
    return digests if len(digests) == len(_EVALUATION_REPORTS) else {}


_FILE_FINDERS = {
    RESULT_KIND: _find_result_files,
    SURVIVAL_KIND: _find_survival_files,
    LEARNED_KIND: _find_learned_files,
    APPLIED_KIND: _find_applied_files,
    EVALUATION_KIND: _find_evaluation_files,
    "copy": _find_copied_evaluation_files,
}


def infer_manifest(directory: DiskOrZipPath) -> Iterator[ManifestEntry]:
    """Yield entries for the files that the reports and the database in `directory` account for."""
    for kind, find_files in _FILE_FINDERS.items():
        with suppress(sqlite3.Error, csv.Error, KeyError):
            for name, digest in find_files(directory).items():
                if is_inside_directory(name):
                    yield ManifestEntry(name, kind, digest)
