"""A `learn` run: load the images, optimise the perturbation, and validate it."""

import tempfile
import time
from collections.abc import Sequence
from pathlib import Path
from statistics import fmean

import numpy as np
from torch import Tensor

from advdemo.core.oracle import NotFiniteError
from advdemo.core.tensors import compute_reference_logits
from advdemo.datasets.frame_source import FrameSource
from advdemo.errors import InputError, format_value
from advdemo.evaluation.model_fingerprint import compute_model_fingerprint
from advdemo.models.model import Model
from advdemo.outputs.directory import OutputDirectory, open_output_directory
from advdemo.outputs.manifest import LEARNED_KIND
from advdemo.reporting.verdict import GRADIENT_FAILURE_MESSAGES
from advdemo.runner.attack_run import ProgressCallback
from advdemo.runner.config import AttackConfig
from advdemo.runner.preprocessing import check_size
from advdemo.tasks.registry import get_task
from advdemo.universal.artifact import (
    CHECKPOINT_FILE,
    REPORT_FILE,
    LearnedPerturbation,
    TrainingReport,
    TrainingStopReason,
    ValidationMetrics,
)
from advdemo.universal.checkpoint import Checkpoint
from advdemo.universal.config import ATTACK_OPTIONS, TrainingConfig
from advdemo.universal.optimizer import PerturbationOptimizer
from advdemo.universal.strategies import STRATEGIES, TrainingStrategy, ValidationTransform
from advdemo.universal.training_set import TrainingSet

CHECKPOINT_INTERVAL_SECONDS = 15
# Independent random streams of one seed. The optimizer uses 0 and 1.
_VALIDATION_STREAM = 2
_CONTROL_STREAM = 3


def _compute_validation_metrics(
    strategy: TrainingStrategy,
    levels: Tensor,
    attack_config: AttackConfig,
    examples: TrainingSet,
    indices: Sequence[int],
) -> dict[str, ValidationMetrics]:
    """Score `levels` and a random control on the examples at `indices`, under each condition."""
    seed = strategy.config.seed
    metric_names = get_task(strategy.model).list_metric_names(attack_config)

    def compute_means(transform: ValidationTransform, parameters: Tensor) -> dict[str, float]:
        # Reseeded, so that the control gets the same placements.
        rng = np.random.default_rng([seed, _VALIDATION_STREAM])
        scores = []
        for index in indices:
            example = examples[index]
            logits = compute_reference_logits(strategy.model, transform(parameters, example, rng))
            scores.append(example.goal.compute_score(logits))
        return {name: fmean(score[name] for score in scores) for name in metric_names}

    control = strategy.sample_control(levels.shape, np.random.default_rng([seed, _CONTROL_STREAM]))
    return {
        condition: ValidationMetrics(
            learned=compute_means(transform, levels), control=compute_means(transform, control)
        )
        for condition, transform in strategy.validation_transforms.items()
    }


def _run_optimizer(
    optimizer: PerturbationOptimizer,
    checkpoint: Checkpoint | None,
    progress: ProgressCallback | None,
) -> TrainingStopReason:
    """Take the remaining steps with periodic checkpoints, and return why the loop ended.

    Raises InputError if the model gave no gradient at any step.
    """
    total = optimizer.strategy.config.iterations
    last_save_time = time.monotonic()
    try:
        while optimizer.step_count < total:
            optimizer.step()
            has_steps_left = optimizer.step_count < total
            is_save_due = time.monotonic() - last_save_time > CHECKPOINT_INTERVAL_SECONDS
            if checkpoint and is_save_due and has_steps_left:
                checkpoint.write_state(optimizer.state)
                last_save_time = time.monotonic()
            if progress and progress(optimizer.step_count, total) is True and has_steps_left:
                return "stopped"
    except KeyboardInterrupt:
        return "stopped"
    except NotFiniteError:
        return "not-finite"
    is_blocked = optimizer.oracle.call_counts.gradient_failure == "blocked"
    if is_blocked and not optimizer.state.square.any():
        raise InputError(GRADIENT_FAILURE_MESSAGES["blocked"])
    return "finished"


def _train_and_validate(
    source: FrameSource,
    strategy: TrainingStrategy,
    attack_config: AttackConfig,
    output: OutputDirectory | None,
    overwrite: bool,
    progress: ProgressCallback | None,
) -> LearnedPerturbation:
    """Load `source`, train on its first images and validate on the rest.

    With an `output` directory, resume from its checkpoint and save the result there.
    """
    model, config = strategy.model, strategy.config
    checkpoint = None
    with tempfile.TemporaryFile() as cache_file:
        examples = TrainingSet(cache_file)
        examples.load_examples(source, model, attack_config, progress)
        # Adjacent images are often similar, so the validation split is contiguous, at the end.
        training_count = round(len(examples) * (1 - config.hold_back))
        training_count = min(max(1, training_count), len(examples) - 1)
        optimizer = PerturbationOptimizer(strategy, examples, training_count)
        if output:
            settings = {name: value for name, value in attack_config if name in ATTACK_OPTIONS}
            settings |= config.model_dump()
            settings |= {"model": compute_model_fingerprint(model), "photos": examples.fingerprint}
            checkpoint = Checkpoint(output, {name: str(value) for name, value in settings.items()})
            optimizer.state = checkpoint.read_state(model, overwrite) or optimizer.state
        stop_reason = _run_optimizer(optimizer, checkpoint, progress)
        if checkpoint and stop_reason != "finished":
            checkpoint.write_state(optimizer.state)
        if stop_reason == "finished":
            levels = optimizer.state.levels.round()
        elif stop_reason == "stopped":
            levels, _ = optimizer.select_best()
        else:
            levels = optimizer.state.best
        validation_indices = range(training_count, len(examples))
        options = attack_config.to_dict()
        report = TrainingReport(
            recipe={name: value for name, value in options.items() if name in ATTACK_OPTIONS},
            course=config,
            steps=optimizer.step_count,
            ending=stop_reason,
            learned_from=training_count,
            skipped=examples.skip_counts,
            held_back=[examples[index].name for index in validation_indices],
            control=strategy.control_name,
            outcomes=_compute_validation_metrics(
                strategy, levels, attack_config, examples, validation_indices
            ),
        )
    learned = LearnedPerturbation(strategy.perturbation_type(levels), report)
    if checkpoint:
        checkpoint.output.replace_all(learned.to_files(), keep=[CHECKPOINT_FILE])
        # Last, because `overwrite` restarts a run whose checkpoint is at the final step.
        checkpoint.write_state(optimizer.state)
    return learned


def learn_perturbation(
    path: Path,
    model: Model,
    training_config: TrainingConfig,
    attack_config: AttackConfig,
    out: Path | None,
    overwrite: bool,
    progress: ProgressCallback | None,
) -> LearnedPerturbation:
    """Train a patch or universal noise on the image directory or video at `path`.

    If `out` is set, lock that directory, resume from its checkpoint and save the result there.
    """
    attack_config = attack_config.resolve_for_model(model)
    strategy = STRATEGIES[training_config.method](training_config, model)
    check_size(model, attack_config.size)
    source = FrameSource.from_path(path, out)
    if out is None:
        return _train_and_validate(source, strategy, attack_config, None, overwrite, progress)
    if out.suffix.lower() == ".zip":
        raise InputError(
            f"out must be a directory for the checkpoint, not the zip {format_value(str(out))}."
        )
    with open_output_directory(out, LEARNED_KIND) as output:
        may_replace = overwrite or (out / CHECKPOINT_FILE).exists()
        file_names = [REPORT_FILE, strategy.perturbation_type.file_name, CHECKPOINT_FILE]
        output.check_writable(file_names, may_replace)
        return _train_and_validate(source, strategy, attack_config, output, overwrite, progress)
