"""Detection boxes, panel modes, charts and presentation mode."""

import re

import numpy as np
import pytest
from PIL import Image
from playwright.sync_api import expect

import advdemo
from advdemo.core.overlay import ChangeType
from advdemo.models.palettes import build_legend_colours
from advdemo.paths import ASSETS
from advdemo.utils.formatting import format_percent
from advdemo.visualization.annotations import CHANGE_LEGEND
from tests.support.service import wait_until

pytestmark = pytest.mark.slow
PROJECTOR_SIZE = (1280, 720)
DETECTOR_QUERY = "?example=astronaut&model=detr&size=256&method=precise&epsilon=16&iterations=12"


def count_pixels(colour, pixels):
    return (np.abs(pixels.astype(int) - colour).max(axis=2) < 4).sum()


def get_panel(app, name):
    return app.page.locator(f"[data-panel={name}]")


def test_picked_box_is_erased_and_labelled_as_gone(open_app):
    sample = advdemo.predict(ASSETS / "examples/astronaut.jpg", "detr", size=256)
    [person] = [box for box in sample.prediction.boxes if box.name == "person"]
    [colour], point = build_legend_colours(["person"]), (110, 60)
    app = open_app(DETECTOR_QUERY)
    expect(app.page.locator("#chips label").first).to_have_text(person.caption)
    app.page.get_by_label("Pick one object").check()
    app.page.mouse.click(*app.get_screen_position("before", *point, sample.size))
    expect(app.verdict).to_have_text("Press Run to hide this person from the AI.")
    assert app.read_probe()[-1] == person.caption
    app.run_attack()
    app.wait_for_state("fooled")
    assert (
        count_pixels(colour, app.read_canvas_pixels("before"))
        > 1000
        > 20 * count_pixels(colour, app.read_canvas_pixels("after"))
    )
    expect(app.get_canvas("after")).to_have_accessible_name(re.compile("person gone"))
    app.page.mouse.move(*app.get_screen_position("after", *point, sample.size))
    assert app.read_probe()[-1].startswith(f"{person.caption} → ")
    assert app.read_probe()[-1].count("person") == 1
    app.select_panel_mode("before", "What the attack wants")
    assert count_pixels(colour, app.read_canvas_pixels("before")) < 50
    app.select_panel_mode("after", "Damage")
    assert (
        count_pixels(CHANGE_LEGEND[ChangeType.ERASED].colour, app.read_canvas_pixels("after")) > 500
    )
    app.page.locator("#scrubber").fill("0")
    expect(app.get_canvas("after")).to_have_accessible_name(re.compile("person survived"))


def test_retargeted_box_is_drawn_in_panels_and_figure(open_app):
    app = open_app(f"{DETECTOR_QUERY}&erase=person")
    app.open_more_options()
    app.page.get_by_label("Turn into").fill("teddy bear")
    app.fill_numbers(iterations=30)
    app.run_attack()
    app.wait_for_state("fooled")
    sample = advdemo.predict(app.download_adversarial(), "detr")
    [box_label] = [box.caption for box in sample.prediction.boxes if box.name == "teddy bear"]
    expect(app.get_canvas("after")).to_have_accessible_name(re.compile(re.escape(box_label)))
    app.select_panel_mode("before", "What the attack wants")
    expect(app.get_canvas("before")).to_have_accessible_name(re.compile("wants.*teddy bear"))
    figure = np.array(Image.open(app.download_file("Figure for slides")).convert("RGB"))
    image_area = figure[:1000]  # without the legend
    for name in ("person", "teddy bear"):
        assert (
            count_pixels(sample.model.colours[sample.model.classes.index(name)], image_area) > 1500
        )


def test_faint_box_can_be_hovered_and_picked(open_app):
    sample = advdemo.predict(ASSETS / "examples/cyclist.png", "detr", size=256)
    boxes = sample.prediction.overlay.boxes
    app = open_app("?example=cyclist&model=detr&size=256&iterations=1")

    def list_boxes_at(x, y):
        return [
            box
            for box in boxes
            if box.corners[0] - 2 <= x <= box.corners[2] + 2
            and box.corners[1] - 2 <= y <= box.corners[3] + 2
        ]

    # The centre of a pixel that lies well inside exactly one box, which is faint.
    point, faint_box = next(
        ((x, y), box)
        for box in boxes
        if box.is_faint
        for x in range(int(box.corners[0]) + 2, int(box.corners[2]) - 1)
        for y in range(int(box.corners[1]) + 2, int(box.corners[3]) - 1)
        if list_boxes_at(x, y) == [box]
    )
    app.page.get_by_label("Pick one object").check()
    app.page.mouse.click(*app.get_screen_position("before", *point, sample.size))
    assert app.read_probe()[-1] == faint_box.caption
    expect(app.verdict).to_have_text(f"Press Run to hide this {faint_box.name} from the AI.")
    app.run_attack()
    app.page.mouse.move(*app.get_screen_position("before", *point, sample.size))
    assert app.read_probe()[-1].startswith(f"{faint_box.caption} → ")


def test_regions_are_labelled_and_erased_region_is_opaque(open_app):
    app = open_app("?example=cyclist&model=camvid-mobile&erase=Bicyclist&method=precise&epsilon=16")
    expect(app.get_canvas("before")).to_have_accessible_name(re.compile("Bicyclist.*Building"))
    app.run_attack()
    expect(app.get_canvas("after")).to_have_accessible_name(
        re.compile(r"Bicyclist (gone|[\d.]+% hidden)")
    )
    before, after = app.read_canvas_pixels("before").astype(int), app.read_canvas_pixels("after")
    [colour] = build_legend_colours(["Bicyclist"])
    class_mask = np.abs(before - colour).max(axis=2) < 56
    _, counts = np.unique(after[class_mask], axis=0, return_counts=True)
    assert class_mask.mean() > 0.05
    assert np.sort(counts)[-5:].sum() > 0.7 * class_mask.sum()


def test_image_without_boxes_reports_nothing(open_app, tmp_path):
    Image.new("RGB", (160, 120), "grey").save(tmp_path / "wall.png")
    app = open_app("?example=astronaut&model=detr&size=256")
    app.upload_file(tmp_path / "wall.png")
    app.page.mouse.click(*app.get_screen_position("before", 80, 60, (160, 120)))
    assert app.read_probe()[-1] == "nothing"
    expect(get_panel(app, "before").locator(".caption")).to_have_text("nothing")


def test_damage_mode_draws_each_change_type_with_its_area(app, street):
    app.select_method("FGSM")
    app.fill_numbers(epsilon=16)
    app.run_attack()
    result = advdemo.attack(street, erase="Pedestrian", method="fgsm", epsilon=16)
    damage = result.formatter.build_overlay(result.after).change_map
    app.select_panel_mode("after", "Damage")
    get_panel(app, "after").get_by_role("button", name="Enlarge").click()
    expect(app.get_canvas("after")).to_be_in_viewport(ratio=1)
    expect(get_panel(app, "after").get_by_text("survived")).to_be_in_viewport()
    app.wait_for_render()
    pixels = app.read_canvas_pixels("after")
    zoom = (pixels.shape[0] / street.shape[0]) ** 2
    assert zoom > 12
    # A texture dims part of each area.
    undimmed_fractions = {
        ChangeType.ERASED: 1,
        ChangeType.SURVIVED: 2 / 3,
        ChangeType.APPEARED: 3 / 4,
        ChangeType.CHANGED: 1 / 2,
    }
    for change_type, legend_entry in CHANGE_LEGEND.items():
        expected = undimmed_fractions[change_type] * (damage == change_type).sum()
        assert expected > 0
        assert count_pixels(legend_entry.colour, pixels) / zoom == pytest.approx(
            expected, rel=0.15, abs=8
        )
    app.page.keyboard.press("Escape")
    expect(app.page.locator("#legend")).to_contain_text("appeared elsewhere")
    wait_until(lambda: app.get_canvas("after").bounding_box()["height"] < 0.7 * pixels.shape[0])


def test_presentation_mode_fills_projector_with_large_captions(open_app):
    app = open_app(size=PROJECTOR_SIZE)
    app.select_option("example", "Panda (classifier)")
    app.run_attack()
    name, probability = next(
        iter(advdemo.predict(app.download_adversarial(), "mobilenetv3").classes.items())
    )
    assert name == "gibbon"
    app.get_button("Present").click()

    def check_panels(first, second, min_height):
        expect(get_panel(app, first).locator(".caption")).to_contain_text("giant panda 9")
        expect(get_panel(app, second).locator(".caption")).to_have_text(
            f"gibbon {format_percent(probability)}"
        )
        for panel_name in (first, second):
            caption = get_panel(app, panel_name).locator(".caption")
            expect(caption).to_be_in_viewport(ratio=1)
            assert caption.evaluate("(p) => parseFloat(getComputedStyle(p).fontSize)") >= 32
            assert caption.evaluate("(p) => p.scrollWidth <= p.clientWidth")
            assert app.get_canvas(panel_name).bounding_box()["height"] >= min_height

    check_panels("before", "after", 420)
    app.get_button("x + δ = x′").click()
    check_panels("original", "adversarial", 360)
    expect(app.page.locator("#panels figure:visible")).to_have_count(3)
    app.page.keyboard.press("Escape")
    assert Image.open(app.download_file("x + δ = x′ figure")).size == (1920, 1080)


def test_charts_have_axes_and_mark_estimates(app):
    app.select_method("Precise")
    app.fill_numbers(iterations=6)
    app.run_attack()
    page = app.page
    expect(page.locator("#chart .y")).to_have_text(["0%", "50%", "100%"])
    expect(page.locator("#loss-chart .y")).to_have_count(2)
    expect(page.locator("#course .axis:visible")).to_have_text("step")
    expect(page.locator("#course .x:visible").first).to_have_text("0")
    expect(page.locator("#loss-key")).to_contain_text(re.compile("loss.*estimate"))
    expect(page.locator("#chart-key")).not_to_contain_text("≈")
    page.locator("#scrubber").fill("2")
    expect(page.locator("#chart-key")).to_contain_text("hidden ≈")
    expect(get_panel(app, "after").locator(".badge")).to_have_text("estimate")


def test_comparison_shows_before_panels_and_baseline_mismatch(open_app):
    app = open_app("?example=cyclist&model=camvid-mobile&erase=Bicyclist&iterations=1")
    app.run_attack()
    app.page.locator("select#model").select_option("camvid-mobile-robust")
    app.wait_until_loaded()
    app.run_attack()
    app.compare_results(1, 2)
    image_path = ASSETS / "examples/cyclist.png"
    plain, robust = (
        advdemo.predict(image_path, name).classes["Bicyclist"]
        for name in ("camvid-mobile", "camvid-mobile-robust")
    )
    ratio = max(plain / robust, robust / plain)
    expect(app.remarks).to_contain_text(f"saw {round(ratio, 1):g} times as much Bicyclist")
    expect(app.page.locator("[data-panel=before] canvas:visible")).to_have_count(2)
