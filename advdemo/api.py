"""The public Python API.

Calls that run a model disable the caller's inference mode, in which no gradient can be computed.
"""

import os
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeGuard

import torch
from torch import nn

from advdemo.analysis.decision_grid import DEFAULT_SECONDS, DecisionGrid
from advdemo.analysis.perturbation_plane import PerturbationPlane
from advdemo.errors import InputError
from advdemo.help_text import (
    describe_defences,
    describe_methods,
    describe_options,
    extend_docstring,
)
from advdemo.imaging.io import ImageSource, get_source_paths, read_if_file_object, read_image
from advdemo.imaging.resize import shrink_image
from advdemo.models.determinism import reset_determinism_check
from advdemo.models.factory import ModelName, get_cached_model, load_model
from advdemo.models.model import FlatClassifier, Model
from advdemo.models.registry import DEFAULT_MODEL, MODELS
from advdemo.result import DecisionMapResult, PredictionResult, Result
from advdemo.runner.attack_run import AttackRun, ProgressCallback
from advdemo.runner.config import AttackConfig
from advdemo.runner.defence_evaluation import (
    DefenceResult,
    evaluate_defences,
    list_default_defences,
)
from advdemo.runner.preprocessing import load_sample
from advdemo.runner.scoring import open_if_npy, parse_scoring_config, score_image
from advdemo.storage.archive_reader import read_submission
from advdemo.universal.config import TrainingConfig

if TYPE_CHECKING:
    from advdemo.evaluation.grading import Grades
    from advdemo.evaluation.runner import Evaluation
    from advdemo.storage.result_format import SavedResult
    from advdemo.universal.apply_batch import BatchApplyResult
    from advdemo.universal.artifact import LearnedPerturbation

PathLike = str | os.PathLike[str]


def _resolve_model(model: ModelName | nn.Module) -> Model:
    """Return the Model for a name or a module. Raise InputError for a Model in training mode."""
    if isinstance(model, FlatClassifier):
        model = model.model
    if isinstance(model, str | os.PathLike):
        return get_cached_model(model)
    if not isinstance(model, Model):
        return load_model(model)
    if any(layer.training for layer in model.modules()):
        raise InputError(f"model {model.name!r} is in training mode; call .eval() first.")
    reset_determinism_check(model)
    return model


def _read_saved_result(path: PathLike, model: ModelName | nn.Module | None) -> "SavedResult":
    """Read the result at `path` with `model`, or with the model that it names if that is None."""
    from advdemo.storage.result_format import read_saved_result

    return read_saved_result(Path(path), lambda config: _resolve_model(model or config.model))


def _is_directory(source: object) -> TypeGuard[PathLike]:
    return isinstance(source, str | os.PathLike) and os.path.isdir(source)  # noqa: PTH112


@torch.inference_mode(False)
def predict(
    image: ImageSource,
    model: ModelName | nn.Module = DEFAULT_MODEL,
    *,
    labels: ImageSource | None = None,
    size: int | None = None,
    classes: Sequence[str] = (),
) -> PredictionResult:
    """Resize an image to the model's working size and run the model on it.

    Args:
        image: A path, a binary file, a Pillow image, an array or a tensor, as for `attack`.
        model: A registered name, a hub id, a directory or an `nn.Module`, as for `attack`.
        labels: A segmenter's ground truth: an image of class indices or legend colours.
        size: The longer side of the working size, 32 to 1,536 pixels. It never enlarges, and a
            model with a fixed input size rejects it.
        classes: The class names, if `model` is a plain `nn.Module`.

    Returns:
        A PredictionResult. `original` is the resized H×W×3 uint8 image. `classes` maps each
        predicted class to its fraction of the area (segmenter), its probability (classifier) or
        that of its best box (detector). `prediction` has `labels` (class indices), `confidence`
        (percent), `shares` (the value for every class) and, for a detector, `boxes`.

    Raises:
        InputError: The image, the labels or the model cannot be read, or an argument is invalid.
    """
    size = AttackConfig.parse({"size": size}).size
    image = read_if_file_object(image)
    if isinstance(model, nn.Module) and not isinstance(model, Model | FlatClassifier):
        model = load_model(model, classes=classes, trial_size=shrink_image(read_image(image)).size)
    elif len(classes):
        raise InputError("classes applies only if model is a plain nn.Module; omit classes.")
    return PredictionResult(**vars(load_sample(image, _resolve_model(model), labels, size)))


@torch.inference_mode(False)
def attack(
    image: ImageSource,
    model: ModelName | nn.Module = DEFAULT_MODEL,
    *,
    labels: ImageSource | None = None,
    classes: Sequence[str] = (),
    progress: ProgressCallback | None = None,
    **options: Any,
) -> Result:
    """Attack one image, and score the 8-bit result with the reference model.

        result = advdemo.attack("cat.jpg", "mobilenetv3", method="pgd", epsilon=4)

    The goal is `erase=CLASS` for a segmenter or a detector, `target=CLASS` for a classifier, or
    by default any other prediction. A class is a name or an index. A level is 1/255 of the pixel
    range. Sizes and coordinates are in pixels of the working size, to which the image is resized
    before the attack.

    Args:
        image: A path, a binary file, a Pillow image, an array or a tensor. The last two are
            H×W×3, 3×H×W, a batch of one or greyscale, and hold uint8 or floats in [0, 1].
        model: A name under Models below, a Hugging Face hub id, a model directory, a `Model`, or
            an `nn.Module` that takes N×3×H×W in [0, 1].
        labels: A segmenter's ground truth, used in place of the clean prediction: an image of
            class indices or legend colours.
        classes: The class names, if `model` is a plain `nn.Module`.
        progress: Called as `progress(done, total)` at every step; `total` may be None. Returning
            True stops the run, which keeps its best step so far.
        **options: See Options below; None selects the default. `method` is a name under Methods,
            or a function `(model, image, labels, epsilon)` that returns or yields adversarial
            images; its 1×3×H×W `image` and its `epsilon` are scaled to [0, 1]. `against` is a
            name under Defences, with an optional strength, as in "jpeg:75".

    Returns:
        A `Result`, with `adversarial`, `succeeded`, `verdict`, `metrics` and `save(path)`. A
        failed attack also returns one.

    Raises:
        InputError: An input cannot be read, an option is unknown or out of range, the goal does
            not apply to the model or the image, or a custom attack exceeds `epsilon`.
    """
    config = AttackConfig.parse(options)
    sample = predict(image, model, labels=labels, size=config.size, classes=classes)
    record = AttackRun(sample, config).run_to_completion(progress)
    return Result.from_record(record, get_source_paths(image, labels))


@torch.inference_mode(False)
def score(
    original: ImageSource,
    adversarial: ImageSource,
    model: ModelName | nn.Module = DEFAULT_MODEL,
    *,
    labels: ImageSource | None = None,
    classes: Sequence[str] = (),
    progress: ProgressCallback | None = None,
    **options: Any,
) -> "Result | Grades":
    """Score an adversarial image that other code produced, or a directory of them.

    Args:
        original: The clean image, in any form that `attack` takes, or a .npy file. If
            `adversarial` is a directory, this may be a directory too, matched by file name.
        adversarial: The attacked image, at the original's size or the working size; a .npy file;
            a saved result's zip; or a directory of these.
        model: As for `attack`.
        labels: As for `attack`.
        classes: As for `attack`.
        progress: Called as `progress(done, total)` for each file of a directory. Returning True
            stops the scoring.
        **options: `erase`, `into`, `at`, `target`, `label`, `brush`, `confine`, `against` and
            `size`, as for `attack`; and `epsilon`, the L∞ bound in levels of 0–255 (default: none).

    Returns:
        A `Result` for one image. For a directory, a table with `rows` (a dict for each file) and
        `save(path)`, which writes a CSV file.

    Raises:
        InputError: An argument is invalid, or the image is unreadable, has another size or exceeds
            `epsilon`. In a directory, such an image gets a row with the reason instead.
    """
    config = parse_scoring_config(options)
    inputs = get_source_paths(original, adversarial, labels)
    load_original = partial(predict, model=model, labels=labels, size=config.size, classes=classes)
    original = read_if_file_object(open_if_npy(original))
    if _is_directory(adversarial):
        from advdemo.evaluation.grading import grade_submissions

        directory = Path(adversarial)
        return grade_submissions(original, directory, load_original, config, inputs, progress)
    submission = read_submission(adversarial)
    record = score_image(load_original(original), submission, config, original)
    return Result.from_record(record, inputs)


@torch.inference_mode(False)
def replay(
    path: PathLike,
    model: ModelName | nn.Module | None = None,
    *,
    method: Callable[..., Any] | None = None,
    progress: ProgressCallback | None = None,
) -> Result:
    """Run a saved result's attack again with the same options; a stopped one, to the same step.

    Args:
        path: A directory or a zip that `Result.save` wrote.
        model: The model to use, if the one that the result names has moved or was a module.
        method: The custom attack function, if the result used one; a result stores no code.
        progress: As for `attack`.

    Returns:
        A new `Result`. On the same machine it has the same image.

    Raises:
        InputError: `path` is not a valid result, its model or custom attack is unavailable, or it
            came from `score`, which runs no attack.
    """
    saved = _read_saved_result(path, model)
    config = saved.config
    if method:
        config = AttackConfig.parse(config.to_dict() | {"method": method})
    record = AttackRun(saved.sample, config).run_to_completion(progress)
    return Result.from_record(record, get_source_paths(path))


@torch.inference_mode(False)
def load_result(path: PathLike, model: ModelName | nn.Module | None = None) -> Result:
    """Open a saved result and score its images again, without running the attack.

    Args:
        path: A directory or a zip that `Result.save` wrote.
        model: The model to use, if the one that the result names has moved or was a module.

    Returns:
        A `Result`. The earlier steps of its `history` are scored on first access.

    Raises:
        InputError: `path` is missing, corrupt or from a newer advdemo, or its model is unavailable.
    """
    from advdemo.storage.result_format import restore_record

    return Result.from_record(restore_record(_read_saved_result(path, model), is_lazy=True))


@torch.inference_mode(False)
def survive(
    result: Result | PathLike, treatments: str | Model | Sequence[str | Model] | None = None
) -> list[DefenceResult]:
    """Measure how much of an attack remains after input transforms, or on another model.

    Args:
        result: A `Result`, or the path of a saved one.
        treatments: One or a list of: a name under Defences below with an optional strength, as in
            "jpeg:75"; "model:NAME"; or a `Model`. Default: every defence at its default strength,
            and one other registered model with the same classes.

    Returns:
        A DefenceResult for each treatment. `remains` is the fraction of the goal that is still
        reached, or None if the treatment alone reaches it, and `score` has all the metrics.
        `clean_kept` and `class_kept` are the fractions of the clean prediction and of the erased
        class that the treatment leaves unchanged. `clean` and `attacked` are the two transformed
        images, with their predictions.

    Raises:
        InputError: A treatment is unknown or out of range, a model has other classes or another
            working size, or `result` cannot be loaded.
    """
    if not isinstance(result, Result):
        result = load_result(result)
    if isinstance(treatments, str | Model):
        treatments = [treatments]
    defences = list(treatments or list_default_defences(result.sample.model.name))
    for defence in defences:
        if isinstance(defence, Model):
            reset_determinism_check(defence)
    return evaluate_defences(result, defences)


@torch.inference_mode(False)
def decision_map(result: Result | PathLike, seconds: float = DEFAULT_SECONDS) -> DecisionMapResult:
    """Map the model's decisions in the plane of the perturbation δ and a random direction.

    Args:
        result: A `Result`, or the path of a saved one.
        seconds: The time limit. The grid is refined near boundaries until then, or until complete.

    Returns:
        A DecisionMapResult, with `png()`, `image(along, across)` and `boundaries`: the distances
        to the nearest other decision along and across δ, in multiples of δ, or None.

    Raises:
        InputError: The perturbation is zero, or `result` cannot be loaded.
    """
    if not isinstance(result, Result):
        result = load_result(result)
    plane = PerturbationPlane.from_record(result)
    return DecisionMapResult(plane, DecisionGrid().refine(plane, seconds))


@torch.inference_mode(False)
def evaluate(
    folder: PathLike,
    out: PathLike,
    model: ModelName | nn.Module | Sequence[ModelName | nn.Module] = DEFAULT_MODEL,
    *,
    labels: PathLike | None = None,
    survive: bool | str | list[bool | str] = False,
    scheduler: str | None = None,
    overwrite: bool = False,
    progress: ProgressCallback | None = None,
    **options: Any,
) -> "Evaluation":
    """Attack every image in a directory with every combination of settings, and write tables.

    After an interruption, the same call resumes.

    Args:
        folder: The directory of images, searched recursively.
        out: The output directory, for results.csv, summary.csv, plots.png and progress.sqlite.
        model: As for `attack`, or a list of models with the same classes, which adds transfer.
        labels: A directory of label images, a CSV file of true classes, or "none". Default: the
            labels found in or beside `folder`.
        survive: Treatments to evaluate, as for `advdemo.survive`, or True for the default ones.
        scheduler: The address of a Dask scheduler to run on. Default: run in this process.
        overwrite: Whether to replace an evaluation in `out` that has other settings.
        progress: Called as `progress(done, total)`. Returning True pauses the evaluation.
        **options: Those of `attack`, except `at` and `brush`. `method`, `epsilon`, `pixels`,
            `tries` and `iterations` may be lists. `method_version` is a custom attack's version;
            changing it reruns that attack's rows.

    Returns:
        An Evaluation, with `summary` (a dict of means for each setting), `skipped` (image counts
        by reason) and `is_complete`.

    Raises:
        InputError: An argument is invalid, `folder` has no images, or `out` has conflicting files.
            An image that cannot be attacked gets rows with the reason instead.
    """
    from advdemo.evaluation.config import EvaluationConfig
    from advdemo.evaluation.runner import evaluate_directory

    sources: Sequence[Any] = model if isinstance(model, list | tuple) else [model]
    if scheduler and any(isinstance(source, nn.Module) for source in sources):
        raise InputError(
            "model cannot be an nn.Module if scheduler is set, because each worker loads it; "
            "pass a name, a hub id or a directory."
        )
    models = [_resolve_model(source) for source in sources]
    config = EvaluationConfig.from_options(models, options, survive)
    labels_path = Path(labels) if labels else None
    return evaluate_directory(
        Path(folder), config, Path(out), labels_path, overwrite, scheduler, progress
    )


@torch.inference_mode(False)
def learn(
    source: PathLike,
    model: ModelName | nn.Module = DEFAULT_MODEL,
    *,
    out: PathLike | None = None,
    overwrite: bool = False,
    progress: ProgressCallback | None = None,
    **options: Any,
) -> "LearnedPerturbation":
    """Train one adversarial patch, or one universal noise pattern, on many images.

    Args:
        source: A directory of at least two images, or a video.
        model: As for `attack`.
        out: The output directory for the result and a checkpoint, from which the same call
            resumes. Default: write nothing.
        overwrite: Whether to replace a run in `out` that has other options or images.
        progress: Called as `progress(done, total)`. Returning True stops with the best so far.
        **options: See Options below; and `erase`, `into`, `target`, `label` and `size`, as for
            `attack`.

    Returns:
        A LearnedPerturbation for `apply`, with `pixels`, `summary` (the validation metrics),
        `report`, `save(path)` and, for a patch, `export(path, centimetres)`.

    Raises:
        InputError: An option is invalid, too few images suit the goal, or `out` has conflicting
            files.
    """
    from advdemo.universal.trainer import learn_perturbation

    training_config, attack_config = TrainingConfig.parse(options)
    model = _resolve_model(model)
    output_directory = Path(out) if out else None
    return learn_perturbation(
        Path(source), model, training_config, attack_config, output_directory, overwrite, progress
    )


def load_learned(name_or_path: PathLike) -> "LearnedPerturbation":
    """Load a bundled perturbation, or one that `learn` saved.

    Args:
        name_or_path: A bundled name, such as "toaster" or "no-pedestrians", a directory or a zip.

    Returns:
        A LearnedPerturbation, as `learn` returns it.

    Raises:
        InputError: There is no such perturbation, or it is corrupt or from a newer advdemo.
    """
    from advdemo.universal.artifact import LearnedPerturbation

    return LearnedPerturbation.load(name_or_path)


@torch.inference_mode(False)
def apply(
    learned: "LearnedPerturbation | PathLike",
    source: ImageSource,
    model: ModelName | nn.Module | None = None,
    *,
    out: PathLike | None = None,
    overwrite: bool = False,
    progress: ProgressCallback | None = None,
    **options: Any,
) -> "Result | BatchApplyResult":
    """Apply a learned perturbation to an image, a directory or a video, and score the outcome.

    Args:
        learned: What `learn` returns, or a name or path for `load_learned`.
        source: An image in any form that `attack` takes, a directory of images, or a video.
        model: As for `attack`. Default: the model that `learned` was trained on.
        out: The output directory. Required for a directory or a video.
        overwrite: Whether to replace an earlier output in `out`.
        progress: Called as `progress(done, total)` for each image of a directory or a video.
            Returning True stops.
        **options: `place`, a patch's (x, y, diameter[, degrees]) in pixels of the working size;
            `epsilon`, the L∞ norm in levels of 0–255 to scale noise to; and `erase`, `into`, `at`,
            `target`, `label` and `size`, as for `attack`. Default: the goal of `learned`.

    Returns:
        A `Result` for one image. Otherwise a BatchApplyResult, with `means` (of each metric) and
        `summary`; the images and scores.csv are in `out`.

    Raises:
        InputError: An input cannot be read, an option is invalid, or `out` is missing or has
            conflicting files.
    """
    from advdemo.datasets.frame_source import is_directory_or_video
    from advdemo.universal.apply_batch import apply_to_directory_or_video
    from advdemo.universal.apply_image import apply_and_score, build_apply_config

    if isinstance(learned, str | os.PathLike):
        learned = load_learned(learned)
    config = build_apply_config(learned, options)
    model = _resolve_model(config.model if model is None else model)
    if isinstance(source, str | os.PathLike) and is_directory_or_video(Path(source)):
        directory = Path(out) if out else None
        return apply_to_directory_or_video(
            learned, Path(source), model, config, directory, overwrite, progress
        )
    record = apply_and_score(learned, predict(source, model, size=config.size), config)
    result = Result.from_record(record, get_source_paths(source))
    if out:
        result.save(out, overwrite=overwrite)
    return result


# Generated from the registries, so that help() cannot go out of date.
extend_docstring(
    attack,
    {
        "Options": describe_options(AttackConfig),
        "Methods": describe_methods(),
        "Defences": describe_defences(),
        "Models": [", ".join(MODELS)],
    },
)
extend_docstring(survive, {"Defences": describe_defences()})
extend_docstring(learn, {"Options": describe_options(TrainingConfig)})
