"""PNG figures of results, predictions and defence evaluations, drawn with matplotlib."""

import io
import math
import textwrap

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.patches import Patch
from matplotlib.ticker import MaxNLocator, PercentFormatter

from advdemo.core.overlay import Overlay
from advdemo.core.sample import Sample
from advdemo.imaging.io import Pixels
from advdemo.models.model import Model
from advdemo.reporting.verdict import format_verdict, list_remarks
from advdemo.runner.defence_evaluation import DefenceResult
from advdemo.runner.record import AttackRecord
from advdemo.utils.formatting import format_percent
from advdemo.visualization import annotations, chart_data, render
from advdemo.visualization.annotations import TITLES, LegendEntry

SLIDE_INCHES = (16, 9)
DOTS_PER_INCH = 120
DEFAULT_FONT_SIZE = 15
MAX_CIRCLED_PIXELS = 150
MAX_LEGEND_COLUMNS = 11
LINE_STYLES = ("o-", "s--", "^:", "D-.")
HATCHES = {"stripes": "////", "checks": "xxxx", "rows": "----"}
# A class name may contain "$", which matplotlib would parse as mathtext.
_CENTRED_TEXT = {"ha": "center", "parse_math": False}


def _get_pixel_size(axes: Axes) -> tuple[int, int]:
    return round(axes.bbox.width), round(axes.bbox.height)


def _label_panel(
    axes: Axes, title: str, caption: str = "", font_size: int = DEFAULT_FONT_SIZE
) -> None:
    """Put `title` above `axes` and `caption` below, wrapped to its width, and hide its frame."""
    width_fraction = axes.get_position(original=True).width
    line_length = round(
        1.7 * 72 * width_fraction * axes.figure.bbox.width / DOTS_PER_INCH / font_size
    )
    title = "\n".join(textwrap.fill(line, line_length) for line in title.splitlines())
    axes.set_title(title, fontsize=font_size, parse_math=False)
    axes.annotate(
        textwrap.fill(caption, round(0.9 * line_length), max_lines=2, placeholder="…"),
        xy=(0.5, 0),
        xytext=(0, -5),
        xycoords="axes fraction",
        textcoords="offset points",
        ha="center",
        va="top",
        weight="bold",
        size=font_size,
        parse_math=False,
    )
    axes.set_axis_off()


def _draw_image(
    axes: Axes, title: str, image: Pixels, caption: str = "", font_size: int = DEFAULT_FONT_SIZE
) -> None:
    axes.imshow(image, interpolation="none")
    _label_panel(axes, title, caption, font_size)


def _draw_prediction(axes: Axes, title: str, image: Pixels, overlay: Overlay, model: Model) -> None:
    """Draw `overlay` as probability bars or as text if it has those, and otherwise on `image`."""
    if overlay.bars is not None:
        axes.barh(range(len(overlay.bars)), [*overlay.bars.values()], height=0.3, color="#4f46e5")
        for row, (name, probability) in enumerate(overlay.bars.items()):
            text = f"{textwrap.shorten(name, 28, placeholder='…')}  {format_percent(probability)}"
            axes.text(0, row - 0.22, text, fontsize=14, parse_math=False)
        axes.set(xlim=(0, 1), ylim=(len(overlay.bars) - 0.5, -0.8))
        _label_panel(axes, title)
    elif overlay.text is not None:
        axes.text(0.5, 0.5, textwrap.fill(overlay.text, 24), _CENTRED_TEXT, fontsize=18)
        _label_panel(axes, title)
    else:
        pixels = render.render_overlay(image, overlay, model, _get_pixel_size(axes))
        _draw_image(axes, title, pixels, overlay.caption)


def _draw_legend(figure: Figure, entries: list[LegendEntry]) -> None:
    """Draw the distinct `entries` at the bottom of `figure`, truncated to two rows."""
    handles = [
        Patch(fc=np.divide(colour, 255), ec="#333", lw=0.5, hatch=HATCHES.get(texture), label=name)
        for name, colour, texture in list(dict.fromkeys(entries))[: 2 * MAX_LEGEND_COLUMNS]
    ]
    if not handles:
        return
    row_count = math.ceil(len(handles) / MAX_LEGEND_COLUMNS)
    legend = figure.legend(
        handles=handles,
        loc="lower center",
        ncols=math.ceil(len(handles) / row_count),
        frameon=False,
        fontsize=12,
        columnspacing=1,
        borderaxespad=0,
    )
    for text in legend.get_texts():
        text.set_parse_math(False)


def _draw_chart(panel: Axes, chart: chart_data.Chart) -> None:
    """Plot `chart` as lines in an inset, so that its tick labels and legend stay in `panel`."""
    _label_panel(panel, f"Outcome at each {chart.axis} {chart.note}".strip())
    axes = panel.inset_axes((0.15, 0.17, 0.82, 0.6))
    x = np.array(chart.x)
    is_estimated = np.array(chart.estimated)
    handles = []
    for (name, values), style in zip(chart.series.items(), LINE_STYLES, strict=False):
        [line] = axes.plot(x, values, style, label=name)
        estimates = np.array(values)[is_estimated]
        axes.plot(x[is_estimated], estimates, style[0], c=line.get_color(), mfc="white")
        handles.append(line)
    if is_estimated.any():
        handles.append(Line2D([], [], ls="", marker="o", c="#555", mfc="white", label="estimate"))
    axes.axvline(x[chart.result_index], color="#bbb", zorder=0)
    axes.set_ylim(-0.05 * chart.y_max, 1.05 * chart.y_max)
    axes.set_xlabel(chart.axis, fontsize=13, labelpad=0)
    axes.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
    axes.yaxis.set_major_formatter(PercentFormatter(xmax=1, decimals=0))
    legend = panel.legend(
        handles=handles, loc="upper center", ncols=2, frameon=False, borderaxespad=0
    )
    for text in legend.get_texts():
        text.set_parse_math(False)


def _draw_perturbation(
    axes: Axes,
    title: str,
    record: AttackRecord,
    caption: str = "",
    font_size: int = DEFAULT_FONT_SIZE,
) -> None:
    """Draw the amplified perturbation, and circle the changed pixels if they are few."""
    amplification = render.compute_amplification(record.metrics["linf"])
    pixels = render.render_perturbation(record.perturbation, amplification)
    _draw_image(axes, f"{title}, ×{amplification}", pixels, caption, font_size)
    if record.metrics["pixels_changed"] <= MAX_CIRCLED_PIXELS:
        rows, columns = np.nonzero(record.perturbation.any(axis=2))
        axes.scatter(columns, rows, s=60, facecolors="none", edgecolors="yellow")


def _draw_detail_panel(axes: Axes, record: AttackRecord, after: Overlay) -> list[LegendEntry]:
    """Draw the first available of: ε sweep, ground truth of the erased class, changes, history.

    Returns the legend entries that the panel needs.
    """
    ground_truth = record.sample.ground_truth
    if sweep := chart_data.build_sweep_chart(record):
        _draw_chart(axes, sweep)
    elif ground_truth is not None and record.config.erase:
        mask = ground_truth == record.sample.model.classes.index(record.config.erase)
        highlighted = np.where(mask[..., None], record.original, record.original // 4)
        _draw_image(axes, f"{record.config.erase} in the true labels", highlighted)
    elif entries := annotations.build_change_legend(after):
        pixels = render.render_changes(record.adversarial, after, _get_pixel_size(axes))
        _draw_image(axes, TITLES["damage"], pixels)
        return entries
    else:
        chart = chart_data.build_history_chart(record.history, record.config, record.formatter)
        _draw_chart(axes, chart)
    return []


def encode_figure(figure: Figure) -> bytes:
    """Return `figure` as a PNG."""
    buffer = io.BytesIO()
    figure.savefig(buffer, format="png", dpi=DOTS_PER_INCH, pil_kwargs={"compress_level": 1})
    return buffer.getvalue()


def render_result_figure(record: AttackRecord) -> bytes:
    """Return a 1920×1080 PNG of the verdict, the images, the perturbation and the predictions."""
    figure = Figure(SLIDE_INCHES, dpi=DOTS_PER_INCH)
    margins = {"left": 0.02, "right": 0.98, "top": 0.82, "bottom": 0.125}
    top, bottom = figure.subplots(2, 4, gridspec_kw={**margins, "wspace": 0.06, "hspace": 0.24})
    verdict = textwrap.fill(format_verdict(record), 124)
    figure.text(0.5, 0.985, verdict, _CENTRED_TEXT, va="top", fontsize=17)
    remarks = textwrap.fill(" ".join(list_remarks(record)), 175)
    figure.text(0.5, 0.912, remarks, _CENTRED_TEXT, va="top", fontsize=12, color="#555")

    _draw_image(top[0], TITLES["original"], record.original)
    _draw_perturbation(top[1], TITLES["perturbation"], record)
    _draw_image(top[2], TITLES["adversarial"], record.adversarial)
    unamplified = render.render_perturbation(record.perturbation)
    _draw_image(top[3], f"{TITLES['perturbation']}, true scale", unamplified)

    model, formatter = record.sample.model, record.formatter
    before = formatter.build_overlay(record.before)
    target = formatter.target_overlay
    after = formatter.build_overlay(record.after)
    _draw_prediction(bottom[0], TITLES["before"], record.original, before, model)
    _draw_prediction(bottom[1], formatter.target_title, record.original, target, model)
    _draw_prediction(bottom[2], TITLES["after"], record.adversarial, after, model)
    entries = _draw_detail_panel(bottom[3], record, after)
    for overlay in (before, target, after):
        entries += annotations.build_legend(overlay, model)
    _draw_legend(figure, entries)
    return encode_figure(figure)


def render_equation_figure(record: AttackRecord) -> bytes:
    """Return a 1920×1080 PNG of x + δ = x′, captioned with both predictions and the norm of δ."""
    figure = Figure(SLIDE_INCHES, dpi=DOTS_PER_INCH)
    margins = {"left": 0.015, "right": 0.985, "top": 0.85, "bottom": 0.2, "wspace": 0.18}
    left, middle, right = figure.subplots(1, 3, gridspec_kw=margins)
    before = record.formatter.build_overlay(record.before).caption
    norm = record.threat_model.format_norm(record.input_perturbation)
    after = record.formatter.build_overlay(record.after).caption
    _draw_image(left, f"x · {TITLES['original']}", record.original, before, font_size=24)
    _draw_perturbation(middle, f"δ · {TITLES['perturbation']}", record, norm, font_size=24)
    _draw_image(right, f"x′ · {TITLES['adversarial']}", record.adversarial, after, font_size=24)
    for first, operator, second in ((left, "+", middle), (middle, "=", right)):
        x = (first.get_position().x1 + second.get_position().x0) / 2
        figure.text(x, 0.525, operator, _CENTRED_TEXT, va="center", fontsize=54)
    verdict = textwrap.fill(format_verdict(record), 130)
    figure.text(0.5, 0.02, verdict, _CENTRED_TEXT, fontsize=15, color="#555")
    return encode_figure(figure)


def render_prediction_figure(sample: Sample) -> bytes:
    """Return a 1920×1080 PNG of the image beside the model's prediction."""
    figure = Figure(SLIDE_INCHES, dpi=DOTS_PER_INCH)
    margins = {"left": 0.02, "right": 0.98, "bottom": 0.14, "wspace": 0.05}
    left, right = figure.subplots(1, 2, gridspec_kw=margins)
    overlay = sample.prediction.overlay
    _draw_image(left, TITLES["original"], sample.original)
    _draw_prediction(right, TITLES["seen"], sample.original, overlay, sample.model)
    _draw_legend(figure, annotations.build_legend(overlay, sample.model))
    return encode_figure(figure)


def render_defence_figure(rows: list[DefenceResult]) -> bytes:
    """Return a PNG with a column per defence: the clean image above the adversarial image."""
    figure = Figure((3.2 * max(2, len(rows)), 6.5), dpi=DOTS_PER_INCH, layout="constrained")
    columns = figure.subplots(2, len(rows), squeeze=False).T
    for row, (top, bottom) in zip(rows, columns, strict=True):
        title = f"{row.description}\n\nClean photo\n{row.summaries['clean photo']}"
        _draw_image(top, title, render.render_sample(row.clean, row.goal), font_size=11)
        title = f"Attacked\n{row.summaries['attack']}"
        _draw_image(bottom, title, render.render_sample(row.attacked, row.goal), font_size=11)
    return encode_figure(figure)
