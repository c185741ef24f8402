"""An attack's interface to the model: counted gradient calls and queries.

Images are N×C×H×W floats in levels of 0–255, on the oracle's device.
"""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial
from typing import Literal, NamedTuple

import numpy as np
import torch
from torch import Tensor

from advdemo.core.tensors import compute_reference_logits
from advdemo.errors import InputError
from advdemo.imaging.io import Pixels
from advdemo.models.acceleration.engine import Engine

Objective = Callable[[Tensor], Tensor]
"""Maps the logits of a batch to one loss per image."""
GradientFailure = Literal["blocked", "faded"]
"""Why a gradient is zero: the model blocks it, or the loss is saturated ("faded")."""

_prefetch_executor = ThreadPoolExecutor(1, "prefetch")


class NotFiniteError(ArithmeticError):
    """A loss or gradient is NaN or infinite."""


def require_finite(value: Tensor) -> float:
    """Return a one-element tensor as a float; raise NotFiniteError for NaN or infinity."""
    if not math.isfinite(number := value.item()):
        raise NotFiniteError
    return number


class GradientResult(NamedTuple):
    logits: Tensor
    losses: Tensor
    gradient: Tensor
    """The gradient of each image's loss with respect to that image, per level."""


@torch.enable_grad()
def compute_input_gradient(engine: Engine, images: Tensor, objective: Objective) -> GradientResult:
    """Run a forward and a backward pass, and return the logits, losses and input gradient.

    Raises InputError if the model's output is detached from its input.
    """
    images = images.detach().requires_grad_()
    logits = engine.forward(images)
    if not logits.requires_grad:
        raise InputError(
            f"{engine.reference.name} gives no gradient, as when its forward runs under no_grad "
            "or detaches; remove that, or use rispp or sparse-rs, which need none."
        )
    losses = objective(logits)
    (gradient,) = torch.autograd.grad(losses.sum(), images)
    return GradientResult(logits.detach(), losses.detach(), gradient)


@torch.enable_grad()
def compute_logit_gradient(logits: Tensor, objective: Objective) -> Tensor:
    """Return the gradient of `objective` with respect to `logits`."""
    logits = logits.detach().requires_grad_()
    return torch.autograd.grad(objective(logits).sum(), logits)[0]


@dataclass
class CallCounts:
    """The model calls of a run. A batch of N images counts as N calls."""

    gradient_calls: int = 0
    queries: int = 0
    gradient_failure: GradientFailure | None = None
    """Set if the most recent gradient was zero."""


class Oracle(ABC):
    """Runs a model for an attack, and counts the calls."""

    device: torch.device
    call_counts: CallCounts
    is_exact: bool
    """True if the logits equal those of the reference model on the same images."""

    @abstractmethod
    def compute_gradient(self, images: Tensor, objective: Objective) -> GradientResult:
        """Return the logits, the `objective` of each image, and its input gradient."""

    @abstractmethod
    def query(self, images: Tensor) -> Tensor:
        """Return the logits of `images` without gradients, and count one query per image."""

    @abstractmethod
    def forward(self, images: Tensor) -> Tensor:
        """Return differentiable logits, for code that calls autograd itself.

        The call counts as a query until a backward pass turns it into a gradient call.
        """

    @abstractmethod
    def compute_reference_logits(self, pixels: Pixels) -> Tensor:
        """Return the reference model's logits on the CPU, for scoring. The call is not counted."""

    def prefetch(self, images: Tensor) -> Callable[[], Tensor]:
        """Return a function that queries `images`; the query may start now in the background.

        It is counted only if the function is called.
        """
        return partial(self.query, images)


class ModelOracle(Oracle):
    """The oracle of an undefended model."""

    def __init__(self, engine: Engine) -> None:
        self._engine = engine
        self.device = engine.device
        self.call_counts = CallCounts()
        self.is_exact = engine.is_exact
        self._reference_cache: tuple[Pixels, Tensor] | None = None

    def compute_gradient(self, images: Tensor, objective: Objective) -> GradientResult:
        """Return the input gradient of `objective`; count the call, and record a zero gradient."""
        self.call_counts.gradient_calls += len(images)
        result = self._compute_engine_gradient(images, objective)
        require_finite(result.losses.sum())
        self.call_counts.gradient_failure = None
        if require_finite(result.gradient.abs().amax()) == 0:
            logit_gradient = compute_logit_gradient(result.logits, objective)
            has_vanished = logit_gradient.abs().amax() < torch.finfo().tiny ** 0.5
            self.call_counts.gradient_failure = "faded" if has_vanished else "blocked"
        return result

    def _compute_engine_gradient(self, images: Tensor, objective: Objective) -> GradientResult:
        """Return the engine's gradient without counting the call. Subclasses may batch it."""
        return compute_input_gradient(self._engine, images, objective)

    def query(self, images: Tensor) -> Tensor:
        self.call_counts.queries += len(images)
        return self._engine.query(images)

    def forward(self, images: Tensor) -> Tensor:
        """Return differentiable logits, counted as a query until a backward pass uses them."""
        call_counts = self.call_counts
        image_count = pending_query_count = len(images)
        call_counts.queries += image_count

        def count_gradient_call(gradient: Tensor) -> None:
            """Count a backward pass. The first one replaces the forward pass's queries."""
            nonlocal pending_query_count
            call_counts.queries -= pending_query_count
            call_counts.gradient_calls += image_count
            pending_query_count = 0

        if images.requires_grad:
            images = images.view_as(images)
            images.register_hook(count_gradient_call)
        return self._engine.forward(images)

    def prefetch(self, images: Tensor) -> Callable[[], Tensor]:
        """Start a query on a spare core, and return a function that counts it and waits for it."""
        if not self._engine.has_spare_cores:
            return super().prefetch(images)
        future = _prefetch_executor.submit(self._engine.query, images)

        def wait_for_logits() -> Tensor:
            """Count the prefetched query, and return its logits once they are ready."""
            self.call_counts.queries += len(images)
            return future.result()

        return wait_for_logits

    def compute_reference_logits(self, pixels: Pixels) -> Tensor:
        # Cached, because the runner rescores the image that the attack has just rescored.
        if self._reference_cache is None or not np.array_equal(pixels, self._reference_cache[0]):
            self._reference_cache = pixels, compute_reference_logits(self._engine.reference, pixels)
        return self._reference_cache[1]
