"""The options of an attack, with the defaults, ranges and help text that all interfaces use."""

from typing import Annotated, Any, Literal

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field

from advdemo.models.registry import DEFAULT_MODEL

LossName = Literal["mse", "cross-entropy", "segpgd", "cospgd"]
MAX_STROKE_POINTS = 1000
SCALE_HINT = "it counts levels of 0–255, so 0.03 on a scale of 0–1 is 8 here"
GOAL_OPTIONS = ("erase", "into", "at", "confine", "target", "label")
CLASS_OPTIONS = ("erase", "into", "target", "label")


def _split_at_commas(value: object) -> object:
    return value.split(",") if isinstance(value, str) else value


Coordinate = Annotated[int, Field(ge=0, le=10_000)]
Point = Annotated[tuple[Coordinate, Coordinate], BeforeValidator(_split_at_commas)]
Stroke = Annotated[
    tuple[Coordinate, ...],
    Field(min_length=3, max_length=1 + 2 * MAX_STROKE_POINTS),
    BeforeValidator(_split_at_commas),
]
Extent = Annotated[float, Field(ge=0, le=10_000)]


def _add_default_rotation(value: object) -> object:
    """Split a placement at commas, and append a rotation of 0° if it has only three values."""
    parts = _split_at_commas(value)
    return (*parts, 0) if isinstance(parts, list | tuple) and len(parts) == 3 else parts


Placement = Annotated[
    tuple[Extent, Extent, Annotated[Extent, Field(ge=2)], Annotated[float, Field(ge=-360, le=360)]],
    BeforeValidator(_add_default_rotation),
]


def _create_field(default: object, title: str, description: str, **metadata: Any) -> Any:
    """Return a pydantic Field that stores `metadata` and enforces its ge, le and max_length."""
    limits = {key: metadata[key] for key in ("ge", "le", "max_length") if key in metadata}
    return Field(
        default, title=title, description=description, json_schema_extra=metadata, **limits
    )


class Options(BaseModel):
    """The validated options of an attack. Titles and descriptions are shown on the page."""

    model_config = ConfigDict(frozen=True, allow_inf_nan=False)

    model: str = _create_field(DEFAULT_MODEL, "Model", "The network to fool.")
    size: int | None = _create_field(
        None, "Size", "The working size: the longest side. Not for classifiers.", ge=32, le=1536
    )
    method: str = _create_field("bim", "Method", "The attack to run.")
    erase: str | None = _create_field(
        None, "Class to erase", "The class that the model should miss."
    )
    into: str | None = _create_field(None, "Turn into", "The class that should take its place.")
    target: str | None = _create_field(None, "Target", "What a classifier should see instead.")
    label: str | None = _create_field(
        None, "True class", "What the photo really shows, for a classifier."
    )
    at: Point | None = _create_field(
        None, "One object", "Erase only the object at this pixel of the working size.", form="X,Y"
    )
    brush: tuple[Stroke, ...] = _create_field(
        (),
        "Brush",
        "Change pixels only under these strokes.",
        max_length=10_000,
        form="RADIUS,X,Y[,X,Y...]",
    )
    confine: bool = _create_field(
        False, "Confine to the class", "Change only the class's own pixels."
    )
    against: str | None = _create_field(
        None, "Defence to beat", "The attack should still work after it, as in jpeg:75."
    )
    epsilon: int = _create_field(
        5, "ε (epsilon)", "Largest change, in levels of 0–255.", ge=0, le=255, slider=(0, 64, 1)
    )
    alpha: float = _create_field(
        1.0, "α (alpha)", "Size of each step, in levels.", ge=0.01, le=255, slider=(0.25, 16, 0.25)
    )
    iterations: int = _create_field(
        10, "Iterations", "How many gradient steps to take.", ge=1, le=10_000, slider=(1, 200, 1)
    )
    momentum: float = _create_field(
        1.0,
        "Momentum (μ)",
        "How much of earlier gradients is kept.",
        ge=0,
        le=2,
        slider=(0, 2, 0.1),
    )
    tries: int = _create_field(
        5000,
        "Tries",
        "How often to ask the model, at most.",
        ge=1,
        le=1_000_000,
        slider=(1, 20_000, 1),
    )
    pixels_per_try: int = _create_field(
        1, "Pixels per try", "Pixels recoloured at a time.", ge=1, le=10_000, slider=(1, 100, 1)
    )
    pixels: int = _create_field(
        50, "Pixels", "How many pixels may change.", ge=1, le=100_000, slider=(1, 500, 1)
    )
    place: Placement | None = _create_field(
        None,
        "Place",
        "The sticker's centre, width and clockwise turn. By default, on what it should hide.",
        form="X,Y,DIAMETER[,DEGREES]",
    )
    learned: str | None = _create_field(
        None, "Learned", "Which of the bundled perturbations to put on."
    )
    loss: LossName | None = _create_field(
        None, "Loss", "What the steps minimise: mse when a segmenter erases, else cross-entropy."
    )
    random_start: bool = _create_field(False, "Random start", "Begin from noise within ε.")
    stop_when_fooled: bool = _create_field(True, "Stop when fooled", "Otherwise use every try.")
    seed: int = _create_field(0, "Seed", "The same seed gives the same run.", ge=0, le=2**32 - 1)
    stop_at: int | None = _create_field(
        None, "Stop at step", "Stop here, as a stopped run did.", ge=0, le=1_000_000
    )

    @property
    def is_erasure(self) -> bool:
        """True if the goal is to erase a class or one object."""
        return self.erase is not None or self.at is not None


def get_option_metadata(name: str) -> dict[str, Any]:
    """Return the limits (`ge`, `le`, `max_length`) and display hints of option `name`.

    `slider` is the (min, max, step) of its slider, and `form` its command-line syntax.
    """
    metadata = Options.model_fields[name].json_schema_extra
    assert isinstance(metadata, dict)
    return metadata
