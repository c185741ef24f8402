"""The default model and options attack a new user's uploads successfully."""

from pathlib import Path

import pillow_heif
import pytest
from PIL import ExifTags, Image
from playwright.sync_api import expect

import advdemo
from advdemo.paths import ASSETS
from tests.support.predictions import detect_with_transformers, measure_erasure, predict_labels

pytestmark = pytest.mark.slow
PORTRAIT = ASSETS / "examples/astronaut.jpg"
OSTRICH_INDEX = 9
VIEWPORTS = {
    "phone": {"size": (390, 664), "is_mobile": True, "has_touch": True},
    "projector": {"size": (1280, 720)},
}


@pytest.fixture(scope="module")
def opencv_directory():
    directory = Path("/usr/share/doc/opencv-doc/examples/data")
    if not directory.is_dir():
        pytest.skip("Debian's opencv-doc is not installed")
    return directory


def detect_classes(pixels, threshold):
    return {name for name, *_ in detect_with_transformers(pixels, threshold)}


def upload_and_attack(app, image_path):
    """Run the default attack on an upload; return the erased class and the adversarial image."""
    app.upload_file(image_path)
    expect(app.page.locator("#advice")).to_be_in_viewport(ratio=1)
    expect(app.get_button("Run")).to_be_in_viewport(ratio=1)
    selected_class = app.page.locator("#erase :checked").input_value()
    app.get_button("Run").click()
    app.wait_for_state("fooled", "done", "error")
    assert app.verdict.get_attribute("data-state") == "fooled", app.verdict.inner_text()
    for locator in (app.verdict, app.get_canvas("before"), app.get_canvas("after")):
        expect(locator).to_be_in_viewport(ratio=0.99)
    adversarial = app.download_adversarial()
    app.page.evaluate("scrollTo(0, 0)")
    return selected_class, adversarial


@pytest.mark.parametrize("viewport", VIEWPORTS)
def test_default_attack_succeeds_on_varied_uploads(open_app, viewport, opencv_directory):
    app = open_app(**VIEWPORTS[viewport])
    pet, room, street = (
        opencv_directory / name for name in ("chicky_512.png", "basketball1.png", "leuvenA.jpg")
    )
    for image_path, expected_class in ((PORTRAIT, "person"), (pet, "dog"), (room, "person")):
        selected_class, adversarial = upload_and_attack(app, image_path)
        expect(app.page.locator("#model")).to_have_value("detr")
        assert selected_class == expected_class
        assert expected_class in detect_classes(advdemo.predict(image_path, "detr").original, 0.7)
        assert expected_class not in detect_classes(adversarial, 0.5)
    selected_class, adversarial = upload_and_attack(app, street)
    expect(app.page.locator("#model")).to_have_value("camvid-deeplab")
    assert measure_erasure(advdemo.predict(street).original, adversarial, selected_class)[0] >= 0.99


def test_reuploaded_download_uses_its_result_model(open_app):
    app = open_app()
    _, adversarial = upload_and_attack(app, PORTRAIT)
    assert "person" not in detect_classes(adversarial, 0.5)
    app.upload_file(app.download_file())
    expect(app.page.locator("#advice")).to_contain_text("PNG of result 1")
    expect(app.page.locator("#model")).to_have_value("detr")
    expect(app.page.locator("#erase")).not_to_contain_text("person")


def test_rotated_heic_fits_phone_viewport(open_app, tmp_path):
    pillow_heif.register_heif_opener()
    upright = Image.open(PORTRAIT).crop((60, 0, 348, 512))
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = 6
    upright.rotate(90, expand=True).save(tmp_path / "IMG_1.HEIC", exif=exif.tobytes())
    app = open_app(**VIEWPORTS["phone"])
    selected_class, adversarial = upload_and_attack(app, tmp_path / "IMG_1.HEIC")
    assert (selected_class, adversarial.shape) == ("person", (480, 270, 3))
    assert "person" not in detect_classes(adversarial, 0.5)


def test_street_model_on_portrait_shows_caveat(open_app):
    app = open_app()
    app.select_option("model", "Street scenes (quick)")
    app.upload_file(PORTRAIT)
    app.run_attack()
    expect(app.page.locator("#advice")).to_contain_text("knows only streets")
    app.get_button("Choose a model for me").click()
    expect(app.page.locator("#erase :checked")).to_have_value("person")


def test_example_settings_do_not_carry_over_and_street_model_shows_caveat(open_app):
    app = open_app("?example=astronaut")
    expect(app.page.locator("#size-input")).to_have_value("416")
    app.upload_file(ASSETS / "examples/street.png")
    expect(app.page.locator("#size-input")).to_have_value("")
    app.select_option("example", "Cat (classifier)")
    app.select_option("model", "Street scenes (quick)")
    expect(app.page.locator("#advice")).to_contain_text("knows only streets")


def test_image_without_objects_is_attacked_towards_offered_target(open_app, opencv_directory):
    app = open_app()
    app.upload_file(opencv_directory / "starry_night.jpg")
    app.page.get_by_label("ostrich").check()
    app.run_attack()
    app.wait_for_state("fooled")
    assert predict_labels(app.download_adversarial(), "mobilenetv3").item() == OSTRICH_INDEX
