"""app.py under the real `spaces` package, with the CPU substituted for the GPU."""

import os
from pathlib import Path

from advdemo.cli import main
from advdemo.models import factory

if __name__ == "__main__":
    import spaces.zero.torch
    import torch

    server, backward = os.getpid(), torch.autograd.graph._engine_run_backward
    backward_marker = Path(os.environ["BACKWARD_MARKER_PATH"])

    def record_backward(*arguments, **keywords):
        if os.getpid() == server:
            backward_marker.touch()
        return backward(*arguments, **keywords)

    def load_in_server_only(*arguments):
        assert os.getpid() == server, "A model was loaded during the GPU lease"
        return load(*arguments)

    load, factory.load_model = factory.load_model, load_in_server_only

    def init(_):
        """Fail as CUDA does in a fork of a process that has run autograd."""
        if backward_marker.exists():
            raise RuntimeError("No CUDA GPUs are available")

    torch.autograd._engine_run_backward = record_backward
    spaces.zero.torch.init, spaces.zero.torch.move = init, lambda callback: None
    raise SystemExit(main())
