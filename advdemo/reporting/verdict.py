"""The verdict and remarks of an attack, in plain words for students."""

from advdemo.core.budget_checks import BEFORE_RESIZING, BEFORE_ROUNDING
from advdemo.core.goal_formatter import GoalFormatter
from advdemo.core.options import SCALE_HINT
from advdemo.runner.config import AttackConfig
from advdemo.runner.record import AttackRecord, Snapshot
from advdemo.utils.formatting import format_count

GRADIENT_FAILURE_MESSAGES = {
    "blocked": (
        "The model's gradient is zero, as behind a rounding or a threshold, so no ε will help; "
        "use a method that needs none, such as RISPP or Sparse-RS."
    ),
    "faded": (
        "The model is so sure that this loss's gradient has faded, which a larger ε does not cure; "
        "use the Precise method, whose loss does not fade."
    ),
}
STOP_MESSAGES = {
    "stopped": "Stopped early; this is the best result so far.",
    "not-finite": "Stopped because the model gave NaN or infinity; this is the best before that.",
}


def _format_snapshot(snapshot: Snapshot, formatter: GoalFormatter) -> str:
    """Return the snapshot's score in a few words, qualified by "about" if it is an estimate."""
    qualifier = "about " if snapshot.estimated else ""
    return formatter.format_summary(snapshot.score, snapshot.prediction, qualifier)


def format_step_outcome(snapshot: Snapshot, formatter: GoalFormatter, config: AttackConfig) -> str:
    """Return one step's score in a few words, naming the defence if it was scored after one."""
    outcome = _format_snapshot(snapshot, formatter)
    # Only estimated steps are scored through the defence; the others are rescored without it.
    if config.defence and snapshot.estimated:
        return f"{outcome} after {config.defence.description}"
    return outcome


def format_summary(record: AttackRecord) -> str:
    """Return the final score in a few words: the score after the defence, if there is one."""
    if record.defended and record.config.defence:
        return f"{record.defended.summary} after {record.config.defence.description}"
    return _format_snapshot(record.history[-1], record.formatter)


def format_verdict(record: AttackRecord) -> str:
    """Return the sentence with the outcome and perturbation size, and the outcome if defended."""
    perturbation = record.input_perturbation
    if perturbation.any():
        suffix = record.threat_model.format_verdict_suffix(perturbation)
    else:
        suffix = "with the photo as it was"
    sentence = f"{record.formatter.format_headline(record.score, record.after)}, {suffix}."
    if record.defended and record.config.defence:
        defence = record.config.defence.description
        return f"After {defence}: {record.defended.summary}. Without it: {sentence}"
    return sentence


def format_step_count(record: AttackRecord) -> str:
    """Return the number of completed steps with its unit, such as "10 steps"."""
    singular, plural = record.config.attack_spec.steps.unit
    return format_count(record.steps, singular, plural)


def _explain_failure(record: AttackRecord) -> str:
    """Return the most likely reason that the attack failed, or a hint on what to try."""
    if record.score.get("correct_before") is False:
        return "Only a photo that the model gets right can count as a success."
    if record.metrics.get(BEFORE_ROUNDING):
        return (
            "Rounding to 8 bits undid the attack, which worked on the unrounded values; "
            "round at each step, or go on until it wins by a margin."
        )
    if record.gradient_failure:
        return GRADIENT_FAILURE_MESSAGES[record.gradient_failure]
    if (alpha := record.config.to_dict().get("alpha", 1)) < 0.25:
        return f"α is only {alpha:.3g}: {SCALE_HINT}."
    return record.config.attack_spec.failure_hint


def list_remarks(record: AttackRecord) -> list[str]:
    """Return the sentences that follow the verdict: cost, norms, caveats and failure hints."""
    metrics, config = record.metrics, record.config
    title = config.attack_spec.title
    steps = format_step_count(record)
    if "tries_kept" in metrics:
        steps += f", {metrics['tries_kept']:,} kept,"
    remarks = [f"{title}: {steps} in {metrics['seconds']:.1f} s.", *record.notes]
    if metrics["pixels_changed"]:
        l0 = format_count(metrics["pixels_changed"], "pixel", "pixels")
        remarks.append(f"The change: L∞ {metrics['linf']}, L2 {metrics['l2']:,.1f}, L0 {l0}.")
    if record.sample.ground_truth is not None and config.is_erasure and "loss" in config.to_dict():
        remarks.append("Ground truth also pulls other pixels, so fewer are preserved.")
    if BEFORE_RESIZING in metrics:
        resized = record.sample.task.resize_description.lower()
        remarks.append(
            f"Both images were {resized} for the model, which can undo an attack; "
            f"before that, no value had moved by more than {metrics[BEFORE_RESIZING]}."
        )
    if record.stop_reason in STOP_MESSAGES:
        remarks.append(STOP_MESSAGES[record.stop_reason])
    elif not record.succeeded:
        remarks.append(_explain_failure(record))
    elif record.sweep:
        remarks.append(
            f"The smallest ε that worked is {metrics['linf']}. "
            "That took the Precise method; BIM may fail at this ε."
        )
    if unused_options := config.list_unused_options():
        remarks.append(f"{title} does not use {', '.join(unused_options)}.")
    return remarks
