import json
import re

import pytest
import segmentation_models_pytorch as smp
from playwright.sync_api import expect
from safetensors.torch import load_file, save_file

import advdemo
from advdemo.content.lessons import read_lessons
from advdemo.utils.formatting import format_percent
from tests.browser.page_object import AppPage
from tests.support.lessons import CUSTOM_LESSON
from tests.support.server_process import run_server

pytestmark = pytest.mark.slow


def test_defence_table_matches_saved_result_and_starts_adaptive_attack(app):
    app.get_button("Defences").click()
    expect(app.page.locator("#survival-hint")).to_be_visible()
    app.run_attack()
    archive_path = app.download_file("Everything as a zip")
    app.get_button("Defences").click()
    for row in advdemo.survive(archive_path):
        table_row = app.get_defence_row(row.treatment.split(":")[0])
        expect(table_row).to_contain_text(row.summaries["attack"])
        expect(table_row).to_contain_text(
            f"{format_percent(row.clean_kept)} of the photo is seen as before"
        )
        expect(table_row).to_contain_text(
            f"{format_percent(row.class_kept)} of the class is still seen"
        )
    assert app.page.locator("#survival").evaluate("(e) => e.scrollHeight <= e.clientHeight")

    app.page.get_by_label("Strength of JPEG").fill("30")
    (quality_30_result,) = advdemo.survive(archive_path, "jpeg:30")
    expect(app.get_defence_row("jpeg")).to_contain_text(quality_30_result.summaries["attack"])
    app.get_defence_row("jpeg").get_by_role("button", name="Attack through it").click()
    expect(app.verdict).to_contain_text("After JPEG at quality 30")
    defended_score = app.verdict.inner_text().split("quality 30: ")[1].split(". Without")[0]
    expect(app.get_defence_row("jpeg")).to_contain_text(defended_score)
    assert float(defended_score.split("%")[0]) > 100 * quality_30_result.remains
    expect(app.page.locator("#against option:checked")).to_have_text("JPEG at quality 30")


def test_defence_table_states_untargeted_agreement_once(app):
    app.select_erased_class("")
    app.run_attack()
    app.get_button("Defences").click()
    clean_cell = app.get_defence_row("jpeg").locator("td").nth(1)
    expect(clean_cell).to_have_text(re.compile(r"^[\d.]+% seen as before$"))


def test_lesson_experiment_loads_settings_and_runs(open_app):
    app, lesson = open_app(), read_lessons()[5]
    app.get_button("Lessons").click()
    app.page.get_by_label("Lesson", exact=True).select_option(index=5)
    expect(app.page.get_by_text(lesson.experiments[1].outcome)).to_be_hidden()
    app.run_attack(lesson.experiments[1].button)
    expected_result = advdemo.attack(
        lesson.experiments[1].get_paths()[0], **lesson.experiments[1].recipe
    )
    expect(app.verdict).to_have_text(expected_result.verdict)
    app.get_button(lesson.experiments[3].button).click()
    expect(app.get_defence_row("model")).to_contain_text("hidden")
    app.page.get_by_text("What happens, and why").click()
    expect(app.page.get_by_text(lesson.experiments[1].outcome)).to_be_visible()
    expect(app.page.locator("#lesson math").first).to_be_visible()
    app.get_button("Close").click()
    expect(app.page.locator("#model")).to_have_value("camvid-mobile")
    expect(app.get_number_input("epsilon")).to_have_value("2")


def test_image_size_is_selectable_and_reported(open_app):
    app = open_app("?example=street&model=camvid-mobile&iterations=1")
    app.open_more_options()
    app.select_option("size", "240 pixels")
    expect(app.remarks).to_contain_text(re.compile(r"Resized from 480×\d+ to 240×"))
    app.run_attack()
    assert app.download_adversarial().shape[1] == 240
    app.select_option("model", "Photo labels (MobileNetV3)")
    expect(app.remarks).to_contain_text("to 224×224")
    expect(app.page.locator("#size")).to_be_hidden()


def test_html_in_model_class_and_lesson_names_is_escaped_after_login(
    browser, street_file, tmp_path
):
    markup, directory = '<img src=x onerror="window.ran=1">', tmp_path / "<b>net"
    smp.Unet("mobilenet_v2", encoder_weights=None, classes=1).save_pretrained(directory)
    config = json.loads((directory / "config.json").read_text())
    (directory / "config.json").write_text(json.dumps(config | {"label_names": [markup]}))
    weights = load_file(directory / "model.safetensors")
    weights["segmentation_head.0.bias"] += 100
    save_file(weights, directory / "model.safetensors")
    custom_lesson = CUSTOM_LESSON.replace("photo: cat.jpg", "example: cat").replace(
        "Yes or no?", "![road](road.png)"
    )
    (tmp_path / "own.md").write_text(custom_lesson, encoding="utf-8")
    (tmp_path / "road.png").write_bytes(street_file.read_bytes())
    options = ["--model", str(directory), "--lessons", str(tmp_path), "--password", "open"]
    with run_server(*options) as server, browser.new_context() as context:
        app = AppPage(context.new_page())
        app.page.goto(server.url)
        app.log_in("open")
        app.wait_for_state("ready")
        app.upload_file(street_file)
        app.select_option("model", "<b>net (segmenter)")
        app.select_erased_class(markup)
        for part in ("#erase", "#legend", "#verdict"):
            expect(app.page.locator(part)).to_contain_text(markup)
        app.get_button("Lessons").click()
        custom_lesson = f"{len(read_lessons()) + 1}. Café <b>cats</b>"
        app.page.get_by_label("Lesson", exact=True).select_option(custom_lesson)
        expect(app.page.locator("#lesson")).to_contain_text("<script>alert(1)</script>")
        expect(app.page.get_by_alt_text("road")).to_have_js_property("naturalWidth", 140)
        assert app.page.evaluate("window.ran") is None
