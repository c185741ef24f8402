"""`load_result` opens every valid result, and rejects corrupt, mixed or oversized ones."""

import io
import json
import zipfile

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image, ImageFile

import advdemo
from advdemo.imaging.io import MAX_RESULT_MEGABYTES, to_png
from advdemo.runner.config import get_option_metadata
from advdemo.runner.record import MAX_SNAPSHOTS
from advdemo.storage.archive_writer import create_zip

MODEL = "camvid-mobile"


@pytest.fixture(scope="module")
def result(street):
    labels = advdemo.predict(street, MODEL).prediction.labels.astype(np.uint8)
    return advdemo.attack(street, MODEL, labels=labels, erase="Pedestrian", iterations=2)


@pytest.fixture(scope="module")
def files(result, tmp_path_factory):
    directory = result.save(tmp_path_factory.mktemp("saved"))
    return {file.name: file.read_bytes() for file in directory.glob("[!.]*")}


def edit_report(files, /, **changes):
    return files | {"report.json": json.dumps(json.loads(files["report.json"]) | changes).encode()}


def load_from_zip(files, tmp_path, compression=zipfile.ZIP_DEFLATED):
    with zipfile.ZipFile(tmp_path / "result.zip", "w", compression) as archive:
        for name, content in files.items():
            archive.writestr(name, content)
    return advdemo.load_result(tmp_path / "result.zip")


def add_prefix(prefix, files):
    return {prefix + name: content for name, content in files.items()}


def test_largest_result_fits_upload_limit():
    side = get_option_metadata("size")["le"]
    noise = np.random.default_rng(0).integers(0, 256, (side, side, 3), np.uint8)
    figure_bytes = 1920 * 1080 * 4
    max_bytes = len(to_png(noise)) * (MAX_SNAPSHOTS + 3 + 1 / 3) + figure_bytes
    assert max_bytes < MAX_RESULT_MEGABYTES * 2**20


@pytest.mark.slow
@pytest.mark.parametrize("name", ["directory", "result.zip"])
def test_load_result_opens_result_over_64_megabytes(tmp_path, name):
    network = torch.nn.Conv2d(3, 2, 1)
    model = advdemo.load_model(network, classes=["one", "other"])
    image = np.random.default_rng(0).integers(0, 256, (1536, 1536, 3), np.uint8)
    options = {"size": 1536, "epsilon": 100, "iterations": 12, "random_start": True}
    result = advdemo.attack(image, model, **options)
    path = result.save(tmp_path / name)
    assert (path if path.suffix else path / "steps.png").stat().st_size > 64 * 2**20
    for saved, step in zip(advdemo.load_result(path, model).history, result.history, strict=True):
        assert np.array_equal(saved.image, step.image)


@pytest.fixture(scope="module")
def huge_png():
    file = io.BytesIO()
    Image.new("1", (11_300, 11_300)).save(file, "PNG", compress_level=1)
    return file.getvalue()


@pytest.mark.parametrize("name", ["original.png", "adversarial.png", "labels.png", "steps.png"])
def test_load_result_rejects_huge_image_before_decoding(
    files, huge_png, tmp_path, monkeypatch, name
):
    load = ImageFile.ImageFile.load

    def load_small(image):
        assert image.width < 1000
        return load(image)

    monkeypatch.setattr(ImageFile.ImageFile, "load", load_small)
    with pytest.raises(advdemo.InputError, match=f"{name} is larger"):
        load_from_zip(edit_report(files, files={}) | {name: huge_png}, tmp_path)


@pytest.mark.parametrize("name", ["report.json", "steps.png"])
def test_load_result_rejects_oversized_member_and_unsupported_compression(files, tmp_path, name):
    with pytest.raises(advdemo.InputError, match=f"{name} is larger"):
        load_from_zip(files | {name: files[name] + b" " * 2**24}, tmp_path)
    with pytest.raises(advdemo.InputError, match="Deflate"):
        load_from_zip({"report.json": files["report.json"]}, tmp_path, zipfile.ZIP_BZIP2)


def test_load_result_rejects_oversized_zip_index(files, tmp_path):
    with pytest.raises(advdemo.InputError, match="not a readable zip"):
        load_from_zip(files | {f"{index:060000}": b"" for index in range(80)}, tmp_path)


@pytest.mark.parametrize("prefix", ["result/", "all/result/", "result\\"])
def test_load_result_opens_manually_zipped_directory(result, files, tmp_path, prefix):
    unrelated_files = {
        "__MACOSX/result/._report.json": b"",
        "other/original.png": b"not of the result",
    }
    assert (
        load_from_zip(add_prefix(prefix, files) | unrelated_files, tmp_path).metrics
        == result.metrics
    )


@pytest.mark.parametrize("first_prefix", ["", "first/"])
def test_load_result_rejects_zip_with_two_results(files, tmp_path, first_prefix):
    with pytest.raises(advdemo.InputError, match="holds 2 results"):
        load_from_zip(add_prefix(first_prefix, files) | add_prefix("second/", files), tmp_path)


def test_load_result_rejects_digest_mismatch(files, tmp_path):
    with pytest.raises(advdemo.InputError, match=r"adversarial\.png.*not the one"):
        load_from_zip(files | {"adversarial.png": files["original.png"]}, tmp_path)


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_load_result_accepts_report_with_byte_order_mark(result, files, tmp_path, encoding):
    report = files["report.json"].decode().replace("\n", "\r\n").encode(encoding)
    assert load_from_zip(files | {"report.json": report}, tmp_path).metrics == result.metrics


def test_load_result_migrates_old_sweep_and_rejects_incomplete_one(files, tmp_path):
    point = {"epsilon": 4, "fooled": False, "hidden": 0.5, "preserved": 0.9}
    for entry in (point, point | {"appeared": 0.1, "estimated": True}):
        (reopened,) = load_from_zip(edit_report(files, sweep=[entry]), tmp_path).sweep
        assert reopened.items() >= point.items()
    with pytest.raises(advdemo.InputError, match=r"report\.json is missing or damaged"):
        load_from_zip(edit_report(files, sweep=[{"epsilon": 4}]), tmp_path)


@settings(max_examples=25)
@given(
    name=st.sampled_from(["report.json", "original.png", "labels.png", "steps.png", "figure.png"]),
    fraction=st.floats(0, 0.999),
)
def test_load_result_rejects_flipped_bit_except_in_figure(
    result, files, tmp_path_factory, name, fraction
):
    content = bytearray(create_zip(files))
    path = tmp_path_factory.getbasetemp() / "flipped.zip"
    content[content.index(files[name]) + int(fraction * len(files[name]))] ^= 1
    path.write_bytes(content)
    if name == "figure.png":
        assert advdemo.load_result(path).metrics == result.metrics
    else:
        with pytest.raises(advdemo.InputError, match="not a readable zip"):
            advdemo.load_result(path)


def test_load_result_opens_corrupt_index_intact_or_rejects_it(result, files, tmp_path):
    content = create_zip(files)
    path = tmp_path / "corrupt.zip"
    outcomes = []
    # The central directory and its end record, which have no checksum.
    for offset in range(content.index(b"PK\1\2", -1000), len(content), 17):
        path.write_bytes(content[:offset] + b"\xff" + content[offset + 1 :])
        try:
            reopened = advdemo.load_result(path)
        except advdemo.InputError:
            outcomes.append("rejected")
        else:
            assert reopened.metrics == result.metrics
            assert np.array_equal(reopened.adversarial, result.adversarial)
            outcomes.append("intact")
    assert min(map(outcomes.count, ("intact", "rejected"))) >= 5
