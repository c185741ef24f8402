"""The context of forward and backward passes on a GPU, as far as a CPU can test it."""

import pytest
import torch

import advdemo
from advdemo.models.acceleration.engine import Engine


def build_engine(device, function):
    """Return an engine that runs `function` in `device`'s context, with tensors on the CPU."""
    network = torch.nn.Identity()
    network.forward = function
    model = advdemo.Model(network, list("abc"), mean=[0] * 3, std=[1] * 3)
    return Engine(model, torch.device(device), "reference", "reference")


def get_cuda_flags():
    cudnn = torch.backends.cudnn
    precisions = cudnn.conv.fp32_precision, torch.backends.cuda.matmul.fp32_precision
    return *precisions, cudnn.benchmark, torch.are_deterministic_algorithms_enabled()


def test_cuda_passes_are_deterministic_and_restore_user_flags(monkeypatch, request):
    torch.set_float32_matmul_precision("high")
    request.addfinalizer(lambda: torch.set_float32_matmul_precision("highest"))
    monkeypatch.setattr(torch.backends.cudnn, "benchmark", True)
    observed_flags = []

    def record_flags(images):
        observed_flags.append(get_cuda_flags())
        if images.requires_grad:
            images.register_hook(lambda _: observed_flags.append(get_cuda_flags()))
        return images.square()

    engine, levels = (
        build_engine("cuda", record_flags),
        torch.full((2, 3, 2, 2), 51.0, requires_grad=True),
    )
    engine.query(levels)
    output = engine.forward(levels)
    assert get_cuda_flags() == ("tf32", "tf32", True, False)
    for _ in range(2):
        (gradient,) = torch.autograd.grad(output.sum(), levels, retain_graph=True)
        torch.testing.assert_close(gradient, torch.full_like(levels, 0.4 / 255))
    assert observed_flags == [("ieee", "ieee", False, True)] * 4
    assert get_cuda_flags() == ("tf32", "tf32", True, False)
    assert torch.backends.cuda.matmul.allow_tf32


def build_failing_function(error):
    def raise_error(_):
        raise error

    return raise_error


@pytest.mark.parametrize(
    "error",
    [
        NotImplementedError(
            "The operator 'aten::x' is not currently implemented for the MPS device"
        ),
        RuntimeError("Adaptive pool MPS: input sizes must be divisible by output sizes."),
        TypeError("Cannot convert a MPS Tensor to float64 dtype"),
    ],
)
def test_unsupported_mps_operation_error_suggests_cpu(error):
    def fail_in_backward(images):
        images.register_hook(build_failing_function(error))
        return images + 0

    levels = torch.zeros(1, 3, 2, 2, requires_grad=True)
    for function in (build_failing_function(error), fail_in_backward):
        with pytest.raises(advdemo.InputError, match="ADVDEMO_DEVICE=cpu"):
            build_engine("mps", function).forward(levels).sum().backward()


def test_mps_out_of_memory_is_not_an_input_error():
    with pytest.raises(RuntimeError, match="out of memory"):
        build_engine(
            "mps", build_failing_function(RuntimeError("MPS backend out of memory"))
        ).query(torch.zeros(3, 3))
