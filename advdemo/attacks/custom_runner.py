"""Runs a user's `function(model, image, labels, epsilon)` as an attack, and validates its output.

The function sees images in [0, 1]. Tensors named `levels` are in [0, 255].
"""

import random
from collections.abc import Callable, Generator, Iterator
from contextlib import closing, nullcontext
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from advdemo.core.budget_checks import (
    BudgetViolationError,
    check_epsilon,
    compute_linf_distance,
    score_before_rounding,
)
from advdemo.core.losses import compute_cross_entropy_loss
from advdemo.core.overlay import NO_LABEL
from advdemo.core.problem import AttackProblem, AttackStep
from advdemo.imaging.arrays import ROUNDING_TOLERANCE
from advdemo.models.determinism import preserve_rng_state
from advdemo.models.loaders.output_selection import format_shape

# Standard deviations by which a perturbation must follow the gradient more than random signs do.
MIN_ASCENT_Z_SCORE = 5


def _apply_mask(levels: Tensor, problem: AttackProblem) -> Tensor:
    """Reset pixels outside the threat model's mask to the original; pass other shapes through."""
    if levels.shape[1:] != problem.original.shape[1:]:
        return levels
    return torch.where(problem.threat_model.mask, levels, problem.original)


def _squeeze_spatial_dims(values: Tensor, problem: AttackProblem) -> Tensor:
    """Drop the trailing 1×1 dimensions of a classifier's logits or labels; keep any other shape."""
    is_single_decision = values.shape[-2:] == (1, 1) and not problem.goal.is_local
    return values[..., 0, 0] if is_single_decision else values


def _build_labels(problem: AttackProblem) -> Tensor:
    """Return the function's `labels`: the goal's, with NO_LABEL replaced by the clean prediction.

    Attack libraries accept only valid class indices.
    """
    target = problem.get_target(problem.device)
    clean_labels = target.to_decision_logits(problem.clean_logits).argmax(dim=1)
    labels = torch.where(target.indices == NO_LABEL, clean_labels, target.indices)
    return _squeeze_spatial_dims(labels, problem)


class OracleModule(nn.Module):
    """The function's `model`: a proxy for the oracle, so that it cannot modify the real model."""

    def __init__(
        self, problem: AttackProblem, on_forward: Callable[[Tensor, Tensor], None]
    ) -> None:
        super().__init__()
        self._problem = problem
        self._on_forward = on_forward
        self.classes = list(problem.sample.model.classes)
        # Attack libraries find a model's device by its first parameter.
        self.anchor = nn.Parameter(problem.original.new_zeros(()), requires_grad=False)
        self.eval()

    def forward(self, images: Tensor) -> Tensor:
        """Return logits for N×C×H×W images in [0, 1], and call `on_forward(levels, logits)`."""
        problem = self._problem
        channels = problem.original.shape[1]
        if not isinstance(images, Tensor) or images.ndim != 4 or images.shape[1] != channels:
            actual = format_shape(images) if isinstance(images, Tensor) else type(images).__name__
            raise BudgetViolationError(
                f"model() expects a tensor of shape N×{channels}×H×W, but got {actual}."
            )
        levels = _apply_mask(255 * images.to(problem.original), problem)
        logits = problem.oracle.forward(levels)
        self._on_forward(levels.detach(), logits.detach())
        decision_logits = problem.get_target(problem.device).to_decision_logits(logits)
        return _squeeze_spatial_dims(decision_logits, problem)


def _validate_output(output: object, problem: AttackProblem, subject: str) -> Tensor:
    """Convert an image that the function returned or yielded to levels, projected onto the budget.

    Raises BudgetViolationError, naming `subject`, if its type, shape, range or L∞ norm is invalid.
    """
    if not isinstance(output, Tensor | np.ndarray):
        actual_type = "None" if output is None else f"a {type(output).__name__}"
        raise BudgetViolationError(
            f"{subject} is {actual_type}; return or yield one tensor with the shape of `image`."
        )
    image = torch.as_tensor(output).detach()
    if image.shape not in (problem.original.shape, problem.original.shape[1:]):
        raise BudgetViolationError(
            f"{subject} has shape {format_shape(image)}; "
            f"expected {format_shape(problem.original)}, the shape of `image`."
        )
    levels = 255 * image.to(problem.original).reshape(problem.original.shape)
    if not levels.isfinite().all():
        raise BudgetViolationError(
            f"{subject} contains NaN or infinity; check for a division by a zero gradient."
        )
    levels = _apply_mask(levels, problem)
    if compute_linf_distance(levels, levels.clamp(0, 255)) > ROUNDING_TOLERANCE:
        raise BudgetViolationError(
            f"{subject} has values from {image.min():.3g} to {image.max():.3g}; "
            "clamp the image, and not only the perturbation, to [0, 1]."
        )
    distance = compute_linf_distance(levels, problem.original)
    hint = "project onto image ± epsilon, which is on the scale 0 to 1"
    check_epsilon(distance, problem.options.epsilon, subject, hint)
    return problem.threat_model.project(levels)


class _StepRecorder:
    """Builds numbered AttackSteps from a custom function's outputs and its calls to the model."""

    def __init__(self, problem: AttackProblem, function_name: str) -> None:
        self._problem = problem
        self._function_name = function_name
        self.step_count = 0
        self.last_levels = problem.original
        self.last_step: AttackStep | None = None
        self.records_forward_calls = True
        """False for a generator function, whose steps are the images that it yields."""

    def _differs_from_last_step(self, levels: Tensor) -> bool:
        return compute_linf_distance(levels, self.last_levels) > ROUNDING_TOLERANCE

    def record_forward_call(self, levels: Tensor, logits: Tensor) -> None:
        """Call `problem.on_step` with a step if `levels` is a new image in budget, or else None."""
        problem = self._problem
        step = None
        is_iterate = self.records_forward_calls and levels.shape == self.last_levels.shape
        if is_iterate and self._differs_from_last_step(levels):
            projected = problem.threat_model.project(levels)
            loss = problem.compute_loss(logits)
            if compute_linf_distance(levels, projected) <= ROUNDING_TOLERANCE and loss.isfinite():
                self.step_count += 1
                self.last_levels = projected
                step = AttackStep(
                    self.step_count, projected, logits.clone(), loss.item(), source="approximate"
                )
        problem.on_step(step)

    def record_output(self, output: object, is_yielded: bool) -> AttackStep:
        """Validate an image that the function yielded or returned, and return it as a step."""
        problem = self._problem
        subject = f"Step {self.step_count + 1}" if is_yielded else "The result"
        levels = _validate_output(output, problem, f"{subject} of {self._function_name}")
        if is_yielded or not self.step_count or self._differs_from_last_step(levels):
            self.step_count += 1
        self.last_levels = levels
        self.last_step = problem.build_final_step(self.step_count, levels, problem.compute_loss)
        return self.last_step

    def record_iterator(self, outputs: Iterator[object]) -> Iterator[AttackStep]:
        """Yield a step for each image in `outputs`, and for a generator's return value."""
        self.records_forward_calls = False
        with closing(outputs) if isinstance(outputs, Generator) else nullcontext():
            try:
                while True:
                    yield self.record_output(next(outputs), is_yielded=True)
            except StopIteration as stop:
                if stop.value is not None or not self.step_count:
                    yield self.record_output(stop.value, is_yielded=False)


def _check_direction(problem: AttackProblem, last_step: AttackStep, function_name: str) -> None:
    """Raise BudgetViolationError if a targeted attack ascended the loss that it had to descend.

    A higher loss alone could be chance, so the perturbation must also follow the loss's gradient.
    """
    target = problem.get_target(torch.device("cpu"))
    initial_loss = compute_cross_entropy_loss(problem.clean_logits.cpu(), target)
    final_loss = compute_cross_entropy_loss(last_step.logits.cpu(), target)
    if not target.targeted or final_loss <= initial_loss:
        return
    original = problem.original.detach().cpu().requires_grad_()
    try:
        loss = compute_cross_entropy_loss(problem.sample.model(original / 255), target)
        (gradient,) = torch.autograd.grad(loss, original)
    except RuntimeError:  # The model is not differentiable, so there is no direction to compare.
        return
    loss_terms = (last_step.image.cpu() - original.detach()) * gradient
    if loss_terms.sum() > MIN_ASCENT_Z_SCORE * loss_terms.norm():
        raise BudgetViolationError(
            f"{function_name} moved away from labels, but this attack is targeted and must move "
            "toward them. Add a parameter `targeted` to the function, and descend the loss if it "
            "is true."
        )


def run_custom_attack(
    function: Callable[..., Any], function_name: str, problem: AttackProblem
) -> Iterator[AttackStep]:
    """Call a user's attack function with seeded global RNGs, and yield its images as steps.

    Raises BudgetViolationError for an invalid image, or a targeted attack in the wrong direction.
    """
    recorder = _StepRecorder(problem, function_name)
    # These contexts span yields. That is safe, as only the server moves runs between threads, and
    # it never runs a custom function.
    with torch.enable_grad(), preserve_rng_state(problem.device):
        for set_seed in (torch.manual_seed, random.seed, np.random.seed):
            set_seed(problem.options.seed)
        output = function(
            OracleModule(problem, recorder.record_forward_call),
            problem.original / 255,
            _build_labels(problem),
            problem.options.epsilon / 255,
            targeted=problem.get_target(problem.device).targeted,
        )
        if isinstance(output, Iterator):
            yield from recorder.record_iterator(output)
        else:
            yield recorder.record_output(output, is_yielded=False)
        assert recorder.last_step
        _check_direction(problem, recorder.last_step, function_name)
    if not problem.options.against:
        problem.extra_metrics |= score_before_rounding(
            recorder.last_levels, problem.sample.model, problem.goal
        )
