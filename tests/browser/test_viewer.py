import json
import re
import shutil
import zipfile

import numpy as np
import pytest
from PIL import Image
from playwright.sync_api import expect
from scipy import ndimage

import advdemo
from advdemo.models.camvid import CLASSES
from advdemo.utils.formatting import format_percent
from tests.support.predictions import predict_labels

pytestmark = pytest.mark.slow
PANELS = ("original", "perturbation", "adversarial", "before", "after")
PEDESTRIAN = CLASSES.index("Pedestrian")


@pytest.fixture
def attacked_app(app):
    app.fill_numbers(iterations=4, alpha=2)
    app.run_attack()
    return app


def get_panel_centre(app, panel):
    bounds = app.get_canvas(panel).bounding_box()
    return bounds["x"] + bounds["width"] / 2, bounds["y"] + bounds["height"] / 2


def probe_panel_centres(app):
    points = set()
    for panel in PANELS:
        app.page.mouse.move(*get_panel_centre(app, panel))
        points.add(app.read_probe_point())
    return points


def test_zoom_and_pan_apply_to_all_panels_without_smoothing(attacked_app, street):
    app, mouse = attacked_app, attacked_app.page.mouse
    mouse.move(*app.get_screen_position("after", 30, 40))
    for _ in range(5):
        mouse.wheel(0, -200)
    expect(app.page.locator("#zoom-reset")).to_have_text("×32")
    ((x, y),) = probe_panel_centres(app)
    assert abs(x - 30) + abs(y - 40) < 6
    centre_x, centre_y = get_panel_centre(app, "after")
    mouse.down()
    mouse.move(centre_x - 120, centre_y, steps=3)
    mouse.up()
    ((moved_x, moved_y),) = probe_panel_centres(app)
    assert (moved_x > x, moved_y) == (True, y)
    mouse.move(0, 0)
    for panel, pixels in (("original", street), ("adversarial", app.download_adversarial())):
        nearby_pixels = pixels[y - 4 : y + 5, moved_x - 6 : moved_x + 7].reshape(-1, 3)
        assert set(map(tuple, app.read_canvas_pixels(panel).reshape(-1, 3))) <= set(
            map(tuple, nearby_pixels)
        )


def test_keyboard_zooms_and_moves_probe(app):
    app.get_canvas("original").focus()
    for key in ("+", "+", "Shift+ArrowRight", "Shift+ArrowUp"):
        app.page.keyboard.press(key)
    expect(app.page.locator("#zoom-reset")).to_have_text("×4")
    assert app.read_probe_point() == (71, 79)


def test_phone_scrolls_to_cached_result(open_app):
    app = open_app("?example=street&model=camvid-mobile&iterations=2", size=(390, 844))
    app.run_attack("Find the smallest ε")
    app.run_attack("Find the smallest ε")
    expect(app.remarks).to_contain_text("Reused")
    expect(app.get_canvas("after")).to_be_in_viewport(ratio=0.9)


def test_phone_has_no_horizontal_scroll_and_pinch_zooms(open_app):
    app = open_app(size=(390, 844), has_touch=True, color_scheme="dark")
    assert app.page.evaluate("document.documentElement.scrollWidth") <= 390
    app.get_canvas("original").scroll_into_view_if_needed()
    (x, y), cdp_session = (
        get_panel_centre(app, "original"),
        app.page.context.new_cdp_session(app.page),
    )
    for kind, spread in (("touchStart", 20), ("touchMove", 40), ("touchMove", 60)):
        touch_points = [{"x": x + side * spread, "y": y, "id": side + 1} for side in (-1, 1)]
        cdp_session.send("Input.dispatchTouchEvent", {"type": kind, "touchPoints": touch_points})
    expect(app.page.locator("#zoom-reset")).to_have_text("×3")


def test_probe_reports_pixel_values_and_predictions(attacked_app, street):
    adversarial = attacked_app.download_adversarial()
    samples = advdemo.predict(street), advdemo.predict(adversarial)
    for panel, point in zip(PANELS, np.random.default_rng(0).integers(5, 135, (5, 2)), strict=True):
        attacked_app.page.mouse.move(*attacked_app.get_screen_position(panel, *point))
        (x, y), (_, colours, perturbation, prediction_text) = (
            attacked_app.read_probe_point(),
            attacked_app.read_probe(),
        )
        assert np.abs(point - (x, y)).max() <= 1
        assert list(map(int, re.findall(r"\d+", colours))) == [*street[y, x], *adversarial[y, x]]
        assert list(map(int, perturbation.split())) == list(
            adversarial[y, x].astype(int) - street[y, x]
        )
        probabilities = [sample.logits[0, :, y, x].softmax(0) for sample in samples]
        assert prediction_text == " → ".join(
            f"{CLASSES[p.argmax()]} {int(100 * p.max())}%" for p in probabilities
        )


def test_scrubber_and_playback_select_frames(attacked_app, street):
    app, scrubber = attacked_app, attacked_app.page.locator("#scrubber")
    final_pixels, verdict = app.read_canvas_pixels("after"), app.verdict.inner_text()
    scrubber.fill("0")
    expect(app.verdict).to_have_text("At step 0: 0% hidden, 100% preserved.")
    assert np.array_equal(app.read_canvas_pixels("after"), app.read_canvas_pixels("before"))
    assert np.array_equal(app.read_canvas_pixels("adversarial"), app.read_canvas_pixels("original"))
    scrubber.press("ArrowRight")
    score = advdemo.attack(street, erase="Pedestrian", iterations=4, alpha=2).history[1].score
    expect(app.page.locator("#chart-key")).to_contain_text(
        f"hidden ≈{format_percent(score['hidden'])}"
    )
    app.get_button("Play").click()
    expect(app.verdict).to_have_text(verdict)
    assert np.array_equal(app.read_canvas_pixels("after"), final_pixels)


def test_panel_modes_change_without_requests(attacked_app):
    app, page, requests = attacked_app, attacked_app.page, []
    page.mouse.click(*app.get_screen_position("before", 10, 100))
    page.on("request", lambda request: requests.append(request.url))
    for panel, action in [
        ("perturbation", lambda: page.get_by_label("Amplify").fill("60")),
        ("adversarial", lambda: app.select_panel_mode("adversarial", "Wipe")),
        ("before", lambda: page.locator("#opacity").fill("20")),
        ("before", lambda: app.select_panel_mode("before", "What the attack wants")),
        ("after", lambda: app.select_panel_mode("after", "Damage")),
    ]:
        old_pixels = app.read_canvas_pixels(panel)
        action()
        assert not np.array_equal(app.read_canvas_pixels(panel), old_pixels)
    app.select_panel_mode("perturbation", "True scale")
    assert set(np.unique(app.read_canvas_pixels("perturbation"))) <= {0, *range(123, 134)}
    expect(page.locator("#legend")).to_contain_text("survived")
    assert requests == []
    app.select_panel_mode("perturbation", "Sensitivity")
    expect(app.get_canvas("perturbation")).to_be_visible()
    assert app.read_canvas_pixels("perturbation").max() == 255


def test_signed_sensitivity_matches_fgsm_step(app):
    app.select_method("FGSM")
    app.run_attack()
    app.page.locator("[data-panel=perturbation] .enlarge").click()
    app.wait_for_render()
    step = app.read_canvas_pixels("perturbation") - 128.0
    app.select_panel_mode("perturbation", "Signed sensitivity")
    expect(app.get_canvas("perturbation")).to_have_accessible_name(re.compile("^Sensitivity"))
    signed = app.read_canvas_pixels("perturbation") - 128.0
    is_strong = (np.abs(signed) > 30) & (signed != -128)
    assert (np.sign(signed) == np.sign(step))[is_strong].mean() > 0.9
    assert (np.ptp(signed, axis=2) > 30).mean() > 0.02


def test_picked_object_is_erased_and_other_object_remains(app, street):
    objects, _ = ndimage.label(predict_labels(street) == PEDESTRIAN, np.ones((3, 3)))
    selected_id, other_id = 1 + np.argsort(-np.bincount(objects.ravel())[1:])[:2]
    y, x = np.unravel_index(
        ndimage.distance_transform_edt(objects == selected_id).argmax(), objects.shape
    )
    app.page.mouse.click(*app.get_screen_position("before", 10, 100))
    other_class = CLASSES[predict_labels(street)[100, 10]]
    expect(app.page.locator("#erase input:checked")).to_have_value(other_class)
    app.page.get_by_label("Pick one object").check()
    app.page.mouse.click(*app.get_screen_position("original", x, y))
    expect(app.page.locator("#erase input:checked")).to_have_value("Pedestrian")
    app.select_method("Precise")
    app.fill_numbers(epsilon=8, iterations=15)
    app.run_attack()
    remaining_mask = predict_labels(app.download_adversarial()) == PEDESTRIAN
    assert remaining_mask[objects == selected_id].mean() <= 0.01
    assert remaining_mask[objects == other_id].mean() > 0.85
    expect(app.verdict).to_contain_text("One Pedestrian erased")


def test_brush_limits_perturbation_and_zip_restores_result(app, open_app, street, tmp_path):
    app.paint_stroke((50, 40), (50, 110))
    app.fill_numbers(iterations=3, epsilon=7)
    app.run_attack()
    adversarial, verdict = app.download_adversarial(), app.verdict.inner_text()
    rows, columns = (adversarial != street).any(axis=2).nonzero()
    assert (columns.min(), columns.max(), rows.min()) == pytest.approx((30, 70, 20), abs=2)
    assert rows.max() > 120

    archive_path = shutil.copy(app.download_file("Everything as a zip"), tmp_path / "result.zip")
    assert json.loads(zipfile.ZipFile(archive_path).read("report.json"))["recipe"]["brush"]
    assert np.array_equal(advdemo.replay(archive_path).adversarial, adversarial)
    new_app = open_app()
    new_app.upload_file(archive_path, selector="#reopen")
    expect(new_app.verdict).to_have_text(verdict)
    expect(new_app.get_number_input("epsilon")).to_have_value("7")
    expect(new_app.page.locator("#scrubber")).to_be_enabled()
    assert np.array_equal(new_app.download_adversarial(), adversarial)
    new_app.run_attack()
    assert np.array_equal(new_app.download_adversarial(), adversarial)


def test_earlier_results_are_restored_and_compared(attacked_app):
    app, first_image, verdict = (
        attacked_app,
        attacked_app.download_adversarial(),
        attacked_app.verdict.inner_text(),
    )
    app.select_option("example", "Cat (classifier)")
    expect(app.get_canvas("adversarial")).to_be_hidden()
    app.run_attack()
    app.page.locator("#gallery button").last.click()
    expect(app.verdict).to_have_text(verdict)
    expect(app.get_number_input("iterations")).to_have_value("4")
    assert np.array_equal(app.download_adversarial(), first_image)
    app.compare_results(1, 2)
    expect(app.page.locator("[data-panel=after] .title")).to_have_text(
        [f"{number} · After: what the model sees" for number in (1, 2)]
    )


def test_link_restores_example_and_settings(open_app):
    app = open_app("?example=cat&model=mobilenetv3&method=sparse-rs&pixels=9&tries=30&seed=5")
    app.run_attack()
    assert Image.open(app.download_file("Animation")).n_frames > 2
    assert Image.open(app.download_file("Figure for slides")).size == (1920, 1080)
    app.select_panel_mode("adversarial", "Rings")
    assert (app.read_canvas_pixels("adversarial")[..., 2] < 40).any()
    linked_app = open_app("?" + app.page.locator("#share-link").input_value().split("?")[1])
    linked_app.run_attack()
    assert np.array_equal(linked_app.download_adversarial(), app.download_adversarial())
    expect(linked_app.verdict).to_contain_text("with 9 pixels changed")


def test_html_in_link_is_escaped(open_app):
    app = open_app("?erase=<img src=x onerror=alert(1)>")
    expect(app.verdict).to_contain_text("There is no class '<img src=x onerror=alert(1)>'")
    expect(app.get_button("Run")).to_be_enabled()
