import threading

import pytest
import torch

import advdemo
from advdemo.server.errors import ServerBusyError
from advdemo.server.memory_limiter import MB, MemoryLimiter, estimate_step_bytes


def test_reserve_waits_for_memory_and_rejects_what_can_never_fit():
    limiter, entered = MemoryLimiter(100_000), threading.Event()

    def reserve_half():
        with limiter.reserve(50_000 * MB):
            entered.set()

    with limiter.reserve(50_000 * MB):
        (thread := threading.Thread(target=reserve_half)).start()
        assert not entered.wait(0.1)
    thread.join(60)
    assert entered.is_set()
    with pytest.raises(ServerBusyError, match="short of memory"), limiter.reserve(90_000 * MB):
        pass


def test_step_estimate_grows_with_network_width():
    def estimate(width):
        layers = [torch.nn.Conv2d(3, width, 1), torch.nn.ReLU(), torch.nn.Conv2d(width, 2, 1)]
        model = advdemo.Model(torch.nn.Sequential(*layers), ["a", "b"], name=f"{width} wide")
        return estimate_step_bytes(model.requires_grad_(False), 10**6)

    assert 4 * 499 * 10**6 <= estimate(500) - estimate(1) <= 2 * 4 * 499 * 10**6
