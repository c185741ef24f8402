"""The work on one image, locally or on a Dask worker: one result row per attack config."""

from collections.abc import Callable, Generator, Iterable, Iterator
from dataclasses import dataclass, replace
from functools import cache, partial
from typing import Any, Self

import numpy as np

from advdemo.core.budget_checks import BEFORE_ROUNDING, BudgetViolationError
from advdemo.core.sample import Sample
from advdemo.datasets.image_directory import ImageEntry
from advdemo.datasets.label_images import UNDEFINED, LabelFile
from advdemo.errors import InputError, summarize_exception
from advdemo.evaluation.config import EvaluationConfig
from advdemo.evaluation.gradient_batching import run_attack_job, run_jobs_batched
from advdemo.imaging.io import read_file
from advdemo.models.determinism import RandomModelError
from advdemo.models.devices import DeviceError
from advdemo.models.model import Model
from advdemo.runner.config import SWEEP_OPTIONS, AttackConfig
from advdemo.runner.defence_evaluation import evaluate_defences, evaluate_transfer
from advdemo.runner.preprocessing import load_sample
from advdemo.runner.record import AFTER_DEFENCE_SUFFIX, AttackRecord
from advdemo.tasks.registry import get_task

# The values of the `status` column.
OK = "ok"
UNREADABLE = "unreadable"
CLASS_ABSENT = "class absent"
NOT_ATTACKABLE = "not attackable"
UNLABELLED = "no true class"
FAILED = "failed"
"""After an error that may be transient, such as MemoryError, or a bug in a custom attack."""

TRANSFER_PREFIX = "transfer "
_CONFIG_COLUMNS = ("model", "label", *SWEEP_OPTIONS)
_COST_COLUMNS = ("linf", "l2", "pixels_changed", "gradient_calls", "queries", "seconds")

IouCounts = list[list[int]]
"""[intersections, unions] of a prediction and the ground truth, in pixels per class."""


@dataclass(frozen=True)
class ImageJob:
    """One image with the attack configs to run on it.

    It holds bytes and no Path, so a worker needs neither this disk nor this operating system.
    """

    image_name: str
    image_version: str
    model_names: list[str]
    attack_configs: dict[int, AttackConfig]
    """By index in `EvaluationConfig.attack_configs`."""
    code_versions: list[str | None]
    defences: list[str]
    files: tuple[bytes, LabelFile | None] | InputError
    """The image and its label image, or the error from reading them."""
    lacks_true_class: bool

    @classmethod
    def from_entry(
        cls, image: ImageEntry, config: EvaluationConfig, config_indices: list[int]
    ) -> Self:
        """Read the image's files into a job for the attack configs at `config_indices`."""
        mask_path = image.mask_path if get_task(config.model).uses_label_images else None
        files: tuple[bytes, LabelFile | None] | InputError
        try:
            files = read_file(image.path), LabelFile.from_path(mask_path) if mask_path else None
        except InputError as error:
            files = error
        update = {"label": image.true_class} if image.true_class else {}
        return cls(
            image_name=image.name,
            image_version=image.version,
            model_names=[model.name for model in config.models],
            attack_configs={
                index: config.attack_configs[index].model_copy(update=update)
                for index in config_indices
            },
            code_versions=config.code_versions,
            defences=config.defences,
            files=files,
            lacks_true_class=config.has_true_classes and not image.true_class,
        )

    def load_sample(self, model: Model) -> Sample:
        """Decode the image and its labels, and predict with `model`. May raise InputError."""
        if isinstance(self.files, InputError):
            raise self.files
        image, labels = self.files
        return load_sample(image, model, labels, next(iter(self.attack_configs.values())).size)


@dataclass(frozen=True)
class ResultRow:
    image_name: str
    image_version: str
    config_index: int
    values: dict[str, Any]
    """By column name."""
    iou_counts: dict[str, IouCounts]
    """For the predictions "before" and "after". Empty without a label image."""


def list_score_columns(config: EvaluationConfig) -> list[str]:
    """Return the names of the columns whose values are fractions that the summary averages."""
    attack_config = config.attack_configs[0]
    if config.has_true_classes:
        attack_config = attack_config.model_copy(update={"label": "any"})
    names = list(get_task(config.model).list_metric_names(attack_config))
    if attack_config.against:
        names += [name + AFTER_DEFENCE_SUFFIX for name in names]
    if len(config.models) > 1:
        names += [TRANSFER_PREFIX + model.name for model in config.models]
    for defence in config.defences:
        names += [f"remains {defence}", f"clean_kept {defence}"]
    return names


def list_columns(config: EvaluationConfig) -> list[str]:
    """Return the header of results.csv."""
    used_options = {name for attack in config.attack_configs for name in attack.to_dict()}
    columns = ["image", *(name for name in config.varied_options if name in used_options)]
    if config.has_true_classes:
        columns.append("label")
    columns += ["status", *list_score_columns(config)]
    if get_task(config.model).uses_label_images:
        columns += ["miou_before", "miou_after"]
    else:
        columns += ["before", "after"]
    columns += _COST_COLUMNS
    if any(config.code_versions):
        columns.append(BEFORE_ROUNDING)
    return [*columns, "note"]


def count_iou_pixels(ground_truth: np.ndarray, labels: np.ndarray, class_count: int) -> IouCounts:
    """Return each class's intersection and union, over the pixels that `ground_truth` defines."""
    is_defined = ground_truth != UNDEFINED
    actual, predicted = ground_truth[is_defined], labels[is_defined]
    count_classes = partial(np.bincount, minlength=class_count)
    intersections = count_classes(actual[actual == predicted])
    unions = count_classes(actual) + count_classes(predicted) - intersections
    return [intersections.tolist(), unions.tolist()]


def compute_mean_iou(iou_counts: IouCounts | np.ndarray) -> float | None:
    """Return the mean IoU of the classes that are labelled or predicted, or None if none is."""
    intersections, unions = np.asarray(iou_counts)
    is_present = unions > 0
    return float((intersections[is_present] / unions[is_present]).mean()) if unions.any() else None


def _measure_transfer(record: AttackRecord, model: Model) -> float | None:
    """Return the adversarial image's success fraction on `model`.

    It is None if `model` is wrong, or meets the goal, on the clean image.
    """
    if model is not record.sample.model:
        return evaluate_transfer(record, model).remains
    if not record.score.get("correct_before", True):
        return None
    return record.goal.compute_success_fraction(record.score)


def _attack_and_measure(
    sample: Sample, config: AttackConfig, defences: list[str], models: list[Model]
) -> tuple[dict[str, Any], dict[str, IouCounts]]:
    """Run the attack, and return the `values` and `iou_counts` of its ResultRow."""
    # As the attack's target, the ground truth would correct the model's errors and raise its mIoU.
    record = run_attack_job(replace(sample, ground_truth=None), config)
    values: dict[str, Any] = {"status": OK, **record.metrics}
    iou_counts = {}
    for stage, prediction in (("before", record.before), ("after", record.after)):
        if not sample.task.uses_label_images:
            values[stage] = prediction.caption
        elif sample.ground_truth is not None:
            class_count = len(sample.model.classes)
            iou_counts[stage] = count_iou_pixels(
                sample.ground_truth, prediction.labels, class_count
            )
            values[f"miou_{stage}"] = compute_mean_iou(iou_counts[stage])
    for defence, result in zip(defences, evaluate_defences(record, defences), strict=True):
        values[f"remains {defence}"] = result.remains
        values[f"clean_kept {defence}"] = result.clean_kept
    if record.defended and record.config.label and not record.defended.score:
        # The defence alone made the model wrong: that lowers accuracy, and is not a success.
        values |= {name + AFTER_DEFENCE_SUFFIX: False for name in record.score}
    if len(models) > 1:
        for model in models:
            values[TRANSFER_PREFIX + model.name] = _measure_transfer(record, model)
    return values, iou_counts


def _describe_error(error: Exception, input_error_status: str) -> dict[str, str]:
    """Return a row's `status` and `note`. The status is FAILED unless the input was rejected."""
    if not isinstance(error, InputError):
        return {"status": FAILED, "note": summarize_exception(error)}
    is_failure = isinstance(error, DeviceError | BudgetViolationError)
    return {"status": FAILED if is_failure else input_error_status, "note": str(error)}


def _split_job(job: ImageJob, models: list[Model]) -> Iterator[Callable[[], ResultRow]]:
    """Return one function per attack config of `job`, which computes that config's row.

    Errors are recorded in the row, because a custom model may raise anything on one image.
    """

    @cache
    def load_sample_or_error(model_name: str) -> Sample | dict[str, str]:
        try:
            sample = job.load_sample(models[job.model_names.index(model_name)])
        except RandomModelError:
            raise
        except Exception as error:
            return _describe_error(error, UNREADABLE)
        if job.lacks_true_class:
            note = "Neither its directory nor the label table names a class."
            return {"status": UNLABELLED, "note": note}
        return sample

    def compute_row(index: int) -> ResultRow:
        config = job.attack_configs[index]
        sample = load_sample_or_error(config.model)
        iou_counts: dict[str, IouCounts] = {}
        if isinstance(sample, Sample):
            try:
                values, iou_counts = _attack_and_measure(sample, config, job.defences, models)
            except Exception as error:
                is_absent = config.erase is not None and config.erase not in sample.classes
                values = _describe_error(error, CLASS_ABSENT if is_absent else NOT_ATTACKABLE)
        else:
            values = sample
        options = {k: v for k, v in config.to_dict().items() if k in _CONFIG_COLUMNS}
        code_version = job.code_versions[index]
        values = {"image": job.image_name, **options, **values, "code_version": code_version}
        return ResultRow(job.image_name, job.image_version, index, values, iou_counts)

    return (partial(compute_row, index) for index in job.attack_configs)


def run_jobs(
    jobs: Iterable[ImageJob], models: list[Model]
) -> Generator[ResultRow | None, None, None]:
    """Run `jobs` in this process. Yields each completed row, and None after each gradient batch."""
    return run_jobs_batched(function for job in jobs for function in _split_job(job, models))
