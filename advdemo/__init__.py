"""See and understand adversarial examples."""

import importlib
from typing import TYPE_CHECKING, Any

from advdemo.errors import InputError

if TYPE_CHECKING:
    from advdemo.api import (
        Model,
        Result,
        apply,
        attack,
        decision_map,
        evaluate,
        learn,
        load_learned,
        load_model,
        load_result,
        predict,
        replay,
        score,
        survive,
    )

__all__ = [
    "InputError",
    "Model",
    "Result",
    "apply",
    "attack",
    "decision_map",
    "evaluate",
    "learn",
    "load_learned",
    "load_model",
    "load_result",
    "predict",
    "replay",
    "score",
    "survive",
]


def __getattr__(name: str) -> Any:
    # Importing torch takes seconds, which `advdemo --help` should not wait for.
    if name in __all__:
        return getattr(importlib.import_module("advdemo.api"), name)
    raise AttributeError(f"module 'advdemo' has no attribute {name!r}")


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
