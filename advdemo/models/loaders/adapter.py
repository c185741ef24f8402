"""An adapter that makes another library's network return a plain tensor of logits."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from advdemo.models.architectures.segmenters import resize_like
from advdemo.models.loaders.output_activation import OutputActivationHook
from advdemo.models.loaders.output_selection import (
    SUPPORTED_MODELS,
    OutputKey,
    UnsupportedOutputError,
    format_shape,
    select_output,
)


class Adapter(nn.Module):
    """Makes `network` return N×C logits, or N×C×H×W logits at the input's size.

    Inputs are padded to a multiple of `multiple`, and their channels are reversed if `is_bgr`.
    """

    def __init__(self, network: nn.Module, multiple: int = 1, is_bgr: bool = False) -> None:
        super().__init__()
        self.network = network
        self.multiple = multiple
        self.is_bgr = is_bgr
        self.output_key: OutputKey | None = None
        self.gives_probabilities = False
        self.is_multi_label = False

    def extra_repr(self) -> str:
        """List the non-default settings, so that they change the model's fingerprint."""
        settings = []
        if self.output_key:
            settings.append(f"output_key={self.output_key!r}")
        if self.is_multi_label:
            settings.append("is_multi_label=True")
        return ", ".join(settings)

    def compute_raw_output(self, images: Tensor) -> Tensor:
        """Return the network's class scores, as N×C or N×C×H×W."""
        output = self.network(images.flip(1) if self.is_bgr else images)
        scores = select_output(output, self.output_key)
        if scores.ndim not in (0, 1, 2, 4):
            raise UnsupportedOutputError(
                f"The module's output is {format_shape(scores)}; outputs of that rank, such as a "
                f"YOLO detector's boxes, are not supported. {SUPPORTED_MODELS}"
            )
        return scores.reshape(len(images), -1) if scores.ndim < 2 else scores

    def _compute_logits(self, images: Tensor) -> Tensor:
        """Return the network's class scores, converted to logits if they are probabilities."""
        if not self.gives_probabilities:
            return self.compute_raw_output(images)
        with OutputActivationHook(self.is_multi_label) as hook:
            probabilities = self.compute_raw_output(images)
        return hook.to_logits(probabilities)

    def forward(self, images: Tensor) -> Tensor:
        """Return logits for normalised `images`. A single output becomes two classes."""
        height, width = images.shape[-2:]
        if self.multiple > 1:
            images = F.pad(images, (0, -width % self.multiple, 0, -height % self.multiple))
        logits = self._compute_logits(images)
        if logits.shape[1] == 1:
            # One output is the log odds of a class against its absence.
            logits = torch.cat([torch.zeros_like(logits), logits], dim=1)
        if logits.ndim == 2 or logits.shape[2:] == (1, 1):
            return logits
        if logits.shape[2:] != images.shape[2:]:
            logits = resize_like(logits, images)
        return logits[..., :height, :width]
