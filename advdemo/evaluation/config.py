"""The configuration of an evaluation: the grid of models, attack options and defences."""

import copy
import itertools
import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, Self

import numpy as np

from advdemo.attacks.custom_spec import CustomAttackSpec
from advdemo.errors import InputError
from advdemo.evaluation.function_fingerprint import compute_function_fingerprint
from advdemo.evaluation.model_fingerprint import compute_model_fingerprint
from advdemo.models.factory import get_cached_model
from advdemo.models.model import Model
from advdemo.runner.config import SWEEP_OPTIONS, AttackConfig
from advdemo.runner.defence_evaluation import (
    check_same_classes,
    list_default_defences,
    normalize_defence_name,
    parse_defence,
)
from advdemo.runner.preprocessing import check_size


def _to_value_list(option: Any) -> list[Any]:
    """Return a scalar or a sequence as a list. An empty sequence gives [None], the default."""
    if isinstance(option, np.ndarray):
        option = option.tolist()
    if isinstance(option, list | tuple | range):
        return list(option) or [None]
    return [option]


def _number_duplicate_names(names: list[str]) -> list[str]:
    """Append " #2", " #3" and so on to repeated names, such as those of two lambdas."""
    counts = (names[: index + 1].count(name) for index, name in enumerate(names))
    return [f"{name} #{n}" if n > 1 else name for name, n in zip(names, counts, strict=True)]


def _deduplicate_models(models: Sequence[Model]) -> list[Model]:
    """Return each model once, under a unique name. Raises InputError if their classes differ."""
    if not models:
        raise InputError("model is an empty list; pass at least one model.")
    models = list(dict.fromkeys(models))
    for index, name in enumerate(_number_duplicate_names([model.name for model in models])):
        check_same_classes(models[index], models[0])
        if name != models[index].name:
            models[index] = copy.copy(models[index])
            models[index].name = name
    return models


def _deduplicate_methods(option: Any) -> list[Any]:
    """Return each method once, with functions wrapped in uniquely named CustomAttackSpecs."""
    methods = list({id(method): method for method in _to_value_list(option)}.values())
    indices = [index for index, method in enumerate(methods) if callable(method)]
    titles = [CustomAttackSpec.from_function(methods[index]).title for index in indices]
    for index, name in zip(indices, _number_duplicate_names(titles), strict=True):
        methods[index] = CustomAttackSpec.from_name(name, methods[index])
    return methods


def _expand_option_grid(models: list[Model], options: dict[str, Any]) -> list[AttackConfig]:
    """Return a validated config for each model and each combination of SWEEP_OPTIONS values.

    Combinations that differ only in options that the method ignores give one config.
    """
    configs = {}
    value_lists = [_to_value_list(options.get(name)) for name in SWEEP_OPTIONS]
    for model, values in itertools.product(models, itertools.product(*value_lists)):
        combination = dict(zip(SWEEP_OPTIONS, values, strict=True))
        config = AttackConfig.parse(options | combination)
        if config.at or config.brush:
            raise InputError("The options at and brush apply to a single image; omit them.")
        check_size(model, config.size)
        config.attack_spec.check_options(config)
        config.attack_spec.load_function()  # Raises for a custom attack passed by name alone.
        resolved = config.resolve_for_model(model).to_dict()
        configs[json.dumps(resolved)] = AttackConfig.parse(
            resolved | {"method": combination["method"]}
        )
    return list(configs.values())


@dataclass(frozen=True)
class EvaluationConfig:
    models: list[Model]
    attack_configs: list[AttackConfig]
    """Each names one of `models`."""
    defences: list[str]
    """Applied to every adversarial image, as in "jpeg:75" or "model:resnet18"."""
    has_true_classes: bool = False
    """Whether the data set supplies a `label` for each image."""
    method_version: str | None = None
    """Part of every custom attack's fingerprint, for changes that hashing cannot detect."""

    @classmethod
    def from_options(
        cls,
        models: Sequence[Model],
        options: Mapping[str, Any],
        survive: bool | str | list[bool | str],
    ) -> Self:
        """Build the config from `evaluate`'s arguments. Raises InputError for an invalid one."""
        models = _deduplicate_models(models)
        options = {**options, "method": _deduplicate_methods(options.get("method"))}
        method_version = options.pop("method_version", None)
        if method_version is not None:
            method_version = str(method_version)
            if not any(isinstance(method, CustomAttackSpec) for method in options["method"]):
                raise InputError("method_version applies only to a custom attack; omit it.")
        attack_configs = _expand_option_grid(models, options)
        defences = []
        for value in _to_value_list(survive):
            if value is True:
                defences += list_default_defences(models[0].name)
            elif value:
                defences.append(normalize_defence_name(value))
        config = cls(
            models, attack_configs, list(dict.fromkeys(defences)), method_version=method_version
        )
        for name in config.transfer_model_names:
            check_same_classes(get_cached_model(name), config.model)
        return config

    @property
    def model(self) -> Model:
        """The first model. All the models have its task and classes."""
        return self.models[0]

    @property
    def transfer_model_names(self) -> list[str]:
        """The NAME of each "model:NAME" in `defences`."""
        return [name for name in map(parse_defence, self.defences) if isinstance(name, str)]

    @property
    def varied_options(self) -> list[str]:
        """The names of the options that can differ between `attack_configs`."""
        return ["model", *SWEEP_OPTIONS] if len(self.models) > 1 else [*SWEEP_OPTIONS]

    @cached_property
    def code_versions(self) -> list[str | None]:
        """The fingerprint of each attack config's custom function, or None for a built-in method.

        It is cached because running a function can modify the values that are hashed.
        """
        specs = [config.attack_spec for config in self.attack_configs]
        return [
            compute_function_fingerprint(spec.function, self.method_version)
            if isinstance(spec, CustomAttackSpec) and spec.function
            else None
            for spec in specs
        ]

    def compute_identity(self, image_directory: Path) -> dict[str, Any]:
        """Return the JSON values that must match for one evaluation to resume another."""
        models = [*self.models, *map(get_cached_model, self.transfer_model_names)]
        return {
            "directory": str(image_directory.resolve()),
            "models": [compute_model_fingerprint(model) for model in models],
            "recipes": [config.to_dict() for config in self.attack_configs],
            "treatments": self.defences,
        }
