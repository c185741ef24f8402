"""Measuring how much of an attack remains after an input transform, or on another model."""

import logging
from collections.abc import Iterable
from dataclasses import dataclass, replace
from statistics import fmean
from typing import Any

import numpy as np

from advdemo.core.goal import Goal, Score
from advdemo.core.sample import Sample
from advdemo.defences.registry import DEFENCES, TRANSFER_PREFIX, DefenceConfig
from advdemo.defences.transforms import apply_defence
from advdemo.errors import InputError
from advdemo.models.factory import get_cached_model
from advdemo.models.model import Model
from advdemo.models.registry import find_transfer_models
from advdemo.runner.preprocessing import load_sample
from advdemo.runner.record import AttackRecord, DefendedScore

MIN_RANDOM_TRIALS = 3
MAX_RANDOM_TRIALS = 5
# Keeps the trials' seeds distinct from those that the attack used.
_TRIAL_SEED_OFFSET = 100


@dataclass(frozen=True, eq=False, repr=False)
class DefenceResult:
    """An attack's outcome after one defence or on another model: a row of `advdemo.survive`.

    For a random defence, `remains` and the fractions in `score` are means over the trials, and
    `score["fooled_rate"]` is the success rate. The rest is from the attack's worst trial.

    Attributes:
        treatment: The defence and its strength, as in "jpeg:75", or "model:NAME".
        description: The same as a phrase, as in "JPEG at quality 75".
        clean: The transformed original image (`.original`), with `.classes` and `.prediction`.
        attacked: The same for the adversarial image.
        goal: The goal relative to `clean`, so that the defence's own damage is not credited to
            the attack. None if the defence alone reaches the goal.
        score: The goal's metrics for `attacked`, such as `fooled`; empty if `goal` is None.
        remains: The fraction of the goal that is still reached, 0 to 1; None if `goal` is None.
        clean_kept: The fraction of the original's prediction that the defence leaves unchanged.
        class_kept: The same for the class to erase; None for other goals.
        clean_summary: The defence's effect on the original, as a phrase.
        trial_count: The number of trials that were scored.
    """

    treatment: str
    description: str
    clean: Sample
    attacked: Sample
    goal: Goal | None
    score: Score
    remains: float | None
    clean_kept: float
    class_kept: float | None
    clean_summary: str
    trial_count: int = 1

    @property
    def summaries(self) -> dict[str, str]:
        """The outcome as two phrases, under the table headings "attack" and "clean photo"."""
        summary = "nothing to measure, as the clean photo is at the goal already"
        if self.goal:
            formatter = self.clean.task.build_formatter(self.goal)
            summary = formatter.format_defence_summary(self.score, self.attacked.prediction)
        if "fooled_rate" in self.score:
            success_count = round(self.score["fooled_rate"] * self.trial_count)
            summary += f"; it works in {success_count} of {self.trial_count} random draws"
        return {"attack": summary, "clean photo": self.clean_summary}

    def to_row(self) -> dict[str, Any]:
        """Return `treatment` and the metrics, as a row of survival.csv."""
        return {
            "treatment": self.treatment,
            "remains": self.remains,
            "clean_kept": self.clean_kept,
            "class_kept": self.class_kept,
            **self.score,
        }

    def __repr__(self) -> str:
        return f"<{self.treatment}: {self.summaries['attack']}; clean photo: {self.clean_summary}>"


def _score_pair(
    record: AttackRecord, name: str, description: str, clean: Sample, attacked: Sample
) -> DefenceResult:
    """Score `attacked` against the record's goal rebased on `clean`, the defended original."""
    goal = record.goal.rebase_on_prediction(clean.prediction)
    score = goal.compute_score(attacked.logits) if goal else {}
    clean_kept, class_kept = record.goal.measure_clean_agreement(clean.prediction)
    return DefenceResult(
        treatment=name,
        description=description,
        clean=clean,
        attacked=attacked,
        goal=goal,
        score=score,
        remains=goal.compute_success_fraction(score) if goal else None,
        clean_kept=clean_kept,
        class_kept=class_kept,
        clean_summary=record.formatter.format_clean_agreement(clean.prediction),
    )


def _run_trial(record: AttackRecord, defence: DefenceConfig, seed: list[int]) -> DefenceResult:
    """Apply `defence` to the original and the adversarial image with one `seed`, and score them."""
    clean, attacked = (
        record.sample.with_image(apply_defence(image, defence, np.random.default_rng(seed)))
        for image in (record.original, record.adversarial)
    )
    return _score_pair(record, str(defence), defence.description, clean, attacked)


def _compute_progress(trial: DefenceResult) -> float:
    """Return the attack's progress toward the goal in `trial`, or infinity if it has no goal."""
    return trial.goal.compute_progress(trial.score) if trial.goal else np.inf


def evaluate_defence(record: AttackRecord, defence: DefenceConfig) -> DefenceResult:
    """Apply `defence` to the record's two images, and score the attack on the transformed pair.

    A random defence gets MAX_RANDOM_TRIALS trials, or MIN_RANDOM_TRIALS if the attack fails in all
    of those. The result is then the attack's worst trial, with its fractions replaced by means.
    """
    if not defence.spec.is_random:
        return _run_trial(record, defence, [record.config.seed])
    worst = None
    scores = []
    success_fractions = []
    for index in range(MAX_RANDOM_TRIALS):
        trial = _run_trial(record, defence, [record.config.seed, _TRIAL_SEED_OFFSET + index])
        if trial.remains is not None:
            scores.append(trial.score)
            success_fractions.append(trial.remains)
        worst = min(worst or trial, trial, key=_compute_progress)
        if index + 1 == MIN_RANDOM_TRIALS and not any(score["fooled"] for score in scores):
            break
    assert worst
    if not scores:
        return replace(worst, trial_count=0)
    means = {
        name: fmean(score[name] for score in scores) if isinstance(value, float) else value
        for name, value in worst.score.items()
    }
    means["fooled_rate"] = fmean(score["fooled"] for score in scores)
    return replace(worst, score=means, remains=fmean(success_fractions), trial_count=len(scores))


def add_defended_score(record: AttackRecord) -> AttackRecord:
    """Return `record` with `defended` set to the outcome after its config's defence, if any."""
    defence = record.config.defence
    if not defence:
        return record
    row = evaluate_defence(record, defence)
    is_convincing = bool(row.goal and row.goal.is_convincing(row.score, row.attacked.prediction))
    return replace(
        record, defended=DefendedScore(row.score, row.summaries["attack"], is_convincing)
    )


def check_same_classes(model: Model, source_model: Model) -> None:
    """Raise InputError unless the two models have the same task and the same class list."""
    if (model.classes, model.task) != (source_model.classes, source_model.task):
        raise InputError(
            f"{model.name} has other classes than {source_model.name}; "
            "choose one with the same ones."
        )


def evaluate_transfer(record: AttackRecord, model: Model) -> DefenceResult:
    """Score the record's attack on another `model`.

    Raises InputError if its classes or output shape differ from the attacked model's.
    """
    check_same_classes(model, record.sample.model)
    size = max(record.sample.size) if model.stride else None
    clean = load_sample(record.original, model, size=size)
    if clean.prediction.output_shape != record.before.output_shape:
        raise InputError(f"{model.name} works at another size; choose a model that takes any.")
    attacked = load_sample(record.adversarial, model, size=size)
    name = f"{TRANSFER_PREFIX}:{model.name}"
    return _score_pair(record, name, f"another model, {model.name}", clean, attacked)


def list_default_defences(model_name: str) -> list[str]:
    """Return every defence at its default strength, and one transfer model if one can be loaded."""
    names = [normalize_defence_name(name) for name in DEFENCES]
    if transfer_models := find_transfer_models(model_name):
        try:
            names.append(f"{TRANSFER_PREFIX}:{get_cached_model(transfer_models[0]).name}")
        except InputError as error:
            logging.warning("Transfer to another model is left out. %s", error)
    return names


def parse_defence(text: str) -> DefenceConfig | str:
    """Parse "jpeg:75" into a DefenceConfig, or "model:NAME" into the model's name."""
    prefix, _, name = str(text).partition(":")
    return (
        name.strip()
        if prefix.strip().casefold() == TRANSFER_PREFIX
        else DefenceConfig.parse(str(text))
    )


def normalize_defence_name(text: str) -> str:
    """Return the canonical spelling, with an explicit strength: "JPEG" becomes "jpeg:75"."""
    defence = parse_defence(text)
    return f"{TRANSFER_PREFIX}:{defence}" if isinstance(defence, str) else str(defence)


def evaluate_defences(record: AttackRecord, defences: Iterable[str | Model]) -> list[DefenceResult]:
    """Return a DefenceResult for each of `defences`: "jpeg:75", "model:NAME" or a Model."""
    # Parse all of them first, so that an invalid one fails before any model call.
    parsed = [entry if isinstance(entry, Model) else parse_defence(entry) for entry in defences]
    results = []
    for defence in parsed:
        if isinstance(defence, DefenceConfig):
            results.append(evaluate_defence(record, defence))
        else:
            model = get_cached_model(defence) if isinstance(defence, str) else defence
            results.append(evaluate_transfer(record, model))
    return results
