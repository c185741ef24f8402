"""Loading of models saved by timm, segmentation-models-pytorch or transformers.

Only JSON and safetensors files are read, so loading runs no code from the model.
"""

import importlib
import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from advdemo.errors import InputError, summarize_exception
from advdemo.models.loaders import hub
from advdemo.models.model import Model

# The loader module for each config.json key that only one library writes.
_LOADERS_BY_CONFIG_KEY = {
    "_model_class": "from_smp",
    "architecture": "from_timm",
    "model_type": "from_transformers",
}


@dataclass(frozen=True)
class PretrainedSource:
    """The files of a saved model, in a local directory or a hub repository."""

    name: str
    """An absolute directory or a hub id."""
    display_name: str = ""
    """Replaces `name` in download errors."""

    def find_file(self, file_name: str) -> Path | None:
        """Return the file's local path, downloading it if needed, or None if it does not exist."""
        if not Path(self.name).is_absolute():
            return hub.fetch_file(self.display_name or self.name, self.name, file_name)
        path = Path(self.name, file_name)
        return path if path.is_file() else None

    def require_file(self, file_name: str) -> Path:
        """Return the file's local path, downloading it if needed, or raise InputError."""
        if path := self.find_file(file_name):
            return path
        note = ", and pickled weights are never loaded" if file_name == hub.WEIGHTS_FILE else ""
        raise InputError(
            f"{self.name} has no {file_name}{note}; save the model with its library's "
            "save_pretrained or save_for_hf."
        )

    def read_json(self, file_name: str) -> dict[str, Any]:
        return dict(json.loads(self.require_file(file_name).read_bytes()))

    def get_weights_path(self) -> Path:
        """Return the local path of model.safetensors, downloading it if needed."""
        return self.require_file(hub.WEIGHTS_FILE)


def load_pretrained(name: str) -> Model:
    """Load the directory or hub id `name` with the library that wrote its config.json."""
    source = PretrainedSource(name)
    try:
        config = source.read_json("config.json")
        for key, module_name in _LOADERS_BY_CONFIG_KEY.items():
            if key in config:
                loader = importlib.import_module(f"{__package__}.{module_name}")
                return loader.load_pretrained(source, config)
    except InputError:
        raise
    except Exception as error:  # The libraries raise arbitrary types for an invalid config.
        raise InputError(
            f"Could not load {name} ({summarize_exception(error)}); save it again."
        ) from error
    raise InputError(
        f"The config.json of {name} is not from timm, segmentation-models-pytorch or "
        "transformers; build the network in Python and pass the nn.Module."
    )
