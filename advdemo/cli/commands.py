"""The command handlers. Each docstring is the command's help text.

A handler imports heavy modules itself, so that --help and option errors do not import torch.
"""

import gc
import os
from argparse import Namespace
from collections.abc import Callable, Collection
from contextlib import nullcontext
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import advdemo
from advdemo.cli.custom_attack_loader import load_custom_attacks
from advdemo.cli.progress import show_progress_bar
from advdemo.errors import InputError
from advdemo.models.factory import load_model
from advdemo.models.registry import MODELS
from advdemo.outputs.manifest import RESULT_KIND, SURVIVAL_KIND
from advdemo.runner.config import AttackConfig
from advdemo.server.limits import Limits, get_variable_name
from advdemo.storage.archive_writer import reserve_file, reserve_output, write_files
from advdemo.storage.tables import format_text_table, to_csv
from advdemo.universal.config import APPLY_OPTIONS, ATTACK_OPTIONS, TrainingConfig
from advdemo.utils.formatting import format_percent

if TYPE_CHECKING:
    from advdemo.result import Result

# Checked before the work starts. Saving checks every name again.
_RESULT_FILES = (
    "report.json",
    "original.png",
    "adversarial.png",
    "perturbation.png",
    "figure.png",
    "steps.png",
)


def _collect_options(arguments: Namespace, names: Collection[str]) -> dict[str, Any]:
    """Return the arguments among `names` that are not None."""
    return {
        name: value
        for name, value in vars(arguments).items()
        if name in names and value is not None
    }


def _collect_attack_options(arguments: Namespace) -> dict[str, Any]:
    """Return the AttackConfig options that were passed, with custom attack functions loaded."""
    options = _collect_options(arguments, AttackConfig.model_fields)
    if "method" in options:
        options["method"] = load_custom_attacks(options["method"])
    return options


def serve_app(arguments: Namespace) -> None:
    """Start the web app. This is the default."""
    limits = Limits.parse(vars(arguments))
    model_names = arguments.model or os.environ.get(get_variable_name("models"), "").split(",")
    lessons = arguments.lessons or os.environ.get(get_variable_name("lessons"))
    password = arguments.password or os.environ.get(get_variable_name("password"))

    # The libraries create a million long-lived objects, which every collection would traverse.
    gc.disable()
    from advdemo.web import launch

    gc.freeze()
    gc.enable()
    settings = launch.ServerSettings(
        limits=limits,
        custom_models=[name.strip() for name in model_names if name.strip()],
        lessons_directory=Path(lessons) if lessons else None,
        address=arguments.host,
        port=arguments.port,
        password=password,
        open_browser=arguments.open,
        share=arguments.share,
    )
    launch.serve(settings)


def print_models(_: Namespace) -> None:
    """List the built-in models."""
    for name, entry in MODELS.items():
        print(f"{name:<22}{entry.title}: {entry.summary}; {entry.licence}")


def download_models(arguments: Namespace) -> None:
    """Download models for offline use."""
    from advdemo.content.examples import EXAMPLES

    failed_names = []
    for name in arguments.names or [*MODELS, "camvid"]:
        try:
            if name == "camvid":
                EXAMPLES[name].get_paths()
            else:
                load_model(name)
            print(f"{name}: ready", flush=True)
        except InputError as error:
            print(f"{name}: {error}", flush=True)
            failed_names.append(name)
    if failed_names:
        raise InputError(f"Not ready: {', '.join(failed_names)}; run the command again to retry.")


def predict_image(arguments: Namespace) -> None:
    """Print a model's prediction for an image."""
    sample = advdemo.predict(arguments.image, **_collect_attack_options(arguments))
    if arguments.out:
        from advdemo.storage.result_format import serialize_prediction

        files = serialize_prediction(sample)
        write_files(arguments.out, RESULT_KIND, files, arguments.overwrite, [arguments.image])
    for name, fraction in sample.classes.items():
        print(f"{format_percent(fraction):>6}  {name}")
    if not sample.classes:
        print("The model finds nothing.")


def _run_and_save_attack(
    run_attack: Callable[..., "Result"], arguments: Namespace, inputs: list[Path], has_labels: bool
) -> None:
    """Reserve --out, call `run_attack` with a progress bar, then save and print its result."""
    names = (*_RESULT_FILES, "labels.png") if has_labels else _RESULT_FILES
    with reserve_output(arguments.out, RESULT_KIND, names, arguments.overwrite, inputs) as save:
        from advdemo.storage.result_format import serialize_result

        with show_progress_bar("Attacking (Ctrl-C keeps the best so far)") as progress:
            result = run_attack(progress=progress)
        save(serialize_result(result))
    print(result.verdict, result.remarks, f"Saved to {arguments.out}", sep="\n")


def attack_image(arguments: Namespace) -> None:
    """Attack an image and save the result."""
    options = _collect_attack_options(arguments)
    # Reject invalid options before torch is imported.
    AttackConfig.parse(options)
    run_attack = partial(advdemo.attack, arguments.image, labels=arguments.labels, **options)
    inputs = [path for path in (arguments.image, arguments.labels) if path]
    _run_and_save_attack(run_attack, arguments, inputs, has_labels=bool(arguments.labels))


def score_images(arguments: Namespace) -> None:
    """Score an adversarial image from another tool, or grade a directory of them."""
    options = _collect_attack_options(arguments)
    score: Callable[..., Any] = partial(
        advdemo.score, arguments.original, arguments.adversarial, labels=arguments.labels, **options
    )
    if not arguments.adversarial.is_dir():
        result = score()
        print(result.verdict, result.remarks, sep="\n")
        if arguments.out:
            print(f"Saved to {result.save(arguments.out, overwrite=arguments.overwrite)}")
        return

    from advdemo.evaluation.grading import get_table_path

    table_path = get_table_path(arguments.out or Path("out"))
    with reserve_file(table_path, arguments.overwrite) as save:
        with show_progress_bar("Scoring") as progress:
            grades = score(progress=progress)
        if not grades.is_complete:
            raise KeyboardInterrupt
        save(to_csv(grades.rows))
    print(grades, f"Saved to {table_path}", sep="\n")


def replay_result(arguments: Namespace) -> None:
    """Run a saved result's attack again."""
    from advdemo.storage.result_format import read_report

    method = load_custom_attacks(arguments.method)
    run_attack = partial(advdemo.replay, arguments.result, arguments.model, method=method)
    has_labels = read_report(arguments.result).ground_truth
    _run_and_save_attack(run_attack, arguments, [arguments.result], has_labels)


def evaluate_defences(arguments: Namespace) -> None:
    """Score a saved result after JPEG, blur or other defences, or on another model."""
    reservation = arguments.out and reserve_output(
        arguments.out, SURVIVAL_KIND, ("survival.csv", "survival.png"), arguments.overwrite
    )
    with reservation or nullcontext() as save:
        result = advdemo.load_result(arguments.result, arguments.model)
        rows = advdemo.survive(result, arguments.treatment)
        print(result.verdict, "", sep="\n")
        print(format_text_table([{"treatment": row.treatment, **row.summaries} for row in rows]))
        if save:
            from advdemo.visualization.figures import render_defence_figure

            table = to_csv([row.to_row() for row in rows])
            save({"survival.csv": table, "survival.png": render_defence_figure(rows)})
            print(f"Saved to {arguments.out}")


def evaluate_directory(arguments: Namespace) -> None:
    """Run several models, methods and budgets over a directory of images."""
    from advdemo.evaluation.jobs import FAILED

    options = _collect_attack_options(arguments)
    with show_progress_bar("Evaluating (Ctrl-C pauses)") as progress:
        evaluation = advdemo.evaluate(
            arguments.directory,
            arguments.out,
            labels=arguments.labels,
            scheduler=arguments.scheduler,
            overwrite=arguments.overwrite,
            method_version=arguments.method_version,
            survive=arguments.survive or False,
            progress=progress,
            **options,
        )
    print(evaluation, f"Saved to {arguments.out}", sep="\n")
    if failed_count := evaluation.skipped.get(FAILED):
        raise InputError(
            f"The evaluation is incomplete: {failed_count:,} of the images failed "
            "(see results.csv); run the same command to retry them."
        )
    if not evaluation.is_complete:
        print("Paused; run the same command to resume.")
        raise KeyboardInterrupt


def learn_perturbation(arguments: Namespace) -> None:
    """Train one patch or noise pattern on a directory of images or a video."""
    names = [*ATTACK_OPTIONS, *TrainingConfig.model_fields, "out", "overwrite"]
    options = _collect_options(arguments, names)
    with show_progress_bar("Learning (Ctrl-C keeps the best so far)") as progress:
        learned = advdemo.learn(arguments.source, progress=progress, **options)
    print(learned.summary, f"Saved to {arguments.out}", sep="\n")
    if learned.report.ending == "not-finite":
        raise InputError("The model returned NaN or infinity; the best earlier state was saved.")
    if learned.report.ending == "stopped":
        print("Stopped early, with the best so far; run the same command to resume.")
        raise KeyboardInterrupt


def apply_perturbation(arguments: Namespace) -> None:
    """Apply a patch or universal noise to an image, a directory or a video."""
    from advdemo.universal.apply_batch import BatchApplyResult

    options = _collect_options(arguments, [*APPLY_OPTIONS, "out", "overwrite"])
    with show_progress_bar("Applying") as progress:
        result = advdemo.apply(
            arguments.perturbation, arguments.source, progress=progress, **options
        )
    if isinstance(result, BatchApplyResult):
        print(result.summary, f"Saved to {arguments.out}", sep="\n")
        if not result.is_complete:
            raise KeyboardInterrupt
    else:
        print(result.verdict, result.remarks, f"Saved to {arguments.out}", sep="\n")


def export_patch(arguments: Namespace) -> None:
    """Write a patch as a PDF or PNG of a given printed size."""
    learned = advdemo.load_learned(arguments.perturbation)
    learned.export(arguments.file, arguments.centimetres, overwrite=arguments.overwrite)
    print(
        f"Saved to {arguments.file}. Printed at actual size, it is {arguments.centimetres:g} cm "
        "wide. It was tested on digital photos only; paper has not been tried."
    )
