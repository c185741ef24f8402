"""MobileNetV3-Small (Howard et al. 2019, arXiv 1905.02244), with timm's parameter names.

Importing timm would take longer than most attacks on this network.
"""

from collections import OrderedDict
from typing import NamedTuple

from torch import Tensor, nn
from torch.nn import functional as F

STEM_WIDTH, LAST_WIDTH, HEAD_WIDTH = 16, 576, 1024


class BlockSpec(NamedTuple):
    kernel_size: int
    stride: int
    hidden_channels: int
    squeeze_channels: int
    """0 if the block has no squeeze-and-excitation."""
    out_channels: int


STAGES = (
    [BlockSpec(3, 2, 16, 8, 16)],
    [BlockSpec(3, 2, 72, 0, 24), BlockSpec(3, 1, 88, 0, 24)],
    [BlockSpec(5, 2, 96, 24, 40), BlockSpec(5, 1, 240, 64, 40), BlockSpec(5, 1, 240, 64, 40)],
    [BlockSpec(5, 1, 120, 32, 48), BlockSpec(5, 1, 144, 40, 48)],
    [BlockSpec(5, 2, 288, 72, 96), BlockSpec(5, 1, 576, 144, 96), BlockSpec(5, 1, 576, 144, 96)],
)
RELU_STAGE_COUNT = 2


def _build_conv(
    in_channels: int, out_channels: int, kernel_size: int = 1, stride: int = 1, groups: int = 1
) -> nn.Conv2d:
    """Build a convolution with "same" padding and no bias."""
    return nn.Conv2d(
        in_channels, out_channels, kernel_size, stride, kernel_size // 2, groups=groups, bias=False
    )


class SqueezeExcite(nn.Module):
    def __init__(self, width: int, squeeze_channels: int) -> None:
        super().__init__()
        self.conv_reduce = nn.Conv2d(width, squeeze_channels, 1)
        self.conv_expand = nn.Conv2d(squeeze_channels, width, 1)

    def forward(self, features: Tensor) -> Tensor:
        squeezed = self.conv_reduce(features.mean((2, 3), keepdim=True)).relu_()
        return features * F.hardsigmoid(self.conv_expand(squeezed))


class InvertedResidual(nn.Sequential):
    """1×1 expansion (unless the width is unchanged), depthwise convolution and 1×1 projection."""

    def __init__(
        self, in_channels: int, spec: BlockSpec, activation: type[nn.ReLU | nn.Hardswish]
    ) -> None:
        super().__init__()
        hidden = spec.hidden_channels
        depthwise = _build_conv(hidden, hidden, spec.kernel_size, spec.stride, groups=hidden)
        projection = _build_conv(hidden, spec.out_channels)
        convolutions = {"conv_dw": depthwise, "conv_pw": projection}
        if hidden != in_channels:
            expansion = _build_conv(in_channels, hidden)
            convolutions = {"conv_pw": expansion, "conv_dw": depthwise, "conv_pwl": projection}
        for number, (name, convolution) in enumerate(convolutions.items(), 1):
            self.add_module(name, convolution)
            self.add_module(f"bn{number}", nn.BatchNorm2d(convolution.out_channels))
            if convolution is not projection:
                self.add_module(f"act{number}", activation(inplace=activation is nn.ReLU))
            if convolution is depthwise and spec.squeeze_channels:
                self.add_module("se", SqueezeExcite(hidden, spec.squeeze_channels))
        self._has_shortcut = spec.stride == 1 and in_channels == spec.out_channels

    def forward(self, features: Tensor) -> Tensor:
        output: Tensor = super().forward(features)
        return output + features if self._has_shortcut else output


class Encoder(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.conv_stem = _build_conv(3, STEM_WIDTH, kernel_size=3, stride=2)
        self.bn1 = nn.BatchNorm2d(STEM_WIDTH)
        self.blocks = nn.Sequential()
        width = STEM_WIDTH
        for index, specs in enumerate(STAGES):
            activation = nn.ReLU if index < RELU_STAGE_COUNT else nn.Hardswish
            stage = nn.Sequential()
            for spec in specs:
                stage.append(InvertedResidual(width, spec, activation))
                width = spec.out_channels
            self.blocks.append(stage)

    def compute_stage_features(self, images: Tensor) -> list[Tensor]:
        """Return the feature map after each stage, finest first."""
        features = F.hardswish(self.bn1(self.conv_stem(images)))
        stage_features = []
        for stage in self.blocks:
            features = stage(features)
            stage_features.append(features)
        return stage_features


class Classifier(Encoder):
    def __init__(self, class_count: int) -> None:
        super().__init__()
        expansion = OrderedDict(
            conv=_build_conv(STAGES[-1][-1].out_channels, LAST_WIDTH),
            bn1=nn.BatchNorm2d(LAST_WIDTH),
            act1=nn.Hardswish(),
        )
        self.blocks.append(nn.Sequential(nn.Sequential(expansion)))
        self.conv_head = nn.Conv2d(LAST_WIDTH, HEAD_WIDTH, 1)
        self.classifier = nn.Linear(HEAD_WIDTH, class_count)

    def forward(self, images: Tensor) -> Tensor:
        pooled = self.compute_stage_features(images)[-1].mean((2, 3), keepdim=True)
        logits: Tensor = self.classifier(F.hardswish(self.conv_head(pooled)).flatten(1))
        return logits
