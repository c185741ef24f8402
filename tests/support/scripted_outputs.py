"""Builders of model outputs, for `tests.support.networks.build_scripted_model`."""

import torch
from torch.nn import functional as F

from tests.support.networks import CLASSES, SIDE


def build_detector_output(boxes, query_count=24):
    """Return Q×(C+4) logits from (name, confidence, (centre x, centre y, width, height)) rows."""
    output = torch.full((query_count, len(CLASSES) + 4), -9.0)
    output[:, -4:] = 0.5
    for query, (name, confidence, shape) in enumerate(boxes):
        output[query, CLASSES.index(name)] = torch.tensor(confidence).logit()
        output[query, -4:] = torch.tensor(shape)
    return output


def build_segmenter_output(squares):
    """Return C×H×W logits of class 0, overlaid with (name, top, left, side) squares."""
    labels = torch.zeros(SIDE, SIDE, dtype=torch.long)
    for name, top, left, side in squares:
        labels[top : top + side, left : left + side] = CLASSES.index(name)
    return 3 * F.one_hot(labels, len(CLASSES)).permute(2, 0, 1)
