"""The parts of training that differ between a patch and universal noise."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from typing import ClassVar

import numpy as np
import torch
from numpy.random import Generator
from torch import Tensor

from advdemo.core.tensors import compute_reference_logits, to_levels, to_pixels
from advdemo.core.universal_perturbations import (
    MID_GREY,
    UniversalNoise,
    UniversalPatch,
    UniversalPerturbation,
)
from advdemo.defences.surrogates import apply_gaussian_blur
from advdemo.imaging.io import Pixels
from advdemo.imaging.patch_transform import compute_diameter
from advdemo.models.model import Model
from advdemo.universal.config import TrainingConfig
from advdemo.universal.eot_transforms import (
    apply_random_transform,
    sample_placement,
    simulate_camera,
)
from advdemo.universal.training_set import TrainingExample
from advdemo.utils.formatting import format_percent

NOISE_TILE_SIZE = 64
"""In pixels. A multiple of the networks' strides, so that every tile aligns with their grid."""
CROP_SCHEDULE = {0.5: 1.2, 0.85: 1.6}
"""Until each fraction of the run, a patch is trained on crops this many diameters wide."""
GRADIENT_BLUR_WEIGHT = 4
GRADIENT_BLUR_SIGMA = 1.5
ValidationTransform = Callable[[Tensor, TrainingExample, Generator], Pixels]
"""Applies the perturbation's levels to an example, and returns the 8-bit image."""


@dataclass(frozen=True)
class TrainingStrategy(ABC):
    """How one type of perturbation is initialised, applied during training, and validated."""

    perturbation_type: ClassVar[type[UniversalPerturbation]]
    control_name: ClassVar[str]
    step_size: ClassVar[float]
    """Adam's step size, as a fraction of `value_range`."""

    config: TrainingConfig
    model: Model

    @property
    @abstractmethod
    def value_range(self) -> tuple[float, float]:
        """The minimum and maximum of a parameter, in levels."""

    @abstractmethod
    def build_initial_levels(self, example: TrainingExample) -> Tensor:
        """Return the initial (1, C, H, W) parameters, sized for images like `example`."""

    @abstractmethod
    def sample_control(self, shape: torch.Size, rng: Generator) -> Tensor:
        """Return random parameters of `shape`, the baseline for the validation metrics."""

    @abstractmethod
    def perturb_example(
        self, levels: Tensor, example: TrainingExample, progress: float, rng: Generator
    ) -> Tensor:
        """Return a differentiable training image: `example` with the perturbation `levels` applied.

        `progress` is the completed fraction of the run.
        """

    @property
    @abstractmethod
    def validation_transforms(self) -> dict[str, ValidationTransform]:
        """The transform for each reported condition, by description. The first is the main one."""

    def precondition_gradient(self, gradient: Tensor) -> Tensor:
        """Return the gradient to pass to Adam; by default, `gradient` unchanged."""
        return gradient

    def _to_tensor(self, example: TrainingExample, device: torch.device) -> Tensor:
        """Return the example's image as a (1, C, H, W) tensor of levels on `device`."""
        return to_levels(example.pixels, self.model.channels).to(device)


@dataclass(frozen=True)
class PatchStrategy(TrainingStrategy):
    """Trains a round patch under random transforms (Brown et al. 2017, arXiv 1712.09665)."""

    perturbation_type = UniversalPatch
    control_name = "a random patch"
    step_size = 0.07

    _is_supported_by_side: dict[int, bool] = field(default_factory=dict)

    @property
    def value_range(self) -> tuple[float, float]:
        """The lowest and highest pixel value of a patch, in levels."""
        return 0, 255

    def build_initial_levels(self, example: TrainingExample) -> Tensor:
        """Return a mid-grey square, whose size follows the patch's area."""
        # The resolution matches the image's at the smaller of the training scales.
        side = max(2, round(compute_diameter(0.65 * self.config.area, example.size)))
        return torch.full((1, self.model.channels, side, side), float(MID_GREY))

    def sample_control(self, shape: torch.Size, rng: Generator) -> Tensor:
        """Return a patch of random colours, as the baseline in the report."""
        return torch.from_numpy(rng.integers(256, size=shape)).float()

    def perturb_example(
        self, levels: Tensor, example: TrainingExample, progress: float, rng: Generator
    ) -> Tensor:
        """Paste the patch with a random transform, which strengthens as `progress` grows."""
        # Training converges much sooner if it starts with weak transforms.
        strength = min(1, max(0, 5 * progress - 0.5))
        area = self.config.area
        # A crop around the patch costs a fifth to a third of the whole image.
        crop_scale = next((scale for end, scale in CROP_SCHEDULE.items() if progress < end), 0)
        side = round(crop_scale * compute_diameter(area, example.size))
        can_crop = example.goal.is_crop_invariant and 0 < side < min(example.size)
        if can_crop and self._supports_input_size(side):
            left, top = rng.integers(np.subtract(example.size, side), endpoint=True)
            area *= np.prod(example.size) / side**2
            example = example._replace(pixels=example.pixels[top : top + side, left : left + side])
        image = self._to_tensor(example, levels.device)
        return apply_random_transform(UniversalPatch(levels), image, example, area, strength, rng)

    def precondition_gradient(self, gradient: Tensor) -> Tensor:
        """Return `gradient` plus a weighted blurred copy, which amplifies its low frequencies.

        High frequencies dominate a gradient, but rarely survive rotation or resizing.
        """
        return gradient + GRADIENT_BLUR_WEIGHT * apply_gaussian_blur(gradient, GRADIENT_BLUR_SIGMA)

    def _supports_input_size(self, side: int) -> bool:
        """Return whether the model runs on a `side` × `side` image, by a cached forward pass."""
        if side not in self._is_supported_by_side:
            self._is_supported_by_side[side] = False
            # A fixed-size network may raise any exception type.
            with suppress(Exception):
                compute_reference_logits(self.model, np.zeros((side, side, 3), np.uint8))
                self._is_supported_by_side[side] = True
        return self._is_supported_by_side[side]

    def _paste_randomly(
        self, area: float, levels: Tensor, example: TrainingExample, rng: Generator
    ) -> Pixels:
        """Return the 8-bit image with the patch at a random placement, covering fraction `area`."""
        placement = sample_placement(example, area, rng)
        image = self._to_tensor(example, levels.device)
        return to_pixels(UniversalPatch(levels).apply_to(image, placement))

    @property
    def validation_transforms(self) -> dict[str, ValidationTransform]:
        area = self.config.area

        def paste_and_simulate_camera(
            levels: Tensor, example: TrainingExample, rng: Generator
        ) -> Pixels:
            return simulate_camera(self._paste_randomly(area, levels, example, rng), rng)

        return {
            f"at {format_percent(area)} of the area": partial(self._paste_randomly, area),
            "the same after ±20% light, blur and JPEG": paste_and_simulate_camera,
            f"at {format_percent(area / 2)} of the area": partial(self._paste_randomly, area / 2),
        }


class NoiseStrategy(TrainingStrategy):
    """Trains tiled L∞-bounded noise.

    Metzen et al. 2017, arXiv 1704.05712; Moosavi-Dezfooli et al. 2017, arXiv 1610.08401.
    """

    perturbation_type = UniversalNoise
    control_name = "random noise"
    step_size = 0.05

    @property
    def value_range(self) -> tuple[float, float]:
        return -self.config.epsilon, self.config.epsilon

    def build_initial_levels(self, example: TrainingExample) -> Tensor:
        """Return a zero tile: a strip of the image's height, or a square."""
        # In driving scenes objects vary in x but hardly in y, so a strip spans the full height.
        width, height = example.size
        if self.config.repeat == "square":
            height = min(height, NOISE_TILE_SIZE)
        return torch.zeros(1, self.model.channels, height, min(width, NOISE_TILE_SIZE))

    def sample_control(self, shape: torch.Size, rng: Generator) -> Tensor:
        """Return random ±ε noise, as the baseline in the report."""
        return torch.from_numpy(rng.choice(self.value_range, shape)).float()

    def perturb_example(
        self, levels: Tensor, example: TrainingExample, progress: float, rng: Generator
    ) -> Tensor:
        return UniversalNoise(levels).apply_to(self._to_tensor(example, levels.device))

    @property
    def validation_transforms(self) -> dict[str, ValidationTransform]:
        def add_noise(levels: Tensor, example: TrainingExample, rng: Generator) -> Pixels:
            return to_pixels(self.perturb_example(levels, example, 1, rng))

        return {f"at ε {self.config.epsilon}": add_noise}


STRATEGIES: dict[str, type[TrainingStrategy]] = {"patch": PatchStrategy, "universal": NoiseStrategy}
