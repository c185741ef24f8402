"""An attack's history as a GIF, for display only: 256 colours destroy a perturbation."""

import io
import textwrap

import numpy as np
from PIL import Image, ImageDraw

from advdemo.reporting.verdict import format_step_outcome
from advdemo.runner.record import AttackRecord, Snapshot
from advdemo.visualization import render
from advdemo.visualization.annotations import TITLES

MIN_COLUMN_WIDTH = 260
COLUMN_GAP = 8
TITLE_HEIGHT = 32
CAPTION_HEIGHT = 60
STEP_MILLISECONDS = 300
PAUSE_MILLISECONDS = 1500


def format_frame_caption(record: AttackRecord, snapshot: Snapshot) -> str:
    """Return the step number and outcome of `snapshot`, such as "Step 3: 40% hidden"."""
    unit = record.config.attack_spec.steps.unit[0].capitalize()
    outcome = format_step_outcome(snapshot, record.formatter, record.config)
    suffix = " (estimate)" if snapshot.estimated else ""
    return f"{unit} {snapshot.index:,}: {outcome}{suffix}"


def _render_frame(record: AttackRecord, snapshot: Snapshot, amplification: int) -> Image.Image:
    """Draw one step's perturbation, image and spatial prediction side by side, over a caption."""
    width, height = size = render.fit_size(snapshot.image)
    overlay = record.formatter.build_overlay(snapshot.prediction)
    perturbation = snapshot.image.astype(np.int16) - record.original
    panels = {
        f"{TITLES['perturbation']}, ×{amplification}": render.resize_pixels(
            render.render_perturbation(perturbation, amplification), size, nearest=True
        ),
        TITLES["adversarial"]: render.resize_pixels(snapshot.image, size),
    }
    if overlay.bars is None:
        model = record.sample.model
        panels[TITLES["seen"]] = render.render_overlay(snapshot.image, overlay, model, size)

    column_width = max(width, MIN_COLUMN_WIDTH) + COLUMN_GAP
    caption_top = TITLE_HEIGHT + height
    frame = Image.new("RGB", (len(panels) * column_width, caption_top + CAPTION_HEIGHT), "white")
    draw = ImageDraw.Draw(frame)
    for index, (title, pixels) in enumerate(panels.items()):
        left = index * column_width + (column_width - width) // 2
        frame.paste(Image.fromarray(pixels), (left, TITLE_HEIGHT))
        centre = (index + 0.5) * column_width, TITLE_HEIGHT / 2
        draw.text(centre, title, "black", render.load_font(17), anchor="mm")

    caption = format_frame_caption(record, snapshot)
    font = render.load_font(20)
    line_length = int(len(caption) * 0.92 * frame.width / font.getlength(caption))
    caption = textwrap.fill(caption, line_length, max_lines=2, placeholder="…")
    centre = frame.width / 2, caption_top + CAPTION_HEIGHT / 2
    draw.text(centre, caption, "black", font, anchor="mm", align="center")
    return frame


def render_animation(record: AttackRecord) -> bytes:
    """Return a looping GIF with one frame per snapshot in `record.history`."""
    amplification = render.compute_amplification(record.metrics["linf"])
    frames = [_render_frame(record, snapshot, amplification) for snapshot in record.history]
    durations = [STEP_MILLISECONDS] * len(frames)
    durations[0] = durations[-1] = PAUSE_MILLISECONDS
    # Per-frame palettes would make the image appear to change more than it does.
    palette_source = np.vstack([np.asarray(frames[0]), np.asarray(frames[-1])])[::3, ::3]
    palette = Image.fromarray(palette_source).quantize(method=Image.Quantize.MEDIANCUT, kmeans=1)
    frames = [frame.quantize(palette=palette, dither=Image.Dither.NONE) for frame in frames]
    buffer = io.BytesIO()
    frames[0].save(
        buffer, "GIF", save_all=True, append_images=frames[1:], duration=durations, loop=0
    )
    return buffer.getvalue()
