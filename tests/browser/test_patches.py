"""The Stickers tab, and patch placement in the Attack tab."""

import io
import re
from contextlib import ExitStack
from pathlib import Path

import numpy as np
import pytest
import torch
from axe_playwright_python.sync_playwright import Axe
from PIL import Image
from playwright.sync_api import expect

import advdemo
from advdemo.web.lesson_renderer import render_markdown
from benchmarks.speed.live_frame_rate import create_fake_camera
from tests.browser.page_object import FIND_LAYOUT_OVERFLOWS
from tests.support.paths import COFFEE
from tests.support.predictions import predict_labels
from tests.support.server_process import find_free_port, launch_browser, run_server

pytestmark = pytest.mark.slow
FAST_MODEL_QUERY = "?example=cyclist&model=camvid-mobile&erase=Bicyclist"
PHONE_OPTIONS = {"is_mobile": True, "has_touch": True}


class PatchTab:
    def __init__(self, page):
        self.page, self.ring = page, page.locator("#sticker")
        self.verdict = page.locator("#sticker-verdict")

    def wait_for_frame(self):
        self.page.evaluate("new Promise((done) => requestAnimationFrame(() => setTimeout(done)))")
        ready = ":is([data-state=done], [data-state=fooled])[aria-busy=false]"
        expect(self.page.locator(f"#sticker-verdict{ready}")).to_be_visible()
        return self

    def select_mode(self, name):
        self.page.get_by_role("radio", name=name, exact=True).check()

    def click_button(self, name):
        self.page.get_by_role("button", name=name, exact=True).click()

    def upload_file(self, path):
        self.page.locator("#sticker-file").set_input_files(path)

    def download_file(self, name="Download PNG"):
        with self.page.expect_download() as download_info:
            self.click_button(name)
        return Path(download_info.value.path())

    def get_screen_position(self, x, y):
        bounds = self.page.locator("#sticker-after .picture").bounding_box()
        return bounds["x"] + x * bounds["width"] / 224, bounds["y"] + y * bounds["height"] / 224


def read_placement(ring):
    return [float(value) for value in ring.get_attribute("data-placement").split(",")]


def drag_mouse(page, start, end):
    page.mouse.move(*start)
    page.mouse.down()
    page.mouse.move(*end, steps=8)
    page.mouse.up()


def get_centre(locator):
    bounds = locator.bounding_box()
    return bounds["x"] + bounds["width"] / 2, bounds["y"] + bounds["height"] / 2


def predict_top_class(path):
    model = advdemo.load_model("resnet18")
    batch = torch.tensor(np.array(Image.open(path))).permute(2, 0, 1)[None] / 255
    probability, index = model(batch).flatten().softmax(0).max(0)
    return model.classes[index], 100 * probability.item()


def check_download_matches_bars(tab):
    name, probability = predict_top_class(tab.download_file())
    bar = tab.page.locator("#sticker-after .bars li").first
    assert bar.locator(".name").inner_text() == name
    assert float(bar.locator("b").inner_text().strip("%")) == pytest.approx(probability, abs=0.11)
    return name


@pytest.fixture
def open_patch_tab(open_app):
    return lambda link="", **context_options: PatchTab(
        open_app(f"{FAST_MODEL_QUERY}#stickers{link}", **context_options).page
    )


def test_dragged_patch_download_matches_displayed_prediction(open_patch_tab):
    tab = open_patch_tab().wait_for_frame()
    tab.upload_file(COFFEE)
    expect(tab.page.locator("#sticker-before .bars")).to_contain_text("espresso")
    tab.wait_for_frame()
    drag_mouse(tab.page, get_centre(tab.ring), tab.get_screen_position(70, 80))
    resize_handle = tab.ring.locator(".resize-handle")
    drag_mouse(tab.page, get_centre(resize_handle), tab.get_screen_position(70 - 25, 80 - 43))
    tab.wait_for_frame()
    assert read_placement(tab.ring) == pytest.approx([70, 80, 100, 15], abs=2)
    assert check_download_matches_bars(tab) == "toaster"
    expect(tab.verdict).to_contain_text("Fooled: the model now sees toaster")
    pixels = np.array(Image.open(tab.download_file()))
    changed_pixels = np.argwhere(
        (pixels != advdemo.predict(COFFEE, "resnet18").original).any(axis=2)
    )
    assert changed_pixels.mean(axis=0) == pytest.approx([80, 70], abs=2)

    for _ in range(20):
        tab.ring.press("-")
    tab.ring.press("ArrowRight")
    tab.ring.press(".")
    tab.wait_for_frame()
    assert read_placement(tab.ring) == pytest.approx([75, 80, 8, 20], abs=2)
    assert check_download_matches_bars(tab) != "toaster"
    expect(tab.verdict).to_contain_text("The attack failed")


def test_pinch_resizes_and_rotates_patch_and_tap_moves_it(open_patch_tab):
    tab = open_patch_tab(size=(390, 664), **PHONE_OPTIONS).wait_for_frame()
    tab.page.touchscreen.tap(*tab.get_screen_position(100, 100))
    tab.wait_for_frame()
    x, y, diameter, _ = read_placement(tab.ring)
    assert (x, y) == pytest.approx((100, 100), abs=1)
    session = tab.page.context.new_cdp_session(tab.page)
    for kind, points in (
        ("touchStart", [(100, 100)]),
        ("touchStart", [(100, 100), (180, 100)]),
        ("touchMove", [(140, 40), (140, 160)]),
        ("touchEnd", []),
    ):
        touch_points = [
            dict(zip("xy", tab.get_screen_position(*value), strict=True)) for value in points
        ]
        session.send("Input.dispatchTouchEvent", {"type": kind, "touchPoints": touch_points})
        tab.wait_for_frame()
    assert read_placement(tab.ring) == pytest.approx([100, 100, 1.5 * diameter, 90], abs=2)
    expect(tab.verdict).to_be_in_viewport()


def test_noise_download_matches_verdict_and_survives_invalid_upload(
    open_patch_tab, street, street_file, tmp_path
):
    tab = open_patch_tab("/noise?example=street").wait_for_frame()
    initial = tab.verdict.inner_text()
    tab.upload_file(street_file)
    expect(tab.verdict).not_to_have_text(initial)
    expected_verdict = tab.wait_for_frame().verdict.inner_text()
    (tmp_path / "notes.png").write_text("words")
    tab.upload_file(tmp_path / "notes.png")
    expect(tab.verdict).to_contain_text("not an image")
    tab.page.reload()
    expect(tab.verdict).to_have_text(expected_verdict)
    noisy = np.array(Image.open(tab.download_file()))
    assert np.abs(noisy.astype(int) - street).max() == 10
    before, after = (predict_labels(value, "camvid-mobile") for value in (street, noisy))
    pedestrian_mask = before == advdemo.load_model("camvid-mobile").classes.index("Pedestrian")
    hidden = float(re.search(r"([\d.]+)% hidden", expected_verdict)[1])
    assert hidden == pytest.approx(100 * (after != before)[pedestrian_mask].mean(), abs=0.11)


def test_noise_mode_falls_back_to_bundled_example(open_patch_tab):
    def reject_camvid(route):
        if route.request.post_data_json["source"].get("example") != "camvid":
            return route.continue_()
        route.fulfill(status=400, json={"error": "The CamVid frame could not be downloaded."})

    tab = open_patch_tab().wait_for_frame()
    tab.page.route("**/api/samples", reject_camvid)
    tab.select_mode("Noise")
    expect(tab.verdict).to_contain_text("% hidden")
    expect(tab.page.locator("#sticker-example")).to_have_value("street")


def test_patch_pdf_has_requested_width(open_patch_tab):
    tab = open_patch_tab().wait_for_frame()
    expect(tab.page.get_by_text("paper has not been tried")).to_be_visible()
    tab.page.get_by_label("cm wide").fill("5")
    page = tab.download_file("Download to print").read_bytes()
    paper_width_cm = float(re.search(rb"/MediaBox \[ 0 0 ([\d.]+)", page)[1]) / 72 * 2.54
    page_image = Image.open(io.BytesIO(page[page.index(b"\xff\xd8") :]))
    printed_mask = np.array(page_image.convert("L"))[:800] < 240
    assert np.ptp(np.nonzero(printed_mask)[1]) / printed_mask.shape[
        1
    ] * paper_width_cm == pytest.approx(5, abs=0.1)


def test_clip_plays_and_pauses(open_patch_tab):
    tab = open_patch_tab("/clip").wait_for_frame()
    expect(tab.page.locator("#sticker-about")).to_contain_text("not CamVid")
    expect(tab.verdict).to_contain_text("% hidden")
    canvas = tab.page.locator("#sticker-after canvas")
    initial = canvas.screenshot()
    tab.click_button("Play")
    expect(tab.page.locator("#sticker-position")).to_have_value(re.compile(r"\d\d"))
    tab.click_button("Pause")
    tab.wait_for_frame()
    assert canvas.screenshot() != initial


@pytest.mark.parametrize("scheme", ["light", "dark"])
def test_every_mode_fits_viewport_and_passes_axe(open_patch_tab, scheme, street_file):
    tab = open_patch_tab(color_scheme=scheme, permissions=["camera"]).wait_for_frame()
    tab.upload_file(street_file)
    expect(tab.page.locator("#sticker-example")).to_have_value("")
    for mode in ("Sticker", "Noise", "Clip", "Live"):
        tab.select_mode(mode)
        if mode == "Live":
            tab.click_button("Start the camera")
        tab.wait_for_frame()
        for width in (360, 900, 901, 1280):
            tab.page.set_viewport_size({"width": width, "height": 720})
            assert tab.wait_for_frame().page.evaluate(FIND_LAYOUT_OVERFLOWS) == [], (mode, width)
        axe_results = Axe().run(tab.page)
        assert not axe_results.violations_count, f"{mode}: {axe_results.generate_report()}"


def test_camera_predictions_resume_after_disconnect_and_restart(browser, tmp_path):
    port, errors = find_free_port(), []
    with (
        ExitStack() as exit_stack,
        launch_browser(browser.browser_type, create_fake_camera(tmp_path)) as camera_browser,
    ):
        server = exit_stack.enter_context(run_server(port=port))
        size = {"width": 390, "height": 664}
        page = camera_browser.new_page(viewport=size, permissions=["camera"], **PHONE_OPTIONS)
        page.on("pageerror", lambda error: errors.append(error.stack))
        page.goto(f"{server.url}/{FAST_MODEL_QUERY}#stickers/camera")
        tab = PatchTab(page)

        def wait_for_prediction_changes():
            for pattern in ("cat|tabby", "toaster"):
                page.wait_for_function(
                    "(words) => document.getElementById('sticker-verdict').innerText.match(words)",
                    arg=pattern,
                    timeout=60_000,
                )

        tab.click_button("Start the camera")
        wait_for_prediction_changes()
        page.context.set_offline(True)
        expect(tab.verdict).to_contain_text("Waiting for the connection")
        page.context.set_offline(False)
        wait_for_prediction_changes()
        exit_stack.close()
        expect(tab.verdict).to_contain_text("Waiting for the connection")
        exit_stack.enter_context(run_server(port=port))
        wait_for_prediction_changes()
        stream = page.evaluate_handle("document.querySelector('#stickers video').srcObject")
        tab.click_button("Attack")
        page.wait_for_function("(stream) => !stream.active", arg=stream)
    assert errors == []


def test_lesson_link_opens_patch_tab_repeatedly(open_app):
    app = open_app(FAST_MODEL_QUERY)
    tab, lesson = PatchTab(app.page), app.page.locator("#lesson")
    link = render_markdown("[Drag it](#stickers?example=coffee&model=mobilenetv3)", Path())
    for _ in range(2):
        # The lessons are fetched and rendered again whenever the sidebar opens.
        with app.page.expect_response("**/api/lessons") as response_info:
            app.get_button("Lessons").click()
        response_info.value.finished()
        app.wait_for_render()
        app.wait_for_render()
        expect(lesson).to_be_visible()
        lesson.evaluate("(node, link) => node.insertAdjacentHTML('afterbegin', link)", link)
        app.page.get_by_role("link", name="Drag it").first.click()
        expect(tab.page.locator("#sticker-before .bars")).to_contain_text("espresso")
        expect(tab.page.locator("#sticker-remarks")).to_contain_text("not this model")


def test_attack_link_leaves_patch_tab(open_patch_tab, server_url):
    tab = open_patch_tab().wait_for_frame()
    tab.page.goto(f"{server_url}/?example=street&model=camvid-mobile")
    expect(tab.page.locator("#run")).to_be_visible()


def test_denied_camera_permission_shows_error(open_patch_tab):
    tab = open_patch_tab("/camera", permissions=[])
    tab.click_button("Start the camera")
    expect(tab.verdict).to_contain_text("The camera could not be opened")


def test_patch_attack_uses_handle_placement(app, street):
    app.select_option("model", "Street scenes (quick)")
    app.select_erased_class("Pedestrian")
    app.select_method("Patch")
    ring = app.page.locator("#place-ring")
    expect(ring).to_be_visible()
    expect(app.remarks).to_contain_text("Drag the ring")
    app.fill_numbers(iterations=5)
    for target in (None, (40, 100)):
        if target:
            drag_mouse(app.page, get_centre(ring), app.get_screen_position("before", *target))
            app.wait_for_render()
            assert read_placement(ring)[:2] == pytest.approx(target, abs=2)
        x, y, diameter, _ = read_placement(ring)
        app.run_attack()
        changed_pixels = np.argwhere((app.download_adversarial() != street).any(axis=2)) + 0.5
        distances = np.hypot(*(changed_pixels - (y, x)).T)
        assert distances.max() == pytest.approx(diameter / 2, abs=1)
    app.select_method("BIM")
    expect(ring).to_be_hidden()
