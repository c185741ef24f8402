"""The models that a client may request."""

from collections.abc import Hashable, Iterable
from pathlib import Path

from advdemo.errors import InputError, match_name
from advdemo.models import camvid
from advdemo.models.class_names import read_imagenet_names
from advdemo.models.factory import get_cached_model, resolve_model_name
from advdemo.models.model import CLASSIFICATION, SEGMENTATION, Model
from advdemo.models.registry import CAMVID_LABEL_SPACE, IMAGENET_LABEL_SPACE, LABEL_SPACES, MODELS
from advdemo.tasks.registry import get_task


def _assign_aliases(sources: Iterable[str]) -> dict[str, str]:
    """Map a public name to each custom model's source. The name omits parent directories."""
    aliases: dict[str, str] = {}
    for source in dict.fromkeys(map(resolve_model_name, sources)):
        if source not in MODELS:
            alias = Path(source).name if Path(source).is_absolute() else source
            if alias.casefold() in map(str.casefold, [*MODELS, *aliases]):
                raise InputError(f"Duplicate model name {alias!r}: rename the directory {source}.")
            aliases[alias] = source
    return aliases


def _get_label_space(model: Model) -> Hashable:
    """Return a key that is equal for models with the same task and classes."""
    builtin_spaces = {
        (SEGMENTATION, *camvid.CLASSES): CAMVID_LABEL_SPACE,
        (CLASSIFICATION, *read_imagenet_names()): IMAGENET_LABEL_SPACE,
    }
    key = (model.task, *model.classes)
    return builtin_spaces.get(key, key)


class ModelAllowlist:
    """The registered models, plus the custom models that the operator passed with --model."""

    def __init__(self, custom_sources: Iterable[str]) -> None:
        self._aliases = _assign_aliases(custom_sources)
        self.titles = {name: entry.title for name, entry in MODELS.items()}
        self.label_spaces: dict[str, Hashable] = {**LABEL_SPACES}
        for alias in self._aliases:
            model = self.get_model(alias)
            self.label_spaces[alias] = _get_label_space(model)
            self.titles[alias] = f"{alias} ({get_task(model).model_noun})"

    def get_source(self, name: str) -> str:
        """Return the argument with which `load_model` loads the model called `name`."""
        return self._aliases.get(name, name)

    def get_model(self, name: str) -> Model:
        """Return the shared instance of a model. Raise InputError if `name` is not allowed."""
        name = match_name(str(name), [*MODELS, *self._aliases], "model")
        if name in self._aliases:
            return get_cached_model(self._aliases[name], name)
        return get_cached_model(name)
