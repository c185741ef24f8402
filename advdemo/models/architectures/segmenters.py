"""The CamVid segmenters, and the decoder layers that every bundled segmenter shares."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from advdemo.models.architectures.mobilenet import Encoder
from advdemo.models.architectures.resnet import ResNet18


def build_conv_block(
    in_channels: int, out_channels: int, kernel_size: int, dilation: int = 1
) -> nn.Sequential:
    """Build a convolution that keeps the spatial size, followed by batch norm and ReLU."""
    padding = dilation * (kernel_size // 2)
    convolution = nn.Conv2d(
        in_channels, out_channels, kernel_size, padding=padding, dilation=dilation, bias=False
    )
    return nn.Sequential(convolution, nn.BatchNorm2d(out_channels), nn.ReLU(inplace=True))


def resize_like(features: Tensor, reference: Tensor) -> Tensor:
    """Resize `features` bilinearly to the height and width of `reference`."""
    return F.interpolate(features, size=reference.shape[-2:], mode="bilinear")


def build_top_down_decoder(skip_widths: Sequence[int], widths: Sequence[int]) -> nn.ModuleList:
    """Build one 3×3 block per scale, from the encoder's and decoder's channels, coarsest first.

    It is a plain ModuleList because saved fingerprints include the modules' class names.
    """
    previous_widths = (0, *widths[:-1])
    return nn.ModuleList(
        build_conv_block(previous_width + skip_width, width, 3)
        for previous_width, skip_width, width in zip(
            previous_widths, skip_widths, widths, strict=True
        )
    )


def run_top_down_decoder(decoder: nn.ModuleList, skips: Sequence[Tensor]) -> Tensor:
    """Merge the encoder's feature maps `skips`, coarsest first, into one at the finest scale."""
    features = decoder[0](skips[0])
    for block, skip in zip(decoder[1:], skips[1:], strict=True):
        features = block(torch.cat([resize_like(features, skip), skip], dim=1))
    return features


# A small segmenter: MobileNetV3-Small and a decoder.

# Channels at strides 32, 16, 8 and 4.
ENCODER_WIDTHS = (96, 48, 24, 16)
DECODER_WIDTHS = (96, 80, 48, 24)
# The encoder's stages that end at those strides.
SKIP_STAGES = (4, 3, 1, 0)


class MobileSegmenter(nn.Module):
    """Map normalised N×3×H×W images of any size to N×C×H×W logits."""

    def __init__(self, class_count: int) -> None:
        super().__init__()
        self.encoder = Encoder()
        self.decoder = build_top_down_decoder(ENCODER_WIDTHS, DECODER_WIDTHS)
        self.head = nn.Conv2d(DECODER_WIDTHS[-1], class_count, 1)

    def forward(self, images: Tensor) -> Tensor:
        stage_features = self.encoder.compute_stage_features(images)
        skips = [stage_features[index] for index in SKIP_STAGES]
        features = run_top_down_decoder(self.decoder, skips)
        return resize_like(self.head(features).contiguous(), images)


# DeepLab v3+ on ResNet-18 (Chen et al. 2018, arXiv 1802.02611), at output stride 16.

# The paper's 6, 12 and 18 suit larger images: at 480×360 most of their taps land on padding.
ATROUS_RATES = (2, 4, 6)
PYRAMID_WIDTH = 64
CONTEXT_WIDTH = 96
DETAIL_WIDTH = 32
DECODER_WIDTH = 64


class AtrousPyramid(nn.Module):
    """Atrous spatial pyramid pooling: dilated convolutions and a global average, concatenated."""

    def __init__(self, in_channels: int) -> None:
        super().__init__()
        self.branches = nn.ModuleList(
            [build_conv_block(in_channels, PYRAMID_WIDTH, 1)]
            + [build_conv_block(in_channels, PYRAMID_WIDTH, 3, rate) for rate in ATROUS_RATES]
        )
        self.whole_image = nn.Sequential(nn.Conv2d(in_channels, PYRAMID_WIDTH, 1), nn.ReLU())
        self.project = build_conv_block(PYRAMID_WIDTH * (len(self.branches) + 1), CONTEXT_WIDTH, 1)

    def forward(self, features: Tensor) -> Tensor:
        outputs = [branch(features) for branch in self.branches]
        outputs.append(self.whole_image(features.mean((2, 3), keepdim=True)).expand_as(outputs[0]))
        return self.project(torch.cat(outputs, dim=1))


class DeepLab(nn.Module):
    """Map normalised N×3×H×W images of any size to N×C×H×W logits."""

    def __init__(self, class_count: int) -> None:
        super().__init__()
        self.encoder = ResNet18()
        self.pyramid = AtrousPyramid(512)
        self.detail = build_conv_block(64, DETAIL_WIDTH, 1)
        self.decoder = nn.Sequential(
            build_conv_block(CONTEXT_WIDTH + DETAIL_WIDTH, DECODER_WIDTH, 3),
            build_conv_block(DECODER_WIDTH, DECODER_WIDTH, 3),
        )
        self.head = nn.Conv2d(DECODER_WIDTH, class_count, 1)

    def forward(self, images: Tensor) -> Tensor:
        shallow, deep = self.encoder(images)
        context, detail = self.pyramid(deep), self.detail(shallow)
        concatenated = torch.cat([resize_like(context, detail), detail], dim=1)
        # Losses are faster in NCHW layout, and converting is cheapest before upsampling.
        return resize_like(self.head(self.decoder(concatenated)).contiguous(), images)
