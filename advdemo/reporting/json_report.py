"""The contents of `report.json`, which docs/results.md specifies."""

from typing import Any

from advdemo.reporting.verdict import format_verdict, list_remarks
from advdemo.runner.record import AttackRecord

REPORT_FORMAT = 1


def build_report(record: AttackRecord) -> dict[str, Any]:
    """Return the contents of `report.json` for `record`. The keys are a released format."""
    return {
        "format": REPORT_FORMAT,
        "recipe": record.config.to_dict(),
        "metrics": record.metrics,
        "verdict": format_verdict(record),
        "remarks": " ".join(list_remarks(record)),
        "ending": record.stop_reason,
        "obstacle": record.gradient_failure,
        "ground_truth": record.sample.ground_truth is not None,
        "before": record.before.classes,
        "after": record.after.classes,
        "history": [
            {"step": step.index, "loss": step.loss, "estimated": step.estimated, **step.score}
            for step in record.history
        ],
        "sweep": record.sweep,
    }
