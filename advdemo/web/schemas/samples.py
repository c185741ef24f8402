"""How the page refers to an image, and the sample that it receives for one."""

from pathlib import Path
from typing import Any, Self

from pydantic import BaseModel

from advdemo.attacks.registry import ATTACKS
from advdemo.content.examples import DEFAULT_EXAMPLE, EXAMPLES
from advdemo.core.overlay import Overlay
from advdemo.core.sample import Sample, to_label_map
from advdemo.errors import InputError, match_name
from advdemo.recommendation.default_options import suggest_options, suggest_targets
from advdemo.reporting import reproduction
from advdemo.runner.config import AttackConfig
from advdemo.server.samples import SampleService, compute_sample_id
from advdemo.web.schemas.base import (
    CanvasSchema,
    Message,
    OverlaySchema,
    build_canvas,
    encode_array,
    serialize_overlay,
)
from advdemo.web.schemas.config import estimate_preset_durations

EXAMPLE_LABELS = "example"
UPLOADED_LABELS = "uploaded"


class ImageReference(BaseModel):
    """An example's name or an upload's id, with optional ground-truth labels."""

    example: str | None = None
    image: str | None = None
    labels: str | None = None
    """An upload's id, or EXAMPLE_LABELS."""

    @classmethod
    def from_example(cls, name: str) -> Self:
        return cls(example=name, labels=EXAMPLE_LABELS if EXAMPLES[name].labels else None)

    def resolve_files(self) -> tuple[Path | str, Path | str | None]:
        """Return the image and the labels, each as an example's path or an upload's id."""
        if self.example:
            image, labels = EXAMPLES[match_name(self.example, EXAMPLES, "example")].get_paths()
            return image, labels if self.labels == EXAMPLE_LABELS else self.labels
        if not self.image:
            raise InputError("There is no photo; upload one or choose an example.")
        return self.image, self.labels


def build_link_query(source: ImageReference, options: dict[str, Any], with_labels: bool) -> str:
    """Return a link's query. It omits uploads, but flags uploaded labels: they alter the result."""
    source_options: dict[str, Any] = {"example": source.example} if source.example else {}
    if with_labels and source.labels != EXAMPLE_LABELS:
        source_options["labels"] = UPLOADED_LABELS
    elif source.example:
        source_options["labels"] = with_labels
    return reproduction.to_query(source_options | options)


def parse_link(query: str) -> dict[str, Any]:
    """Parse a link's query into its source, its options and the uploads that it lacks.

    A link that names a model is a complete configuration; any other adjusts its example's. A
    complete link with no example was made on an upload, and opens the first example until the
    user adds that image.
    """
    options = reproduction.from_query(query)
    example, labels = options.pop("example", None), options.pop("labels", None)
    is_complete = "model" in options
    name = match_name(example or DEFAULT_EXAMPLE, EXAMPLES, "example")
    source = ImageReference.from_example(name)
    if labels in ("False", UPLOADED_LABELS):
        source.labels = None
    missing_inputs = []
    if is_complete and example is None:
        missing_inputs.append("photo")
    if labels == UPLOADED_LABELS:
        missing_inputs.append("labels")
    return {
        "source": source.model_dump(),
        "options": options if is_complete else EXAMPLES[name].options | options,
        "userSetOptions": list(AttackConfig.model_fields if is_complete else options),
        "missingInputs": missing_inputs,
    }


class SampleSchema(CanvasSchema, OverlaySchema):
    id: str
    model: str
    original: str
    ground_truth: OverlaySchema | None
    options: list[str]
    methods: list[str]
    uses_label_images: bool
    class_names: list[str]
    class_summaries: list[tuple[str, str]]
    targets: list[str]
    recommended_options: Message
    preset_durations: dict[str, str]
    note: str
    native_size: int | None


def build_sample(samples: SampleService, sample: Sample, size: int | None) -> SampleSchema:
    """Describe `sample`, which was loaded with the option `size`."""
    model, task, limits = sample.model, sample.task, samples.limits
    note = ""
    native_size = ground_truth = None
    if sample.size != sample.source_size:
        note = "{} from {}×{} to {}×{}.".format(
            task.resize_description, *sample.source_size, *sample.size
        )
        if model.stride and max(sample.source_size) <= limits.max_size:
            native_size = max(sample.source_size)
    if sample.ground_truth is not None:
        overlay = Overlay(labels=to_label_map(sample.ground_truth))
        ground_truth = OverlaySchema(**serialize_overlay(overlay, model))
    class_summaries = sample.prediction.class_summaries if "erase" in task.options else {}
    return SampleSchema(
        **dict(build_canvas(sample)),
        **serialize_overlay(sample.prediction.overlay, model),
        id=compute_sample_id(sample, model, size),
        model=model.name,
        original=encode_array(sample.original),
        ground_truth=ground_truth,
        options=[*task.options, "size"] if model.stride else list(task.options),
        methods=[name for name, method in ATTACKS.items() if method.supports_task(task)],
        uses_label_images=task.uses_label_images,
        class_names=sorted(model.classes, key=str.lower),
        class_summaries=list(class_summaries.items()),
        targets=suggest_targets(sample),
        recommended_options=limits.clamp_options(suggest_options(sample)),
        preset_durations=estimate_preset_durations(samples, sample),
        note=note,
        native_size=native_size,
    )


def build_settings(config: AttackConfig, sample: Sample) -> Message:
    """Return the value of every control on the page, with class names in the model's spelling."""
    settings = config.resolve_for_sample(sample).model_dump(mode="json")
    if settings["loss"] == sample.task.get_default_loss(config):
        settings["loss"] = None
    if config.method not in ATTACKS:
        # An imported result may come from a custom attack or a scored image.
        settings["method"] = AttackConfig().method
    return settings | {"size": config.size}
