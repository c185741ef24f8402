"""The input of an attack (AttackProblem) and the iterates that it yields (AttackStep)."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Literal, Self

import numpy as np
import torch
from numpy.typing import NDArray
from scipy import ndimage
from torch import Tensor

from advdemo.core.goal import Goal, Score
from advdemo.core.losses import LOSSES, Target, compute_margin_loss
from advdemo.core.options import LossName, Options
from advdemo.core.oracle import Objective, Oracle, require_finite
from advdemo.core.sample import Sample
from advdemo.core.tensors import to_pixels
from advdemo.core.threat_models import ThreatModel

CANDIDATE_MARGIN_PIXELS = 8
Rank = tuple[float, ...]
"""A sort key of steps; lower is better."""


@dataclass(frozen=True, eq=False)
class AttackStep:
    """One iterate. Its tensors are not copied, so an attack must not modify them later."""

    index: int
    """The number of iterations or tries so far."""
    image: Tensor
    logits: Tensor
    loss: float
    rank: Rank | None = None
    """The run's best step has the lowest rank. None means `AttackProblem.rank_step`."""
    source: Literal["reference", "oracle", "approximate"] = "oracle"
    """The origin of `logits`. Approximate logits are of a crop, or of an unrounded image."""
    is_repeat: bool = False
    """True if `image` equals the previous step's, so that it needs no rescoring."""
    epsilon: int | None = None
    """The ε of this step, in a search over budgets."""

    def cpu(self) -> Self:
        """Return the step with its tensors on the CPU."""
        return replace(self, image=self.image.cpu(), logits=self.logits.cpu())


AttackFunction = Callable[["AttackProblem"], Iterator[AttackStep | None]]
"""A generator that yields after every model call: a step, or None if it has no new step."""


class AttackProblem:
    """One image to attack. Tensors are batches of one, in levels, on the oracle's device."""

    def __init__(
        self,
        sample: Sample,
        options: Options,
        goal: Goal,
        threat_model: ThreatModel,
        oracle: Oracle,
    ) -> None:
        self.sample = sample
        self.options = options
        self.goal = goal
        self.threat_model = threat_model
        self.oracle = oracle
        self.device = oracle.device
        self.original = threat_model.original
        self.clean_logits = sample.logits.to(oracle.device)
        self.rng = np.random.default_rng(options.seed)
        self.loss_name: LossName = options.loss or sample.task.get_default_loss(options)
        self.extra_metrics: dict[str, int] = {}
        """Counts that the attack adds to the result's metrics."""
        self.on_step: Callable[[AttackStep | None], None] = lambda _: None
        """Reports a step from code that cannot yield. It raises if the run has been stopped."""
        self._targets: dict[torch.device, Target] = {}

    def get_target(self, device: torch.device) -> Target:
        """Return the goal's Target on `device`, cached."""
        if device not in self._targets:
            self._targets[device] = self.goal.build_target(device)
        return self._targets[device]

    def compute_loss(self, logits: Tensor, progress: float = 0) -> Tensor:
        """Return the `loss_name` loss per image; `progress` is the run's completed fraction."""
        return LOSSES[self.loss_name](logits, self.get_target(logits.device), progress)

    def compute_margin(self, logits: Tensor) -> Tensor:
        """Return the logit margin loss per image; for a classifier it is negative on success."""
        return compute_margin_loss(logits, self.get_target(logits.device))

    def compute_search_loss(self, logits: Tensor) -> Tensor:
        """Return random search's loss: the margin if untargeted top-1, else `compute_loss`."""
        if self.goal.is_single_decision and not self.get_target(logits.device).targeted:
            return self.compute_margin(logits)
        return self.compute_loss(logits)

    def to_tensor(self, values: np.ndarray) -> Tensor:
        """Convert `values` to float32 on the problem's device."""
        return torch.as_tensor(values, dtype=torch.float32, device=self.device)

    def get_initial_image(self) -> Tensor:
        """Return a random start if `options.random_start` is set, else the original image."""
        return self.sample_random_start() if self.options.random_start else self.original

    def sample_random_start(self) -> Tensor:
        """Return the original image plus uniform integer noise, projected onto the budget."""
        radius = self.threat_model.max_linf
        noise = self.rng.integers(-radius, radius, self.original.shape, endpoint=True)
        return self.threat_model.project(self.original + self.to_tensor(noise))

    @cached_property
    def candidate_positions(self) -> NDArray[np.intp]:
        """Flat indices of the pixels that may change; for an erasure, those near the object."""
        mask = self.threat_model.mask.cpu().numpy()
        if self.goal.object_mask is not None:
            window_size = 2 * CANDIDATE_MARGIN_PIXELS + 1
            near_object = mask & ndimage.maximum_filter(self.goal.object_mask, window_size)
            if near_object.any():
                mask = near_object
        return np.flatnonzero(mask)

    def query_step(self, image: Tensor, objective: Objective | None = None) -> AttackStep:
        """Query the model on `image`, and return the result as a step ranked by its loss."""
        return self.build_query_step(image, self.oracle.query(image), objective)

    def build_query_step(
        self, image: Tensor, logits: Tensor, objective: Objective | None = None
    ) -> AttackStep:
        """Return a step for queried `logits`, indexed by the query count and ranked by its loss.

        `objective` defaults to `compute_loss`.
        """
        # One pixel moves a confident prediction's loss by less than float32 resolves.
        double_logits = (logits.cpu() if logits.is_mps else logits).double()
        loss = require_finite((objective or self.compute_loss)(double_logits))
        return AttackStep(self.oracle.call_counts.queries, image, logits, loss, rank=(loss,))

    def rescore_step(self, step: AttackStep) -> AttackStep:
        """Return `step` with its image rounded to 8 bits, and the reference model's logits."""
        logits = self.oracle.compute_reference_logits(to_pixels(step.image)).to(self.device)
        return replace(step, image=step.image.round(), logits=logits, source="reference")

    def build_final_step(self, index: int, image: Tensor, objective: Objective) -> AttackStep:
        """Return the step for an attack's last `image`, rounded and scored by the reference model.

        It costs no counted model call, and the runner reuses the cached logits.
        """
        step = self.rescore_step(AttackStep(index, image, self.clean_logits, loss=0))
        return replace(step, loss=require_finite(objective(step.logits)))

    def score_step(self, step: AttackStep) -> Score:
        """Return the goal's metrics for `step.logits`."""
        return self.goal.compute_score(step.logits)

    def is_adversarial(self, step: AttackStep) -> bool:
        """Return True if `step` meets the goal by its own logits and by the reference model's."""
        return bool(
            self.score_step(step)["fooled"] and self.score_step(self.rescore_step(step))["fooled"]
        )

    def rank_step(self, step: AttackStep) -> Rank:
        """Return the sort key of `step`: by exactness, success, goal distance and then loss."""
        score = self.score_step(step)
        # Approximate logits may overstate success, so those steps rank last, with the initial one.
        is_provisional = step.source == "approximate" or step.index == 0
        return (
            is_provisional,
            not score["fooled"],
            self.goal.compute_goal_distance(score),
            step.loss,
        )
