"""An adapter for transformers' detectors with a fixed set of object queries, such as DETR."""

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F


def compute_log_odds(logits: Tensor) -> Tensor:
    """Return log(p / (1 − p)) per class, where p is the softmax over the last dimension."""
    log_probabilities = logits.log_softmax(dim=-1)
    is_top = F.one_hot(logits.argmax(dim=-1), logits.shape[-1]).bool()
    # For the top class, 1 − p would be lost to rounding.
    below_top = log_probabilities.masked_fill(is_top, -torch.inf)
    log_complement = torch.where(
        is_top, below_top.logsumexp(-1, keepdim=True), (-below_top.exp()).log1p()
    )
    return log_probabilities - log_complement


class Detector(nn.Module):
    """Makes `network` return N×Q×(C+4): each query's class log-odds, followed by its box."""

    def __init__(self, network: Any) -> None:
        super().__init__()
        self.network = network
        self.class_count = network.config.num_labels

    def forward(self, images: Tensor) -> Tensor:
        output = self.network(pixel_values=images)
        log_odds = output.logits.float()
        # An extra output is "no object", under a softmax. Without it, each class has a sigmoid.
        if log_odds.shape[-1] > self.class_count:
            log_odds = compute_log_odds(log_odds)[..., :-1]
        return torch.cat([log_odds, output.pred_boxes.float()], dim=-1)
