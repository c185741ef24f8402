"""Backward pass differentiable approximation (BPDA; Athalye et al. 2018, arXiv 1802.00420)."""

import numpy as np
import torch
from numpy.random import Generator
from torch import Tensor

from advdemo.core.oracle import GradientResult, Objective, Oracle
from advdemo.core.tensors import to_levels, to_pixels
from advdemo.defences.registry import DefenceConfig
from advdemo.defences.surrogates import apply_surrogate
from advdemo.defences.transforms import apply_defence
from advdemo.imaging.io import Pixels

# Samples of a random defence per gradient (expectation over transformation).
EOT_SAMPLE_COUNT = 3
# These random streams differ from those that score the result, which the attack must not know.
_QUERY_STREAM, _GRADIENT_STREAM = 1, 2


class DefendedOracle(Oracle):
    """An oracle that applies a defence before the model, and backpropagates via its surrogate."""

    is_exact = False

    def __init__(self, oracle: Oracle, defence: DefenceConfig, seed: int) -> None:
        self._oracle = oracle
        self._defence = defence
        self._seed = seed
        self._gradient_rng = np.random.default_rng([seed, _GRADIENT_STREAM])
        self.device = oracle.device
        self.call_counts = oracle.call_counts

    def apply_defence(self, pixels: Pixels, rng: Generator | None = None) -> Pixels:
        """Return the defended pixels. Without `rng`, every call uses the same random sample.

        That makes the losses of two queries comparable.
        """
        rng = rng or np.random.default_rng([self._seed, _QUERY_STREAM])
        return apply_defence(pixels, self._defence, rng)

    def _defend_batch(self, images: Tensor, rng: Generator | None = None) -> Tensor:
        """Round each of N×C×H×W `images` to 8 bits and apply the defence, with no gradient."""
        defended = [self.apply_defence(to_pixels(image), rng) for image in images.detach().split(1)]
        return torch.cat([to_levels(pixels) for pixels in defended]).to(self.device)

    def compute_gradient(self, images: Tensor, objective: Objective) -> GradientResult:
        """Return the gradient at the defended images, backpropagated through the surrogate.

        For a random defence, the losses and the gradient are means of EOT_SAMPLE_COUNT samples.
        """
        results = [
            self._oracle.compute_gradient(self._defend_batch(images, self._gradient_rng), objective)
            for _ in range(EOT_SAMPLE_COUNT if self._defence.spec.is_random else 1)
        ]
        losses = torch.stack([result.losses for result in results]).mean(dim=0)
        output_gradient = torch.stack([result.gradient for result in results]).mean(dim=0)
        with torch.enable_grad():
            inputs = images.detach().requires_grad_()
            surrogate_output = apply_surrogate(inputs.expand_as(output_gradient), self._defence)
            (gradient,) = torch.autograd.grad(surrogate_output, inputs, output_gradient)
        return GradientResult(logits=results[-1].logits, losses=losses, gradient=gradient)

    def query(self, images: Tensor) -> Tensor:
        """Return the model's logits for the defended images."""
        return self._oracle.query(self._defend_batch(images))

    def forward(self, images: Tensor) -> Tensor:
        """Return logits for the defended images, differentiable through the surrogate."""
        # `clamp` alone would give a value at 0 or 255 no gradient.
        images = images.detach().clamp(0, 255) + (images - images.detach())
        defended = self._defend_batch(images, self._gradient_rng)
        if images.requires_grad:
            surrogate_output = apply_surrogate(images.expand_as(defended), self._defence)
            defended = defended + (surrogate_output - surrogate_output.detach())
        return self._oracle.forward(defended)

    def compute_reference_logits(self, pixels: Pixels) -> Tensor:
        """Return the reference model's logits for the defended pixels."""
        return self._oracle.compute_reference_logits(self.apply_defence(pixels))
