"""Applying a learned perturbation to every image of a directory or every frame of a video."""

import json
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from dataclasses import asdict, dataclass, field
from itertools import chain, islice
from pathlib import Path, PurePosixPath
from typing import Any, NamedTuple

from advdemo.core.goal import Goal
from advdemo.core.sample import Sample
from advdemo.datasets.frame_source import FrameSource
from advdemo.datasets.video import open_video_writer
from advdemo.errors import InputError, format_value
from advdemo.imaging.io import to_png
from advdemo.models.model import Model
from advdemo.outputs.directory import open_output_directory, translate_write_errors
from advdemo.outputs.manifest import APPLIED_KIND, hash_bytes, hash_file
from advdemo.runner.attack_run import ProgressCallback
from advdemo.runner.config import AttackConfig
from advdemo.runner.preprocessing import check_size, load_sample
from advdemo.storage.tables import UTF8_BOM, format_csv_line
from advdemo.tasks.registry import get_task
from advdemo.universal.apply_image import get_goal_error, perturb_image
from advdemo.universal.artifact import LearnedPerturbation, format_metric
from advdemo.utils.formatting import format_count
from advdemo.visualization.comparison import render_comparison

MAX_STEM_LENGTH = 40
SCORES_FILE = "scores.csv"
VIDEO_FILE = "clip.mp4"
REPORT_FILE = "applied.json"
_IMAGE_PATTERNS = ("frames/[0-9]*.png", "photos/[0-9]*.png")


@dataclass
class BatchApplyResult:
    """The result of `advdemo.apply` on a directory or a video, as saved in applied.json.

    Attributes:
        written: The number of perturbed images written.
        scored: The number of those to which the goal applies. It does not apply, for example,
            to an image without the class to erase.
        means: The mean of each metric over the scored images, by metric name.
        unreadable: The number of input files skipped because they could not be read.
        is_complete: False if the `progress` callback stopped the run early.
    """

    written: int = 0
    scored: int = 0
    means: dict[str, float] = field(default_factory=dict)
    unreadable: int = 0
    is_complete: bool = False

    def _add_row(self, row: dict[str, Any], metric_names: Sequence[str]) -> None:
        """Update the counts and the running means with one row of scores.csv."""
        if "file" in row:
            self.written += 1
        else:
            self.unreadable += 1
        if not row["note"]:
            self.scored += 1
            for name in metric_names:
                mean = self.means.get(name, 0)
                self.means[name] = mean + (row[name] - mean) / self.scored

    @property
    def summary(self) -> str:
        """The counts and the mean metrics as sentences."""
        sentences = [f"Wrote {format_count(self.written, 'picture', 'pictures')}."]
        if self.scored:
            means = ", ".join(
                f"{format_metric(name, mean)} {name}" for name, mean in self.means.items()
            )
            sentences.append(f"On average over the {self.scored:,} that suit the goal: {means}.")
        else:
            sentences.append("None suits the goal.")
        if self.unreadable:
            sentences.append(f"Skipped {self.unreadable:,} unreadable, which {SCORES_FILE} names.")
        if not self.is_complete:
            sentences.append("Stopped early.")
        return " ".join(sentences)


class _SamplePair(NamedTuple):
    clean: Sample
    perturbed: Sample
    goal: Goal | None


def _iterate_rows(
    learned: LearnedPerturbation, source: FrameSource, model: Model, config: AttackConfig
) -> Iterator[tuple[dict[str, Any], _SamplePair | None]]:
    """Perturb and score each image; yield its scores.csv row and samples (None if unreadable)."""
    for index, (name, image) in enumerate(source):
        try:
            clean = load_sample(image, model, size=config.size)
        except InputError as error:
            yield {"source": name, "note": str(error)}, None
            continue
        goal_error = get_goal_error(clean, config)
        goal = None if goal_error else clean.task.build_goal(clean, config)
        object_mask = goal.object_mask if goal else None
        perturbed = clean.with_image(perturb_image(learned, clean, config, object_mask))
        stem = PurePosixPath(name).stem[:MAX_STEM_LENGTH]
        row: dict[str, Any] = {
            "file": f"frames/{index:06}.png" if source.video else f"photos/{index:06}-{stem}.png",
            "source": name,
            "before": clean.prediction.caption,
            "after": perturbed.prediction.caption,
            "note": goal_error,
        }
        if goal:
            row |= goal.compute_score(perturbed.logits)
        yield row, _SamplePair(clean, perturbed, goal)


def apply_to_directory_or_video(
    learned: LearnedPerturbation,
    path: Path,
    model: Model,
    config: AttackConfig,
    out: Path | None,
    overwrite: bool,
    progress: ProgressCallback | None,
) -> BatchApplyResult:
    """Apply `learned` to each image of the directory or video at `path`, and save to `out`.

    Writes the perturbed PNGs, scores.csv, applied.json and, for a video, clip.mp4. Raises
    InputError if `out` is None or a zip, or if writing would replace an input or a user's file.
    """
    config = config.resolve_for_model(model)
    source = FrameSource.from_path(path, out)
    check_size(model, config.size)
    if out is None or out.suffix.lower() == ".zip":
        raise InputError("out must be a directory when the source is a directory or a video.")
    if path.resolve() == (out / "photos").resolve():
        raise InputError(
            f"The images would be written into {format_value(str(path))}, which is an input; "
            "pass another output path."
        )
    if config.at:
        raise InputError("The option at applies to a single image; omit it for this source.")
    metric_names = get_task(model).list_metric_names(config)
    columns = ("file", "sha256", "source", "before", "after", *metric_names, "note")
    result = BatchApplyResult()
    rows = _iterate_rows(learned, source, model, config)
    # An option that is invalid for the first image must raise before old output is deleted.
    first_rows = list(islice(rows, 1))
    with open_output_directory(out, APPLIED_KIND) as output, translate_write_errors(out):
        images = (image for pattern in _IMAGE_PATTERNS for image in sorted(out.glob(pattern)))
        image_names = [image.relative_to(out).as_posix() for image in images]
        output.check_writable(
            [*image_names, VIDEO_FILE, SCORES_FILE, REPORT_FILE], overwrite, [path]
        )
        output.clear()
        # Not a `with` block, which would discard the partial table and video on an exception.
        open_files = ExitStack()
        try:
            table = open_files.enter_context(output.open(SCORES_FILE))
            table.write(UTF8_BOM + format_csv_line(columns))
            if source.video:
                video_file = open_files.enter_context(output.open(VIDEO_FILE))
                durations = source.video.read_frame_durations()
                writer = open_video_writer(video_file, source.video.frame_rate, durations=durations)
                add_frame = open_files.enter_context(writer)
            for count, (row, pair) in enumerate(chain(first_rows, rows), 1):
                if pair:
                    png = to_png(pair.perturbed.original)
                    output.write(row["file"], png)
                    row["sha256"] = hash_bytes(png)
                    if source.video:
                        add_frame(render_comparison(pair.clean, pair.perturbed, pair.goal))
                table.write(format_csv_line(map(row.get, columns)))
                result._add_row(row, metric_names)
                if progress and progress(count, len(source)) is True and count < len(source):
                    break
            else:
                result.is_complete = True
        finally:
            open_files.close()
            names = (SCORES_FILE, VIDEO_FILE)
            digests = {name: digest for name in names if (digest := hash_file(out / name))}
            report = {"format": 1, "recipe": config.to_dict(), **asdict(result), "files": digests}
            output.write(REPORT_FILE, json.dumps(report, indent=2).encode())
    return result
