"""The files of a result that the page offers for download, by file name."""

import pkgutil
from collections.abc import Callable

from advdemo.datasets.label_images import encode_labels
from advdemo.errors import InputError
from advdemo.imaging.io import to_png
from advdemo.runner.record import AttackRecord
from advdemo.storage import archive_writer, result_format
from advdemo.visualization import render


def _import_lazily(renderer: str) -> Callable[[AttackRecord], bytes]:
    """Defer the import of `renderer`, because matplotlib would slow the server's start."""
    return lambda result: pkgutil.resolve_name(f"advdemo.visualization.{renderer}")(result)


def _render_labels(result: AttackRecord) -> bytes:
    if result.sample.ground_truth is None:
        raise InputError("This result was made without labels; choose another file.")
    return to_png(encode_labels(result.sample.ground_truth, result.sample.model))


DOWNLOADS: dict[str, Callable[[AttackRecord], bytes]] = {
    "adversarial.png": lambda result: to_png(result.adversarial),
    "original.png": lambda result: to_png(result.original),
    "labels.png": _render_labels,
    "perturbation.png": lambda result: to_png(render.render_perturbation(result.perturbation)),
    "figure.png": _import_lazily("figures:render_result_figure"),
    "equation.png": _import_lazily("figures:render_equation_figure"),
    "attack.gif": _import_lazily("animation:render_animation"),
    "result.zip": lambda result: archive_writer.create_zip(result_format.serialize_result(result)),
}
