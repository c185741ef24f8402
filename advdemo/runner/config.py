"""AttackConfig: the options of a run from any interface, validated against the registries."""

import operator
from collections.abc import Mapping
from contextlib import suppress
from typing import TYPE_CHECKING, Any, Self, get_args

from pydantic import ValidationError

from advdemo.attacks.custom_spec import CustomAttackSpec, resolve_attack
from advdemo.attacks.registry import ATTACKS
from advdemo.core.attack_spec import AttackSpec
from advdemo.core.options import (
    CLASS_OPTIONS,
    GOAL_OPTIONS,
    MAX_STROKE_POINTS,
    SCALE_HINT,
    LossName,
    Options,
    get_option_metadata,
)
from advdemo.defences.registry import DefenceConfig
from advdemo.errors import InputError, format_value, match_name
from advdemo.models.class_names import ClassNames
from advdemo.tasks.registry import get_task

if TYPE_CHECKING:
    from advdemo.core.sample import Sample
    from advdemo.models.model import Model

SWEEP_OPTIONS = ("method", "epsilon", "pixels", "tries", "iterations")
"""The options for which an evaluation accepts several values."""
METHOD_OPTIONS = [
    name for name in Options.model_fields if any(name in spec.options for spec in ATTACKS.values())
]
"""The options that have an effect only if the method declares them."""


class AttackConfig(Options):
    """Validated attack options. Create one with `parse`."""

    _custom_spec: CustomAttackSpec | None = None

    @classmethod
    def parse(cls, options: Mapping[str, Any]) -> Self:
        """Validate `options` and fill in the method's defaults; None selects the default.

        Names match in any letter case. Raises InputError for an invalid name, value or combination.
        """
        values = {
            match_name(str(name), cls.model_fields, "option"): value
            for name, value in options.items()
            if value is not None
        }
        method, spec = resolve_attack(values.get("method", cls().method))
        values |= {name: _normalize_class(values[name]) for name in CLASS_OPTIONS if name in values}
        if "loss" in values:
            values["loss"] = match_name(str(values["loss"]), get_args(LossName), "loss")
        if "against" in values:
            values["against"] = str(DefenceConfig.parse(str(values["against"])))
        try:
            config = cls(**{**spec.defaults, **values, "method": method})
        except ValidationError as error:
            name = str(error.errors()[0]["loc"][0])
            raise InputError(_format_option_error(name, values[name])) from None
        config._check_combination()
        config._custom_spec = spec if isinstance(spec, CustomAttackSpec) else None
        return config

    def _check_combination(self) -> None:
        """Raise InputError if goal options conflict, or a brush stroke has an incomplete point."""
        if self.erase is not None and self.target is not None:
            raise InputError(
                "Both erase and target are set; use erase with a segmenter or a detector, "
                "and target with a classifier."
            )
        if not self.is_erasure and (self.into is not None or self.confine):
            raise InputError("The options into and confine need a class to erase; choose one.")
        if any(len(stroke) % 2 == 0 for stroke in self.brush):
            raise InputError(_format_option_error("brush", self.brush))

    def resolve_for_model(self, model: "Model") -> Self:
        """Return a copy with the model's name, its spelling of the classes and its default loss.

        Raises InputError if the goal, a class or the method does not apply to the model.
        """
        task = get_task(model)
        values = dict(self)
        for name in GOAL_OPTIONS:
            if name not in task.options and values[name] not in (None, False):
                supported = " or ".join(key for key in CLASS_OPTIONS if key in task.options)
                raise InputError(
                    f"{model.name} is a {task.model_noun}, which takes no {name}; "
                    f"use {supported}, or no class at all."
                )
        spec = self.attack_spec
        if spec.requirement and not spec.supports_task(task):
            reason = spec.requirement.error_message.format(task=task.model_noun)
            raise InputError(f"{self.method} {reason}.")
        updates: dict[str, Any] = {"model": model.name}
        for name in CLASS_OPTIONS:
            if values[name] is not None:
                updates[name] = ClassNames(model.classes)[values[name]]
        if "loss" in spec.options:
            updates["loss"] = self.loss or task.get_default_loss(self)
        return self.model_copy(update=updates)

    def resolve_for_sample(self, sample: "Sample") -> Self:
        """Return `resolve_for_model`'s copy, with `erase` set to the class at the point `at`.

        Raises InputError if `at` is outside the image or on another class than `erase`.
        """
        config = self.resolve_for_model(sample.model)
        if config.at is None:
            return config
        x, y = config.at
        width, height = sample.size
        if x >= width or y >= height:
            raise InputError(
                f"The point {x},{y} is outside the {width}×{height} photo; move it in."
            )
        class_name = sample.task.get_class_at(sample, config.at, config.erase)
        if config.erase not in (None, class_name):
            raise InputError(
                f"The model sees {class_name} at {x},{y}, not {config.erase}; point at one."
            )
        return config.model_copy(update={"erase": class_name})

    @property
    def defence(self) -> DefenceConfig | None:
        """The parsed `against` option."""
        return DefenceConfig.parse(self.against) if self.against else None

    @property
    def attack_spec(self) -> AttackSpec:
        """The specification of `method`, registered or custom."""
        return self._custom_spec or resolve_attack(self.method)[1]

    @property
    def method_options(self) -> tuple[str, ...]:
        """The names of the options that the method declares, plus `seed` for a random defence."""
        is_random = self.defence and self.defence.spec.is_random
        return (*self.attack_spec.options, "seed") if is_random else self.attack_spec.options

    def list_unused_options(self) -> list[str]:
        """Return the names of the options that the caller set but the method does not read."""
        unused = self.model_fields_set - set(self.method_options)
        return [name for name in METHOD_OPTIONS if name in unused]

    def to_dict(self) -> dict[str, Any]:
        """Return the options that have an effect, as JSON values that `parse` accepts."""
        return {
            name: value
            for name, value in self.model_dump(mode="json", exclude_none=True).items()
            if name in self.method_options
            or (name not in METHOD_OPTIONS and value is not False and value != [])
        }

    def get_declared_options(self) -> Options:
        """Return the Options for the attack function, with those it does not declare reset."""
        return Options(**{"stop_when_fooled": False, **self.to_dict()})


def _normalize_class(value: Any) -> Any:
    """Convert an integer (Python, NumPy or tensor) to the index form "#3"; keep other values."""
    if not isinstance(value, bool):
        with suppress(TypeError):
            return f"#{operator.index(value)}"
    return value


def _format_option_error(name: str, value: object) -> str:
    """Return the message for an invalid `value` of option `name`, with its valid range or form."""
    metadata = get_option_metadata(name)
    annotation = AttackConfig.model_fields[name].annotation
    if "ge" in metadata:
        number = "a number" if annotation is float else "a whole number"
        expected = f"{number} from {metadata['ge']:,} to {metadata['le']:,}"
    elif name == "place":
        expected = f"numbers in the form {metadata['form']}, with a diameter of at least 2 pixels"
    elif "form" in metadata:
        expected = f"whole numbers of pixels in the form {metadata['form']}"
        if max_strokes := metadata.get("max_length"):
            expected += f", at most {max_strokes:,} strokes of {MAX_STROKE_POINTS:,} points"
    else:
        expected = "true or false" if annotation is bool else "a name"
    hint = f": {SCALE_HINT}" if name in ("epsilon", "alpha") else ""
    return f"{name} must be {expected}, not {format_value(value)}{hint}."
