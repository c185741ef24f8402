"""The decision map, and scoring an externally attacked image."""

import base64
import io

import numpy as np
import pytest
from PIL import Image
from playwright.sync_api import expect

import advdemo
from advdemo.content.lessons import read_lessons
from tests.browser.page_object import AppPage
from tests.support.server_process import find_free_port, run_server
from tests.support.service import wait_until

pytestmark = pytest.mark.slow


def read_map_pixels(app):
    data_url = app.page.locator("#map-regions").evaluate("(canvas) => canvas.toDataURL()")
    return np.array(Image.open(io.BytesIO(base64.b64decode(data_url.split(",")[1]))).convert("RGB"))


def wait_for_complete_map(app):
    expect(app.page.locator("#map-square")).to_have_attribute("aria-busy", "false")


def expect_point(app, decision_map, expected_title, *point):
    expect(app.page.locator("#map-image figcaption")).to_have_text(expected_title)
    prediction = advdemo.predict(decision_map.image(*point), "mobilenetv3").prediction
    expect(app.page.locator("#map-image .bars b").first).to_have_text(
        prediction.overlay.caption.split()[-1]
    )
    expect(app.page.locator("#map-outcome")).to_contain_text(prediction.caption)
    return prediction.caption


def test_map_matches_saved_result_and_follows_all_input_devices(open_app):
    app = open_app("?example=panda", has_touch=True)
    page, square = app.page, app.page.locator("#map-square")
    app.get_button("Map").click()
    expect(page.locator("#map-hint")).to_contain_text("Run an attack first")
    app.run_attack()
    archive_path = app.download_file("Everything as a zip")
    app.get_button("Map").click()
    wait_for_complete_map(app)
    decision_map = advdemo.decision_map(archive_path)
    assert (read_map_pixels(app) == decision_map.pixels).all(axis=2).mean() > 0.99
    expect(page.locator("#map-key")).to_contain_text("giant pandagibbonwithin ε = 4")
    assert expect_point(app, decision_map, "x + 1 δ", 1) == "gibbon"

    def get_map_position(along, across):
        side_length = square.bounding_box()["width"]
        return {
            "x": side_length * (0.5 + along * 32 / 97),
            "y": side_length * (0.5 - across * 32 / 97),
        }

    square.hover(position=get_map_position(-0.5, 1))
    assert expect_point(app, decision_map, "x − 0.5 δ + 1 random", -0.5, 1) == "giant panda"
    page.get_by_label("Fade δ").fill("0.375")
    expect_point(app, decision_map, "x + 0.38 δ", 0.375)
    for key in ("Home", "Shift+ArrowRight", "Shift+ArrowDown"):
        square.press(key)
    expect_point(app, decision_map, "x + 0.25 δ − 0.25 random", 0.25, -0.25)
    page.set_viewport_size({"width": 390, "height": 664})
    app.wait_for_render()
    square.tap(position=get_map_position(1.25, -0.75))
    assert expect_point(app, decision_map, "x + 1.25 δ − 0.75 random", 1.25, -0.75) == "gibbon"
    expect(page.locator("#map-image canvas")).to_be_in_viewport(ratio=1)
    assert page.evaluate("document.documentElement.scrollWidth") <= 390


def test_map_pauses_when_hidden_and_resumes_after_restart(browser):
    port, chunk_urls = find_free_port(), []

    def record_chunk_request(request):
        if "/map/" in request.url:
            chunk_urls.append(request.url)

    def read_image_count():
        return int(
            app.page.inner_text("#map-status").split(" images")[0].split()[-1].replace(",", "")
        )

    with browser.new_context() as context:
        app = AppPage(context.new_page())
        app.page.on("request", record_chunk_request)
        with run_server(port=port) as server:
            app.page.goto(f"{server.url}/?example=pedestrians&model=camvid-mobile&erase=Pedestrian")
            app.wait_for_state("ready")
            app.run_attack()
            app.get_button("Map").click()
            expect(app.page.locator("#map-key")).to_contain_text("under 10% erased")
            app.get_button("Attack").click()
            app.page.wait_for_timeout(1000)
            request_count = len(chunk_urls)
            app.page.wait_for_timeout(2000)
            assert len(chunk_urls) == request_count
        with run_server(port=port):
            app.get_button("Map").click()
            app.wait_for_render()
            initial_count = read_image_count()
            wait_until(lambda: read_image_count() > initial_count + 10)
            assert any(candidate.endswith("/map/0") for candidate in chunk_urls[request_count:])
            app.page.get_by_label("Fade δ").fill("0")
            expect(app.page.locator("#map-outcome")).to_have_text("0% hidden, 100% preserved")


def test_lesson_experiment_opens_map(open_app):
    app = open_app()
    (lesson,) = (candidate for candidate in read_lessons() if candidate.experiments[0].map)
    app.get_button("Lessons").click()
    app.page.get_by_label("Lesson", exact=True).select_option(index=read_lessons().index(lesson))
    app.get_button(lesson.experiments[0].button).click()
    expect(app.page.locator("#map-finding")).to_contain_text("“giant panda” ends within 0.")


def test_external_image_is_scored_against_current_image(app, erased, tmp_path):
    path = tmp_path / "theirs.png"
    app.select_erased_class("Pedestrian")
    app.open_more_options()
    Image.fromarray(erased.adversarial[:100]).save(path)
    app.upload_file(path, selector="#judge")
    expect(app.verdict).to_contain_text("140×100, so it was not made from the photo on show")
    Image.fromarray(erased.adversarial).save(path)
    app.upload_file(path, selector="#judge")
    expect(app.verdict).to_have_text(erased.verdict)
    expect(app.remarks).to_contain_text("Made elsewhere")
    assert np.array_equal(app.download_adversarial(), erased.adversarial)
    assert advdemo.load_result(app.download_file("Everything as a zip")).verdict == erased.verdict
    app.run_attack()
    expect(app.remarks).to_contain_text("BIM")
