"""`advdemo.apply` on an image, a directory or a video, and exporting a patch."""

import csv
import re
from fractions import Fraction

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

import advdemo
from advdemo import InputError
from advdemo.cli import main
from advdemo.datasets import video
from advdemo.datasets.video import Video
from advdemo.imaging.patch_transform import (
    PatchPlacement,
    Perspective,
    compute_patch_coverage,
    paste_patch,
)
from advdemo.visualization import render
from tests.support.networks import IMAGE, SIDE, build_tiny_model, get_goal_options
from tests.support.training_data import NOISE_OPTIONS, build_red_classifier, write_images
from tests.support.video_files import write_video

pytestmark = pytest.mark.slow
MODEL = build_red_classifier()


@pytest.fixture(scope="module")
def image_directory(tmp_path_factory):
    return write_images(tmp_path_factory.mktemp("learning") / "photos", 4)


@pytest.fixture(scope="module")
def learned_patch(image_directory):
    return advdemo.learn(image_directory, MODEL, target="red", area=0.2, iterations=15)


@pytest.fixture(scope="module")
def learned_noise(image_directory):
    return advdemo.learn(
        image_directory,
        build_tiny_model("segmentation"),
        iterations=5,
        **get_goal_options("segmentation"),
        **NOISE_OPTIONS,
    )


def write_scrolling_video(path, frame_count, codec="libx264", image=IMAGE, **options):
    """Write a video of `image` scrolling by one pixel per frame."""
    frames = [np.roll(image, index, axis=1) for index in range(frame_count)]
    return write_video(path, frames, codec, **options)


def read_score_rows(out):
    with (out / "scores.csv").open(encoding="utf-8-sig", newline="") as file:
        return list(csv.DictReader(file))


@given(st.floats(0, 40), st.floats(0, 30), st.floats(2, 60), st.floats(-360, 360))
def test_paste_patch_covers_exactly_its_disc(x, y, diameter, degrees):
    placement = PatchPlacement(x, y, diameter, degrees)
    white = torch.full((1, 1, 9, 9), 255.0)
    pasted = paste_patch(torch.zeros(1, 1, 30, 40), white, placement)[0, 0].numpy()
    rows, columns = np.mgrid[:30, :40] + 0.5
    edge_distance = np.hypot(columns - x, rows - y) - diameter / 2
    assert np.allclose(pasted, 255 * (0.5 - edge_distance).clip(0, 1), atol=0.01)
    assert np.allclose(pasted, 255 * compute_patch_coverage(placement, (40, 30)), atol=0.01)


def test_paste_patch_rotates_clockwise_and_applies_perspective():
    patch = torch.rand(1, 3, 20, 20)
    image = torch.zeros(1, 3, 20, 20)
    rotated = paste_patch(image, patch, PatchPlacement(10, 10, 20, 90))
    assert torch.allclose(
        rotated[..., 4:16, 4:16], patch.rot90(-1, (2, 3))[..., 4:16, 4:16], atol=1e-5
    )
    tilted = (
        paste_patch(
            torch.zeros(1, 3, 40, 40),
            patch + 1,
            PatchPlacement(20, 20, 20),
            Perspective(right=0.2),
        )
        > 0
    )
    assert tilted[..., 20:].sum() > 1.3 * tilted[..., :20].sum()


def test_apply_result_round_trips_but_cannot_load_custom_patch_by_path(learned_patch, tmp_path):
    directory = learned_patch.save(tmp_path / "my-patch")
    result = advdemo.apply(directory, IMAGE, MODEL, place=(10, 20, 18, 15))
    assert result.succeeded
    assert "with a sticker on" in result.verdict
    assert tuple(result.adversarial[20, 10]) == (255, 0, 0)
    assert not result.perturbation[:, 20:].any()
    loaded = advdemo.load_result(result.save(tmp_path / "result.zip"), MODEL)
    assert (loaded.verdict, loaded.metrics) == (result.verdict, result.metrics)
    with pytest.raises(InputError, match="of your own"):
        advdemo.replay(tmp_path / "result.zip", MODEL)
    with pytest.raises(InputError, match="no bundled sticker"):
        advdemo.attack(IMAGE, MODEL, method="learned-patch", learned=str(directory))


def test_apply_tiles_noise_and_scales_it_to_epsilon(learned_noise):
    image = np.tile(IMAGE, (2, 3, 1))[:50, :70]
    pattern = learned_noise.pixels.astype(int) - 128
    perturbation = advdemo.apply(
        learned_noise, image, build_tiny_model("segmentation")
    ).perturbation
    assert np.array_equal(perturbation, np.tile(pattern, (2, 3, 1))[:50, :70])
    assert (
        advdemo.apply(learned_noise, image, build_tiny_model("segmentation"), epsilon=3).metrics[
            "linf"
        ]
        == 3
    )


def test_apply_scores_as_untargeted_when_training_goal_does_not_apply(learned_patch):
    red = np.full_like(IMAGE, (200, 0, 0))
    result = advdemo.apply(learned_patch, red, MODEL)
    assert result.perturbation.any()
    assert not result.succeeded
    assert "already sees red" in result.remarks
    with pytest.raises(InputError, match="already sees plain"):
        advdemo.apply(learned_patch, IMAGE, MODEL, target="plain")


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({"place": (90, 9, 10)}, "outside the 32×32 photo"),
        ({"place": "1,2"}, "X,Y,DIAMETER"),
        ({"place": (1, 2, 0)}, "at least 2 pixels"),
        ({"place": (1, 2, float("nan"))}, "X,Y,DIAMETER"),
        ({"epsilon": 4}, "sticker takes no epsilon"),
    ],
)
def test_apply_rejects_invalid_options(learned_patch, options, expected):
    with pytest.raises(InputError, match=expected):
        advdemo.apply(learned_patch, IMAGE, MODEL, **options)


@pytest.mark.parametrize("task", ["segmentation", "detection"])
def test_patch_attack_beats_unrelated_patch(task):
    options = {"method": "patch", "place": (16, 8, 26), **get_goal_options(task)}
    result = advdemo.attack(IMAGE, build_tiny_model(task), **options)
    control = advdemo.apply(
        "toaster", IMAGE, build_tiny_model(task), place=(16, 8, 26), **get_goal_options(task)
    )
    assert (
        result.goal.compute_goal_distance(result.score)
        < control.goal.compute_goal_distance(control.score) - 0.1
    )
    assert not result.perturbation[22:].any()


def test_apply_to_directory_matches_single_images(learned_patch, tmp_path):
    directory = write_images(tmp_path / "photos", 2)
    (directory / "=notes.txt").write_text("hello")
    Image.new("RGB", (SIDE, SIDE), "red").save(directory / "000.jpg")
    result = advdemo.apply(learned_patch, directory, MODEL, out=directory / "out", place=(9, 9, 18))
    assert (result.written, result.scored, result.unreadable) == (3, 2, 1)
    assert result.means == {"fooled": 1}
    red, first, _, notes = read_score_rows(directory / "out")
    assert "already sees red" in red["note"]
    assert (notes["source"], notes["file"]) == ("'=notes.txt", "")
    single_result = advdemo.apply(learned_patch, directory / "000.png", MODEL, place=(9, 9, 18))
    assert np.array_equal(Image.open(directory / "out" / first["file"]), single_result.adversarial)
    repeated_result = advdemo.apply(
        learned_patch, directory, MODEL, out=directory / "out", overwrite=True
    )
    assert repeated_result.written == 3


def test_apply_to_video_writes_lossless_frames_scores_and_video(learned_noise, tmp_path):
    path = write_scrolling_video(tmp_path / "in.mp4", 5)
    out = tmp_path / "out"
    model = build_tiny_model("segmentation")
    assert advdemo.apply(learned_noise, path, model, out=out).is_complete
    for frame, row in zip(Video.open(path).iterate_frames(), read_score_rows(out), strict=True):
        single_result = advdemo.apply(learned_noise, frame, model)
        assert np.array_equal(Image.open(out / row["file"]), single_result.adversarial)
        assert float(row["hidden"]) == single_result.metrics["hidden"]
    clip = Video.open(out / "clip.mp4")
    assert (clip.frame_count, clip.frame_rate) == (5, Fraction(10))
    rendered = render.render_sample(
        advdemo.predict(next(Video.open(path).iterate_frames()), model), None
    )
    assert next(clip.iterate_frames()).width == 2 * rendered.shape[1]


def test_apply_overwrites_only_unmodified_output_and_only_with_overwrite(learned_patch, tmp_path):
    path = write_scrolling_video(tmp_path / "in.mp4", 4)
    out = tmp_path / "out"
    advdemo.apply(learned_patch, path, MODEL, out=out)
    with pytest.raises(InputError, match="already holds"):
        advdemo.apply(learned_patch, path, MODEL, out=out)
    for source in ("clip.mp4", "frames"):
        with pytest.raises(InputError, match=r"an input|contains no images"):
            advdemo.apply(learned_patch, out / source, MODEL, out=out, overwrite=True)
    stop_options = {"progress": lambda completed, _: completed == 2, "overwrite": True}
    assert not advdemo.apply(learned_patch, path, MODEL, out=out, **stop_options).is_complete
    assert len(list((out / "frames").iterdir())) == Video.open(out / "clip.mp4").frame_count == 2
    for name in ("frames/000001.png", "clip.mp4"):
        saved_content = (out / name).read_bytes()
        (out / name).write_bytes(b"mine")
        with pytest.raises(InputError, match="would be lost"):
            advdemo.apply(learned_patch, path, MODEL, out=out, overwrite=True)
        (out / name).write_bytes(saved_content)


def test_apply_keeps_earlier_output_when_placement_is_invalid(
    learned_patch, image_directory, tmp_path
):
    advdemo.apply(learned_patch, image_directory, MODEL, out=tmp_path)
    with pytest.raises(InputError, match="outside"):
        advdemo.apply(
            learned_patch, image_directory, MODEL, out=tmp_path, overwrite=True, place=(99, 99, 9)
        )
    assert len(read_score_rows(tmp_path)) == 4


def test_learn_validates_on_last_video_frames(tmp_path):
    learned = advdemo.learn(
        write_scrolling_video(tmp_path / "in.mkv", 10), MODEL, iterations=1, **NOISE_OPTIONS
    )
    assert learned.report.held_back == ["8", "9"]


def test_video_applies_display_rotation(tmp_path):
    sideways = np.zeros((32, 64, 3), np.uint8)
    sideways[:16, :16] = 255
    path = write_scrolling_video(
        tmp_path / "phone.mov",
        1,
        configure=lambda stream: stream.set_display_rotation(-90),
        image=sideways,
    )
    upright = np.array(next(Video.open(path).iterate_frames()))
    assert np.abs(upright - np.rot90(sideways, -1).astype(int)).mean() < 3


@pytest.mark.parametrize(
    ("name", "codec"), [("a.mp4", "libx264"), ("a.mkv", "libx264"), ("a.avi", "mpeg4")]
)
def test_apply_rejects_truncated_video_before_writing(learned_patch, tmp_path, name, codec):
    def set_time_base(stream):
        # In milliseconds, the last third of an AVI would be only its index.
        stream.codec_context.time_base = Fraction(1, 10)

    noise = np.random.default_rng(0).integers(256, size=(64, 64, 3), dtype=np.uint8)
    path = write_scrolling_video(tmp_path / name, 60, codec, image=noise, configure=set_time_base)
    assert Video.open(path).frame_count == 60
    path.write_bytes(path.read_bytes()[: path.stat().st_size * 2 // 3])
    with pytest.raises(InputError, match=r"truncated|not a readable"):
        advdemo.apply(learned_patch, path, MODEL, out=tmp_path / "out")
    assert not (tmp_path / "out").exists()


def test_video_open_rejects_invalid_or_too_long_file(tmp_path, monkeypatch):
    path = write_scrolling_video(tmp_path / "in.mp4", 6)
    for content in (b"", b"hello", b"ffconcat version 1.0\nfile in.mp4\n"):
        (tmp_path / "odd.mp4").write_bytes(content)
        with pytest.raises(InputError, match="not a readable image or video"):
            Video.open(tmp_path / "odd.mp4")
    monkeypatch.setattr(video, "MAX_FRAMES", 5)
    with pytest.raises(InputError, match="more than 5 frames"):
        Video.open(path)


def test_export_writes_patch_at_requested_size(tmp_path, capsys):
    assert main(["export", "toaster", str(tmp_path / "a.png"), "--centimetres", "5"]) == 0
    assert "paper has not been tried" in capsys.readouterr().out
    with Image.open(tmp_path / "a.png") as image:
        assert 2.54 * image.width / image.info["dpi"][0] == pytest.approx(5)
    assert main(["export", "toaster", str(tmp_path / "a.png")]) == 2
    assert main(["export", "no-pedestrians", str(tmp_path / "b.png")]) == 2
    page = advdemo.load_learned("toaster").export(tmp_path / "a.pdf").read_bytes()
    points = float(re.search(rb"/MediaBox \[ 0 0 ([\d.]+)", page)[1])
    assert 2.54 * points / 72 == pytest.approx(21)


def test_learn_and_apply_commands_hide_pedestrians(street, tmp_path, capsys):
    path = write_scrolling_video(tmp_path / "street.mp4", 5, image=street)
    learned_path = str(tmp_path / "mine")
    goal = ["--model", "camvid-mobile", "--erase", "pedestrian", "--method", "universal"]
    assert main(["learn", str(path), *goal, "--iterations", "30", "--out", learned_path]) == 0
    assert "random noise" in capsys.readouterr().out
    assert main(["apply", learned_path, str(path), "--out", str(tmp_path / "out")]) == 0
    assert float(read_score_rows(tmp_path / "out")[-1]["hidden"]) > 0.8
