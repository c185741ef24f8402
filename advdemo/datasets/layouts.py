"""Where the common data set layouts keep label images and metadata, relative to the images."""

import re
from collections.abc import Collection, Iterator
from pathlib import Path

MASK_SUFFIXES = (".png", ".gif", ".bmp", ".tif", ".tiff")
MASK_MARKERS = ("_L", "_mask")
"""Endings that mark a file beside an image as its label image."""
NESTED_MASK_DIRECTORIES = ("labels", "masks", "annotations")
"""Names of a mask directory inside the image directory."""

_IMAGE_WORD = re.compile(r"(?<![^_-])(images?|imgs?|photos|frames|rgb|inputs?|originals?)(?![^_-])")
_MASK_WORDS = ("masks", "mask", "labels", "label", "annotations", "ann", "gt", "segmentations")
_MASK_DIRECTORY_ENDINGS = ("annot", "_labels", "_masks")
_DATASET_MASK_DIRECTORIES = {
    "leftimg8bit": ("gtfine", "gtcoarse"),
    "leftimg8bit_trainvaltest": ("gtfine_trainvaltest",),
    "jpegimages": ("segmentationclass", "segmentationclassaug", "segmentationclasspng"),
    "701_stillsraw_full": ("labeledapproved_full",),
}
_DATASET_ANNOTATION_DIRECTORIES = {
    "leftimg8bit": r"gt.+|disparity|camera|vehicle",
    "jpegimages": r"segmentation.+|annotations.*|imagesets",
}
_CITYSCAPES_MASK_KINDS = ("labelIds", "labelTrainIds", "color", "instanceIds")
_ANNOTATION_FILE = re.compile(
    r".+_gt(Fine|Coarse)_\w+\.(png|json)"
    r"|ADE_\w+_\d{8}_(seg|parts_\d+)\.png|instance_\d+_ADE_\w+\.png"
    r"|(wnids|words|val_annotations|n\d{8}_boxes)\.txt|LOC_\w+\.(csv|txt)|labels\.csv"
)
_METADATA_FILE = re.compile(r".*\.(txt|csv|json|xml|md|mat|ya?ml)|readme|licen[sc]e", re.IGNORECASE)


def list_mask_directory_names(image_directory_name: str) -> list[str]:
    """Return the lowercase names that an image directory's mask directory may have, best first."""
    name = image_directory_name.lower()
    names = [*_DATASET_MASK_DIRECTORIES.get(name, ())]
    names += [name + ending for ending in _MASK_DIRECTORY_ENDINGS]
    if _IMAGE_WORD.search(name):
        names += [_IMAGE_WORD.sub(word, name) for word in _MASK_WORDS]
    return names


def select_annotation_directories(image_directory_name: str, names: Collection[str]) -> list[str]:
    """Return the lowercase sibling `names` that hold an image directory's annotations."""
    selected = [name for name in list_mask_directory_names(image_directory_name) if name in names]
    if pattern := _DATASET_ANNOTATION_DIRECTORIES.get(image_directory_name.lower()):
        selected += [name for name in names if re.fullmatch(pattern, name)]
    return selected


def find_dataset_table(directory: Path) -> Path | None:
    """Return ImageNet's or Tiny ImageNet's validation label table for `directory`, if it exists."""
    names = ("LOC_val_solution.csv", "val_annotations.txt", "val/val_annotations.txt")
    paths = [directory / name for name in names]
    if directory.name == "images":
        paths.append(directory.parent / "val_annotations.txt")
    return next(filter(Path.is_file, paths), None)


def is_annotation_file(path: Path) -> bool:
    """Return whether the name is that of a Cityscapes, ADE20K or ImageNet annotation."""
    return bool(_ANNOTATION_FILE.fullmatch(path.name))


def is_metadata_file(path: Path) -> bool:
    """Return whether the name is that of a data set's list, table or documentation."""
    return bool(_METADATA_FILE.fullmatch(path.name))


def iterate_mask_stems(image_stem: Path) -> Iterator[Path]:
    """Yield the suffixless paths that an image's mask may have in a mask directory, best first.

    `image_stem` is the image's suffixless path, relative to the image directory.
    """
    for marker in (*MASK_MARKERS, ""):
        yield image_stem.with_name(image_stem.name + marker)
    if image_stem.name.endswith("_leftImg8bit"):
        for quality in ("gtFine", "gtCoarse"):
            stem = str(image_stem).replace("leftImg8bit", quality)
            yield from (Path(f"{stem}_{kind}") for kind in _CITYSCAPES_MASK_KINDS)
