"""Previews of a running attack, and finished results."""

from dataclasses import asdict
from typing import Any, Literal

from advdemo.core.goal_formatter import GoalFormatter
from advdemo.core.problem import AttackStep
from advdemo.core.sample import Sample
from advdemo.imaging.io import to_png
from advdemo.models.registry import DEFAULT_MODEL, get_short_title
from advdemo.reporting import reproduction, verdict
from advdemo.runner.attack_run import AttackRun
from advdemo.runner.config import METHOD_OPTIONS, AttackConfig
from advdemo.runner.defence_evaluation import DefenceResult
from advdemo.runner.record import AttackRecord, Snapshot
from advdemo.utils.formatting import format_percent
from advdemo.visualization import chart_data, render
from advdemo.web.schemas.base import (
    Message,
    OverlaySchema,
    Schema,
    build_clean_overlay,
    encode_array,
    encode_base64,
    serialize_overlay,
)
from advdemo.web.schemas.samples import (
    EXAMPLE_LABELS,
    ImageReference,
    build_link_query,
    build_settings,
)

# A result's description shows these through its budget and its step count.
_IMPLIED_OPTIONS = ("epsilon", "alpha", "iterations", "tries", "stop_when_fooled")


class FrameSchema(OverlaySchema):
    step: int
    outcome: str
    estimated: bool
    perturbation: str


class ChartSchema(Schema):
    axis: str
    x: list[float]
    series: list[Message]
    estimated: list[bool]
    result_index: int
    note: str
    y_max: int
    loss: list[float | None] | None = None
    x_max: int | None = None


class TargetSchema(OverlaySchema):
    title: str


class GoalSchema(Schema):
    before: OverlaySchema
    target: TargetSchema
    amount: float
    """What is to be erased: a count of boxes, or a fraction of the pixels."""


class RunSchema(Schema):
    """The fields that a preview and a result share. `frames` holds only the latest frame."""

    goal: GoalSchema
    options: Message
    is_sparse: bool
    state: Literal["running", "fooled", "done"]
    verdict: str
    amplification: int
    chart: ChartSchema
    frames: list[FrameSchema]


class PreviewSchema(RunSchema):
    progress: float | None


class ShareSchema(Schema):
    command: str | None
    python: str | None
    query: str
    missing_inputs: list[str]


class ResultSchema(RunSchema):
    id: str
    remarks: str
    summary: str
    description: str
    norm: str
    sweep: ChartSchema | None
    settings: Message
    share: ShareSchema


class HistoryResponse(Schema):
    frames: list[FrameSchema]


class DefenceResponse(Schema):
    """Each fraction is paired with its formatted percentage."""

    description: str
    success_fraction: tuple[float, str] | None
    clean_agreement: tuple[float, str] | None
    class_agreement: tuple[float, str] | None
    attack_summary: str
    clean_summary: str
    attacked_png: str
    clean_png: str


def _build_frame(snapshot: Snapshot, run: AttackRun | AttackRecord) -> FrameSchema:
    return FrameSchema(
        **serialize_overlay(run.formatter.build_overlay(snapshot.prediction), run.sample.model),
        step=snapshot.index,
        outcome=verdict.format_step_outcome(snapshot, run.formatter, run.config),
        estimated=snapshot.estimated,
        perturbation=encode_array(snapshot.image - run.sample.original),
    )


def _build_chart(chart: chart_data.Chart, **extra_fields: Any) -> ChartSchema:
    series = [
        {"name": name, "values": values, "percentages": list(map(format_percent, values))}
        for name, values in chart.series.items()
    ]
    return ChartSchema.model_validate(
        asdict(chart) | {"series": series, "y_max": chart.y_max} | extra_fields
    )


def _build_history_chart(
    history: list[Snapshot], run: AttackRun | AttackRecord, x_max: int | None = None
) -> ChartSchema:
    chart = chart_data.build_history_chart(history, run.config, run.formatter)
    return _build_chart(chart, loss=[snapshot.loss for snapshot in history], x_max=x_max)


def _build_goal(sample: Sample, formatter: GoalFormatter) -> GoalSchema:
    before = build_clean_overlay(sample, formatter)
    target_fields = serialize_overlay(formatter.target_overlay, sample.model)
    mask = before.remaining_mask
    return GoalSchema(
        before=OverlaySchema(**serialize_overlay(before, sample.model)),
        target=TargetSchema(**target_fields, title=formatter.target_title),
        amount=len(before.remaining_boxes or []) if mask is None else mask.mean(),
    )


def build_preview(run: AttackRun, step: AttackStep) -> PreviewSchema:
    latest = run.build_snapshot(step)
    earlier = [snapshot for snapshot in run.history.snapshots if snapshot.index < step.index]
    chart = _build_history_chart([*earlier, latest], run, x_max=run.max_steps)
    position = f"{step.index:,} of {run.max_steps:,}" if run.max_steps else f"{step.index:,}"
    return PreviewSchema(
        goal=_build_goal(run.sample, run.formatter),
        options=run.config.to_dict(),
        is_sparse=run.problem.threat_model.is_sparse,
        state="running",
        verdict=f"{run.config.attack_spec.title}, {chart.axis} {position}…",
        progress=step.index / run.max_steps if run.max_steps else None,
        amplification=render.compute_amplification(run.problem.threat_model.max_linf),
        chart=chart,
        frames=[_build_frame(latest, run)],
    )


def _format_description(result: AttackRecord) -> str:
    """Return the text of a result's card: method, goal, budget, step count and changed options."""
    config, options = result.config, result.config.to_dict()
    parts = [] if config.model == DEFAULT_MODEL else [get_short_title(config.model)]
    parts.append(config.attack_spec.title)
    parts.append(" → ".join(filter(None, [config.erase, config.into, config.target])))
    if not result.sweep:
        symbols = {"epsilon": "ε", "alpha": "α"}
        parts += [f"{symbols[name]} {options[name]:g}" for name in symbols if name in options]
    parts.append(verdict.format_step_count(result))
    if result.stop_reason == "stopped":
        parts.append("stopped")
    if config.against:
        parts.append(f"through {config.against}")
    default_config = AttackConfig.parse({"method": config.method, "erase": config.erase})
    defaults = default_config.resolve_for_model(result.sample.model).to_dict()
    for name in (*METHOD_OPTIONS, "confine"):
        if name in options and name not in _IMPLIED_OPTIONS and options[name] != defaults.get(name):
            title, value = f"{AttackConfig.model_fields[name].title}".lower(), options[name]
            if isinstance(value, list):
                value = ",".join(f"{number:g}" for number in value)
            parts.append(title if value is True else f"{title} {value}")
    return ", ".join(filter(None, parts))


def build_result(result_id: str, result: AttackRecord, source: ImageReference) -> ResultSchema:
    """Describe `result` with its final frame. The page requests the other frames separately."""
    options, sweep = result.config.to_dict(), chart_data.build_sweep_chart(result)
    has_labels = result.sample.ground_truth is not None
    missing_inputs = [] if source.example else ["photo"]
    if has_labels and source.labels != EXAMPLE_LABELS:
        missing_inputs.append("labels")
    return ResultSchema(
        id=result_id,
        goal=_build_goal(result.sample, result.formatter),
        options=options,
        is_sparse=result.threat_model.is_sparse,
        state="fooled" if result.is_convincing else "done",
        verdict=verdict.format_verdict(result),
        amplification=render.compute_amplification(result.metrics["linf"]),
        chart=_build_history_chart(result.history, result),
        sweep=_build_chart(sweep) if sweep else None,
        frames=[_build_frame(result.history[-1], result)],
        remarks=" ".join(verdict.list_remarks(result)),
        summary=verdict.format_summary(result),
        description=_format_description(result),
        norm=result.threat_model.format_norm(result.input_perturbation),
        settings=build_settings(result.config, result.sample),
        share=ShareSchema(
            command=reproduction.format_command_line(options, has_labels),
            python=reproduction.format_python_snippet(options, has_labels),
            query=build_link_query(source, options, has_labels),
            missing_inputs=missing_inputs,
        ),
    )


def build_history(result: AttackRecord) -> HistoryResponse:
    """Return every frame before the final one."""
    frames = [_build_frame(snapshot, result) for snapshot in result.history[:-1]]
    return HistoryResponse(frames=frames)


def build_defence_response(row: DefenceResult) -> DefenceResponse:
    def add_percentage(fraction: float | None) -> tuple[float, str] | None:
        return None if fraction is None else (fraction, format_percent(fraction))

    return DefenceResponse(
        description=row.description,
        success_fraction=add_percentage(row.remains),
        clean_agreement=add_percentage(row.clean_kept),
        class_agreement=add_percentage(row.class_kept),
        attack_summary=row.summaries["attack"],
        clean_summary=row.clean_summary,
        attacked_png=encode_base64(to_png(render.render_sample(row.attacked, row.goal))),
        clean_png=encode_base64(to_png(render.render_sample(row.clean, row.goal))),
    )
