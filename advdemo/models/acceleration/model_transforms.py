"""Copies of a reference model, rewritten for faster inference."""

import contextlib
import copy
from itertools import pairwise
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.utils import fuse_conv_bn_weights

from advdemo.models.acceleration.winograd import use_winograd
from advdemo.models.model import Model

DEFAULT_BATCH_NORM_EPS = 1e-5


def _is_batch_norm(layer: nn.Module) -> bool:
    """Return whether `layer` has running statistics, as detectors' frozen batch norms also do."""
    return getattr(layer, "running_var", None) is not None


def fold_batch_norms(model: nn.Module, probe: Tensor) -> None:
    """Fuse each batch norm, in place, into the convolution that feeds it in a pass on `probe`."""
    layer_names = {layer: name for name, layer in model.named_modules()}
    calls: list[tuple[Any, Tensor, Tensor]] = []
    hooks = [
        layer.register_forward_hook(lambda layer, args, out: calls.append((layer, args[0], out)))
        for layer in layer_names
        if isinstance(layer, nn.Conv2d) or _is_batch_norm(layer)
    ]
    model(probe)
    for hook in hooks:
        hook.remove()
    for (conv, _, conv_output), (norm, norm_input, _) in pairwise(calls):
        if isinstance(conv, nn.Conv2d) and _is_batch_norm(norm) and conv_output is norm_input:
            eps = getattr(norm, "eps", DEFAULT_BATCH_NORM_EPS)
            conv.weight, conv.bias = fuse_conv_bn_weights(
                conv.weight,
                conv.bias,
                norm.running_mean,
                norm.running_var,
                eps,
                norm.weight,
                norm.bias,
            )
            # timm keeps the activation inside its batch norm.
            model.set_submodule(layer_names[norm], getattr(norm, "act", nn.Identity()))


def build_plain_copy(reference: Model) -> Model:
    """Return a frozen deep copy with no optimisation."""
    return copy.deepcopy(reference).requires_grad_(False)


@torch.no_grad()
def build_folded_copy(reference: Model, image: Tensor) -> Model:
    """Return a channels-last copy with folded batch norms.

    Returns a plain copy instead if that changes the output on a crop of `image`, or fails.
    """
    model = build_plain_copy(reference)
    probe = image
    if reference.stride:
        probe = image[..., : 2 * reference.stride, : 2 * reference.stride]
    # A custom network may read a convolution's output twice, or require its memory layout.
    with contextlib.suppress(Exception):
        fold_batch_norms(model, probe)
        model.use_channels_last()
        if torch.allclose(model(probe), reference(probe), rtol=1e-3, atol=1e-3):
            return model
    return build_plain_copy(reference)


def build_bfloat16_copy(reference: Model, image: Tensor) -> Model:
    """Return a folded copy whose network runs in bfloat16, after normalising in float32."""
    model = build_folded_copy(reference, image)
    model.network.bfloat16().register_forward_pre_hook(lambda _, args: args[0].bfloat16())
    return model


def accepts_any_size(model: Model) -> bool:
    return model.stride is not None


def build_cpu_copy(reference: Model, image: Tensor) -> Model:
    """Return a folded float32 copy, with Winograd convolutions if the model accepts any size."""
    model = build_folded_copy(reference, image)
    # Fixed-size networks mostly take 224×224, too small to amortise Winograd's larger kernels.
    if accepts_any_size(model):
        use_winograd(model)
    return model
