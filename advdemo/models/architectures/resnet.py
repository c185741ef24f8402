"""ResNet-18 (He et al. 2016) at output stride 16, with timm's parameter names.

Importing timm or torchvision for it would add seconds to every start.
"""

from torch import Tensor, nn


class Block(nn.Module):
    """ResNet's basic residual block, with a dilation for each of its two convolutions."""

    def __init__(
        self, in_channels: int, out_channels: int, stride: int, dilations: tuple[int, int]
    ) -> None:
        super().__init__()
        dilation1, dilation2 = dilations
        self.conv1 = nn.Conv2d(
            in_channels, out_channels, 3, stride, padding=dilation1, dilation=dilation1, bias=False
        )
        self.bn1 = nn.BatchNorm2d(out_channels)
        self.conv2 = nn.Conv2d(
            out_channels, out_channels, 3, padding=dilation2, dilation=dilation2, bias=False
        )
        self.bn2 = nn.BatchNorm2d(out_channels)
        self.downsample = nn.Sequential()
        if in_channels != out_channels:
            self.downsample.append(nn.Conv2d(in_channels, out_channels, 1, stride, bias=False))
            self.downsample.append(nn.BatchNorm2d(out_channels))

    def forward(self, features: Tensor) -> Tensor:
        residual = self.bn2(self.conv2(self.bn1(self.conv1(features)).relu_()))
        return residual.add_(self.downsample(features)).relu_()


def _build_stage(
    in_channels: int, out_channels: int, stride: int = 1, dilation: int = 1
) -> nn.Sequential:
    """Build two residual blocks, of which the first applies `stride`."""
    return nn.Sequential(
        Block(in_channels, out_channels, stride, (1, dilation)),
        Block(out_channels, out_channels, 1, (dilation, dilation)),
    )


class ResNet18(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.conv1 = nn.Conv2d(3, 64, 7, stride=2, padding=3, bias=False)
        self.bn1 = nn.BatchNorm2d(64)
        self.maxpool = nn.MaxPool2d(3, stride=2, padding=1)
        self.layer1 = _build_stage(64, 64)
        self.layer2 = _build_stage(64, 128, stride=2)
        self.layer3 = _build_stage(128, 256, stride=2)
        self.layer4 = _build_stage(256, 512, dilation=2)

    def forward(self, images: Tensor) -> tuple[Tensor, Tensor]:
        """Return the features at stride 4 and at stride 16."""
        # Pooling before the ReLU gives the same result, with a quarter of the ReLU's work.
        shallow = self.layer1(self.maxpool(self.bn1(self.conv1(images))).relu())
        return shallow, self.layer4(self.layer3(self.layer2(shallow)))
