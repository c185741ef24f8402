"""The metadata of an attack: its budget, step count, options and task requirement."""

import math
import pkgutil
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Literal, get_args

from advdemo.core.options import Options
from advdemo.core.threat_registry import THREAT_MODELS

if TYPE_CHECKING:
    from advdemo.core.problem import AttackFunction
    from advdemo.core.sample import Task


BudgetOption = Literal["epsilon", "pixels", "tries", "place"]


@dataclass(frozen=True)
class BudgetSpec:
    """The constraint on an attack's perturbation: a threat model and the option that limits it."""

    threat_model: str
    """A key of THREAT_MODELS."""
    option: BudgetOption | None
    """None for a method with no limit, such as one that minimises the norm."""

    def __post_init__(self) -> None:
        if self.option not in (*get_args(BudgetOption), None):
            names = ", ".join(get_args(BudgetOption))
            raise TypeError(f"Budget option must be None or one of {names}, not {self.option!r}")

    def get_limit(self, options: Options) -> float:
        """Return the largest allowed norm, in the threat model's unit (levels or pixels)."""
        match self.option:
            case "epsilon":
                return options.epsilon
            case "pixels":
                return options.pixels
            case "tries":
                return options.tries * options.pixels_per_try
            case "place" | None:
                return math.inf


@dataclass(frozen=True)
class StepSpec:
    """How the steps of an attack are counted."""

    option: Literal["iterations", "tries"] | None
    """The option that gives the step count; None for a single step."""
    uses_gradients: bool
    unit: tuple[str, str] = ("step", "steps")
    """The singular and plural word for a step on the page."""

    def get_count(self, options: Options) -> int:
        """Return the step count that `options` sets."""
        match self.option:
            case "iterations":
                return options.iterations
            case "tries":
                return options.tries
            case None:
                return 1


@dataclass(frozen=True)
class TaskRequirement:
    """A condition that a task must meet for an attack to support it."""

    trait: Literal["is_single_decision", "is_local"]
    """The flag of `Task.goal_type` that must be True."""
    error_message: str
    """The text after the method's name in the error; `{task}` becomes `Task.model_noun`."""


@dataclass(frozen=True)
class AttackSpec:
    """An entry of the attack registry."""

    source: str
    """`module:function` in advdemo.attacks, imported on first use."""
    title: str
    summary: str
    budget: BudgetSpec
    steps: StepSpec
    extra_options: tuple[str, ...] = ()
    defaults: Mapping[str, object] = field(default_factory=dict)
    """Overrides of the default values of `Options`."""
    check_options: Callable[[Options], None] = lambda _: None
    """Raises InputError for options with which the attack cannot succeed."""
    returns_last_step: bool = False
    """True if a finished run returns its last step, as the paper defines, and not its best."""
    has_unbounded_steps: bool = False
    """True if a run may exceed the step count, as a search over budgets does."""
    requirement: TaskRequirement | None = None
    failure_hint: str = "Try a larger ε, more iterations, or the Precise method."

    def __post_init__(self) -> None:
        if not isinstance(self.budget, BudgetSpec) or self.budget.threat_model not in THREAT_MODELS:
            raise TypeError(
                f"{self.title} needs a BudgetSpec whose threat_model is one of "
                f"{', '.join(THREAT_MODELS)}, not {self.budget!r}"
            )

    @property
    def options(self) -> tuple[str, ...]:
        """The names of the options that the attack reads, which the page shows and reports save."""
        names = (self.budget.option, self.steps.option, *self.extra_options)
        return tuple(dict.fromkeys(filter(None, names)))

    @property
    def sweep_option(self) -> str:
        """The option that an evaluation plots against: a numeric budget, else the step count."""
        if self.budget.option and self.budget.option != "place":
            return self.budget.option
        return self.steps.option or "iterations"

    @property
    def group(self) -> str:
        """The attack's heading in the method menu: its threat model, and white or black box."""
        access = "white box" if self.steps.uses_gradients else "black box"
        return f"{THREAT_MODELS[self.budget.threat_model].title}, {access}"

    def get_max_steps(self, options: Options) -> int | None:
        """Return the maximum step count of a run, or None if it is unbounded."""
        return None if self.has_unbounded_steps else self.steps.get_count(options)

    def supports_task(self, task: "Task") -> bool:
        """Return True if `task` meets the attack's `requirement`, or if it has none."""
        if self.requirement is None:
            return True
        if self.requirement.trait == "is_local":
            return task.goal_type.is_local
        return task.goal_type.is_single_decision

    def load_function(self) -> "AttackFunction":
        """Import and return the generator function that `source` names."""
        attack: AttackFunction = pkgutil.resolve_name(f"advdemo.attacks.{self.source}")
        return attack
