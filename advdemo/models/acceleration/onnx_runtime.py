"""Forward passes in ONNX Runtime, for attacks that query a classifier thousands of times."""

import contextlib
import copy
import io
import warnings
from collections.abc import Callable

import numpy as np
import onnxruntime
import torch
from torch import Tensor

from advdemo.models.acceleration.checksum import compute_checksum
from advdemo.models.model import Model
from advdemo.paths import get_cache_directory
from advdemo.utils.atomic_write import write_atomically


def _export_onnx(model: Model, image: Tensor) -> bytes:
    """Return `model` as a serialised ONNX graph for inputs with the shape of `image`."""
    # Exporting switches the model's mode, which must not affect a run in another thread.
    model_copy = copy.deepcopy(model)
    file = io.BytesIO()
    with warnings.catch_warnings(action="ignore"):
        # The tracing exporter takes one second, the dynamo one eight.
        torch.onnx.export(model_copy, (image,), file, input_names=["image"], dynamo=False)  # type: ignore[arg-type]
    return file.getvalue()


def _get_cached_export(model: Model, image: Tensor) -> bytes:
    """Return the ONNX graph from the disk cache, exporting and storing it on a miss."""
    size = "x".join(map(str, image.shape))
    path = get_cache_directory() / f"{compute_checksum(model)}-{size}-torch{torch.__version__}.onnx"
    if path.exists():
        return path.read_bytes()
    exported = _export_onnx(model, image)
    # With a read-only cache directory, the next process just exports again.
    with contextlib.suppress(OSError):
        write_atomically(path, exported)
    return exported


def build_onnx_forward(model: Model, example: Tensor) -> Callable[[Tensor], Tensor]:
    """Return a function from N×C×H×W levels of 0–255 to logits, for `example`'s image shape."""
    onnxruntime.disable_telemetry_events()
    options = onnxruntime.SessionOptions()
    # A classifier gains little from more threads, and the other cores can prefetch the next query.
    options.intra_op_num_threads = max(1, torch.get_num_threads() // 2)
    # Threads spin between consecutive queries, but not long enough to take cores from torch.
    options.add_session_config_entry("session.intra_op.spin_duration_us", "3000")
    session = onnxruntime.InferenceSession(
        _get_cached_export(model, example), options, providers=["CPUExecutionProvider"]
    )

    def forward(levels: Tensor) -> Tensor:
        # NumPy, because torch operations wake torch's threads, which then compete for the cores.
        images = levels.numpy()[:, None] / 255
        outputs = [session.run(None, {"image": image})[0] for image in images]
        return torch.from_numpy(np.concatenate(outputs))

    return forward
