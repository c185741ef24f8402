"""Adam on one perturbation, over random examples and transforms."""

import math
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import cycle

import numpy as np
import torch
from torch import Tensor

from advdemo.core.oracle import ModelOracle, Objective, require_finite
from advdemo.models.acceleration.engine import select_engine
from advdemo.universal.strategies import TrainingStrategy
from advdemo.universal.training_set import TrainingExample, TrainingSet

ADAM_BETA1 = 0.9
ADAM_BETA2 = 0.99
MIN_STEP_SCALE = 0.05
MAX_BATCH_PIXELS = 4 * 224 * 224
MAX_BATCH_SIZE = 16
EVALUATION_COUNT = 10
"""How many times in a run the parameters are compared with the best so far."""
MAX_EVALUATION_EXAMPLES = 18
# Independent random streams of one seed. The trainer uses 2 and 3.
_STEP_STREAM = 0
_EVALUATION_STREAM = 1


@dataclass
class OptimizerState:
    """Everything needed to resume a run exactly. The field names are the checkpoint's keys.

    Attributes:
        levels: The current parameters, shape (1, C, H, W), in 8-bit levels.
        mean: Adam's first moment.
        square: Adam's second moment.
        best: The rounded parameters with the lowest evaluation loss so far, `best_loss`.
        step: The number of steps taken.
    """

    levels: Tensor
    mean: Tensor
    square: Tensor
    best: Tensor
    best_loss: Tensor = field(default_factory=lambda: torch.tensor(math.inf))
    step: Tensor = field(default_factory=lambda: torch.tensor(0))


def _build_batch_objective(batch: Sequence[TrainingExample], device: torch.device) -> Objective:
    """Return a function from the batch's logits to one loss per example, each for its own goal."""
    losses = [example.goal.build_universal_loss(device) for example in batch]
    return lambda logits: torch.cat(
        [loss(row) for loss, row in zip(losses, logits.split(1), strict=True)]
    )


class PerturbationOptimizer:
    """Projected Adam on one perturbation, using only the first `training_count` examples."""

    def __init__(
        self, strategy: TrainingStrategy, examples: TrainingSet, training_count: int
    ) -> None:
        self.strategy = strategy
        self._config = strategy.config
        self._examples = examples
        self._training_count = training_count
        first_example = examples[0]
        pixel_count = math.prod(first_example.size)
        self._batch_size = min(max(1, MAX_BATCH_PIXELS // pixel_count), MAX_BATCH_SIZE)
        gradient_calls = self._batch_size * self._config.iterations
        self.oracle = ModelOracle(select_engine(strategy.model, gradient_calls=gradient_calls))
        levels = strategy.build_initial_levels(first_example)
        self.state = OptimizerState(
            levels=levels,
            mean=torch.zeros_like(levels),
            square=torch.zeros_like(levels),
            best=levels.clone(),
        )

    @property
    def step_count(self) -> int:
        return int(self.state.step)

    def _compute_gradient(self, progress: float) -> Tensor:
        """Return the preconditioned loss gradient on a random batch, at `progress` (0 to 1)."""
        rng = np.random.default_rng([self._config.seed, _STEP_STREAM, self.step_count])
        batches_by_size = defaultdict(list)
        for index in rng.integers(self._training_count, size=self._batch_size):
            example = self._examples[index]
            batches_by_size[example.size].append(example)
        levels = self.state.levels.to(self.oracle.device, copy=True).requires_grad_()
        for batch in batches_by_size.values():
            with torch.enable_grad():
                images = torch.cat(
                    [
                        self.strategy.perturb_example(levels, example, progress, rng)
                        for example in batch
                    ]
                )
            objective = _build_batch_objective(batch, self.oracle.device)
            images.backward(self.oracle.compute_gradient(images, objective).gradient)
        assert levels.grad is not None
        return self.strategy.precondition_gradient(levels.grad.cpu())

    def step(self) -> None:
        """Take one Adam step, clamp to the value range, and periodically update the best state."""
        state = self.state
        progress = self.step_count / self._config.iterations
        step_number = self.step_count + 1
        gradient = self._compute_gradient(progress)
        # Normalise, so that no batch outweighs the others.
        gradient /= gradient.square().mean().sqrt().clamp(min=torch.finfo().tiny)
        state.mean = state.mean.lerp(gradient, 1 - ADAM_BETA1)
        state.square = state.square.lerp(gradient.square(), 1 - ADAM_BETA2)
        denominator = (state.square / (1 - ADAM_BETA2**step_number)).sqrt() + 1e-6
        low, high = self.strategy.value_range
        decay = min(1, 2 * (1 - progress) + MIN_STEP_SCALE)
        step_size = self.strategy.step_size * (high - low) * decay
        update = step_size / (1 - ADAM_BETA1**step_number) * state.mean / denominator
        state.levels = (state.levels - update).clamp(low, high)
        state.step = torch.tensor(step_number)
        if step_number % math.ceil(self._config.iterations / EVALUATION_COUNT) == 0:
            state.best, state.best_loss = self.select_best()

    def select_best(self) -> tuple[Tensor, Tensor]:
        """Return (levels, loss) of the rounded parameters, or the stored best if its loss is lower.

        Every call evaluates the same random training examples and transforms.
        """
        rng = np.random.default_rng([self._config.seed, _EVALUATION_STREAM])
        levels = self.state.levels.round()
        gradient_calls = self._batch_size * self._config.iterations
        example_count = min(MAX_EVALUATION_EXAMPLES, gradient_calls // (5 * EVALUATION_COUNT) + 2)
        transforms = cycle(self.strategy.validation_transforms.values())
        loss = torch.tensor(0.0)
        for index in rng.integers(self._training_count, size=example_count):
            example = self._examples[index]
            transform = next(transforms)
            logits = self.oracle.compute_reference_logits(transform(levels, example, rng))
            loss += require_finite(example.goal.build_universal_loss(logits.device)(logits))
        if loss <= self.state.best_loss:
            return levels, loss
        return self.state.best, self.state.best_loss
