"""Videos are read as a player shows them, and a clip keeps its source's timing."""

import av
import numpy as np
import pytest

import advdemo
from advdemo.datasets.video import Video
from tests.support.video_files import write_video

IMAGE = np.zeros((32, 64, 3), np.uint8)
IMAGE[:16, :16] = 255
VARIABLE_MILLISECONDS = [0, 33, 70, 500, 510, 2000, 2300, 4900]


def read_frame_times(path):
    with av.open(str(path)) as container:
        return [frame.time for frame in container.decode(video=0)], container.duration / 1e6


@pytest.mark.parametrize("degrees", [0, 90, 180, 270])
@pytest.mark.parametrize("is_mirrored", [False, True])
def test_iterate_frames_applies_display_matrix(tmp_path, degrees, is_mirrored):
    def configure(stream):
        stream.set_display_rotation(degrees, hflip=is_mirrored)

    path = write_video(tmp_path / "a.mp4", [IMAGE], configure=configure)
    expected = np.rot90(IMAGE, degrees // 90)
    if is_mirrored:
        expected = np.fliplr(expected)
    (frame,) = Video.open(path).iterate_frames()
    assert np.array_equal(np.array(frame) > 128, expected > 128)


@pytest.mark.parametrize(("name", "codec"), [("a.webm", "libvpx"), ("a.mp4", "libx264")])
@pytest.mark.slow
def test_apply_keeps_variable_frame_times(tmp_path, name, codec):
    path = write_video(tmp_path / name, [IMAGE] * 8, codec, VARIABLE_MILLISECONDS, bf="0")
    advdemo.apply("no-pedestrians", path, out=tmp_path / "out", erase=None)
    times, duration = read_frame_times(tmp_path / "out/clip.mp4")
    assert times == pytest.approx(np.divide(VARIABLE_MILLISECONDS, 1000), abs=0.001)
    assert duration == pytest.approx(read_frame_times(path)[1], abs=0.002)
    assert duration == pytest.approx(5, abs=0.11)
    assert Video.open(path).frame_rate == pytest.approx(8 / duration, abs=0.01)
