"""Invalid input raises a one-line InputError, in Python and on the command line."""

import contextlib

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

import advdemo
from advdemo.cli import main
from advdemo.runner.config import AttackConfig


def assert_api_and_cli_reject(image_path, options, expected, capsys, out):
    with pytest.raises(advdemo.InputError, match=expected):
        advdemo.attack(image_path, **options)
    flags = [f"--{name.replace('_', '-')}={value}" for name, value in options.items()]
    assert main(["attack", str(image_path), *flags, "--out", str(out)]) == 2
    (line,) = capsys.readouterr().err.splitlines()
    assert expected in line
    assert not out.exists()


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({"epsilon": 0.03}, "levels of 0–255"),
        ({"epsilon": 256}, "a whole number from 0 to 255"),
        ({"epsilon": float("nan")}, "epsilon must be"),
        ({"alpha": float("inf")}, "alpha must be"),
        ({"alpha": 0}, "alpha must be"),
        ({"iterations": 0}, "iterations must be"),
        ({"method": "rispp", "tries": -1}, "tries must be"),
        ({"method": "one-pixel", "pixels": 6}, "1 to 5 pixels"),
        ({"method": "bimm"}, "nearest valid ones are bim"),
        ({"model": "deeplab"}, "nearest valid ones are camvid-deeplab"),
        ({"erase": "pedestrain"}, "nearest valid ones are Pedestrian"),
        ({"model": "mobilenetv3", "target": "gold fish"}, "goldfish"),
        ({"model": "mobilenetv3", "erase": "Car"}, "is a classifier"),
        ({"target": "Car"}, "is a segmenter"),
        ({"into": "Road"}, "need a class to erase"),
        ({"erase": "Road", "into": "road"}, "into itself"),
        ({"at": "900,5"}, "outside"),
        ({"at": "5"}, "X,Y"),
        ({"size": 5000}, "a whole number from 32 to 1,536"),
        ({"model": "mobilenetv3", "size": 300}, "one size only"),
        ({"model": "./no/such/folder"}, "config.json"),
        ({"against": "jepg"}, "nearest valid ones are jpeg"),
        ({"against": "jpeg:0.75"}, "from 1 to 100"),
        ({"against": "median:4"}, "in steps of 2"),
        ({"against": "blur:nan"}, "from 0.1 to 8"),
        ({"against": "model:vit"}, "choose it as the model"),
    ],
)
@pytest.mark.slow
def test_attack_rejects_invalid_options(street_file, options, expected, capsys, tmp_path):
    assert_api_and_cli_reject(street_file, options, expected, capsys, tmp_path / "out")


@pytest.mark.parametrize(
    ("corrupt", "expected"),
    [
        (lambda _: b"", "is empty"),
        (lambda _: b"<svg xmlns='http://www.w3.org/2000/svg'/>", "is not an image"),
        (lambda content: content[: len(content) // 2], "is truncated"),
        (lambda _: b"P6 20000 9000 255 ", "more than 128 megapixels"),
        (lambda _: b"P6 13000 10000 255 ", "more than 128 megapixels"),
        (None, "Cannot read"),
    ],
)
def test_attack_rejects_invalid_image_file(street_file, corrupt, expected, capsys, tmp_path):
    image_path = tmp_path / "photo.png"
    if corrupt:
        image_path.write_bytes(corrupt(street_file.read_bytes()))
    assert_api_and_cli_reject(image_path, {}, expected, capsys, tmp_path / "out")


@pytest.mark.parametrize(
    ("size", "value", "expected"),
    [
        ((20, 10), 9, "labels are 20×10 but the photo is 140×160"),
        (None, 3, "labels hold no Pedestrian"),
        (None, 9, "fills the whole picture"),
        (None, 40, "index 40"),
    ],
)
def test_attack_rejects_invalid_labels(street_file, size, value, expected, capsys, tmp_path):
    Image.new("L", size or (140, 160), value).save(tmp_path / "labels.png")
    options = {"erase": "Pedestrian", "labels": tmp_path / "labels.png"}
    assert_api_and_cli_reject(street_file, options, expected, capsys, tmp_path / "out")


def test_attack_rejects_photograph_as_labels(street_file, capsys, tmp_path):
    assert_api_and_cli_reject(
        street_file, {"labels": street_file}, "colours", capsys, tmp_path / "out"
    )


def test_attack_rejects_erasing_absent_or_full_frame_class():
    pixel = np.full((1, 1, 3), 90, np.uint8)
    sample = advdemo.predict(pixel)
    (class_name,) = sample.classes
    with pytest.raises(advdemo.InputError, match="fills the whole picture"):
        advdemo.attack(pixel, erase=class_name)
    with pytest.raises(advdemo.InputError, match=f"sees no Bicyclist.*{class_name}"):
        advdemo.attack(pixel, erase="Bicyclist")


@pytest.mark.parametrize(
    "image",
    [np.zeros((8, 8, 3), int), np.zeros((5, 8, 8), np.uint8), np.zeros((0, 8, 3), np.uint8), 5],
)
def test_attack_rejects_non_image_values(image):
    with pytest.raises(advdemo.InputError, match="pass"):
        advdemo.attack(image)


JSON = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text(max_size=8), st.lists
)


@given(
    st.dictionaries(
        st.sampled_from([*AttackConfig.model_fields, "Epsilon", "other"]), JSON, max_size=3
    )
)
def test_attack_config_rejects_or_round_trips_any_options(options):
    with contextlib.suppress(advdemo.InputError):
        saved = AttackConfig.parse(options).to_dict()
        assert AttackConfig.parse(saved).to_dict() == saved
