"""A segmenter for Pascal VOC: timm's MobileNetV3-Large and a top-down decoder."""

import timm
from torch import Tensor, nn

from advdemo.models.architectures.segmenters import (
    build_top_down_decoder,
    resize_like,
    run_top_down_decoder,
)

# Channels at strides 32, 16, 8 and 4.
DECODER_WIDTHS = (128, 96, 64, 32)


class VocSegmenter(nn.Module):
    """Map normalised N×3×H×W images of any size to N×C×H×W logits.

    `encoder_options` go to `timm.create_model`, for example `pretrained=True`.
    """

    def __init__(self, class_count: int, **encoder_options: object) -> None:
        super().__init__()
        self.encoder = timm.create_model(
            "mobilenetv3_large_100.ra_in1k",
            features_only=True,
            out_indices=(1, 2, 3, 4),
            **encoder_options,  # type: ignore[arg-type]
        )
        skip_widths = self.encoder.feature_info.channels()[::-1]  # type: ignore[union-attr, operator]
        self.decoder = build_top_down_decoder(skip_widths, DECODER_WIDTHS)
        self.head = nn.Conv2d(DECODER_WIDTHS[-1], class_count, 1)

    def decode_features(self, stage_features: list[Tensor]) -> Tensor:
        """Return logits at stride 4 from the encoder's features at strides 4, 8, 16 and 32."""
        return self.head(run_top_down_decoder(self.decoder, stage_features[::-1]))

    def forward(self, images: Tensor) -> Tensor:
        return resize_like(self.decode_features(self.encoder(images)).contiguous(), images)
