"""How well-known data sets encode classes in label images, and how those map to a model's."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache, partial
from pathlib import Path

from advdemo.errors import InputError
from advdemo.models import camvid
from advdemo.models.palettes import Colour, get_voc_colour

UNDEFINED = 255
VOC_BORDER_COLOUR = (224, 224, 192)
CAMVID, VOC, ADE20K = "camvid", "voc", "ade20k"
CITYSCAPES_IDS, CITYSCAPES_TRAIN_IDS = "cityscapes-ids", "cityscapes-train-ids"

_PATH_PATTERNS = {
    CITYSCAPES_IDS: r"_gt(Fine|Coarse)_(labelIds|instanceIds|color)\.png$",
    CITYSCAPES_TRAIN_IDS: r"_gt(Fine|Coarse)_labelTrainIds\.png$",
    # Other data sets copy these layouts, so the file name must be the original's too.
    VOC: r"/SegmentationClass\w*/20(0[7-9]|1[0-2])_\d{6}\.png$|/VOC2007/Segm\w*/00\d{4}\.png$",
    CAMVID: r"(annot/(0001TP|0006R0|0016E5|Seq05VD)_f?\d+|/(0001TP|0006R0|0016E5|Seq05VD)_f?\d+_L)"
    r"\.png$",
    ADE20K: r"/annotations/\w+/ADE_(train|val)_\d{8}\.png$",
}
_VOC_CLASSES = (
    "background,aeroplane,bicycle,bird,boat,bottle,bus,car,cat,chair,cow,dining table,dog,horse,"
    "motorbike,person,potted plant,sheep,sofa,train,tv monitor"
)
_SYNONYMS = {
    "pavement": "sidewalk",
    "pedestrian": "person",
    "columnpole": "pole",
    "airplane": "aeroplane",
    "motorcycle": "motorbike",
    "couch": "sofa",
    "tv": "tvmonitor",
}
# These follow how CamVid merges its 32 classes into 11.
_CITYSCAPES_TO_CAMVID = {
    "wall": "Building",
    "traffic light": "SignSymbol",
    "traffic sign": "SignSymbol",
    "vegetation": "Tree",
    "terrain": "Tree",
    "truck": "Car",
    "bus": "Car",
    "train": "Car",
    "rider": "Bicyclist",
    "motorcycle": "Bicyclist",
    "bicycle": "Bicyclist",
}
_VOID_NAMES = {"void", "unlabeled", "unlabelled", "ignore", "undefined"}
_PLACEHOLDER_NAME = re.compile(r"(class|label)?\d+")


class ClassMismatchError(InputError):
    """A data set's labels cannot be expressed in a model's classes."""


@dataclass(frozen=True)
class LabelScheme:
    title: str
    class_names: Sequence[str]
    class_by_value: dict[int, int]
    """From a pixel value to an index into `class_names`, or to UNDEFINED."""
    value_by_colour: dict[Colour, int]
    raw_class_counts: tuple[int, ...] = ()
    """The class counts of models that have a class for each pixel value, void ones included."""


def _build_cityscapes_scheme(uses_train_ids: bool) -> LabelScheme:
    from torchvision.datasets import Cityscapes

    labels = [label for label in Cityscapes.classes if label.id >= 0]
    names = [label.name for label in labels if label.train_id != UNDEFINED]
    if uses_train_ids:
        return LabelScheme("Cityscapes", names, _build_identity_mapping(len(names)), {})
    # An evaluated class goes last, as "pole" shares its colour with the void "polegroup".
    labels.sort(key=lambda label: label.train_id != UNDEFINED)
    class_by_value = {label.id: label.train_id for label in labels}
    value_by_colour = {label.color: label.id for label in labels}
    return LabelScheme(
        "Cityscapes", names, class_by_value, value_by_colour, raw_class_counts=(34, 35)
    )


def _build_identity_mapping(class_count: int) -> dict[int, int]:
    """Map each class index to itself, and the value `class_count` to UNDEFINED."""
    return {index: index for index in range(class_count)} | {class_count: UNDEFINED}


def _build_voc_scheme() -> LabelScheme:
    names = _VOC_CLASSES.split(",")
    return LabelScheme("Pascal VOC", names, _build_identity_mapping(21), build_voc_palette(21))


def _build_camvid_scheme() -> LabelScheme:
    colours = {(0, 0, 0): len(camvid.CLASSES)}
    for index, name in enumerate(camvid.CLASSES):
        colours |= dict.fromkeys((*camvid.LABEL_COLOURS[name], camvid.COLOURS[name]), index)
    return LabelScheme(
        "CamVid", camvid.CLASSES, _build_identity_mapping(11), colours, raw_class_counts=(12,)
    )


def _build_ade20k_scheme() -> LabelScheme:
    class_by_value = {0: UNDEFINED} | {index + 1: index for index in range(150)}
    return LabelScheme("ADE20K", [""] * 150, class_by_value, {}, raw_class_counts=(151,))


_SCHEME_BUILDERS: dict[str, Callable[[], LabelScheme]] = {
    CITYSCAPES_IDS: partial(_build_cityscapes_scheme, uses_train_ids=False),
    CITYSCAPES_TRAIN_IDS: partial(_build_cityscapes_scheme, uses_train_ids=True),
    VOC: _build_voc_scheme,
    CAMVID: _build_camvid_scheme,
    ADE20K: _build_ade20k_scheme,
}


@cache
def get_scheme(name: str) -> LabelScheme:
    return _SCHEME_BUILDERS[name]()


def build_voc_palette(class_count: int) -> dict[Colour, int]:
    """Return the class index of each of Pascal VOC's first `class_count` colours."""
    return {get_voc_colour(index): index for index in range(class_count)} | {
        VOC_BORDER_COLOUR: UNDEFINED
    }


def identify_scheme(path: Path) -> str | None:
    """Return the name of the data set scheme that a label image's path matches, or None."""
    text = path.absolute().as_posix()
    if path.absolute().parent.name == "SegmentationObject":
        raise InputError("SegmentationObject numbers objects, not classes; use SegmentationClass.")
    return next((name for name, regex in _PATH_PATTERNS.items() if re.search(regex, text)), None)


def _normalize_class_name(name: str) -> str:
    """Return `name` in lower case without punctuation or spaces, with synonyms unified."""
    key = re.sub(r"[\W_]", "", name).casefold()
    return _SYNONYMS.get(key, key)


def map_scheme(scheme_name: str, model_classes: Sequence[str]) -> dict[int, int]:
    """Return the model's class index, or UNDEFINED, for each pixel value of a scheme.

    Classes are matched by name if the data set labels every class of the model. Its other classes
    become the model's background, or UNDEFINED. A model with placeholder names is matched by
    index if it has as many classes. Raises ClassMismatchError otherwise.
    """
    scheme = get_scheme(scheme_name)
    keys = [_normalize_class_name(name) for name in model_classes]
    index_by_key = {key: index for index, key in enumerate(keys)}
    merged_names = _CITYSCAPES_TO_CAMVID if "signsymbol" in keys else {}
    matches: dict[int, int] = {}
    for index, name in enumerate(scheme.class_names):
        for candidate in (name, merged_names.get(name, name)):
            if (key := _normalize_class_name(candidate)) in index_by_key:
                matches.setdefault(index, index_by_key[key])
    has_no_names = not any(scheme.class_names) or all(map(_PLACEHOLDER_NAME.fullmatch, keys))
    is_related = has_no_names or 2 * len(matches) > len(scheme.class_names)
    required = {i for i, key in enumerate(keys) if key not in {"background", *_VOID_NAMES}}
    is_same_order = all(index == match for index, match in matches.items())

    if matches and required <= set(matches.values()):
        default = index_by_key.get("background", UNDEFINED)
        targets = [matches.get(index, default) for index in range(len(scheme.class_names))]
    elif is_related and is_same_order and len(keys) == len(scheme.class_names):
        targets = list(range(len(keys)))
    elif is_related and len(keys) in scheme.raw_class_counts:
        return {value: value for value in scheme.class_by_value} | {UNDEFINED: UNDEFINED}
    else:
        raise ClassMismatchError(
            f"The labels are {scheme.title}'s, whose {len(scheme.class_names)} classes do not "
            f"match the model's {len(keys)}; use a {scheme.title} model, or leave the labels out."
        )
    return {UNDEFINED: UNDEFINED} | {
        value: UNDEFINED if index == UNDEFINED else targets[index]
        for value, index in scheme.class_by_value.items()
    }
