"""The verdict, captions, chips, on-image labels and one-number summaries of a result agree."""

import math
import re

import numpy as np
import pytest

import advdemo
from advdemo.analysis.decision_grid import CENTRE_INDEX, POINTS_PER_UNIT
from advdemo.visualization.annotations import build_annotations
from tests.support.networks import IMAGE, SIDE, build_scripted_model
from tests.support.scripted_outputs import build_detector_output, build_segmenter_output

SEEDS = range(30)
# Boxes of a 4×4 grid, which do not overlap.
CELLS = [((x + 0.5) / 4, (y + 0.5) / 4, 0.2, 0.2) for y in range(4) for x in range(4)]
OUTPUT_BUILDERS = {"detection": build_detector_output, "segmentation": build_segmenter_output}


def run_scripted(task, before, after, **options):
    model = build_scripted_model(task, *map(OUTPUT_BUILDERS[task], (before, after)))
    return advdemo.attack(IMAGE, model, method="noise", **options)


def sample_boxes(rng, cells, names=("cat", "cat", "dog")):
    return [(rng.choice(names), rng.uniform(0.4, 0.99), cell) for cell in cells]


def count_boxes(boxes, name):
    return sum(box[0] == name and box[1] >= 0.5 for box in boxes)


def parse_box_count(text, name):
    """Return N from "cat ×N", 1 from "cat 90%" or "cat gone", and 0 from "no cat"."""
    match = re.search(rf"(?<!no ){name}(?: ×(\d+))?", text)
    return int(match[1] or 1) if match else 0


def get_removal_label(result):
    annotations = build_annotations(
        result.formatter.build_overlay(result.after), result.sample.model
    )
    return "".join(annotation.text for annotation in annotations if annotation.style == "gone")


@pytest.mark.parametrize("seed", SEEDS)
def test_box_counts_agree_across_chips_captions_labels_and_verdict(seed):
    rng = np.random.default_rng(seed)
    before = [("cat", 0.9, CELLS[0]), *sample_boxes(rng, CELLS[1:12])]
    retained = [box for box in before if rng.random() < 0.4]
    new = sample_boxes(rng, CELLS[12 : rng.integers(12, 17)])
    result = run_scripted("detection", before, retained + new, erase="cat")
    total, survived, appeared = (count_boxes(boxes, "cat") for boxes in (before, retained, new))

    for name, summary in result.before.class_summaries.items():
        box_count = sum(box.name == name for box in result.before.overlay.boxes)
        assert parse_box_count(summary, name) == box_count == count_boxes(before, name)
    assert (
        result.before.class_summaries["cat"]
        == result.formatter.build_overlay(result.before).caption
    )
    for prediction, expected in ((result.before, total), (result.after, survived + appeared)):
        overlay = result.formatter.build_overlay(prediction)
        assert parse_box_count(overlay.caption, "cat") == expected
        assert sum(box.name == "cat" for box in overlay.boxes) == expected
    assert parse_box_count(get_removal_label(result), "cat") == total - survived
    assert f"{math.floor(1000 * (total - survived) / total) / 10:g}% hidden" in result.verdict
    assert (f"{appeared} new cat box" in result.verdict) == bool(appeared)


@pytest.mark.parametrize("seed", SEEDS)
def test_untargeted_caption_counts_the_drawn_boxes(seed):
    rng = np.random.default_rng(seed)
    before = [("cat", 0.9, CELLS[0]), *sample_boxes(rng, CELLS[1:8])]
    result = run_scripted("detection", before, sample_boxes(rng, CELLS[:10]))
    for overlay in (
        result.formatter.build_overlay(result.before),
        result.formatter.build_overlay(result.after),
    ):
        for name in ("cat", "dog"):
            box_count = sum(box.name == name for box in overlay.boxes)
            assert parse_box_count(overlay.caption, name) == box_count


@pytest.mark.parametrize("seed", SEEDS)
def test_pixel_metrics_agree_across_captions_labels_and_verdict(seed):
    survived_side, appeared_side = np.random.default_rng(seed).integers(0, 10, 2).tolist()
    after = [("bee", 0, 0, survived_side), ("bee", 20, 20, appeared_side)]
    result = run_scripted("segmentation", [("bee", 0, 0, 14)], after, erase="bee")
    survived, appeared = survived_side**2, appeared_side**2
    hidden_text = f"{math.floor(1000 * (196 - survived) / 196) / 10:g}% hidden"

    assert hidden_text in result.verdict
    assert hidden_text in result.summary
    assert (f"{appeared} new bee pixel" in result.verdict) == bool(appeared)
    caption = result.formatter.build_overlay(result.after).caption
    if not survived + appeared:
        assert (get_removal_label(result), caption) == ("bee gone", "no bee")
        return
    assert caption.startswith(f"bee: {survived + appeared} pixel")
    is_moved = 2 * appeared >= 196 - survived
    assert get_removal_label(result) == ("bee moved" if is_moved else f"bee {hidden_text}")


BEE, CAT = [("bee", 0, 0, 10)], [("cat", 0.9, CELLS[0])]


@pytest.mark.parametrize(
    ("task", "before", "after", "options", "expected", "band"),
    [
        ("segmentation", BEE, [], {}, 1, "at least 99% erased"),
        ("segmentation", BEE, [("bee", 20, 20, 6)], {}, 0.64, "50–70% erased"),
        ("segmentation", BEE, [("bee", 12, 12, 20)], {}, 0, "under 10% erased"),
        ("segmentation", BEE, [("cat", 0, 0, 5)], {"into": "cat"}, 0.25, "10–30% turned into cat"),
        ("detection", CAT, [("cat", 0.99, CELLS[5])], {}, 0, "under 10% erased"),
    ],
)
def test_remains_and_map_band_agree_with_the_verdict(task, before, after, options, expected, band):
    result = run_scripted(task, before, after, erase=before[0][0], **options)
    assert result.metrics["hidden"] == 1
    assert result.succeeded == (expected == 1)
    for row in advdemo.survive(result, ["bits:8", result.sample.model]):
        assert row.remains == pytest.approx(expected)
    decision_map = advdemo.decision_map(result, seconds=math.inf)
    colour = tuple(decision_map.pixels[CENTRE_INDEX, CENTRE_INDEX + POINTS_PER_UNIT])
    assert [entry.name for entry in decision_map.legend if entry.colour == colour] == [band]


def test_every_visible_box_can_be_selected():
    boxes = [("cat", 0.9, CELLS[0]), ("cat", 0.55, CELLS[5]), ("dog", 0.55, CELLS[10])]
    result = run_scripted("detection", boxes, boxes[:1], at=(12, 12))
    assert [box.name for box in result.before.overlay.boxes] == ["cat", "cat"]
    assert result.verdict.startswith("One cat erased: 100% hidden and 1 of 1 other box kept")
    (row,) = advdemo.survive(result, "bits:8")
    assert (row.remains, row.class_kept) == (1, 1)
    with pytest.raises(advdemo.InputError, match="no object at 20,20"):
        run_scripted("detection", boxes, [], at=(20, 20))


def test_selection_prefers_a_confident_box_to_a_smaller_faint_one():
    boxes = [("cat", 0.9, (0.5, 0.5, 0.9, 0.9)), ("cat", 0.55, (0.5, 0.5, 0.2, 0.2))]
    result = run_scripted("detection", boxes, [], at=(SIDE // 2, SIDE // 2))
    assert result.goal.boxes_to_erase.confidences == pytest.approx([0.9], abs=1e-3)
