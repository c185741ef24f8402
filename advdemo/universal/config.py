"""The options of `learn` and `apply`."""

from collections.abc import Mapping
from typing import Any, Literal, Self

from pydantic import BaseModel, ConfigDict, Field, ValidationError

from advdemo.core.options import SCALE_HINT
from advdemo.errors import InputError, format_value, match_name
from advdemo.runner.config import AttackConfig

ATTACK_OPTIONS = ("model", "size", "erase", "into", "target", "label")
"""The fields of AttackConfig that `learn` accepts."""
APPLY_OPTIONS = (*ATTACK_OPTIONS, "at", "place", "epsilon")
APPLY_METHODS = {"patch": "learned-patch", "universal": "learned-noise"}
"""For each training method, the attack method that applies its perturbation."""
UNUSED_OPTIONS = {"patch": {"epsilon", "repeat"}, "universal": {"area"}}


class TrainingConfig(BaseModel):
    """The training options of `learn`. The field names are keywords, flags and saved keys."""

    model_config = ConfigDict(frozen=True, allow_inf_nan=False)

    method: Literal["patch", "universal"] = Field(
        default="patch", description="patch (a round patch) or universal (tiled noise)."
    )
    epsilon: int = Field(
        default=10, ge=1, le=127, description="The L∞ bound of the noise, in levels."
    )
    repeat: Literal["strip", "square"] = Field(
        default="strip",
        description="The noise's tile: a strip as tall as the image, "
        "or a square if objects appear at any height.",
    )
    area: float = Field(
        default=0.1, ge=0.005, le=0.5, description="The fraction of an image that the patch covers."
    )
    iterations: int = Field(
        default=1000, ge=1, le=1_000_000, description="The number of optimizer steps."
    )
    hold_back: float = Field(
        default=0.2,
        ge=0.01,
        le=0.9,
        description="The fraction of the images, from the end, to use for validation.",
    )
    seed: int = Field(
        default=0, ge=0, le=2**32 - 1, description="The same seed gives the same run."
    )

    @classmethod
    def parse(cls, options: Mapping[str, Any]) -> tuple[Self, AttackConfig]:
        """Split the keywords of `learn` into a training config and an attack config.

        None selects the default. Raises InputError for an unknown, unused or invalid option.
        """
        values = {
            match_name(str(name), [*cls.model_fields, *ATTACK_OPTIONS], "option of learn"): value
            for name, value in options.items()
            if value is not None
        }
        method = match_name(
            str(values.get("method", cls().method)), APPLY_METHODS, "method to learn"
        )
        if unused := UNUSED_OPTIONS[method] & values.keys():
            raise InputError(f"The method {method} takes no {min(unused)}; omit it.")
        try:
            config = cls.model_validate({**values, "method": method})
        except ValidationError as error:
            detail = error.errors()[0]
            name = detail["loc"][0]
            constraint = detail["msg"].removeprefix("Input ").partition(",")[0]
            hint = f": {SCALE_HINT}" if name == "epsilon" else ""
            raise InputError(
                f"{name} {constraint}, not {format_value(detail['input'])}{hint}."
            ) from None
        attack_options = {name: values.get(name) for name in ATTACK_OPTIONS}
        attack_options["method"] = APPLY_METHODS[method]
        attack_options["epsilon"] = config.epsilon if method == "universal" else None
        return config, AttackConfig.parse(attack_options)
