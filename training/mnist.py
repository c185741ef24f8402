"""Train a bundled digit classifier on MNIST's training set. Run it again to resume.

python -m training.mnist MNIST_DIRECTORY RUN_DIRECTORY mnist-robust
"""

import argparse
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from advdemo.models.architectures import digit_classifiers
from advdemo.models.devices import select_device
from training.loop import export_weights, run_training

BATCH_SIZE = 256
ATTACK_STEPS = 16
EPSILON_RAMP_FRACTION = 0.25


class TrainingConfig(NamedTuple):
    build_network: Callable[[int], nn.Module]
    step_count: int
    learning_rate: float
    weight_decay: float
    distortion: float
    """The strength of the random affine transform, which imitates other people's handwriting."""
    epsilon: float = 0
    """The L∞ budget of adversarial training, on the scale 0 to 1."""


CONFIGS = {
    "mnist-linear": TrainingConfig(digit_classifiers.build_linear_classifier, 5000, 5e-3, 0.1, 0),
    "mnist-cnn": TrainingConfig(
        digit_classifiers.build_convolutional_classifier, 5000, 2e-3, 0.05, 1
    ),
    "mnist-robust": TrainingConfig(
        digit_classifiers.build_convolutional_classifier, 8000, 1.5e-3, 0.01, 0.4, epsilon=0.32
    ),
}


def load_split(path: Path, device: torch.device) -> tuple[Tensor, Tensor]:
    """Return N×1×28×28 images from 0 to 1, and their labels."""
    with np.load(path) as arrays:
        images, labels = (torch.from_numpy(arrays[key]).to(device) for key in ("images", "labels"))
    return images.view(-1, 1, 28, 28) / 255, labels.long()


def distort_images(images: Tensor, strength: float) -> Tensor:
    """Scale, shear and shift each image at random."""
    noise = 2 * torch.rand(len(images), 2, 3, device=images.device) - 1
    matrices = torch.eye(2, 3, device=images.device) + 0.17 * strength * noise
    grid = F.affine_grid(matrices, list(images.shape), align_corners=False)
    return F.grid_sample(images, grid, align_corners=False)


def attack_images(network: nn.Module, images: Tensor, labels: Tensor, epsilon: float) -> Tensor:
    """Run L∞ PGD from a random start, with steps that shrink from ε / 2."""
    lower, upper = (images - epsilon).clamp(min=0), (images + epsilon).clamp(max=1)
    adversarial = lower.lerp(upper, torch.rand_like(images))
    for step_size in np.geomspace(epsilon / 2, epsilon / 12, ATTACK_STEPS):
        loss = F.cross_entropy(network(adversarial.requires_grad_()), labels, reduction="sum")
        (gradient,) = torch.autograd.grad(loss, adversarial)
        adversarial = adversarial.detach().add(gradient.sign(), alpha=step_size).clamp(lower, upper)
    return adversarial


def train_classifier(config: TrainingConfig, data_directory: Path, run_directory: Path) -> float:
    """Write weights.safetensors to `run_directory`, and return the clean test accuracy."""
    torch.manual_seed(0)
    device = select_device()
    all_images, all_labels = load_split(data_directory / "train.npz", device)
    network = config.build_network(10).to(device)
    optimizer = torch.optim.AdamW(
        network.parameters(), config.learning_rate, weight_decay=config.weight_decay, fused=True
    )

    def compute_loss(step: int) -> Tensor:
        indices = torch.randint(len(all_images), (BATCH_SIZE,), device=device)
        images, labels = distort_images(all_images[indices], config.distortion), all_labels[indices]
        if config.epsilon:
            ramp = min(1, step / (EPSILON_RAMP_FRACTION * config.step_count))
            images = attack_images(network, images, labels, ramp * config.epsilon)
        return F.cross_entropy(network(images), labels)

    checkpoint_path = run_directory / "checkpoint.pt"
    run_training(network, [optimizer], compute_loss, config.step_count, checkpoint_path)
    export_weights(network.state_dict(), run_directory / "weights.safetensors")
    images, labels = load_split(data_directory / "test.npz", device)
    with torch.no_grad():
        predictions = torch.cat([network(batch).argmax(1) for batch in images.split(BATCH_SIZE)])
    return (predictions == labels).float().mean().item()


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data_directory", type=Path, help="It holds train.npz and test.npz.")
    parser.add_argument("run_directory", type=Path)
    parser.add_argument("model", choices=CONFIGS)
    arguments = parser.parse_args()
    accuracy = train_classifier(
        CONFIGS[arguments.model], arguments.data_directory, arguments.run_directory
    )
    print(f"Test accuracy: {accuracy:.2%}")
