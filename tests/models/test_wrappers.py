"""Modules inside DataParallel, DistributedDataParallel and torch.compile."""

import sys

import pytest
import timm
import torch
from torch import distributed, nn

import advdemo
from tests.support.paths import COFFEE

pytestmark = pytest.mark.slow
WRAPPERS = {
    "DataParallel": nn.DataParallel,
    "DistributedDataParallel": nn.parallel.DistributedDataParallel,
    "compile": torch.compile,
    "nested": lambda module: torch.compile(nn.DataParallel(module)),
}


@pytest.fixture(scope="module", autouse=True)
def process_group():
    with pytest.MonkeyPatch.context() as monkeypatch:
        monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo0" if sys.platform == "darwin" else "lo")
        distributed.init_process_group("gloo", store=distributed.HashStore(), rank=0, world_size=1)
    yield
    distributed.destroy_process_group()


@pytest.mark.parametrize("wrap", WRAPPERS.values(), ids=WRAPPERS)
def test_wrapped_timm_module_keeps_its_preprocessing_and_class_names(wrap):
    module = timm.create_model("test_resnet")
    expected, actual = advdemo.predict(COFFEE, module), advdemo.predict(COFFEE, wrap(module))
    assert actual.model.classes[967] == "espresso"
    assert torch.equal(actual.logits, expected.logits)


@pytest.mark.parametrize("wrap", WRAPPERS.values(), ids=WRAPPERS)
def test_wrapped_module_keeps_the_repr_that_saved_fingerprints_include(wrap):
    wrapped = wrap(nn.Conv2d(3, 2, 1))
    assert str(advdemo.load_model(wrapped).network.network) == str(wrapped)
