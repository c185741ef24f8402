"""Whole commands compared with the same work in a warm Python process."""

import shutil
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from PIL import Image

import advdemo
from advdemo.storage.result_format import read_report
from benchmarks.context import Context
from benchmarks.measurement import Measurement, Options
from benchmarks.timing import run_python, time_call, time_median

REPEAT_COUNT = 3
ATTACK_FLAGS = {
    "bim on camvid-mobile": ["--model", "camvid-mobile", "--erase", "Road"],
    "fgsm on mobilenetv3": ["--model", "mobilenetv3", "--method", "fgsm"],
}
PHONE_IMAGE_SIZE = (4032, 3024)
DIRECTORY_IMAGE_COUNTS = (8, 48)


class Job(NamedTuple):
    command: str
    """The name of both the API function and the CLI command."""
    options: Options
    takes_directory: bool = False
    leading_arguments: tuple[str, ...] = ()


JOBS = {
    "precise on detr": Job("attack", {"model": "detr", "method": "precise"}),
    "smallest-l2": Job("attack", {"model": "mobilenetv3", "method": "smallest-l2"}),
    "square": Job("attack", {"model": "mobilenetv3", "method": "square"}),
    "apply toaster to an image": Job("apply", {}, leading_arguments=("toaster",)),
    "apply toaster to a directory": Job(
        "apply", {}, takes_directory=True, leading_arguments=("toaster",)
    ),
    "evaluate with pgd": Job(
        "evaluate", {"model": "mobilenetv3", "method": "pgd"}, takes_directory=True
    ),
    "learn a patch for 10 steps": Job(
        "learn",
        {"model": "mobilenetv3", "method": "patch", "target": "toaster", "iterations": 10},
        takes_directory=True,
    ),
}


def _run_cli(*arguments: object) -> None:
    run_python("-m", "advdemo", *arguments)


def _time_attack_command(image_path: Path, flags: list[str]) -> dict[str, float]:
    with tempfile.TemporaryDirectory() as output_directory:
        arguments = ["attack", image_path, *flags, "--out", output_directory, "--overwrite"]
        return {
            "median command time": time_median(REPEAT_COUNT, _run_cli, *arguments),
            "median torch import time": time_median(REPEAT_COUNT, run_python, "-c", "import torch"),
            "attack time": read_report(Path(output_directory)).metrics["seconds"],
        }


def _time_result_operations(image_path: Path) -> dict[str, float]:
    result = advdemo.attack(image_path, erase="Road")
    with tempfile.TemporaryDirectory() as result_directory:
        result.save(result_directory)
        return {
            "predict": time_median(REPEAT_COUNT, advdemo.predict, result.original),
            "load_result": time_median(REPEAT_COUNT, advdemo.load_result, result_directory),
            "survive": time_median(REPEAT_COUNT, advdemo.survive, result),
            "advdemo survive": time_median(REPEAT_COUNT, _run_cli, "survive", result_directory),
        }


def measure_cli_overhead(context: Context) -> Iterator[Measurement]:
    image_path = context.list_camvid_test_images()[99]
    for name, flags in ATTACK_FLAGS.items():
        times = context.cache.get_or_compute(name, _time_attack_command, image_path, flags)
        for metric, seconds in times.items():
            yield Measurement(f"advdemo attack: {name}", metric, seconds, "s")
    times = context.cache.get_or_compute(image_path.name, _time_result_operations, image_path)
    for operation, seconds in times.items():
        yield Measurement(operation, "median time", seconds, "s")


def _write_inputs(job: Job, image_paths: list[Path], directory: Path) -> dict[str, Path]:
    """Return a small and then a large input for `job`, keyed by their descriptions."""
    if not job.takes_directory:
        Image.open(image_paths[9]).resize(PHONE_IMAGE_SIZE).save(
            directory / "phone.jpg", quality=92
        )
        return {"a small image": image_paths[9], "12 megapixels": directory / "phone.jpg"}
    inputs = {}
    for count in DIRECTORY_IMAGE_COUNTS:
        input_directory = directory / str(count)
        input_directory.mkdir()
        for path in image_paths[:count]:
            shutil.copyfile(path, input_directory / path.name)
        inputs[f"{count} images"] = input_directory
    return inputs


def _time_job(job: Job, image_paths: list[Path]) -> dict[str, dict[str, float]]:
    """Return the seconds by interface and then by input."""
    flags = [token for name, value in job.options.items() for token in (f"--{name}", value)]
    with tempfile.TemporaryDirectory() as directory:
        inputs = _write_inputs(job, image_paths, Path(directory))

        def run_with_api(path: Path) -> None:
            output = {"out": tempfile.mkdtemp(dir=directory)} if job.takes_directory else {}
            getattr(advdemo, job.command)(*job.leading_arguments, path, **job.options, **output)

        def run_with_cli(path: Path) -> None:
            output_directory = tempfile.mkdtemp(dir=directory)
            _run_cli(job.command, *job.leading_arguments, path, *flags, "--out", output_directory)

        run_with_api(next(iter(inputs.values())))  # Warm-up.
        return {
            "API": {name: time_call(run_with_api, path)[1] for name, path in inputs.items()},
            "CLI": {name: time_call(run_with_cli, path)[1] for name, path in inputs.items()},
        }


def measure_api_and_cli_jobs(context: Context) -> Iterator[Measurement]:
    for name, job in context.limit_cases(list(JOBS.items())):
        times = context.cache.get_or_compute(name, _time_job, job, context.list_imagenet_images())
        for interface, times_by_input in times.items():
            for input_name, seconds in times_by_input.items():
                yield Measurement(f"{name}: {input_name}", f"{interface} time", seconds, "s")
