"""The registry of input transforms that can weaken an attack, and their `name:strength` syntax."""

from dataclasses import dataclass
from typing import Self

from advdemo.errors import InputError, format_value, match_name


@dataclass(frozen=True)
class DefenceSpec:
    transform: str
    """The name of a function in `transforms`, from (pixels, strength, rng) to pixels."""
    title: str
    description_prefix: str
    strength_format: str
    """A format string for the strength, which follows `description_prefix` in a sentence."""
    default_strength: float
    strength_range: tuple[float, float, float]
    """The minimum, maximum and step."""
    surrogate: str = "apply_identity"
    """The name of the function in `surrogates` that replaces `transform` in the backward pass."""
    is_random: bool = False


DEFENCES = {
    "jpeg": DefenceSpec(
        transform="compress_jpeg",
        title="JPEG",
        description_prefix="JPEG at",
        strength_format="quality {}",
        default_strength=75,
        strength_range=(1, 100, 1),
        surrogate="approximate_jpeg",
    ),
    "resize": DefenceSpec(
        transform="downscale_and_upscale",
        title="Resizing",
        description_prefix="resizing to",
        strength_format="{}%",
        default_strength=50,
        strength_range=(10, 100, 1),
        surrogate="approximate_resize",
    ),
    "blur": DefenceSpec(
        transform="apply_gaussian_blur",
        title="Blur",
        description_prefix="a blur of",
        strength_format="{} px",
        default_strength=1,
        strength_range=(0.1, 8, 0.1),
        surrogate="apply_gaussian_blur",
    ),
    "median": DefenceSpec(
        transform="apply_median_filter",
        title="Median filter",
        description_prefix="a median filter of",
        strength_format="{} px",
        default_strength=3,
        strength_range=(3, 9, 2),
        surrogate="apply_box_blur",
    ),
    "bits": DefenceSpec(
        transform="reduce_bit_depth",
        title="Fewer bits",
        description_prefix="rounding to",
        strength_format="{}-bit colour",
        default_strength=4,
        strength_range=(1, 8, 1),
    ),
    "noise": DefenceSpec(
        transform="add_gaussian_noise",
        title="Sensor noise",
        description_prefix="noise of",
        strength_format="{} levels",
        default_strength=5,
        strength_range=(1, 50, 1),
        is_random=True,
    ),
    "dead-pixels": DefenceSpec(
        transform="add_impulse_noise",
        title="Dead and hot pixels",
        description_prefix="dead and hot pixels at",
        strength_format="{}%",
        default_strength=0.5,
        strength_range=(0.05, 10, 0.05),
        is_random=True,
    ),
}
TRANSFER_PREFIX = "model"
"""The prefix of `model:NAME`, which evaluates an attack on another model."""


@dataclass(frozen=True)
class DefenceConfig:
    """A defence at one strength, written `jpeg:75`."""

    name: str
    strength: float

    @classmethod
    def parse(cls, text: str) -> Self:
        """Parse `name` or `name:strength`; raise InputError if either part is invalid."""
        name, _, strength_text = text.partition(":")
        if name.strip().casefold() == TRANSFER_PREFIX:
            raise InputError("Another model is no step to attack through; choose it as the model.")
        name = match_name(name, DEFENCES, "defence")
        low, high, step = DEFENCES[name].strength_range
        try:
            strength = (
                float(strength_text) if strength_text.strip() else DEFENCES[name].default_strength
            )
        except ValueError:
            strength = float("nan")
        if not low <= strength <= high or (step >= 1 and (strength - low) % step):
            step_hint = f" in steps of {step}" if step >= 1 else ""
            raise InputError(
                f"{name} takes a strength from {low} to {high}{step_hint}, "
                f"not {format_value(strength_text)}; try {name}:{DEFENCES[name].default_strength}."
            )
        return cls(name, strength)

    @property
    def spec(self) -> DefenceSpec:
        return DEFENCES[self.name]

    @property
    def description(self) -> str:
        """The defence as a phrase for a verdict, such as "JPEG at quality 75"."""
        return f"{self.spec.description_prefix} {self.spec.strength_format}".format(
            f"{self.strength:g}"
        )

    def __str__(self) -> str:
        return f"{self.name}:{self.strength:g}"
