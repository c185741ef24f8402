"""The return types of the public calls, which can save themselves or render in a notebook.

The figure modules are imported on use, because matplotlib is slow to import.
"""

import os
from dataclasses import dataclass, fields
from pathlib import Path
from typing import Any, Self

from advdemo.core.sample import Sample
from advdemo.outputs.manifest import RESULT_KIND
from advdemo.reporting import verdict
from advdemo.reporting.json_report import build_report
from advdemo.runner.config import AttackConfig
from advdemo.runner.record import AttackRecord, StopReason
from advdemo.visualization.decision_map import DecisionMap


class PredictionResult(Sample):
    """A model's prediction for one image, as `advdemo.predict` returns it.

    Attributes:
        original: The image at the model's working size, as an H×W×3 uint8 array.
        classes: The predicted class names, each with its value in `prediction.shares`, largest
            first. For a classifier, the top five.
        prediction: The decoded output. `labels` has class indices: H×W for a segmenter, 1×1 for
            a classifier, one per box for a detector. `confidence` has each label's probability
            in whole percent. `shares` has, for every class, its fraction of the area, its
            probability, or that of its best box. A detector's also has `boxes`, each with a
            `name`, a `confidence` and `corners` (left, top, right, bottom) in pixels.
        logits: The model's raw output, for a batch of one.
        model: The `Model` that made the prediction.
    """

    def _repr_png_(self) -> bytes:
        from advdemo.visualization.figures import render_prediction_figure

        return render_prediction_figure(self)


class DecisionMapResult(DecisionMap):
    """The model's decisions in a plane around an image, as `advdemo.decision_map` returns them.

    Coordinates are multiples of the perturbation δ: `along` it, and `across`, in a random
    orthogonal direction. `image(along, across)` returns the H×W×3 uint8 image at a point.

    Attributes:
        boundaries: The distances (along, across) from the original to the nearest measured point
            with another decision. Each is None if there is no such point.
        summary: The same in one sentence.
    """

    def png(self) -> bytes:
        """Render the map, with its axes and legend, as a PNG."""
        from advdemo.visualization.decision_map_figure import render_decision_map_figure

        return render_decision_map_figure(self)

    _repr_png_ = png


@dataclass(frozen=True, eq=False, repr=False)
class Result(AttackRecord):
    """An adversarial image and its metrics, measured with the reference model on the 8-bit image.

    Attributes:
        original: The clean image at the model's working size, as an H×W×3 uint8 array.
        adversarial: The attacked image, with the same shape and dtype.
        perturbation: `adversarial - original`, as int16.
        before: The prediction for `original`, with `classes`, `labels`, `confidence` and
            `shares`; see `help(advdemo.predict)`.
        after: The prediction for `adversarial`.
        succeeded: Whether the goal was reached; with `against`, after the defence.
        metrics: A dict. `fooled` is whether `adversarial` reaches the goal. The fractions are
            `hidden`, `appeared` and `preserved` when erasing (and `converted` with `into`), and
            otherwise `changed`. With `against`, these are repeated with the suffix
            `_after_defence`. The perturbation's norms are `linf` and `l2`, in levels of 0–255,
            and `pixels_changed`. The costs are `gradient_calls`, `queries` and `seconds`.
        verdict: The outcome in one sentence.
        remarks: Caveats and hints about the outcome; may be empty.
        ending: Why the run ended: "finished", "fooled" (early, on success), "stopped" (by the
            caller) or "not-finite" (the model returned NaN or infinity).
        recipe: The attack's options as attributes, such as `recipe.epsilon`.
        history: At most 33 evenly spaced steps, from the original to the result, each with
            `index`, `image`, `prediction`, `score` and `loss`.
        inputs: The paths of the input files, which `save` never overwrites.
    """

    inputs: tuple[Path, ...] = ()

    @classmethod
    def from_record(cls, record: AttackRecord, inputs: tuple[Path, ...] = ()) -> Self:
        values = {field.name: getattr(record, field.name) for field in fields(AttackRecord)}
        return cls(**values, inputs=inputs)

    @property
    def recipe(self) -> AttackConfig:
        """The public name of `config`."""
        return self.config

    @property
    def ending(self) -> StopReason:
        """The public name of `stop_reason`."""
        return self.stop_reason

    @property
    def verdict(self) -> str:
        """The outcome and the perturbation's size, in one sentence."""
        return verdict.format_verdict(self)

    @property
    def summary(self) -> str:
        """The outcome in a few words."""
        return verdict.format_summary(self)

    @property
    def remarks(self) -> str:
        """Caveats and hints about the outcome, as one string."""
        return " ".join(verdict.list_remarks(self))

    def report(self) -> dict[str, Any]:
        """Return the content of report.json: the options, metrics, verdict and history."""
        return build_report(self)

    def save(self, path: str | os.PathLike[str], *, overwrite: bool = False) -> Path:
        """Write the images, a figure and report.json, which `advdemo.load_result` reopens.

        Args:
            path: The output directory, or a name that ends in .zip.
            overwrite: Whether to replace an earlier result at `path`.

        Returns:
            The path that was written.

        Raises:
            InputError: `path` is not writable, has a result and `overwrite` is False, or saving
                would replace an input or a file that advdemo did not write.
        """
        from advdemo.storage.archive_writer import write_files
        from advdemo.storage.result_format import serialize_result

        return write_files(Path(path), RESULT_KIND, serialize_result(self), overwrite, self.inputs)

    def __repr__(self) -> str:
        return f"<Result: {self.verdict}>"

    def _repr_png_(self) -> bytes:
        from advdemo.visualization.figures import render_result_figure

        return render_result_figure(self)
