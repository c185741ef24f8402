"""How the oracle counts the calls of code that runs autograd itself."""

import torch

from advdemo.core.oracle import CallCounts, ModelOracle
from advdemo.core.tensors import to_levels
from advdemo.models.acceleration.engine import select_engine
from tests.support.networks import IMAGE, build_tiny_model


def test_forward_counts_as_a_query_until_its_first_backward_pass():
    oracle = ModelOracle(select_engine(build_tiny_model("classification"), gradient_calls=1))
    images = to_levels(IMAGE).repeat(2, 1, 1, 1).requires_grad_()
    total = oracle.forward(images).sum()
    assert oracle.call_counts == CallCounts(gradient_calls=0, queries=2)
    for expected in (2, 4):
        torch.autograd.grad(total, images, retain_graph=True)
        assert oracle.call_counts == CallCounts(gradient_calls=expected, queries=0)
