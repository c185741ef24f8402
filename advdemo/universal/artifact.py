"""A learned perturbation with its report. docs/stickers.md describes the file format."""

import os
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal, Self

import numpy as np
from pydantic import BaseModel, ConfigDict, Field, ValidationError

from advdemo.core.universal_perturbations import (
    PERTURBATION_TYPES,
    UniversalNoise,
    UniversalPatch,
    UniversalPerturbation,
)
from advdemo.errors import InputError, format_value, match_name
from advdemo.imaging.io import MAX_WORKING_PIXELS, Pixels, to_png
from advdemo.outputs.manifest import LEARNED_KIND
from advdemo.paths import BUNDLED_PERTURBATIONS
from advdemo.storage.archive_reader import ArchiveReader, build_corrupt_file_error
from advdemo.storage.archive_writer import add_report, write_files
from advdemo.storage.tables import format_text_table
from advdemo.universal.config import APPLY_METHODS, ATTACK_OPTIONS, UNUSED_OPTIONS, TrainingConfig
from advdemo.universal.print_export import write_printable
from advdemo.utils.formatting import format_count, format_percent

REPORT_FILE = "learned.json"
CHECKPOINT_FILE = "progress.safetensors"
TrainingStopReason = Literal["finished", "stopped", "not-finite"]


class ValidationMetrics(BaseModel):
    """Mean metrics on the validation split, of the learned perturbation and of a random one."""

    learned: dict[str, float]
    control: dict[str, float]


class TrainingReport(BaseModel):
    """The content of learned.json. The field names are its keys.

    Attributes:
        recipe: The model and goal options.
        course: The training options.
        steps: The number of optimizer steps taken.
        ending: Why training ended.
        learned_from: The number of training images.
        skipped: The number of skipped images, by reason.
        held_back: The names of the validation images.
        control: A description of the random baseline.
        outcomes: The validation metrics, by condition.
        files: The SHA-256 digest of the perturbation's PNG, by file name.
    """

    model_config = ConfigDict(allow_inf_nan=False)

    format: Literal[1] = 1
    recipe: dict[str, Any]
    course: TrainingConfig
    steps: int
    ending: TrainingStopReason
    learned_from: int
    skipped: dict[str, int]
    held_back: list[str]
    control: str
    outcomes: dict[str, ValidationMetrics] = Field(min_length=1)
    files: dict[str, str] = Field(default={}, exclude=True)


def format_metric(name: str, value: float) -> str:
    """Format a mean metric as a percentage, or with two decimals if it is the count `invented`."""
    return f"{value:.2f}" if name == "invented" else format_percent(value)


def list_bundled_names() -> list[str]:
    """Return the sorted names of the perturbations that ship with the package."""
    return sorted(path.parent.name for path in BUNDLED_PERTURBATIONS.glob(f"*/{REPORT_FILE}"))


def _resolve_path(name_or_path: str | os.PathLike[str]) -> Path:
    """Return the directory or zip of a saved perturbation, or raise InputError.

    A local one takes precedence over a bundled one of the same name.
    """
    path = Path(name_or_path)
    file_names = (REPORT_FILE, UniversalPatch.file_name, UniversalNoise.file_name)
    if path.name in file_names and (path.parent / REPORT_FILE).is_file():
        return path.parent
    if (path / REPORT_FILE).is_file() or (path.suffix.lower() == ".zip" and path.is_file()):
        return path
    bundled_names = list_bundled_names()
    if path.name == name_or_path and (path.name in bundled_names or not path.exists()):
        return BUNDLED_PERTURBATIONS / match_name(path.name, bundled_names, "perturbation")
    raise InputError(
        f"{format_value(str(path))} contains no {REPORT_FILE}; pass an output directory of `learn`."
    )


@dataclass(frozen=True, eq=False, repr=False)
class LearnedPerturbation:
    """A universal patch or noise pattern, from `advdemo.learn` or `advdemo.load_learned`.

    Pass it to `advdemo.apply` to use it on other images.

    Attributes:
        perturbation: The patch or noise, with its values as a tensor.
        report: The training options and validation metrics; see `TrainingReport`.
        bundled_as: Its name if it ships with the package, otherwise None.
    """

    perturbation: UniversalPerturbation
    report: TrainingReport
    bundled_as: str | None = None

    @classmethod
    def load(cls, name_or_path: str | os.PathLike[str]) -> Self:
        """Load a perturbation from a directory, a zip or a bundled name.

        Raises InputError if it is missing, corrupt or in a newer format.
        """
        path = _resolve_path(name_or_path)
        try:
            content = ArchiveReader(path, report_name=REPORT_FILE).read_bytes(REPORT_FILE)
            report = TrainingReport.model_validate_json(content)
        except ValidationError as error:
            if error.errors()[0]["loc"] == ("format",):
                raise InputError(
                    f"{format_value(str(path))} is from a newer advdemo; upgrade to open it."
                ) from None
            raise build_corrupt_file_error(REPORT_FILE) from None
        perturbation_type = PERTURBATION_TYPES[report.course.method]
        archive = ArchiveReader(path, report.files, REPORT_FILE)
        image = archive.read_image(perturbation_type.file_name, MAX_WORKING_PIXELS)
        return cls(
            perturbation=perturbation_type.from_pixels(np.array(image.convert("RGB"))),
            report=report,
            bundled_as=path.name if path.parent == BUNDLED_PERTURBATIONS else None,
        )

    @property
    def pixels(self) -> Pixels:
        """The uint8 image: a patch as (H, W, 4) RGBA, or 128 plus the noise as (H, W, 3)."""
        return self.perturbation.pixels

    @property
    def options(self) -> dict[str, Any]:
        """The attack options that apply it with the model and goal that it was trained for."""
        options = {name: self.report.recipe.get(name) for name in ATTACK_OPTIONS}
        if isinstance(self.perturbation, UniversalNoise):
            options["epsilon"] = int(self.perturbation.levels.abs().max())
        return {**options, "method": APPLY_METHODS[self.report.course.method]}

    @property
    def summary(self) -> str:
        """The image and step counts as text, then a table of the validation metrics."""
        report = self.report
        rows = [
            {"": title, **{name: format_metric(name, value) for name, value in metrics.items()}}
            for condition, outcome in report.outcomes.items()
            for title, metrics in (
                (condition, outcome.learned),
                (f"  {report.control}", outcome.control),
            )
        ]
        images = format_count(report.learned_from, "photo", "photos")
        sentences = [
            f"Learned on {images} in {format_count(report.steps, 'step', 'steps')}.",
            *(f"Skipped {count:,}: {reason}." for reason, count in report.skipped.items()),
            f"On the {len(report.held_back):,} held back:",
        ]
        return "\n".join([" ".join(sentences), format_text_table(rows)])

    def to_files(self) -> dict[str, bytes]:
        """Return the contents of its PNG and of learned.json, by file name."""
        files = {self.perturbation.file_name: to_png(self.pixels)}
        unused = {"course": UNUSED_OPTIONS[self.report.course.method]}
        return add_report(files, REPORT_FILE, self.report.model_dump(exclude=unused))

    def save(self, path: str | os.PathLike[str], *, overwrite: bool = False) -> Path:
        """Write it to the directory `path`, or to a zip if `path` ends in .zip; return the path.

        Raises InputError if `path` holds an earlier perturbation and `overwrite` is False, or if
        a file that advdemo did not write would be replaced.
        """
        return write_files(
            Path(path), LEARNED_KIND, self.to_files(), overwrite, keep=[CHECKPOINT_FILE]
        )

    def export(
        self, path: str | os.PathLike[str], centimetres: float = 8, *, overwrite: bool = False
    ) -> Path:
        """Write a .pdf or .png that prints the patch `centimetres` (1 to 18) wide; return the path.

        `overwrite` replaces an earlier export only. Raises InputError for noise, another suffix
        or a width out of range. Printed patches have not been tested.
        """
        if not isinstance(self.perturbation, UniversalPatch):
            raise InputError("Only a patch can be exported; this perturbation is universal noise.")
        return write_printable(self.perturbation, Path(path), centimetres, overwrite)

    def __repr__(self) -> str:
        return self.summary
