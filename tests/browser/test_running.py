import base64
import re

import numpy as np
import pytest
from PIL import Image
from playwright.sync_api import expect

import advdemo
from advdemo.utils.formatting import format_percent
from tests.support.paths import CAT
from tests.support.predictions import measure_erasure, predict_labels

pytestmark = pytest.mark.slow


def test_default_example_succeeds_in_one_click_without_layout_shift(open_app):
    app = open_app()
    expect(app.page.locator("#erase input:checked")).not_to_have_value("")
    app.page.get_by_role("button", name="Run").click()
    expect(app.verdict).to_contain_text(re.compile(r"step \d+ of"))
    panel_bounds = [panel.bounding_box() for panel in app.page.locator("#panels figure").all()]
    app.wait_for_state("fooled")
    assert panel_bounds == [
        panel.bounding_box() for panel in app.page.locator("#panels figure").all()
    ]
    for selector in ("html", "#settings"):
        assert app.page.locator(selector).evaluate("(e) => e.scrollHeight <= e.clientHeight")


def test_reuploaded_rispp_result_has_same_prediction(open_app, tmp_path):
    app = open_app()
    app.select_option("model", "Photo labels (MobileNetV3)")
    app.upload_file(CAT)
    app.select_method("RISPP")
    expect(app.get_number_input("epsilon")).to_be_hidden()
    app.run_attack()
    sample, adversarial = advdemo.predict(CAT, "mobilenetv3"), app.download_adversarial()
    predicted_class = sample.model.classes[predict_labels(adversarial, "mobilenetv3").item()]
    assert predicted_class != next(iter(sample.classes))
    expect(app.verdict).to_contain_text(f"now sees {predicted_class} (")
    expect(app.verdict).to_contain_text(
        f"{(adversarial != sample.original).any(axis=2).sum()} pixel"
    )
    after_bars = app.page.locator("[data-panel=after] li").all_inner_texts()
    Image.fromarray(adversarial).save(tmp_path / "again.png")
    app.upload_file(tmp_path / "again.png")
    assert app.page.locator("[data-panel=before] li").all_inner_texts() == after_bars
    assert len(after_bars) == 5


def test_presets_run_their_methods(open_app):
    app = open_app("?example=cat&model=mobilenetv3")
    app.run_attack("500 tries")
    expect(app.remarks).to_contain_text(re.compile(r"RISPP: 500 tries, \d+ kept"))
    app.run_attack("Find the smallest ε")
    expect(app.remarks).to_contain_text("The smallest ε that worked is 1.")
    expect(app.page.locator("#chart :is(.x, .axis)")).to_have_text(["0", "1", "ε"])


def test_parallel_rispp_is_offered_only_for_segmenter(open_app):
    app = open_app("?example=pedestrians&model=camvid-mobile")
    for title in ("500 tries", "5,000 tries", "Parallel"):
        expect(app.get_button(title)).to_have_accessible_description(re.compile(r"\d+ (s|min)$"))
    app.run_attack("Parallel")
    expect(app.verdict).to_contain_text("Fooled")
    expect(app.remarks).to_contain_text(re.compile(r"Parallel RISPP: \d+ tries"))
    app = open_app("?example=cat&model=mobilenetv3")
    expect(app.get_button("500 tries")).to_be_enabled()
    expect(app.get_button("Parallel")).to_be_hidden()


def test_stop_keeps_best_step(app, street):
    app.fill_numbers(iterations=200)
    app.get_button("Run").click()
    expect(app.verdict).to_contain_text(re.compile(r"step \d+ of 200"))
    app.get_button("Stop").click()
    expect(app.remarks).to_contain_text("Stopped early")
    hidden, _ = measure_erasure(street, app.download_adversarial(), "Pedestrian")
    assert hidden > 0
    expect(app.verdict).to_contain_text(f"{format_percent(hidden)} hidden")
    expect(app.get_button("Run")).to_be_enabled()


def test_new_upload_stops_run_and_keeps_its_result(app):
    app.start_long_run()
    app.upload_file(CAT)
    expect(app.result_cards).to_contain_text(["stopped"])
    app.wait_for_state("ready")
    expect(app.get_canvas("after")).to_be_hidden()
    expect(app.page.locator("[data-download='adversarial.png']")).to_be_disabled()
    expect(app.get_button("Run")).to_be_enabled()


def test_run_continues_after_restoring_result_and_invalid_upload(app, tmp_path):
    app.fill_numbers(iterations=1)
    app.run_attack()
    verdict = app.verdict.inner_text()
    app.start_long_run()
    app.page.locator("#gallery button").click()
    app.page.wait_for_timeout(1500)
    assert app.verdict.inner_text() == verdict
    app.get_button("Back to the run that is going").click()
    (tmp_path / "notes.txt").write_text("words")
    app.upload_file(tmp_path / "notes.txt")
    app.wait_for_progress()
    expect(app.page.locator("#notice")).to_contain_text("not an image")
    app.stop_run()
    expect(app.page.locator("#notice")).to_contain_text("not an image")


def test_run_waits_for_pending_upload(open_app):
    app = open_app("?model=camvid-mobile&iterations=1")
    app.page.locator("#photo input[type=file]").set_input_files(CAT)
    app.wait_for_render()
    app.run_attack()
    assert app.download_adversarial().shape == np.array(Image.open(CAT)).shape


def test_invalid_input_keeps_image_and_settings(app, street_file, tmp_path):
    app.fill_numbers(epsilon=9, iterations=2)
    expected_pixels, invalid_path = app.read_canvas_pixels("original"), tmp_path / "<i>bad.png"
    truncated_bytes = street_file.read_bytes()[:9000]
    for content, expected in [
        (b"words", "not an image"),
        (b"", "is empty"),
        (truncated_bytes, "truncated"),
    ]:
        invalid_path.write_bytes(content)
        app.upload_file(invalid_path)
        expect(app.verdict).to_contain_text(expected)
    app.open_more_options()
    app.upload_file(CAT, selector="#labels input[type=file]")
    expect(app.verdict).to_contain_text("but the photo is 140×160")
    app.fill_numbers(seed=-1)
    app.get_button("Run").click()
    expect(app.verdict).to_contain_text("Seed must be a whole number")
    app.fill_numbers(seed=1)
    assert np.array_equal(app.read_canvas_pixels("original"), expected_pixels)
    app.run_attack()
    expect(app.page.locator("#gallery")).to_contain_text("Pedestrian, ε 9, α 1, 2 steps")


def test_selects_work_by_keyboard_and_keep_values_on_blur(open_app):
    app = open_app()
    initial_verdict = app.verdict.inner_text()
    app.page.locator("#example").focus()
    while not app.get_button("Run").evaluate("(run) => run === document.activeElement"):
        app.page.keyboard.press("Tab")
        assert not app.page.locator("select:open").count()
    app.get_button("Run").click(trial=True)
    app.page.locator("#example").press("ArrowDown")
    app.wait_until_loaded()
    expect(app.verdict).not_to_contain_text(initial_verdict)
    app.fill_numbers(iterations=1)
    app.run_attack()
    expect(app.get_number_input("iterations")).to_have_value("1")


def test_pasted_image_is_opened(open_app):
    app = open_app()
    paste_script = """(encoded) => {
        const clipboardData = new DataTransfer();
        const bytes = Uint8Array.from(atob(encoded), (letter) => letter.charCodeAt(0));
        clipboardData.items.add(new File([bytes], "cat.jpg", { type: "image/jpeg" }));
        document.dispatchEvent(new ClipboardEvent("paste", { clipboardData }));
    }"""
    app.page.evaluate(paste_script, base64.b64encode(CAT.read_bytes()).decode())
    expect(app.page.locator("#example")).to_have_value("")


@pytest.mark.usefixtures("camvid")
def test_camvid_example_uses_ground_truth(open_app):
    app = open_app()
    app.select_option("example", "CamVid, with labels")
    app.select_option("model", "Photo labels (MobileNetV3)")
    app.select_option("model", "Street scenes (DeepLab)")
    app.select_method("BIM")
    app.fill_numbers(iterations=1)
    app.select_erased_class("Bicyclist")
    app.run_attack()
    expect(app.remarks).to_contain_text("Ground truth also pulls other pixels")
    app.select_panel_mode("before", "True labels")
    expect(app.page.locator("#legend")).to_contain_text("undefined")
