"""Inference of a module's input size and output type from trial forward passes."""

from typing import NamedTuple

import torch
from torch import Tensor

from advdemo.errors import InputError, match_name, summarize_exception
from advdemo.imaging.resize import Size, round_size_to_multiple
from advdemo.models.loaders.adapter import Adapter
from advdemo.models.loaders.output_activation import OutputActivationHook
from advdemo.models.loaders.output_selection import UnsupportedOutputError

CANDIDATE_MULTIPLES = (1, 2, 4, 8, 16, 32, 64)
MAX_TRIAL_SIDE = 224
MNIST_SIZE = (28, 28)
# Logits grow with an input scaled this far outside [0, 1], and probabilities cannot.
EXTREME_INPUT_SCALE = 1000


class InputSpec(NamedTuple):
    """The input that a network accepts."""

    channels: int
    size: Size
    multiple: int | None = None
    """Any size whose sides are multiples of this is accepted too. None if only `size` is."""

    def create_zeros(self) -> Tensor:
        """Return a 1×C×H×W batch of zeros."""
        return torch.zeros(1, self.channels, self.size[1], self.size[0])

    def create_noise(self) -> Tensor:
        """Return a 1×C×H×W batch of uniform noise in [0, 1], with a fixed seed."""
        return torch.rand(self.create_zeros().shape, generator=torch.Generator().manual_seed(0))


def get_forward_error(network: Adapter, spec: InputSpec) -> Exception | None:
    """Run `network` on zeros of `spec`, and return the exception if it rejects that input."""
    try:
        with torch.no_grad():
            batch_size = len(network(spec.create_zeros()))
    except Exception as error:  # A custom module may raise any type.
        # Of our own errors, only an unsupported output can depend on the input size.
        if isinstance(error, InputError) and not isinstance(error, UnsupportedOutputError):
            raise
        return error
    # `view(-1, features)` turns an oversized image into a batch of several.
    return None if batch_size == 1 else ValueError(f"it returns {batch_size} outputs for one image")


def accepts_multiples_of(
    network: Adapter, channels: int, multiple: int, side: int = MAX_TRIAL_SIDE
) -> bool:
    """Return whether `network` runs on a non-square input of odd multiples of `multiple`."""
    height_factor = (side // multiple) | 1
    width_factor = (height_factor + max(2, height_factor // 2)) | 1
    size = width_factor * multiple, height_factor * multiple
    return not get_forward_error(network, InputSpec(channels, size))


def _infer_size_multiple(network: Adapter, channels: int, size: Size) -> InputSpec:
    """Return a spec near `size`, with the smallest side multiple that `network` accepts, if any."""
    # A network for small images would take seconds on a large trial input.
    side = min(MAX_TRIAL_SIDE, max(size))
    multiple = None
    for candidate in CANDIDATE_MULTIPLES:
        if accepts_multiples_of(network, channels, candidate, side):
            multiple = candidate
            break
    rounded_size = round_size_to_multiple(size, multiple or 1)
    # Do not resize an image that the network accepts as it is.
    if rounded_size != size and not get_forward_error(network, InputSpec(channels, size)):
        return InputSpec(channels, size)
    return InputSpec(channels, rounded_size, multiple)


def infer_input_spec(network: Adapter, size: Size, is_fixed: bool) -> InputSpec:
    """Return an RGB or else greyscale input that `network` accepts, or raise InputError.

    With `is_fixed` only `size` is tried; otherwise also nearby multiples, and 28×28 greyscale.
    """
    for channels in (3, 1):
        spec = (
            InputSpec(channels, size) if is_fixed else _infer_size_multiple(network, channels, size)
        )
        if not get_forward_error(network, spec):
            return spec
    mnist_spec = InputSpec(1, MNIST_SIZE)
    if not is_fixed and not get_forward_error(network, mnist_spec):
        return mnist_spec
    error = get_forward_error(network, InputSpec(3, size))
    # A YOLO detector returns its unsupported output only for sides in multiples of its stride.
    aligned_size = round_size_to_multiple(size, max(CANDIDATE_MULTIPLES))
    aligned_error = get_forward_error(network, InputSpec(3, aligned_size))
    if isinstance(aligned_error, UnsupportedOutputError):
        raise aligned_error
    assert error
    raise InputError(
        f"The module fails on a {size[0]}×{size[1]} input, with 3 channels "
        f"({summarize_exception(error)}) and with 1; pass the size that it accepts as "
        "load_model(module, input_size=(width, height))."
    ) from error


@torch.no_grad()
def has_unit_range_output(network: Adapter, spec: InputSpec) -> bool:
    """Return whether the output stays in [0, 1] on zeros, noise and extreme inputs."""
    noise = spec.create_noise()
    extreme = EXTREME_INPUT_SCALE * noise
    for images in (spec.create_zeros(), noise, extreme, -extreme):
        try:
            output = network.compute_raw_output(images)
        except Exception:  # A module may reject inputs outside [0, 1], which is inconclusive.
            continue
        if ((output < 0) | (output > 1)).any():
            return False
    return True


@torch.no_grad()
def ends_in_sigmoid(network: Adapter, spec: InputSpec) -> bool:
    with OutputActivationHook(is_multi_label=True) as hook:
        output = network.compute_raw_output(spec.create_zeros())
    return hook.get_pre_activation(output) is not None


@torch.no_grad()
def has_unit_sum_output(network: Adapter, spec: InputSpec) -> bool:
    """Return whether the network has several classes, whose scores sum to 1."""
    # Independent sigmoids can sum to 1 on one input, as two logits of 0 do.
    outputs = (
        network.compute_raw_output(images) for images in (spec.create_zeros(), spec.create_noise())
    )
    return all(
        output.shape[1] > 1 and ((output.sum(dim=1) - 1).abs() < 1e-4).all() for output in outputs
    )


def has_probability_output(network: Adapter, spec: InputSpec, outputs: str | None) -> bool:
    """Return whether the network returns probabilities: as `outputs` says, or else by trial.

    Raises InputError if the trial contradicts `outputs`, or is ambiguous without it.
    """
    if outputs is not None:
        outputs = match_name(str(outputs), ["logits", "probabilities"], "`outputs` value")
    if outputs == "logits":
        return False
    if not has_unit_range_output(network, spec):
        if outputs is None:
            return False
        raise InputError(
            'outputs="probabilities" was passed, but the module\'s outputs are not between 0 and 1.'
        )
    if outputs or ends_in_sigmoid(network, spec) or has_unit_sum_output(network, spec):
        return True
    raise InputError(
        "The module's outputs stay between 0 and 1, but may not be probabilities; pass "
        'outputs="probabilities" or outputs="logits" to load_model.'
    )
