"""Logit margins to a classifier's decision boundary."""

import torch
from torch import Tensor

from advdemo.core.goal import Goal


class DecisionBoundary:
    """The boundary between a single-decision goal's success classes and all other classes."""

    def __init__(self, goal: Goal, device: torch.device) -> None:
        self._is_success_class = torch.from_numpy(goal.get_success_classes()).to(device)
        self.exists = bool(self._is_success_class.any())
        """False if the clean image is misclassified already, so that no class is a success."""

    def compute_class_margins(self, logits: Tensor) -> Tensor:
        """Return N×C: the top non-success logit minus each success class's logit; inf elsewhere."""
        logits = logits.flatten(1)
        top_logit = logits.masked_fill(self._is_success_class, -torch.inf).amax(dim=1, keepdim=True)
        return (top_logit - logits).masked_fill(~self._is_success_class, torch.inf)

    def compute_margin(self, logits: Tensor) -> Tensor:
        """Return each image's smallest class margin, which is negative beyond the boundary."""
        return self.compute_class_margins(logits).amin(dim=1)

    def find_nearest_classes(self, logits: Tensor, max_count: int) -> Tensor:
        """Return the indices of up to `max_count` success classes with the smallest margins."""
        count = min(max_count, int(self._is_success_class.sum()))
        return self.compute_class_margins(logits)[0].topk(count, largest=False).indices
