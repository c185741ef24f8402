"""Loading and caching of models from the registry, the hub, a directory or an nn.Module."""

import os
import pkgutil
import re
import threading
from concurrent.futures import Future
from pathlib import Path
from typing import TYPE_CHECKING, Any

from cachetools import LRUCache

from advdemo.errors import InputError, format_value, match_name
from advdemo.models.registry import DEFAULT_MODEL, MODELS

if TYPE_CHECKING:
    from torch import nn

    from advdemo.models.model import Model

ModelName = str | os.PathLike[str]
MAX_CACHE_MEGABYTES = 1200
MODEL_FILE_PATTERN = re.compile(
    r"\.(pt|pth|ckpt|bin|safetensors|onnx|torchscript|pt2|pkl|npz|tar|zip|h5|keras|pb|tflite"
    r"|engine|weights|json|ya?ml)$",
    re.IGNORECASE,
)
SUPPORTED_SOURCES = (
    "Pass a name from `advdemo models`, a hub id (owner/name), or a directory with config.json and "
    "model.safetensors. For other weights, build the network in Python and pass the nn.Module."
)


def resolve_model_name(source: ModelName) -> str:
    """Return `source` as a registry name, an absolute directory or a hub id, or raise InputError.

    It reads the file system, but not the network.
    """
    text = str(source)
    is_string = isinstance(source, str)
    for name, entry in MODELS.items():
        if is_string and text.strip().casefold() in (name, entry.weights):
            return name
    path = os.path.expanduser(text)  # noqa: PTH111 (pathlib's raises on names too long)
    if os.path.isdir(path):  # noqa: PTH112
        return str(Path(path).resolve())
    if os.path.isfile(path) or MODEL_FILE_PATTERN.search(text):  # noqa: PTH113
        raise InputError(f"The model {format_value(text)} is a file name. {SUPPORTED_SOURCES}")
    hub_id = re.fullmatch(r"(?P<owner>\w[\w.-]*)/\w[\w.-]*", text)
    # With a directory `runs`, "runs/exp2" is a mistyped path, which must not be sent to the hub.
    if is_string and hub_id and not os.path.isdir(hub_id["owner"]):  # noqa: PTH112
        return text
    if not is_string or "/" in text or os.sep in text:
        raise InputError(
            f"The model {format_value(text)} is a local path, but is not a directory. "
            f"{SUPPORTED_SOURCES}"
        )
    return match_name(text, MODELS, "model")


def load_model(source: "ModelName | nn.Module" = DEFAULT_MODEL, **module_options: Any) -> "Model":
    """Load a model by name, hub id or directory, or wrap a copy of an `nn.Module`.

    Args:
        source: One of
            - a name that `advdemo models` lists, such as "resnet18";
            - the Hugging Face id ("owner/name") or the directory of a timm,
              segmentation-models-pytorch or transformers model, with a config.json and a
              model.safetensors. Downloads are cached; pickles and remote code are never loaded;
            - a classifier (N×C output) or segmenter (N×C×H×W output) that takes N×3×H×W or
              N×1×H×W images. It is copied, and never modified.
        **module_options: For a module only. Any that is omitted is inferred from the module's
            timm or transformers config, or from trial forward passes.
        classes: The class names in output order; two if there is a single output. By default
            timm's, or else "class 0", "class 1" and so on.
        mean, std: The normalisation of [0, 1] pixels that the module expects, as one number or
            one per channel. By default timm's, or else 0 and 1.
        input_size: The only (width, height) that the module accepts. A classifier's images are
            resized and centre-cropped to it, and a segmenter's are stretched.
        outputs: "logits" or "probabilities". By default probabilities if the outputs sum to 1 or
            come from a sigmoid.
        output_key: The index or name of the class scores, if the module returns several tensors.
            By default "logits", "out", or the only tensor that matches `classes` in length.
        multi_label: Whether each class is an independent binary decision. By default True for
            probabilities that do not sum to 1, or if the module's config says so.
        trial_size: The (width, height) of the trial passes if there is no `input_size`;
            (224, 224) by default.

    Returns:
        A new `Model`: frozen, in eval mode, in float32 and on the CPU.

    Raises:
        InputError: If `source` is unknown, is a weights file, or cannot be downloaded or loaded;
            if `module_options` accompany a name or contradict the module; or if the module cannot
            be copied, fails on the trial size, has ambiguous outputs, is random in eval mode, or
            is a detector or a multi-label segmenter.
        TypeError: If a keyword for a module is not listed above.
    """
    # Imports are deferred: torch and each loader's library take up to seconds to import.
    import torch

    # Tensors created in inference mode cannot be used in a backward pass.
    with torch.inference_mode(False):
        if not isinstance(source, str | os.PathLike):
            from advdemo.models.loaders.from_module import wrap_module

            model = wrap_module(source, **module_options)
        elif module_options:
            raise InputError(
                f"Only an nn.Module takes {', '.join(module_options)}, "
                f"but source is {format_value(str(source))}."
            )
        elif (name := resolve_model_name(source)) in MODELS:
            loader = pkgutil.resolve_name(f"advdemo.models.loaders.{MODELS[name].loader}")
            model = loader(name, MODELS[name].weights)
        else:
            from advdemo.models.loaders.pretrained import load_pretrained

            model = load_pretrained(name)
        return model.float().eval().requires_grad_(False)


def _estimate_cache_megabytes(model: "Model") -> float:
    """Return the model's size in the cache, capped so that an oversized model is cached alone."""
    from advdemo.models.acceleration.engine import estimate_model_bytes

    return min(estimate_model_bytes(model) / 1e6, _cache.maxsize)


# Both are keyed by (resolved name, alias).
_cache: "LRUCache[tuple[str, str], Model]" = LRUCache(
    MAX_CACHE_MEGABYTES, _estimate_cache_megabytes
)
_pending_loads: "dict[tuple[str, str], Future[Model]]" = {}
_cache_lock = threading.Lock()


def clear_model_cache() -> None:
    with _cache_lock:
        _cache.clear()


def get_cached_model(source: ModelName, alias: str = "") -> "Model":
    """Return the shared instance of a model from an LRU cache, named `alias` if that is set.

    Concurrent callers share one load, and its exception. A load does not block other models.
    """
    name = resolve_model_name(source)
    key = name, alias
    new_future = Future["Model"]()
    with _cache_lock:
        if key in _cache:
            return _cache[key]
        future = _pending_loads.setdefault(key, new_future)
    if future is new_future:
        try:
            model = load_model(name)
            model.name = alias or name
            model.is_shared = True
            with _cache_lock:
                _cache[key] = model
            future.set_result(model)
        except BaseException as error:
            future.set_exception(error)
        finally:
            del _pending_loads[key]
    return future.result()
