"""Time and memory for 48-megapixel images and for a directory of 1,000 images. Linux only."""

import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from PIL import ExifTags, Image, ImageCms

import advdemo
import advdemo.imaging.io  # Registers Pillow's HEIC plugin.
from benchmarks.context import Context
from benchmarks.measurement import Measurement, Metrics, Options
from benchmarks.timing import (
    call_in_new_process,
    read_memory_megabytes,
    reset_peak_memory,
    time_call,
)

PHONE_WIDTH, PHONE_HEIGHT = 8064, 6048
ENCODER_OPTIONS: dict[str, Options] = {
    "jpg": {"quality": 92},
    # Phones write 512-pixel tiles.
    "heic": {"quality": 64, "tile_size": 512, "enc_params": {"preset": "ultrafast"}},
}
REPORTED_IMAGE_COUNTS = (100, 1000)


def _write_phone_image(source_path: Path, output_path: Path) -> None:
    """Upscale an image, and add sensor noise, an EXIF rotation and an ICC profile."""
    image = Image.open(source_path).resize((PHONE_WIDTH, PHONE_HEIGHT), Image.Resampling.BICUBIC)
    noise = np.random.default_rng(0).integers(
        6, size=(PHONE_HEIGHT, PHONE_WIDTH, 1), dtype=np.uint8
    )
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = 6
    Image.fromarray(np.array(image).clip(0, 250) + noise).save(
        output_path,
        exif=exif.tobytes(),
        icc_profile=ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes(),
        **ENCODER_OPTIONS[output_path.suffix.removeprefix(".")],
    )


def _profile_prediction(image_path: Path, warm_up_path: Path) -> Metrics:
    advdemo.predict(warm_up_path)
    reset_peak_memory()
    initial_megabytes = read_memory_megabytes("VmRSS")
    _, seconds = time_call(advdemo.predict, image_path)
    return {
        "time": seconds,
        "peak memory increase": read_memory_megabytes("VmHWM") - initial_megabytes,
    }


def _profile_phone_image(source_path: Path, extension: str) -> Metrics:
    with tempfile.TemporaryDirectory() as directory:
        path = Path(directory, f"phone.{extension}")
        _write_phone_image(source_path, path)
        metrics = call_in_new_process(_profile_prediction, path, source_path)
        return metrics | {"file size": path.stat().st_size / 1e6}


def measure_large_images(context: Context) -> Iterator[Measurement]:
    source_path = context.list_camvid_test_images()[99]
    for extension in context.limit_cases(list(ENCODER_OPTIONS)):
        run = context.cache.get_or_compute(extension, _profile_phone_image, source_path, extension)
        for metric, unit in (("time", "s"), ("peak memory increase", "MB"), ("file size", "MB")):
            yield Measurement(f"predict, 48-megapixel {extension}", metric, run[metric], unit)


def _profile_evaluation(image_paths: list[Path]) -> list[tuple[int, float, float]]:
    """Return the image count, seconds and megabytes at each of REPORTED_IMAGE_COUNTS."""
    timestamps, megabytes = {}, {}

    def record_progress(completed_count: int, _: int) -> None:
        timestamps[completed_count] = time.perf_counter()
        megabytes[completed_count] = read_memory_megabytes("VmRSS")

    options: Options = {"method": "fgsm", "erase": "Road", "size": 240, "progress": record_progress}
    with tempfile.TemporaryDirectory() as directory:
        for index in range(max(REPORTED_IMAGE_COUNTS)):
            Path(directory, f"{index}.jpg").symlink_to(
                image_paths[index % len(image_paths)].resolve()
            )
        advdemo.evaluate(directory, Path(directory, "out"), "camvid-mobile", **options)
    return [
        (count, timestamps[count] - timestamps[0], megabytes[count])
        for count in REPORTED_IMAGE_COUNTS
    ]


def measure_large_directory(context: Context) -> Iterator[Measurement]:
    for image_count, seconds, megabytes in context.cache.get_or_compute(
        "large directory",
        call_in_new_process,
        _profile_evaluation,
        context.list_camvid_test_images(),
    ):
        yield Measurement(f"evaluate, {image_count} images", "time", seconds, "s")
        yield Measurement(f"evaluate, {image_count} images", "memory", megabytes, "MB")
