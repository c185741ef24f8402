"""Resolves the `method` option to a built-in attack, a user's function or a submitted image."""

import inspect
import re
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, Any, Self

from advdemo.attacks.registry import ATTACKS, LINF_BUDGET
from advdemo.core.attack_spec import AttackSpec, StepSpec
from advdemo.errors import InputError, format_value, match_name, summarize_exception

if TYPE_CHECKING:
    from advdemo.core.problem import AttackFunction

CUSTOM_METHOD_PREFIX = "own:"
"""Prefixes a custom function's name in a config, so that it cannot collide with a built-in one."""
SUBMITTED_METHOD = "submitted"
FILE_FUNCTION_PATTERN = re.compile(r"(.+\.py):(\w+)")
MAX_NAME_LENGTH = 60


def _format_function_name(function: object) -> str:
    """Return a callable's name, with a partial's number and string keywords: `pgd(steps=2)`."""
    if not isinstance(function, partial):
        return str(getattr(function, "__name__", type(function).__name__)).strip("<>")
    keywords = ", ".join(
        f"{name}={value}"
        for name, value in function.keywords.items()
        if isinstance(value, int | float | str)
    )
    return f"{_format_function_name(function.func)}({keywords})".removesuffix("()")


def _build_targeted_keyword(function: Callable[..., Any], targeted: bool) -> dict[str, bool]:
    """Return `{"targeted": targeted}` if `function` has that parameter, or else an empty dict."""
    return {"targeted": targeted} if "targeted" in inspect.signature(function).parameters else {}


@dataclass(frozen=True)
class CustomAttackSpec(AttackSpec):
    """The AttackSpec of a user's function of (model, image, labels, epsilon)."""

    function: Callable[..., Any] | None = None
    """None in a saved result, which stores only the function's name."""

    @classmethod
    def from_name(cls, name: str, function: Callable[..., Any] | None = None) -> Self:
        """Return an L∞ spec titled `name`, which cannot be run if `function` is None."""
        return cls(
            source="custom_runner:run_custom_attack",
            title=name,
            summary="A function of your own.",
            budget=LINF_BUDGET,
            steps=StepSpec(None, uses_gradients=True),
            extra_options=("seed",),
            returns_last_step=True,
            has_unbounded_steps=True,
            failure_hint="Check the sign of its steps, or try a larger ε or more of them.",
            function=function,
        )

    @classmethod
    def from_function(cls, function: Callable[..., Any]) -> Self:
        """Return its spec; raise InputError for a class, a module or an incompatible signature."""
        name = _format_function_name(function)[:MAX_NAME_LENGTH]
        # A library's attack object has its own model and ε, so its calls would not be counted.
        if isinstance(function, type) or hasattr(function, "forward"):
            raise InputError(
                f"method={name} is not a function; wrap it in a function of (model, image, labels, "
                "epsilon) that constructs the attack, calls it, and returns the image."
            )
        try:
            keywords = _build_targeted_keyword(function, targeted=False)
            inspect.signature(function).bind("model", "image", "labels", "epsilon", **keywords)
        except (TypeError, ValueError) as error:
            raise InputError(
                f"method={name} cannot be called with (model, image, labels, epsilon): "
                f"{summarize_exception(error)}; declare those four parameters first, "
                "and give the others default values."
            ) from None
        return cls.from_name(name, function)

    def load_function(self) -> "AttackFunction":
        """Return the user's function as an attack; raise InputError if only its name is known."""
        if self.function is None:
            raise InputError(
                f"{self.title} is a custom function, whose code is never saved or served; "
                "pass it again, as method=FUNCTION in Python or --method FILE.py:FUNCTION."
            )
        run_custom_attack: Callable[..., Any] = super().load_function()
        return partial(run_custom_attack, self._call_function, self.title)

    def _call_function(self, *arguments: object, targeted: bool) -> object:
        """Call the user's function, passing `targeted` only if it has that parameter."""
        assert self.function
        return self.function(*arguments, **_build_targeted_keyword(self.function, targeted))


class _SubmittedImageSpec(AttackSpec):
    """The placeholder AttackSpec of an image passed to `advdemo.score`."""

    def load_function(self) -> "AttackFunction":
        """Raise InputError, as a submitted image has no attack to run."""
        raise InputError(
            "That image was made elsewhere, so there is no attack to run; "
            "judge it with `score`, or choose a method."
        )


_SUBMITTED_IMAGE_SPEC = _SubmittedImageSpec(
    source=SUBMITTED_METHOD,
    title="Made elsewhere",
    summary="An image from any library, judged as ours are.",
    budget=LINF_BUDGET,
    steps=StepSpec(None, uses_gradients=False, unit=("image scored", "images scored")),
    returns_last_step=True,
    failure_hint="Check that it was made for this model, with its normalisation.",
)


def resolve_attack(method: object) -> tuple[str, AttackSpec]:
    """Return the canonical name and the spec of a method name, function or CustomAttackSpec.

    Raises InputError for an unknown name. A string never causes user code to be loaded.
    """
    if callable(method):
        method = CustomAttackSpec.from_function(method)
    if isinstance(method, CustomAttackSpec):
        return f"{CUSTOM_METHOD_PREFIX}{method.title}", method
    name = str(method)
    if name in ATTACKS:
        return name, ATTACKS[name]
    if name == SUBMITTED_METHOD:
        return name, _SUBMITTED_IMAGE_SPEC
    if name.startswith(CUSTOM_METHOD_PREFIX):
        function_name = name.removeprefix(CUSTOM_METHOD_PREFIX)[: 2 * MAX_NAME_LENGTH]
        return resolve_attack(CustomAttackSpec.from_name(function_name))
    if FILE_FUNCTION_PATTERN.fullmatch(name[-1000:]):
        raise InputError(
            f"method={format_value(name)} names a file, which only the command line loads; "
            "in Python, pass the function itself."
        )
    return resolve_attack(match_name(name, ATTACKS, "method"))
