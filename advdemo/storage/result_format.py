"""Serialising and reopening results. docs/results.md describes the format."""

import json
import operator
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

import numpy as np
from pydantic import BaseModel, Field, ValidationError

from advdemo.core.budget_checks import BEFORE_RESIZING, BEFORE_ROUNDING
from advdemo.core.oracle import GradientFailure
from advdemo.core.sample import Sample
from advdemo.datasets.label_images import MODEL_INDICES, LabelFile, encode_labels
from advdemo.errors import InputError
from advdemo.imaging.io import MAX_WORKING_PIXELS, Pixels, read_image, to_png
from advdemo.models.model import Model
from advdemo.reporting.json_report import REPORT_FORMAT, build_report
from advdemo.runner.config import AttackConfig
from advdemo.runner.defence_evaluation import add_defended_score
from advdemo.runner.preprocessing import load_sample
from advdemo.runner.problem_builder import is_within_budget
from advdemo.runner.record import MAX_SNAPSHOTS, AttackRecord, LazySnapshot, StopReason
from advdemo.storage.archive_reader import ArchiveReader, build_corrupt_file_error
from advdemo.storage.archive_writer import add_report
from advdemo.visualization import render

ModelCaller = Callable[..., Any]
"""Calls a function that runs the model. A server does that on its model thread."""

_COST_METRICS = (
    "gradient_calls",
    "queries",
    "tries_kept",
    "seconds",
    BEFORE_ROUNDING,
    BEFORE_RESIZING,
)


def serialize_result(result: AttackRecord) -> dict[str, bytes]:
    """Return every file of a saved result by name, including the rendered figures."""
    # matplotlib is slow to import, and reading a result does not need it.
    from advdemo.visualization.figures import render_result_figure

    figure_files = {
        "perturbation.png": to_png(render.render_perturbation(result.perturbation)),
        "figure.png": render_result_figure(result),
    }
    return serialize_required_files(result, figure_files)


def serialize_required_files(
    result: AttackRecord, extra_files: dict[str, bytes] | None = None
) -> dict[str, bytes]:
    """Return by name the files needed to reopen `result`, plus `extra_files`."""
    files = {
        "original.png": to_png(result.original),
        "adversarial.png": to_png(result.adversarial),
        **(extra_files or {}),
    }
    if result.sample.ground_truth is not None:
        files["labels.png"] = to_png(encode_labels(result.sample.ground_truth, result.sample.model))
    # Differences modulo 256 compress much better than the images.
    differences = [snapshot.image - result.original for snapshot in result.history[:-1]]
    if differences:
        files["steps.png"] = to_png(np.vstack(differences))
    return add_report(files, "report.json", build_report(result))


def serialize_prediction(sample: Sample) -> dict[str, bytes]:
    """Return by name the files that `advdemo predict --out` writes."""
    from advdemo.visualization.figures import render_prediction_figure

    report = {"format": REPORT_FORMAT, "model": sample.model.name, "classes": sample.classes}
    files = {
        "original.png": to_png(sample.original),
        "figure.png": render_prediction_figure(sample),
    }
    if (labels := sample.prediction.overlay.labels) is not None:
        files["prediction.png"] = to_png(render.render_label_map(labels, sample.model))
    return add_report(files, "prediction.json", report)


class SavedStep(BaseModel, allow_inf_nan=False):
    step: int = Field(ge=0)
    loss: float | None


class SavedReport(BaseModel, allow_inf_nan=False):
    """The keys of report.json that are read back."""

    format: Literal[1]
    recipe: dict[str, Any]
    metrics: dict[str, bool | int | float]
    ending: StopReason
    obstacle: GradientFailure | None = None
    ground_truth: bool
    history: list[SavedStep] = Field(min_length=1, max_length=MAX_SNAPSHOTS + 1)
    sweep: list[dict[str, bool | int | float]] = Field(max_length=256)
    files: dict[str, str] = {}


def migrate_report(report: SavedReport) -> None:
    """Add, in place, the keys that version 0.1.0 or 0.2.0 did not write."""
    report.recipe["stop_at"] = report.history[-1].step if report.ending == "stopped" else None
    for point in report.sweep:
        point.setdefault("estimated", True)
        if "hidden" in point:
            point.setdefault("appeared", 0.0)


def read_report(path: Path) -> SavedReport:
    """Read, validate and migrate the report.json of the directory or zip at `path`.

    Raises InputError if it is missing, corrupt or in a newer format.
    """
    content = ArchiveReader(path).read_bytes("report.json")
    try:
        report = SavedReport.model_validate(json.loads(content))
    except (ValueError, RecursionError) as error:
        detail = error.errors()[0] if isinstance(error, ValidationError) else None
        if detail and detail["loc"] == ("format",) and isinstance(detail["input"], int):
            raise InputError("The result is from a newer advdemo; upgrade to open it.") from None
        raise build_corrupt_file_error("report.json") from None
    migrate_report(report)
    return report


@dataclass(frozen=True)
class SavedResult:
    """An opened result whose adversarial images have not been read yet."""

    report: SavedReport
    config: AttackConfig
    sample: Sample
    archive: ArchiveReader

    def read_step_images(self) -> list[Pixels]:
        """Return the image of each entry of `report.history`; the last is adversarial.png."""
        original = self.sample.original
        width, height = self.sample.size
        final = np.array(read_image(self.archive.read_image("adversarial.png", width * height)))
        if final.shape != original.shape:
            raise build_corrupt_file_error("adversarial.png")
        earlier_count = len(self.report.history) - 1
        if not earlier_count:
            return [final]
        strip = self.archive.read_image("steps.png", earlier_count * width * height)
        if (strip.mode, strip.size) != ("RGB", (width, earlier_count * height)):
            raise build_corrupt_file_error("steps.png")
        boxes = ((0, top, width, top + height) for top in range(0, strip.height, height))
        return [original + np.asarray(strip.crop(box)) for box in boxes] + [final]


def read_saved_result(
    path: Path, get_model: Callable[[AttackConfig], Model], call_model: ModelCaller = operator.call
) -> SavedResult:
    """Open the directory or zip at `path`, and run the model on its original image.

    `get_model` returns the model for the saved config, so the caller controls what may be loaded.
    """
    report = read_report(path)
    archive = ArchiveReader(path, report.files)
    config = AttackConfig.parse(report.recipe)
    original = archive.read_image("original.png", MAX_WORKING_PIXELS)
    labels = None
    if report.ground_truth:
        mask = archive.read_image("labels.png", original.width * original.height)
        labels = LabelFile(to_png(np.asarray(mask)), MODEL_INDICES)
    sample = call_model(load_sample, original, get_model(config), labels, config.size)
    return SavedResult(report=report, config=config, sample=sample, archive=archive)


def restore_record(
    saved: SavedResult, call_model: ModelCaller = operator.call, is_lazy: bool = False
) -> AttackRecord:
    """Rebuild the attack record by rescoring the saved images, without running the attack.

    With `is_lazy`, steps before the last are scored on first access. Raises InputError if the
    report is inconsistent or the adversarial image exceeds the budget.
    """
    report, sample = saved.report, saved.sample
    images = saved.read_step_images()
    config = saved.config.resolve_for_sample(sample)
    goal = sample.task.build_goal(sample, config)
    if not is_within_budget(images[-1], sample, config, goal):
        raise build_corrupt_file_error("adversarial.png")
    costs = {name: report.metrics[name] for name in _COST_METRICS if name in report.metrics}
    sweep_keys = {"epsilon", "estimated", *goal.score_sweep_point(sample.logits)}
    if "seconds" not in costs or any(point.keys() != sweep_keys for point in report.sweep):
        raise build_corrupt_file_error("report.json")
    snapshots = [
        LazySnapshot(step.step, image, step.loss, sample, goal)
        for step, image in zip(report.history, images, strict=True)
    ]
    lazy_count = len(snapshots) - 1 if is_lazy else 0
    scored = [call_model(lambda lazy: lazy.scored, snapshot) for snapshot in snapshots[lazy_count:]]
    record = AttackRecord(
        sample=sample,
        config=config,
        goal=goal,
        history=[*snapshots[:lazy_count], *scored],
        stop_reason=report.ending,
        costs=costs,
        sweep=report.sweep,
        gradient_failure=report.obstacle,
    )
    return call_model(add_defended_score, record)
