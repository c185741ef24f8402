"""Run a resumable evaluation over a directory of images."""

from collections.abc import Callable, Iterator
from contextlib import closing
from dataclasses import dataclass, replace
from pathlib import Path

from advdemo.datasets.image_directory import ImageEntry
from advdemo.datasets.labelled_images import describe_label_offset, load_labelled_images
from advdemo.evaluation.config import EvaluationConfig
from advdemo.evaluation.dask_backend import run_jobs_on_cluster
from advdemo.evaluation.jobs import FAILED, ImageJob, list_columns, run_jobs
from advdemo.evaluation.plots import render_plots
from advdemo.evaluation.reports import (
    PLOTS_FILE,
    REPORT_FILES,
    RESULTS_FILE,
    SUMMARY_FILE,
    ReportWriter,
)
from advdemo.evaluation.result_database import (
    DATABASE_FILE,
    DATABASE_FILES,
    ResultDatabase,
    open_result_database,
)
from advdemo.evaluation.summary import Summary, format_summary_table, summarize_rows
from advdemo.outputs.directory import open_output_directory
from advdemo.outputs.manifest import EVALUATION_KIND
from advdemo.storage.tables import to_csv
from advdemo.tasks.registry import get_task


@dataclass(frozen=True, repr=False)
class Evaluation:
    """The result of `advdemo.evaluate`. It prints as a table, and a notebook shows its plots.

    Attributes:
        summary: The rows of summary.csv: one dict per model, method and budget. It holds those
            options, `budget` (the name of the option that is plotted), `images` (the number with
            status "ok"), and each metric's mean over those images. Fractions are in [0, 1], and
            rates have a 95% confidence interval in NAME_low and NAME_high.
        skipped: The number of images with each status other than "ok", as in {"unreadable": 2}.
        is_complete: False if `progress` stopped the run, or a row has the status "failed".
            Repeating the call resumes.
        first_failure: The error message of the first "failed" row, or None.
        notes: Warnings about the labels, such as why no accuracy was measured.
    """

    summary: Summary
    skipped: dict[str, int]
    is_complete: bool
    first_failure: str | None
    notes: tuple[str, ...]

    def __repr__(self) -> str:
        lines = [format_summary_table(self.summary), *self.notes]
        for status, count in self.skipped.items():
            lines.append(f"Skipped {count:,}: {status}. results.csv names them.")
        if self.first_failure:
            lines.append(f"The first failure: {self.first_failure}")
        if {row.get("clean_accuracy") for row in self.summary} == {0}:
            lines.append("The clean accuracy is 0; check the true classes.")
        return "\n".join(lines)

    def _repr_png_(self) -> bytes:
        return render_plots(self.summary)


def _iterate_pending_jobs(
    images: list[ImageEntry], config: EvaluationConfig, database: ResultDatabase
) -> Iterator[ImageJob]:
    """Yield a job for each image that has no row yet for some attack config."""
    all_indices = set(range(len(config.attack_configs)))
    for image in images:
        if missing_indices := all_indices - database.get_completed_config_indices(image):
            yield ImageJob.from_entry(image, config, sorted(missing_indices))


def _add_missing_rows(
    images: list[ImageEntry],
    config: EvaluationConfig,
    database: ResultDatabase,
    scheduler: str | None,
    should_stop: Callable[[], bool],
) -> None:
    """Compute and store the rows that `database` lacks, until done or `should_stop` is true."""
    if should_stop():
        return
    jobs = _iterate_pending_jobs(images, config, database)
    rows = (
        run_jobs_on_cluster(scheduler, jobs, config) if scheduler else run_jobs(jobs, config.models)
    )
    with closing(rows):
        for row in rows:
            if row:
                database.add_row(row)
            if should_stop():
                break


def _build_evaluation(
    database: ResultDatabase, config: EvaluationConfig, expected_row_count: int, notes: list[str]
) -> Evaluation:
    """Summarize the rows in `database` as an Evaluation."""
    first_failure = None
    class_names = set(config.model.classes)
    class_pairs = []
    for row in database.iterate_rows():
        if row.values["status"] == FAILED and first_failure is None:
            first_failure = row.values["note"]
        # A multi-label row's `before` may list several classes, or none.
        if {row.values.get("label"), row.values.get("before")} <= class_names:
            class_pairs.append((row.values["label"], row.values["before"]))
    if hint := describe_label_offset(class_pairs, config.model.classes):
        notes = [*notes, hint]
    return Evaluation(
        summary=summarize_rows(database.iterate_rows(), config),
        skipped=database.count_skipped_images(),
        is_complete=database.row_count == expected_row_count and first_failure is None,
        first_failure=first_failure,
        notes=tuple(notes),
    )


def evaluate_directory(
    image_directory: Path,
    config: EvaluationConfig,
    output_directory: Path,
    labels: Path | None,
    overwrite: bool,
    scheduler: str | None,
    progress: Callable[[int, int | None], object] | None,
) -> Evaluation:
    """Run each attack config on each image, and write the reports to `output_directory`.

    Valid rows from an earlier run are reused. See `advdemo.evaluate` for the other arguments.
    """
    task = get_task(config.model)
    images, notes = load_labelled_images(
        image_directory,
        config.model,
        labels,
        output_directory=output_directory,
        uses_masks=task.uses_label_images,
        uses_classes="label" in task.options,
        fixed_class=config.attack_configs[0].label,
    )
    config = replace(config, has_true_classes=any(image.true_class for image in images))
    total = len(images) * len(config.attack_configs)
    with open_output_directory(output_directory, EVALUATION_KIND) as output:
        may_replace = overwrite or (output_directory / DATABASE_FILE).exists()
        output.check_writable([*DATABASE_FILES, *REPORT_FILES], may_replace)
        identity = config.compute_identity(image_directory)
        with open_result_database(output, config, identity, images, overwrite) as database:
            writer = ReportWriter(output, database, list_columns(config))

            def report_progress() -> bool:
                """Refresh results.csv, call `progress`, and return whether it asks to stop."""
                writer.refresh_results()
                return progress is not None and progress(database.row_count, total) is True

            if database.row_count < total:
                for name in REPORT_FILES:
                    writer.remove_report(name)
            try:
                _add_missing_rows(images, config, database, scheduler, should_stop=report_progress)
            finally:
                writer.write_report(RESULTS_FILE, writer.format_results)
            evaluation = _build_evaluation(database, config, total, notes)
            writer.write_report(SUMMARY_FILE, lambda: [to_csv(evaluation.summary)])
            writer.write_report(PLOTS_FILE, lambda: [render_plots(evaluation.summary)])
            database.set_finished(evaluation.is_complete)
            return evaluation
