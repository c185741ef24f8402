"""The teacher: DINOv2-Small (Oquab et al. 2023, arXiv 2304.07193) with a convolutional head."""

from torch import Tensor, nn
from torch.nn import functional as F
from transformers import Dinov2Model

from advdemo.models.architectures.segmenters import build_conv_block

REPOSITORY = "facebook/dinov2-small"
PATCH_SIZE, FEATURE_WIDTH = 14, 384


class Teacher(nn.Module):
    def __init__(self, class_count: int) -> None:
        super().__init__()
        self.encoder = Dinov2Model.from_pretrained(REPOSITORY).float()
        self.head = nn.Sequential(
            build_conv_block(FEATURE_WIDTH, 256, 1),
            nn.Upsample(scale_factor=2, mode="bilinear"),
            build_conv_block(256, 128, 3),
            nn.Upsample(scale_factor=2, mode="bilinear"),
            build_conv_block(128, 64, 3),
            nn.Conv2d(64, class_count, 1),
        )

    def forward(self, images: Tensor) -> tuple[Tensor, Tensor]:
        """Return the logits at four cells per patch side, and the N×384×H×W patch features."""
        rows, columns = (round(side / PATCH_SIZE) for side in images.shape[2:])
        images = F.interpolate(images, (rows * PATCH_SIZE, columns * PATCH_SIZE), mode="bilinear")
        tokens = self.encoder(images).last_hidden_state[:, 1:]
        features = tokens.unflatten(1, (rows, columns)).permute(0, 3, 1, 2)
        return self.head(features), features
