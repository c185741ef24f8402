"""Device selection, and reproducible forward and backward passes on a GPU."""

import contextlib
import os
import threading
from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch import Tensor

from advdemo.errors import InputError, summarize_exception

DEVICE_VARIABLE = "ADVDEMO_DEVICE"


# The backend flags are process-wide, so overlapping passes would restore each other's values.
_cuda_flags_lock = threading.RLock()


class DeviceError(InputError):
    """The model cannot run on this device, but may run on another."""


def select_device() -> torch.device:
    """Return the device in ADVDEMO_DEVICE, or else the first available of CUDA, MPS and CPU."""
    if device_name := os.environ.get(DEVICE_VARIABLE):
        return torch.device(device_name)
    if torch.cuda.is_available():
        return torch.device("cuda")
    return torch.device("mps" if torch.backends.mps.is_available() else "cpu")


def has_fast_bfloat16() -> bool:
    """Return whether the device is a CPU with native bfloat16. Emulation is slower than float32."""
    return select_device().type == "cpu" and torch.cpu._is_avx512_bf16_supported()


@contextlib.contextmanager
def _use_deterministic_cuda() -> Iterator[None]:
    """Temporarily disable TF32 and cuDNN autotuning, and prefer deterministic kernels."""
    cudnn, matmul = torch.backends.cudnn, torch.backends.cuda.matmul
    flags: list[tuple[Any, str, object]] = [(cudnn, "benchmark", False)]
    # TF32 has a 10-bit mantissa, whose rounding error exceeds the effect of one pixel.
    if hasattr(cudnn, "conv"):
        flags += [(cudnn.conv, "fp32_precision", "ieee"), (matmul, "fp32_precision", "ieee")]
    else:  # Before torch 2.9.
        flags += [(cudnn, "allow_tf32", False), (matmul, "allow_tf32", False)]
    with _cuda_flags_lock, contextlib.ExitStack() as stack:
        for backend, name, value in flags:
            stack.callback(setattr, backend, name, getattr(backend, name))
            setattr(backend, name, value)
        stack.callback(torch.set_deterministic_debug_mode, torch.get_deterministic_debug_mode())
        # A layer with no deterministic kernel should still run.
        torch.set_deterministic_debug_mode("warn")
        yield


@contextlib.contextmanager
def _translate_mps_errors() -> Iterator[None]:
    """Re-raise an operation that MPS does not support as a DeviceError."""
    try:
        yield
    except (RuntimeError, TypeError) as error:
        # Only the message distinguishes an unsupported operation from other failures.
        if "MPS" not in str(error) or "out of memory" in str(error):
            raise
        raise DeviceError(
            f"Apple's GPU cannot run this model ({summarize_exception(error)}); "
            f"set {DEVICE_VARIABLE}=cpu."
        ) from error


def _get_device_context(device: torch.device) -> contextlib.AbstractContextManager[None]:
    """Return the context for a pass: deterministic flags on CUDA, error translation on MPS."""
    return _use_deterministic_cuda() if device.type == "cuda" else _translate_mps_errors()


class _DeviceContextFunction(torch.autograd.Function):
    """Runs the backward pass, which the caller starts later, in the device context too."""

    @staticmethod
    def forward(ctx: Any, image: Tensor, subgraph: list[Tensor], device: torch.device) -> Tensor:
        """Save `subgraph`, the [input, output] of a finished pass, and return its output."""
        ctx.image, ctx.output = subgraph
        ctx.device = device
        return ctx.output.detach()

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, None, None]:
        """Backpropagate `gradient` through the saved subgraph, inside the device context."""
        with _get_device_context(ctx.device):
            (image_gradient,) = torch.autograd.grad(
                ctx.output, ctx.image, gradient, retain_graph=True, materialize_grads=True
            )
        return image_gradient, None, None


def run_on_gpu(forward: Callable[[Tensor], Tensor], image: Tensor, device: torch.device) -> Tensor:
    """Return `forward(image)`, with both passes deterministic and in full float32 on CUDA.

    On MPS, an unsupported operation raises DeviceError.
    """
    leaf = image.detach().requires_grad_(image.requires_grad)
    with _get_device_context(device):
        output = forward(leaf)
    if not output.requires_grad:
        return output
    return _DeviceContextFunction.apply(image, [leaf, output], device)
