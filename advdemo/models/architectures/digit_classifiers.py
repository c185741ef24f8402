"""Classifiers of 1×28×28 digits."""

from torch import nn


def build_linear_classifier(class_count: int) -> nn.Sequential:
    return nn.Sequential(nn.Flatten(), nn.Linear(28 * 28, class_count))


def build_convolutional_classifier(class_count: int) -> nn.Sequential:
    """Build four convolutions and three linear layers (Carlini and Wagner 2017, table I)."""

    def build_stage(input_channels: int, width: int) -> nn.Sequential:
        return nn.Sequential(
            nn.Conv2d(input_channels, width, 3),
            nn.ReLU(),
            nn.Conv2d(width, width, 3),
            nn.ReLU(),
            nn.MaxPool2d(2),
        )

    return nn.Sequential(
        build_stage(1, 32),
        build_stage(32, 64),
        nn.Flatten(),
        nn.Linear(64 * 4 * 4, 200),
        nn.ReLU(),
        nn.Linear(200, 200),
        nn.ReLU(),
        nn.Linear(200, class_count),
    )
