"""Score a directory of submitted adversarial images, giving one table."""

import os
from collections.abc import Callable
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import Any

from advdemo.core.budget_checks import BEFORE_ROUNDING, BudgetViolationError
from advdemo.core.sample import Sample
from advdemo.datasets.image_directory import get_relative_name, list_files
from advdemo.errors import InputError, format_value, summarize_exception
from advdemo.imaging.io import ImageSource
from advdemo.outputs.directory import read_manifest
from advdemo.reporting.verdict import format_summary, format_verdict, list_remarks
from advdemo.runner.attack_run import ProgressCallback
from advdemo.runner.config import AttackConfig
from advdemo.runner.problem_builder import build_problem
from advdemo.runner.scoring import open_if_npy, score_image
from advdemo.storage.archive_reader import read_submission
from advdemo.storage.archive_writer import reserve_file
from advdemo.storage.tables import format_text_table, to_csv

_LEADING_COLUMNS = ("submission", "status", "fooled")
_TRAILING_COLUMNS = ("outcome", "verdict", "note")
_UNMEASURABLE_METRICS = ("gradient_calls", "queries", "seconds")


def get_table_path(output_path: Path) -> Path:
    """Return `output_path` if it ends in .csv, and otherwise scores.csv in that directory."""
    return output_path if output_path.suffix.lower() == ".csv" else output_path / "scores.csv"


@dataclass(frozen=True, repr=False)
class Grades:
    """The result of `advdemo.score` on a directory of submissions.

    Attributes:
        rows: One dict per submission, sorted by path, all with the same keys: `submission` (the
            relative path), `status` ("ok", "undone by rounding", "exceeds epsilon" or "refused"),
            `fooled`, the metrics (None for a rejected submission), `outcome` (a short summary),
            `verdict`, and `note` (remarks, or the reason for rejection).
        is_complete: False if `progress` stopped the grading before the last submission.
    """

    rows: list[dict[str, Any]]
    is_complete: bool

    def save(self, path: str | os.PathLike[str], *, overwrite: bool = False) -> Path:
        """Write `rows` to `path` if it ends in .csv, or else to `path`/scores.csv.

        Returns the file's path. Raises InputError if the file exists and `overwrite` is False, or
        if it was edited or not written by advdemo.
        """
        table_path = get_table_path(Path(path))
        with reserve_file(table_path, overwrite) as write_file:
            write_file(to_csv(self.rows))
        return table_path

    def __repr__(self) -> str:
        table = [
            {name: str(row[name]) for name in (*_LEADING_COLUMNS, "outcome")}
            # A file name can contain line breaks and terminal escape sequences.
            | {"submission": repr(row["submission"])[1:-1]}
            for row in self.rows
        ]
        return format_text_table(table) if table else "<No grades>"


def _list_submissions(directory: Path, inputs: tuple[Path, ...]) -> list[Path]:
    """Return the sorted files under `directory`, except `inputs` and CSV files.

    A saved result contributes only its adversarial.png. Raises InputError if there are none.
    """
    saved_images = (
        path
        for path in directory.rglob("adversarial.png")
        if path.is_file() and any(entry.name == path.name for entry in read_manifest(path.parent))
    )
    excluded = set(inputs) - {directory, *directory.parents}
    submissions = [
        file
        for file in {*list_files(directory), *saved_images}
        if excluded.isdisjoint((file.resolve(), *file.parents)) and file.suffix.lower() != ".csv"
    ]
    if not submissions:
        raise InputError(
            f"{format_value(directory.name)} contains no submissions; pass another directory."
        )
    return sorted(submissions)


def _find_original(submission: Path, originals: list[Path]) -> Path:
    """Return the original with the longest stem that ends the submission's, at a word boundary.

    For example, alice_cat.png matches cat.jpg. Raises InputError unless exactly one matches.
    """
    stem = submission.stem.casefold()
    matches = []
    for original in originals:
        ending = original.stem.casefold()
        if stem.endswith(ending) and not stem.removesuffix(ending)[-1:].isalnum():
            matches.append(original)
    max_length = max((len(match.stem) for match in matches), default=0)
    matches = [match for match in matches if len(match.stem) == max_length]
    if len(matches) != 1:
        subject = "Several originals have" if matches else "No original has"
        raise InputError(f"{subject} this name; end it with the name of exactly one.")
    return matches[0]


def _score_submission(
    sample: Sample, submission: Path, config: AttackConfig, original: ImageSource
) -> dict[str, Any]:
    """Return the submission's row of the table, without the `submission` column."""
    record = score_image(sample, read_submission(submission), config, original)
    metrics = {k: v for k, v in record.metrics.items() if k not in _UNMEASURABLE_METRICS}
    is_undone = metrics.get(BEFORE_ROUNDING) and not record.succeeded
    return {
        **metrics,
        "status": "undone by rounding" if is_undone else "ok",
        "fooled": record.succeeded,
        "outcome": format_summary(record),
        "verdict": format_verdict(record),
        "note": " ".join(list_remarks(record)[1:]),
    }


def _build_rejection_row(error: Exception) -> dict[str, Any]:
    status = "exceeds epsilon" if isinstance(error, BudgetViolationError) else "refused"
    note = str(error) if isinstance(error, InputError) else summarize_exception(error)
    return {"status": status, "fooled": False, "outcome": "", "verdict": "", "note": note}


def grade_submissions(
    original: ImageSource,
    directory: Path,
    predict: Callable[[ImageSource], Sample],
    config: AttackConfig,
    inputs: tuple[Path, ...],
    progress: ProgressCallback | None,
) -> Grades:
    """Score each submission under `directory`, except the paths in `inputs`.

    `original` is one image, or a directory of images that the submissions are named after. An
    invalid submission gets a row with the reason; an invalid `config` raises InputError.
    """
    directory = directory.resolve()
    submissions = _list_submissions(directory, inputs)
    originals = []
    if isinstance(original, str | os.PathLike) and Path(original).is_dir():
        originals = sorted(set(list_files(Path(original).resolve())) - set(submissions))
        if not originals:
            raise InputError(
                f"{format_value(str(original))} contains no originals; "
                "keep them in a directory separate from the submissions."
            )

    @lru_cache(8)
    def load_original(path: Path | None) -> tuple[Sample, ImageSource]:
        source = open_if_npy(path) if path else original
        return predict(source), source

    # Validate `config` first, so that an error in it is not recorded against every submission.
    if originals:
        config.resolve_for_model(load_original(originals[0])[0].model)
    else:
        build_problem(load_original(None)[0], config)
    rows = []
    for file in submissions:
        try:
            sample, source = load_original(_find_original(file, originals) if originals else None)
            row = _score_submission(sample, file, config, source)
        except Exception as error:  # An invalid submission affects only its row.
            row = _build_rejection_row(error)
        rows.append({"submission": get_relative_name(directory, file), **row})
        if progress and progress(len(rows), len(submissions)) is True:
            break
    metric_names = (name for row in rows for name in row if name not in _TRAILING_COLUMNS)
    columns = dict.fromkeys([*_LEADING_COLUMNS, *metric_names, *_TRAILING_COLUMNS])
    return Grades(
        rows=[{name: row.get(name) for name in columns} for row in rows],
        is_complete=len(rows) == len(submissions),
    )
