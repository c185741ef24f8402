"""Annotations, figures and animations for every task."""

import io
from dataclasses import replace
from unittest.mock import Mock

import numpy as np
import pytest
import torch
from matplotlib.image import AxesImage
from matplotlib.text import Text
from PIL import Image

import advdemo
from advdemo.analysis.saliency import compute_saliency_maps
from advdemo.core.overlay import Box, ChangeType, Overlay
from advdemo.visualization import animation, annotations, chart_data, figures, render
from tests.support.networks import (
    IMAGE,
    SIDE,
    build_scripted_model,
    build_tiny_model,
    get_goal_options,
)
from tests.support.predictions import build_linear_model

TASKS = ("classification", "segmentation", "detection")


def attack_tiny_model(task, **options):
    options = (
        {"method": "precise", "epsilon": 32, "iterations": 8} | get_goal_options(task) | options
    )
    return advdemo.attack(IMAGE, build_tiny_model(task), **options)


def erase_bee(*squares):
    """Return a result that erases a bee at the top left and adds bees at the slices `squares`."""
    label_maps = torch.zeros(2, SIDE, SIDE).long()
    label_maps[0, 2:10, 2:10] = 1
    for square in squares:
        label_maps[1][square] = 1
    before, after = 9 * torch.nn.functional.one_hot(label_maps, 2).permute(0, 3, 1, 2)
    model = build_scripted_model("segmentation", before, after, ["ant", "bee"])
    return advdemo.attack(IMAGE, model, erase="bee", method="noise")


def build_after_overlay(result):
    return result.formatter.build_overlay(result.after)


def list_annotation_texts(overlay, model):
    return [annotation.text for annotation in annotations.build_annotations(overlay, model)]


def sample_panel(pixels, panel):
    """Return the SIDE×SIDE image that a matplotlib `panel` shows in the rendered `pixels`."""
    extent, centres = panel.get_window_extent(), (np.arange(SIDE) + 0.5) / SIDE
    rows = len(pixels) - extent.y1 + centres * extent.height
    columns = extent.x0 + centres * extent.width
    return pixels[np.ix_(rows.astype(int), columns.astype(int))]


def test_region_label_lies_on_its_region():
    labels = np.zeros((90, 120), np.int16)
    labels[20:, 30:90], labels[40:, 50:70] = 1, 2
    region_annotations = annotations.build_annotations(
        Overlay(labels=labels), build_tiny_model("segmentation")
    )
    labels_at_text = {
        annotation.text: labels[int(annotation.position[1]), int(annotation.position[0])]
        for annotation in region_annotations
    }
    assert labels_at_text == {"ant": 0, "bee": 1, "cat": 2}


def test_erased_region_is_labelled_and_opaque():
    result = erase_bee()
    overlay, model = build_after_overlay(result), result.sample.model
    assert result.formatter.build_overlay(result.before).caption == "bee: 64 pixels"
    assert overlay.caption == "no bee"
    assert list_annotation_texts(overlay, model) == ["bee gone", "ant"]
    dark, light = (
        render.render_overlay(np.full_like(IMAGE, grey), overlay, model) for grey in (0, 255)
    )
    assert np.array_equal(dark[45:135, 45:135], light[45:135, 45:135])
    assert (dark[400:, 400:] != light[400:, 400:]).all()


def test_class_that_appears_elsewhere_is_labelled_coloured_and_charted():
    result = erase_bee(np.s_[16:, 16:])
    overlay = build_after_overlay(result)
    assert overlay.caption == "bee: 256 pixels"
    assert list_annotation_texts(overlay, result.sample.model)[:2] == ["bee moved", "bee"]
    pixels = render.render_changes(result.adversarial, overlay)
    assert tuple(pixels[400, 400]) == annotations.CHANGE_LEGEND[ChangeType.APPEARED].colour
    assert tuple(pixels[90, 90]) == annotations.CHANGE_LEGEND[ChangeType.ERASED].colour
    chart = chart_data.build_history_chart(result.history, result.recipe, result.formatter)
    assert (chart.series["appeared"][-1], chart.y_max) == (4, 4)


def test_box_labels_name_the_change_type():
    old, new, lost, unchanged = (Box(i % 3, "abcd"[i], 0.9, (i, i, 20, 20)) for i in range(4))
    box_changes = [
        (old, ChangeType.ERASED),
        (new, ChangeType.APPEARED),
        (lost, ChangeType.CHANGED),
        (unchanged, ChangeType.UNCHANGED),
    ]
    overlay = Overlay(boxes=[new, unchanged], remaining_boxes=[new], box_changes=box_changes)
    texts = [annotation.text for annotation in annotations.build_change_annotations(overlay)]
    assert texts == ["a erased", "c lost", "b appeared", "d kept"]
    assert list_annotation_texts(overlay, build_tiny_model("detection")) == [
        "a moved",
        "b 90%",
        "d 90%",
    ]


@pytest.mark.slow
@pytest.mark.parametrize("method", ["precise", "smallest-epsilon"])
@pytest.mark.parametrize("task", TASKS)
def test_figures_show_the_images_and_the_verdict(task, method, monkeypatch):
    result = attack_tiny_model(task, method=method)
    encode_figure = Mock(wraps=figures.encode_figure)
    monkeypatch.setattr(figures, "encode_figure", encode_figure)
    amplified = render.render_perturbation(result.perturbation, 127 // result.metrics["linf"])
    for draw_figure in (figures.render_result_figure, figures.render_equation_figure):
        pixels = np.array(Image.open(io.BytesIO(draw_figure(result))).convert("RGB"))
        assert pixels.shape == (1080, 1920, 3)
        (figure,) = encode_figure.call_args.args
        panels = [sample_panel(pixels, panel) for panel in figure.findobj(AxesImage)]
        np.testing.assert_array_equal(panels[:3], [IMAGE, amplified, result.adversarial])
        assert result.verdict in [text.get_text().replace("\n", " ") for text in figure.texts]

    gif = Image.open(io.BytesIO(animation.render_animation(result)))
    first_frame = np.array(gif.convert("RGB"))
    gif.seek(gif.n_frames - 1)
    is_changed = (np.array(gif.convert("RGB")) != first_frame).any(axis=2)
    assert is_changed[animation.TITLE_HEIGHT : -animation.CAPTION_HEIGHT].mean() > 0.1


@pytest.mark.slow
@pytest.mark.parametrize("repeats", [(1, 1), (2, 1), (1, 3)], ids=["square", "tall", "wide"])
def test_sweep_figure_text_does_not_overlap_images(repeats, monkeypatch):
    image = np.tile(IMAGE, (*repeats, 1))
    options = {"method": "smallest-epsilon", "iterations": 4} | get_goal_options("segmentation")
    monkeypatch.setattr(figures, "encode_figure", lambda figure: figure)
    figure = figures.render_result_figure(
        advdemo.attack(image, build_tiny_model("segmentation"), **options)
    )
    # An image panel's hidden axes have tick labels too, which are never drawn.
    drawn_texts, draw = [], Text.draw

    def record_draw(text, renderer):
        drawn_texts.append(text)
        draw(text, renderer)

    monkeypatch.setattr(Text, "draw", record_draw)
    figure.draw_without_rendering()
    image_extents = [panel.get_window_extent() for panel in figure.findobj(AxesImage)]
    texts = [text for text in drawn_texts if text.get_visible() and text.get_text()]
    assert "Outcome at each ε" in [text.get_text() for text in texts]
    assert len(image_extents) == 7
    for text in texts:
        assert not text.get_window_extent().count_overlaps(image_extents), text


@pytest.mark.slow
def test_sample_without_detections_is_rendered():
    empty_logits = torch.full((4, 7), -9.0)
    sample = advdemo.predict(
        IMAGE, build_scripted_model("detection", empty_logits, empty_logits, ["ant", "bee", "cat"])
    )
    assert np.array_equal(
        render.render_sample(sample, None), render.resize_pixels(IMAGE, (480, 480))
    )
    assert Image.open(io.BytesIO(figures.render_prediction_figure(sample))).size == (1920, 1080)


def test_estimates_are_marked_in_captions_and_charts():
    result = attack_tiny_model("segmentation", method="smallest-epsilon")
    for estimated in (False, True):
        caption = animation.format_frame_caption(
            result, replace(result.history[-1], estimated=estimated)
        )
        assert ("estimate" in caption) == estimated
    assert chart_data.build_sweep_chart(result).estimated == [
        point["estimated"] for point in result.sweep
    ]


def test_animation_caption_fits_a_tall_image():
    result = advdemo.attack(
        np.repeat(IMAGE, 4, 0), build_tiny_model("segmentation"), against="jpeg:75", iterations=2
    )
    gif = Image.open(io.BytesIO(animation.render_animation(result)))
    for frame in range(gif.n_frames):
        gif.seek(frame)
        is_text = np.array(gif.convert("L"))[-animation.CAPTION_HEIGHT :] < 128
        assert is_text.any()
        assert not is_text[:, [0, 1, -2, -1]].any()


def test_saliency_maps_match_a_linear_models_gradient():
    weights = torch.randn(2, 3, SIDE, SIDE, generator=torch.Generator().manual_seed(0)) / 100
    result = advdemo.attack(IMAGE, build_linear_model(weights, [3, 0]), method="fgsm", epsilon=1)
    size, signed = compute_saliency_maps(result.sample, result.recipe)
    assert (np.sign(signed - 128.0) == result.perturbation).mean() > 0.99
    gradient_magnitude = (weights[1] - weights[0]).abs().sum(dim=0).numpy()
    assert np.corrcoef(size.sum(axis=2).ravel(), gradient_magnitude.ravel())[0, 1] > 0.95
