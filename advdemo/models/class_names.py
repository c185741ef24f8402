"""Reading, deduplicating and looking up a model's class names."""

import re
import unicodedata
from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from functools import cache
from typing import Any

from advdemo.errors import InputError, match_name
from advdemo.paths import ASSETS

IMAGENET_CLASS_COUNT = 1000
_INDEX_PATTERN = re.compile(r"#?(-?\d{1,9}(?:[.,]\d{1,20})?(?:e\+?\d{1,2})?)")


def read_imagenet_names() -> list[str]:
    return (ASSETS / "imagenet-classes.txt").read_text("utf-8").splitlines()


def deduplicate_names(names: Sequence[object]) -> list[str]:
    """Return `names` as strings, with " (index)" appended to case-insensitive duplicates."""
    texts = [str(name).strip() or "class" for name in names]
    counts = Counter(map(str.casefold, texts))
    return [
        text if counts[text.casefold()] == 1 else f"{text} ({index})"
        for index, text in enumerate(texts)
    ]


def read_class_names(config: Mapping[str, Any], output_count: int) -> list[str]:
    """Return class names from `config`'s `id2label` or `label_names`, or else "class N".

    A single output gives two classes, of which the first is "background".
    """
    raw_names = config.get("id2label") or config.get("label_names") or {}
    items = raw_names.items() if isinstance(raw_names, Mapping) else enumerate(raw_names)
    names = {int(index): str(name) for index, name in items}
    if output_count == 1:
        return ["background", names.get(0, "object")]
    if output_count == IMAGENET_CLASS_COUNT and names.get(0, "").startswith(("tench", "n01440764")):
        return read_imagenet_names()
    return deduplicate_names([names.get(index, f"class {index}") for index in range(output_count)])


def declares_multi_label(config: Mapping[str, Any]) -> bool:
    """Return whether a config has transformers' `problem_type` for independent sigmoids."""
    return config.get("problem_type") == "multi_label_classification"


def _parse_index(key: str) -> int | None:
    """Return the integer in `key`, written as 3, #3, 3.0, 3,0 or 3e+00, or else None."""
    match = _INDEX_PATTERN.fullmatch(key)
    if not match:
        return None
    number = float(match[1].replace(",", "."))
    return int(number) if number.is_integer() else None


def _normalize_name(name: str) -> str:
    """Return a lookup key that ignores case, Unicode form, underscores and extra spaces."""
    return " ".join(unicodedata.normalize("NFKC", name).casefold().replace("_", " ").split())


@cache
def _load_imagenet_aliases() -> dict[str, str]:
    """Map each WordNet id, and each normalised list of synonyms, to its ImageNet class name."""
    from timm.data.imagenet_info import ImageNetInfo

    info = ImageNetInfo()
    aliases = {}
    for wordnet_id, name in zip(info.label_names(), read_imagenet_names(), strict=True):
        aliases[wordnet_id] = name
        aliases[_normalize_name(info.label_name_to_description(wordnet_id))] = name
    return aliases


class ClassNames:
    """Looks up a model's classes by name, index, WordNet id or ImageNet synonym list."""

    def __init__(self, classes: Sequence[str]) -> None:
        self._classes = classes
        self._by_key = {_normalize_name(name): name for name in classes}

    def find_name(self, text: str) -> str | None:
        """Return the name of the class that `text` identifies, or None.

        Names take precedence over indices: "#3" is index 3 even if a class is called "3".
        """
        if text in self._classes:
            return text
        key = _normalize_name(text)
        if key in self._by_key:
            return self._by_key[key]
        index = _parse_index(key)
        if index is not None:
            if key[0] != "#" and str(index) in self._by_key:
                return self._by_key[str(index)]
            return self._classes[index] if 0 <= index < len(self) else None
        if re.fullmatch(r"n\d{8}|.+,.+", key) and key in _load_imagenet_aliases():
            return self._by_key.get(_normalize_name(_load_imagenet_aliases()[key]))
        return None

    def is_name(self, text: str) -> bool:
        """Return whether `text` identifies a class other than by a number."""
        return _parse_index(_normalize_name(text)) is None and self.find_name(text) is not None

    def get_name(self, index: int) -> str:
        return self._classes[index]

    def check_zero_based(self, texts: Collection[str]) -> None:
        """Raise InputError if the indices in `texts` include the class count, but not 0."""
        indices = {_parse_index(_normalize_name(text)) for text in texts}
        if len(self) in indices and 0 not in indices and self.find_name(str(len(self))) is None:
            raise InputError(
                f"The labels seem to count from 1, as they include {len(self)}; subtract 1 from "
                f"each, to get an index from 0 to {len(self) - 1}."
            )

    def __len__(self) -> int:
        return len(self._classes)

    def __getitem__(self, text: str) -> str:
        """Return the name of the class that `text` identifies, or raise InputError."""
        if (name := self.find_name(text)) is not None:
            return name
        if (index := _parse_index(_normalize_name(text))) is not None:
            raise InputError(
                f"There is no class {index}; use a name, or an index from 0 to {len(self) - 1}."
            )
        if re.fullmatch(r"n\d{8}", text):
            raise InputError(
                f"The WordNet id {text} is not a class of the model; "
                "give the model's classes their ids or ImageNet names, or use indices."
            )
        return match_name(text, self._classes, "class")
