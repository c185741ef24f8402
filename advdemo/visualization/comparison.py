"""A video frame without and with a perturbation, side by side."""

import numpy as np
from PIL import Image, ImageDraw, ImageFont, ImageOps

from advdemo.core.goal import Goal
from advdemo.core.sample import Sample
from advdemo.imaging.io import Pixels
from advdemo.visualization import render

TITLE_HEIGHT = 28
FONT_SIZE = 14
MARGIN = 6


def _render_panel(sample: Sample, goal: Goal | None, title: str) -> Pixels:
    """Return the image of `sample` with its prediction overlay, under a title bar."""
    image = Image.fromarray(render.render_sample(sample, goal))
    panel = ImageOps.expand(image, (0, TITLE_HEIGHT, 0, 0))
    # The font shrinks to fit a narrow frame, as of a portrait video.
    scale = (image.width - 2 * MARGIN) / ImageFont.load_default(FONT_SIZE).getlength(title)
    font = ImageFont.load_default(max(1, FONT_SIZE * min(1, scale)))
    ImageDraw.Draw(panel).text((MARGIN, TITLE_HEIGHT / 2), title, "white", font, anchor="lm")
    return np.asarray(panel)


def render_comparison(before: Sample, after: Sample, goal: Goal | None) -> Image.Image:
    """Return both samples side by side, each with its prediction overlay and a title."""
    left_title = f"Without: {before.prediction.caption}"
    outcome = after.prediction.caption
    if goal and not goal.is_single_decision:
        left_title = "Without"
        formatter = after.task.build_formatter(goal)
        outcome = formatter.format_summary(goal.compute_score(after.logits), after.prediction)
    left = _render_panel(before, goal, left_title)
    right = _render_panel(after, goal, f"With: {outcome}")
    return Image.fromarray(np.hstack([left, right]))
