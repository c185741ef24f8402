"""Each optimisation is used, matches the reference model, and can be disabled."""

import copy
import threading
from collections import Counter

import numpy as np
import onnxruntime
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch import nn
from torchvision.ops import FrozenBatchNorm2d

import advdemo
from advdemo.models import devices
from advdemo.models.acceleration import engine
from advdemo.models.acceleration.engine import select_engine, warm_up_engine
from advdemo.models.acceleration.model_transforms import build_folded_copy
from advdemo.models.acceleration.winograd import WinogradConv2d
from advdemo.models.factory import get_cached_model

LONG_RUN = {"erase": "Pedestrian", "method": "precise", "epsilon": 16, "iterations": 6}
QUERY_RUN = {"method": "rispp", "tries": 160, "stop_when_fooled": False}


@pytest.fixture(autouse=True)
def simulate_two_cpu_cores(monkeypatch, tmp_path):
    monkeypatch.setenv("ADVDEMO_DEVICE", "cpu")
    monkeypatch.setenv("ADVDEMO_CACHE", str(tmp_path))
    monkeypatch.setattr(torch, "get_num_threads", lambda: 2)
    monkeypatch.delenv(engine.ACCELERATION_VARIABLE, raising=False)


def record_optimisations(run_attack):
    """Return `run_attack()`, and the optimisations observed in its differentiable passes."""
    observed = set()

    def record(layer, args, _):
        if isinstance(layer, WinogradConv2d | nn.Conv2d | nn.BatchNorm2d) and args[0].requires_grad:
            is_present = {
                "Winograd": isinstance(layer, WinogradConv2d),
                "batch norms": isinstance(layer, nn.BatchNorm2d),
                "channels last": not args[0].is_contiguous(),
                "bfloat16": args[0].dtype == torch.bfloat16,
            }
            observed.update(name for name in is_present if is_present[name])

    with nn.modules.module.register_module_forward_hook(record):
        return run_attack(), observed


@pytest.mark.parametrize(
    ("setting", "has_bfloat16", "expected"),
    [
        ("", False, {"channels last", "Winograd"}),
        ("", True, {"channels last", "bfloat16"}),
        ("off", True, {"batch norms"}),
    ],
)
def test_attack_uses_enabled_optimisations(setting, has_bfloat16, expected, street, monkeypatch):
    monkeypatch.setenv(engine.ACCELERATION_VARIABLE, setting)
    monkeypatch.setattr(devices, "has_fast_bfloat16", lambda: has_bfloat16)
    result, observed = record_optimisations(lambda: advdemo.attack(street[:96, :64], **LONG_RUN))
    assert observed == expected
    assert result.metrics["hidden"] > 0.95


@pytest.mark.slow
@pytest.mark.skipif(
    not devices.has_fast_bfloat16(),
    reason="This CPU never gets the bfloat16 backend, and emulating it takes minutes per model",
)
@pytest.mark.parametrize("name", ["resnet18", "resnet50", "vit"])
def test_bfloat16_gradients_reduce_loss_like_float32(name, imagenet, monkeypatch):
    """Compare losses, as the cosine similarity to float32 gradients can be as low as 0.6."""

    def measure_loss_decrease(has_bfloat16):
        monkeypatch.setattr(devices, "has_fast_bfloat16", lambda: has_bfloat16)
        options = {"epsilon": 1, "iterations": 5, "target": "toaster", "loss": "cross-entropy"}
        paths = sorted(imagenet.glob("*.jpg"))[::4][:10]
        runs = [advdemo.attack(path, name, **options).history for path in paths]
        return np.mean([steps[0].loss - min(step.loss for step in steps) for steps in runs])

    assert measure_loss_decrease(True) > 0.9 * measure_loss_decrease(False) > 1


def test_short_run_uses_reference_model(street):
    _, observed = record_optimisations(lambda: advdemo.attack(street[:96, :64], method="fgsm"))
    assert observed == {"batch norms"}
    model = get_cached_model("camvid-deeplab")
    assert select_engine(model, gradient_calls=3, queries=6).is_exact
    assert not select_engine(model, gradient_calls=4).is_exact
    assert not select_engine(model, queries=7).is_exact


def test_small_model_stays_in_float32(street, monkeypatch):
    monkeypatch.setattr(devices, "has_fast_bfloat16", lambda: True)
    _, observed = record_optimisations(
        lambda: advdemo.attack(street, "camvid-mobile", iterations=4)
    )
    assert "channels last" in observed
    assert not observed & {"bfloat16", "batch norms"}


def build_small_classifier():
    """Return a classifier with a registered name, which enables the ONNX backend."""
    torch.manual_seed(0)
    layers = nn.Conv2d(3, 4, 3), nn.BatchNorm2d(4), nn.ReLU(), nn.Flatten(), nn.Linear(144, 3)
    model = advdemo.load_model(nn.Sequential(*layers), input_size=(8, 8))
    model.name = "mobilenetv3"
    return model


@pytest.mark.parametrize("setting", ["", "off"])
def test_onnx_runtime_serves_and_prefetches_queries(setting, street, monkeypatch):
    monkeypatch.setenv(engine.ACCELERATION_VARIABLE, setting)
    calls, run = Counter(), onnxruntime.InferenceSession.run

    def count_and_run(*args):
        calls[threading.current_thread() is threading.main_thread()] += 1
        return run(*args)

    monkeypatch.setattr(onnxruntime.InferenceSession, "run", count_and_run)
    assert advdemo.attack(street, build_small_classifier(), **QUERY_RUN).metrics["queries"] == 160
    if setting:
        assert not calls
    else:
        assert calls.total() >= 160
        assert calls[False] > 10


def test_engine_handles_batches_and_modified_weights():
    model, levels = build_small_classifier(), 255 * torch.rand(5, 3, 8, 8)
    for _ in range(2):
        engine = select_engine(model, gradient_calls=9, queries=999)
        assert engine.query_backend == "onnx"
        for compute_logits in (engine.query, engine.forward):
            torch.testing.assert_close(compute_logits(levels), model(levels / 255))
        model.network.network[0].weight.data.neg_()


def test_warm_up_builds_reusable_backends_in_inference_mode(monkeypatch):
    model, levels = build_small_classifier(), 255 * torch.rand(1, 3, 8, 8)
    with torch.inference_mode():
        warm_up_engine(model, levels)
    monkeypatch.setattr(copy, "deepcopy", None)
    engine = select_engine(model, gradient_calls=9, queries=999)
    engine.query(levels)
    engine.forward(levels.requires_grad_())[0, 0].sum().backward()
    assert levels.grad.any()


class ReusedConvOutputNetwork(nn.Module):
    def __init__(self):
        super().__init__()
        self.convolution, self.norm = nn.Conv2d(3, 2, 1), nn.BatchNorm2d(2)
        self.norm.running_mean += 1

    def forward(self, images):
        features = self.convolution(images)
        return self.norm(features) + features


def test_folding_is_skipped_if_it_changes_output():
    model, levels = advdemo.load_model(ReusedConvOutputNetwork()), 255 * torch.rand(2, 3, 8, 8)
    torch.testing.assert_close(select_engine(model, queries=99).query(levels), model(levels / 255))


def test_folding_fuses_frozen_batch_norm():
    norm = FrozenBatchNorm2d(2)
    norm.running_mean += 1
    model = advdemo.load_model(nn.Sequential(nn.Conv2d(3, 2, 1), norm))
    folded = build_folded_copy(model, torch.rand(1, 3, 8, 8))
    assert isinstance(folded.network.network[1], nn.Identity)


@given(height=st.integers(1, 19), width=st.integers(1, 19), dilation=st.integers(1, 2))
def test_winograd_matches_conv2d_forward_and_backward(height, width, dilation):
    torch.manual_seed(0)
    plain = torch.nn.Conv2d(5, 7, 3, padding=dilation, dilation=dilation)
    features = torch.randn(2, 5, height, width).requires_grad_()
    output_gradient = torch.randn(2, 7, height, width)

    def run_both_passes(layer):
        output = layer(features)
        return output, torch.autograd.grad(output, (features, *plain.parameters()), output_gradient)

    expected, actual = run_both_passes(plain), run_both_passes(WinogradConv2d(plain))
    torch.testing.assert_close(actual, expected, atol=1e-3, rtol=1e-3)
