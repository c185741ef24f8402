"""The segmentation loss and the IoU metric."""

from collections.abc import Callable

import torch
from torch import Tensor
from torch.nn import functional as F

from training.data import VOID_LABEL, Frame, stack_frames

# The loss subsamples pixels, because sorting all of them would take a third of a step.
LOSS_PIXEL_COUNT = 50_000


def _compute_lovasz_loss(probabilities: Tensor, labels: Tensor) -> Tensor:
    """Return the Lovász loss, a surrogate of 1 − mIoU (Berman et al. 2018, arXiv 1705.08790)."""
    one_hot = F.one_hot(labels, VOID_LABEL).T.float()
    is_present = one_hot.any(dim=1)
    errors, order = (one_hot - probabilities.T)[is_present].abs().contiguous().sort(descending=True)
    one_hot = one_hot[is_present].gather(1, order)
    class_pixel_counts = one_hot.sum(1, keepdim=True)
    jaccard = 1 - (class_pixel_counts - one_hot.cumsum(1)) / (
        class_pixel_counts + (1 - one_hot).cumsum(1)
    )
    return (errors * jaccard.diff(prepend=torch.zeros_like(class_pixel_counts))).sum(1).mean()


def compute_segmentation_loss(logits: Tensor, labels: Tensor) -> Tensor:
    """Return cross-entropy plus Lovász loss on LOSS_PIXEL_COUNT random labelled pixels."""
    labelled_indices = (labels.flatten() != VOID_LABEL).nonzero()[:, 0]
    sampled_indices = labelled_indices[torch.randint(len(labelled_indices), (LOSS_PIXEL_COUNT,))]
    logits = logits.permute(0, 2, 3, 1).flatten(0, 2).index_select(0, sampled_indices)
    labels = labels.flatten()[sampled_indices]
    return F.cross_entropy(logits, labels) + _compute_lovasz_loss(logits.softmax(1), labels)


@torch.no_grad()
def compute_class_ious(
    model: Callable[[Tensor], Tensor], frames: list[Frame], device: torch.device
) -> Tensor:
    """Return each class's IoU in percent, accumulated over `frames`, ignoring void pixels."""
    confusion = torch.zeros(VOID_LABEL + 1, VOID_LABEL)
    for frame in frames:
        image, labels = stack_frames([frame])
        confusion_indices = labels * VOID_LABEL + model(image.to(device)).argmax(1).cpu()
        confusion += (
            confusion_indices.flatten().bincount(minlength=confusion.numel()).view_as(confusion)
        )
    confusion = confusion[:VOID_LABEL]
    return 100 * confusion.diag() / (confusion.sum(0) + confusion.sum(1) - confusion.diag())
