"""Form inputs, uploads, the brush and share links."""

import re
import subprocess
import sys
import zipfile

import numpy as np
import pillow_heif
import pytest
from PIL import Image
from playwright.sync_api import expect

from tests.support.paths import CAT, PEDESTRIANS
from tests.support.predictions import predict_labels

pytestmark = pytest.mark.slow


@pytest.fixture
def app(open_app, street_file):
    app = open_app("?model=camvid-mobile&iterations=2")
    app.upload_file(street_file)
    return app


def read_share_text(app, kind):
    return app.page.locator(f"#share-{kind}").input_value()


def test_number_input_is_used_unchanged_or_rejected_with_server_range(app, street):
    for name, raw_value, expected in [
        ("epsilon", 300, "from 0 to 255, not 300."),
        ("epsilon", -3, "from 0 to 255, not -3."),
        ("epsilon", "", "from 0 to 255; type one."),
        ("alpha", 0.004, "from 0.01 to 255, not 0.004"),
        ("iterations", 0, "from 1 to 200, not 0."),
    ]:
        app.fill_numbers(**{"epsilon": 100, "alpha": 70.1, "iterations": 2, name: raw_value})
        app.get_button("Run").click()
        expect(app.verdict).to_contain_text(expected)
        expect(app.get_number_input(name)).to_have_attribute("aria-invalid", "true")
    app.fill_numbers(iterations=2)
    app.run_attack()
    assert np.abs(app.download_adversarial().astype(int) - street).max() == 100
    assert "--alpha 70.1" in read_share_text(app, "command")


def test_upload_ignores_filename_and_rejects_oversized_file(app, street, tmp_path):
    pillow_heif.register_heif_opener()
    for name, kind, width in (("IMG_1.HEIC", "HEIF", 100), ("photo", "JPEG", 120)):
        Image.fromarray(street[:, :width]).save(tmp_path / name, kind)
        app.upload_file(tmp_path / name)
        app.run_attack()
        assert app.download_adversarial().shape == (160, width, 3)
    with (tmp_path / "film.mov").open("wb") as video_file:
        video_file.truncate(65 * 2**20)
    app.upload_file(tmp_path / "film.mov")
    expect(app.verdict).to_have_text("“film.mov” is larger than 64 MB; save a smaller copy.")
    app.run_attack()
    assert app.download_adversarial().shape == (160, 120, 3)


def test_typing_target_replaces_old_value_without_enter(open_app):
    app = open_app("?example=cat&iterations=1")
    app.page.locator("#target input[type=text]").click()
    app.page.keyboard.type("Toaster")
    app.open_more_options()
    app.page.get_by_label("True class").fill("tabby")
    app.run_attack()
    assert "--target toaster --label tabby" in read_share_text(app, "command")


def test_brush_paints_nothing_outside_image_or_during_pinch(open_app, street_file):
    app = open_app("?model=camvid-mobile&iterations=1", has_touch=True)
    app.upload_file(street_file)
    app.paint_stroke((5, 10), (-20, 10), (-20, 150), (5, 150))
    (x, y), cdp_session = (
        app.get_screen_position("before", 70, 80),
        app.page.context.new_cdp_session(app.page),
    )
    first_touch, second_touch = {"x": x, "y": y, "id": 0}, {"x": x + 40, "y": y, "id": 1}
    for kind, touch_points in (
        ("touchStart", [first_touch]),
        ("touchStart", [first_touch, second_touch]),
        ("touchEnd", []),
    ):
        cdp_session.send("Input.dispatchTouchEvent", {"type": kind, "touchPoints": touch_points})
    app.paint_stroke((120, 80))
    app.get_button("Undo").click()
    app.run_attack()
    changed_mask = (app.download_adversarial() != np.array(Image.open(street_file))).any(axis=2)
    assert changed_mask[:30].any() and changed_mask[130:].any()
    assert not changed_mask[35:125].any()


def test_many_brush_strokes_survive_model_change(app):
    app.page.get_by_label("Brush", exact=True).check()
    for _ in range(250):
        app.get_canvas("original").dispatch_event("keydown", {"key": "Enter"})
    app.select_option("model", "Street scenes (robust)")
    app.run_attack()
    assert read_share_text(app, "command").count('--brush "20,70,80"') == 250


def test_result_displays_its_own_brush_strokes(app):
    app.start_long_run()
    app.paint_stroke((20, 20), (60, 60))
    app.stop_run()
    app.page.mouse.move(0, 0)
    expected_pixels = app.read_canvas_pixels("before")
    assert "--brush" not in read_share_text(app, "command")
    app.get_button("Unmark").click()
    app.page.locator("#gallery button").click()
    app.page.mouse.move(0, 0)
    app.wait_for_render()
    assert np.array_equal(app.read_canvas_pixels("before"), expected_pixels)


def test_result_titles_name_differing_attributes(app, street, tmp_path):
    Image.fromarray(predict_labels(street).astype(np.uint8)).save(tmp_path / "labels.png")
    app.run_attack()
    app.upload_file(tmp_path / "labels.png", selector="#labels-file")
    app.run_attack()
    app.paint_stroke((50, 40))
    app.run_attack()
    expect(app.result_cards).to_contain_text(
        ["with labels, 1 stroke", "2 · with labels, q", "1 · quick"]
    )
    app.select_option("example", "Cyclist")
    app.open_more_options()
    for size in (240, 320):
        app.fill_numbers(iterations=1)
        app.select_option("size", f"{size} pixels")
        app.run_attack()
    expect(app.result_cards).to_contain_text(["Cyclist, 320×240", "Cyclist, 240×180"])


def test_defence_table_opens_at_attacked_strength(app):
    app.run_attack()
    app.get_button("Defences").click()
    app.page.get_by_label("Strength of JPEG").fill("20")
    app.open_more_options()
    app.select_option("against", "JPEG at quality 75")
    app.run_attack()
    app.get_button("Defences").click()
    expect(app.get_defence_row("jpeg")).to_contain_text("quality 75")


def test_defended_score_appears_on_card_and_in_comparison(app):
    app.run_attack()
    app.open_more_options()
    app.select_option("against", "JPEG at quality 75")
    app.run_attack()
    defended_score, undefended_text = (
        app.verdict.inner_text().split("quality 75: ")[1].split(". Without it: ")
    )
    assert defended_score.split()[0] not in undefended_text
    expect(app.result_cards.first).to_contain_text(f"{defended_score} after JPEG at quality 75")
    app.compare_results(1, 2)
    expect(app.verdict).to_contain_text(f"{defended_score} after JPEG at quality 75")
    expect(app.page.locator("[data-panel=after] .badge").last).to_have_text("without the defence")


def test_misclassified_image_is_not_fooled_once_true_class_is_given(open_app):
    app = open_app("?example=panda&iterations=5")
    app.run_attack()
    app.wait_for_state("fooled")
    app.open_more_options()
    app.page.get_by_label("True class").fill("gibbon")
    app.page.get_by_label("anything else").check()
    app.run_attack()
    app.wait_for_state("done")
    expect(app.verdict).not_to_contain_text("Fooled")
    expect(app.remarks).to_contain_text("Only a photo that the model gets right")


def test_large_png_can_be_loaded_at_original_size(app, tmp_path):
    Image.open(PEDESTRIANS).resize((640, 200)).save(tmp_path / "wide.png")
    app.upload_file(tmp_path / "wide.png")
    app.get_button("Use its own size, 640").click()
    app.wait_until_loaded()
    app.run_attack()
    assert app.download_adversarial().shape == (200, 640, 3)


def test_link_of_stopped_run_keeps_stop_step_until_option_changes(open_app):
    app = open_app("?example=street&model=camvid-mobile&erase=Pavement&size=240")
    app.start_long_run()
    app.stop_run()
    linked_app = open_app("?" + read_share_text(app, "link").split("?")[1])
    expect(linked_app.page.locator("#stop-at")).to_contain_text("Stops after")
    linked_app.run_attack()
    assert np.array_equal(linked_app.download_adversarial(), app.download_adversarial())
    linked_app.fill_numbers(tries=3)
    expect(linked_app.page.locator("#stop-at")).to_be_hidden()
    linked_app.run_attack()
    assert "stop" not in read_share_text(linked_app, "command")


def test_link_made_on_upload_applies_its_options_to_that_upload(
    app, open_app, street, street_file, tmp_path
):
    labels = predict_labels(street, "camvid-mobile")
    Image.fromarray(labels.astype(np.uint8)).save(tmp_path / "labels.png")
    app.upload_file(tmp_path / "labels.png", selector="#labels-file")
    app.page.get_by_label("Pick one object").check()
    app.page.mouse.click(*app.get_screen_position("before", 10, 100))
    app.paint_stroke((10, 90), (30, 110))
    app.start_long_run()
    app.stop_run()
    expected_command = read_share_text(app, "command")
    assert all(flag in expected_command for flag in ("--at", "--brush", "--stop-at"))
    assert "Pedestrian" not in expected_command
    query = "?" + read_share_text(app, "link").split("?")[1]

    linked_app = open_app(query)
    expect(linked_app.page.locator("#notice")).to_contain_text("lacks the photo and labels")
    linked_app.page.reload()
    linked_app.wait_for_state("ready")
    linked_app.upload_file(street_file)
    expect(linked_app.page.locator("#notice")).to_contain_text("lacks the labels")
    linked_app.upload_file(tmp_path / "labels.png", selector="#labels-file")
    expect(linked_app.page.locator("#stop-at")).to_be_visible()
    linked_app.run_attack()
    assert read_share_text(linked_app, "command") == expected_command
    assert np.array_equal(linked_app.download_adversarial(), app.download_adversarial())

    Image.fromarray(street[:64, :64]).save(tmp_path / "other.png")
    linked_app = open_app(query)
    linked_app.upload_file(tmp_path / "other.png")
    expect(linked_app.page.locator("#notice")).to_contain_text("The link does not fit this photo")
    expect(linked_app.page.locator("#example")).to_have_value("")


def test_link_without_goal_gives_upload_its_recommended_class(app):
    expect(app.page.locator("#erase input:checked")).to_have_value("Pedestrian")


def test_precise_after_epsilon_search_keeps_iterations_and_succeeds(app):
    app.run_attack("Find the smallest ε")
    epsilon = re.search(r"worked is (\d+)", app.remarks.inner_text())[1]
    app.select_method("Precise")
    expect(app.get_number_input("iterations")).to_have_value("30")
    expect(app.get_number_input("epsilon")).to_have_value(epsilon)
    app.run_attack()
    assert app.verdict.get_attribute("data-state") == "fooled", app.verdict.inner_text()


def test_shared_command_python_and_link_reproduce_result(open_app, tmp_path):
    labels = predict_labels(np.array(Image.open(PEDESTRIANS))).astype(np.uint8)
    Image.fromarray(labels).save(tmp_path / "own.png")
    app = open_app("?example=pedestrians&model=camvid-mobile&erase=Pedestrian&iterations=2")
    app.upload_file(tmp_path / "own.png", selector="#labels-file")
    app.run_attack()
    zipfile.ZipFile(app.download_file("Everything as a zip")).extractall(tmp_path)
    save_statement = "\nresult.save('python')"
    command = read_share_text(app, "command").split()
    for arguments in (["-m", *command], ["-c", read_share_text(app, "python") + save_statement]):
        subprocess.run([sys.executable, *arguments], cwd=tmp_path, check=True)
    for directory in ("out", "python"):
        assert np.array_equal(
            Image.open(tmp_path / directory / "adversarial.png"), app.download_adversarial()
        )

    expect(app.page.locator("#share-link-label")).to_contain_text("leaves out your labels")
    linked_app = open_app("?" + read_share_text(app, "link").split("?")[1])
    expect(linked_app.page.locator("#notice")).to_contain_text("lacks the labels")
    linked_app.upload_file(tmp_path / "own.png", selector="#labels-file")
    linked_app.run_attack()
    assert np.array_equal(linked_app.download_adversarial(), app.download_adversarial())


def test_camera_button_captures_webcam_or_opens_phone_camera(open_app):
    app = open_app("?model=camvid-mobile", permissions=["camera"])
    app.get_button("Camera").click()
    app.get_button("Take the photo").click()
    expect(app.remarks).to_contain_text("Resized from 1280×")
    phone_app = open_app("?model=camvid-mobile", size=(390, 664), is_mobile=True, has_touch=True)
    with phone_app.page.expect_file_chooser() as file_chooser:
        phone_app.get_button("Camera").tap()
    assert file_chooser.value.element.get_attribute("capture") == "environment"
    file_chooser.value.set_files(CAT)
    expect(phone_app.page.locator("#example")).to_have_value("")
