"""The argument parser. Option values stay strings, so every interface validates them alike."""

from argparse import ArgumentParser, BooleanOptionalAction, Namespace
from collections.abc import Callable, Collection
from pathlib import Path
from typing import NoReturn

import advdemo
from advdemo.attacks.registry import ATTACKS
from advdemo.cli import commands
from advdemo.core.options import GOAL_OPTIONS, get_option_metadata
from advdemo.defences.registry import DEFENCES
from advdemo.errors import InputError
from advdemo.runner.config import SWEEP_OPTIONS, AttackConfig
from advdemo.server.limits import Limits, get_variable_name
from advdemo.universal.config import APPLY_OPTIONS, ATTACK_OPTIONS, TrainingConfig

_DEFENCE_HELP = f"NAME:STRENGTH, of {', '.join(DEFENCES)}; or model:NAME"
_LABELS_HELP = "Ground truth: colours or class indices."
_RESUMABLE_OUTPUT_HELP = "Output directory. The same command resumes there."
_CHOICES_HELP = {
    "model": "`advdemo models`, a hub id or a directory",
    "method": f"{', '.join(ATTACKS)}; or FILE.py:FUNCTION, a custom attack",
    "against": ", ".join(DEFENCES),
}


class _RaisingParser(ArgumentParser):
    def error(self, message: str) -> NoReturn:
        """Raise InputError, where argparse would print the usage and exit."""
        raise InputError(f"{message}; see `{self.prog} --help`.")


def _to_flag(option_name: str) -> str:
    return f"--{option_name.replace('_', '-')}"


def _add_attack_options(
    parser: ArgumentParser, names: Collection[str], repeatable: Collection[str] = ()
) -> None:
    """Add a flag for each AttackConfig field in `names`. Those in `repeatable` collect a list."""
    for name in names:
        field = AttackConfig.model_fields[name]
        text = f"{field.description}"
        if name in _CHOICES_HELP:
            text += f" One of {_CHOICES_HELP[name]}."
        if methods := [method for method, spec in ATTACKS.items() if name in spec.options]:
            text += f" For {', '.join(methods)}."
        if field.default not in (None, ()):
            text += f" Default: {field.default}"
            for method, spec in ATTACKS.items():
                if name in spec.defaults:
                    text += f"; {method} {spec.defaults[name]}"
            text += "."
        flag, metavar = _to_flag(name), get_option_metadata(name).get("form")
        if field.annotation is bool:
            parser.add_argument(flag, action=BooleanOptionalAction, help=text)
        elif field.default == () or name in repeatable:
            parser.add_argument(
                flag, action="append", metavar=metavar, help=f"{text} May be repeated."
            )
        else:
            parser.add_argument(flag, metavar=metavar, help=text)


def _add_output_options(
    parser: ArgumentParser,
    default: Path | None = Path("out"),
    text: str = "Output directory, or a path ending in .zip.",
) -> None:
    """Add --overwrite, and --out with the help `text`."""
    if default:
        text += f" Default: {default}."
    parser.add_argument("--out", type=Path, default=default, metavar="DIR", help=text)
    parser.add_argument("--overwrite", action="store_true", help="Replace an earlier result.")


def _add_saved_result_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("result", type=Path, help="A result's directory or zip.")
    parser.add_argument("--model", help="The current location of its model, if that was custom.")


def _add_server_options(parser: ArgumentParser) -> None:
    parser.add_argument("--host", help="Address to listen on. Default: this machine only.")
    parser.add_argument("--port", type=int, help="Default: the first free one from 7860.")
    parser.add_argument("--open", action="store_true", help="Open the page in a browser.")
    text = "Also serve at a public HTTPS link of Gradio's, which anyone who has it can open."
    parser.add_argument("--share", action="store_true", help=text)
    text = f"One password for all users. Or set {get_variable_name('password')}."
    parser.add_argument("--password", help=text)
    text = f"An extra hub id or directory. May be repeated. Or set {get_variable_name('models')}."
    parser.add_argument("--model", action="append", help=text)
    text = f"A directory with more lessons. Or set {get_variable_name('lessons')}."
    parser.add_argument("--lessons", type=Path, metavar="DIR", help=text)
    for name, field in Limits.model_fields.items():
        text = f"{field.description} Default: {field.default}. Or set {get_variable_name(name)}."
        parser.add_argument(_to_flag(name), metavar="N", help=text)


def build_parser() -> ArgumentParser:
    """Return the parser of all commands. The parsed `handler` attribute runs the command."""
    parser = _RaisingParser(prog="advdemo", description=advdemo.__doc__)
    subparsers = parser.add_subparsers(title="commands", metavar="COMMAND", required=True)

    def add_command(name: str, handler: Callable[[Namespace], None]) -> ArgumentParser:
        text = handler.__doc__
        subparser = subparsers.add_parser(name, help=text, description=text, allow_abbrev=False)
        subparser.set_defaults(handler=handler)
        return subparser

    _add_server_options(add_command("serve", commands.serve_app))
    add_command("models", commands.print_models)

    download = add_command("download", commands.download_models)
    text = "Names, hub ids or `camvid`, the example frame. Default: all that the page offers."
    download.add_argument("names", nargs="*", metavar="MODEL", help=text)

    predict = add_command("predict", commands.predict_image)
    predict.add_argument("image", type=Path)
    _add_attack_options(predict, ("model", "size"))
    _add_output_options(predict, default=None)

    attack = add_command("attack", commands.attack_image)
    attack.add_argument("image", type=Path)
    attack.add_argument("--labels", type=Path, help=_LABELS_HELP)
    _add_attack_options(attack, AttackConfig.model_fields)
    _add_output_options(attack)

    score = add_command("score", commands.score_images)
    score.add_argument("original", type=Path, help="An image, or a directory of them.")
    text = "An image or a .npy array, or a directory of submissions."
    score.add_argument("adversarial", type=Path, help=text)
    score.add_argument("--labels", type=Path, help=_LABELS_HELP)
    score.add_argument("--epsilon", help="Largest change allowed, in levels. Default: any.")
    _add_attack_options(score, ("model", "size", *GOAL_OPTIONS, "brush", "against"))
    text = "Where to save the result. For a directory, the table: by default out/scores.csv."
    _add_output_options(score, default=None, text=text)

    replay = add_command("replay", commands.replay_result)
    _add_saved_result_arguments(replay)
    text = "The custom attack that produced the result."
    replay.add_argument("--method", metavar="FILE.py:FUNCTION", help=text)
    _add_output_options(replay)

    survive = add_command("survive", commands.evaluate_defences)
    _add_saved_result_arguments(survive)
    text = f"{_DEFENCE_HELP}. May be repeated. Default: each of them."
    survive.add_argument("--treatment", action="append", help=text)
    _add_output_options(survive, default=None)

    evaluate = add_command("evaluate", commands.evaluate_directory)
    evaluate.add_argument("directory", type=Path)
    text = (
        "A directory of label images, a table of images and their true classes, or `none`. "
        "Default: the masks of a known layout, such as images/ and masks/, Cityscapes, Pascal VOC "
        "or CamVid; DIRECTORY/labels.csv or a subdirectory per class."
    )
    evaluate.add_argument("--labels", type=Path, metavar="PATH", help=text)
    # `at` and `brush` are coordinates in one image.
    names = [name for name in AttackConfig.model_fields if name not in ("at", "brush")]
    _add_attack_options(evaluate, names, repeatable=("model", *SWEEP_OPTIONS))
    text = f"Also measure what survives {_DEFENCE_HELP}. May be repeated. Alone, each of them."
    evaluate.add_argument(
        "--survive", action="append", nargs="?", const=True, metavar="TREATMENT", help=text
    )
    text = "Change it to redo a custom attack's rows after an edit that advdemo cannot detect."
    evaluate.add_argument("--method-version", metavar="TEXT", help=text)
    evaluate.add_argument("--scheduler", metavar="ADDRESS", help="Run on this Dask cluster.")
    _add_output_options(evaluate, text=_RESUMABLE_OUTPUT_HELP)

    learn = add_command("learn", commands.learn_perturbation)
    learn.add_argument("source", type=Path, metavar="DIRECTORY_OR_VIDEO")
    _add_attack_options(learn, ATTACK_OPTIONS)
    for name, field in TrainingConfig.model_fields.items():
        learn.add_argument(_to_flag(name), help=f"{field.description} Default: {field.default}.")
    _add_output_options(learn, text=_RESUMABLE_OUTPUT_HELP)

    perturbation_help = "An output of `learn`, or a bundled name such as toaster or no-pedestrians."
    apply = add_command("apply", commands.apply_perturbation)
    apply.add_argument("perturbation", help=perturbation_help)
    apply.add_argument("source", type=Path, metavar="IMAGE_DIRECTORY_OR_VIDEO")
    for name in APPLY_OPTIONS:
        text = f"{AttackConfig.model_fields[name].description}"
        apply.add_argument(_to_flag(name), help=text, metavar=get_option_metadata(name).get("form"))
    _add_output_options(apply, text="Output directory.")

    export = add_command("export", commands.export_patch)
    export.add_argument("perturbation", help=perturbation_help)
    export.add_argument("file", type=Path, help="A path ending in .pdf or .png.")
    text = "The printed diameter. Default: 8."
    export.add_argument("--centimetres", type=float, default=8, metavar="N", help=text)
    export.add_argument("--overwrite", action="store_true", help="Replace an earlier export.")
    return parser
