import pytest

import advdemo
from advdemo.server.limits import Limits


def test_limits_are_read_from_flags_then_environment(monkeypatch):
    monkeypatch.setenv("ADVDEMO_MAX_TRIES", "7")
    monkeypatch.setenv("ADVDEMO_MAX_QUEUE", "7")
    limits = Limits.parse({"max_queue": "9"})
    assert (limits.max_tries, limits.max_queue) == (7, 9)
    with pytest.raises(advdemo.InputError, match="max_seconds cannot be '0'"):
        Limits.parse({"max_seconds": "0"})
