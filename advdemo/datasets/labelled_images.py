"""Load a directory's images with their ground truth: label images or true classes."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import replace
from pathlib import Path, PurePosixPath

from advdemo.datasets.image_directory import ImageEntry, check_output_directory, find_images
from advdemo.datasets.label_csv import read_label_csv
from advdemo.datasets.label_schemes import ClassMismatchError, identify_scheme, map_scheme
from advdemo.datasets.layouts import find_dataset_table, is_metadata_file
from advdemo.errors import InputError, format_value
from advdemo.models.class_names import ClassNames
from advdemo.models.model import Model


def _drop_incompatible_masks(
    images: list[ImageEntry], model: Model, is_explicit: bool
) -> tuple[list[ImageEntry], list[str]]:
    """Return `images` without the masks of data sets whose classes are not the model's, and notes.

    Raises ClassMismatchError instead if the user asked for these masks (`is_explicit`).
    """
    schemes = [identify_scheme(image.mask_path) if image.mask_path else None for image in images]
    notes = {}
    for scheme_name in sorted(set(filter(None, schemes))):
        try:
            map_scheme(scheme_name, model.classes)
        except ClassMismatchError as error:
            if is_explicit:
                raise
            notes[scheme_name] = f"No mIoU is measured. {error}"
    images = [
        replace(image, mask_path=None) if scheme in notes else image
        for image, scheme in zip(images, schemes, strict=True)
    ]
    return images, list(notes.values())


def _find_directory_classes(
    image_names: list[str], classes: ClassNames
) -> tuple[dict[str, str], list[str]]:
    """Return each image's class by its outermost directory that names one, and notes.

    No image gets a class unless at least half of the directories and of the images have one.
    """
    directories = {name: PurePosixPath(name).parent for name in image_names if "/" in name}
    if not directories:
        return {}, []
    class_by_directory = {
        directory: next(filter(None, map(classes.find_name, directory.parts)), None)
        for directory in set(directories.values())
    }
    unknown = sorted(str(path) for path, name in class_by_directory.items() if not name)
    if 2 * len(directories) < len(image_names):
        note = "No accuracy is measured, as most images are outside the class directories."
        return {}, [] if unknown else [note]
    if 2 * len(unknown) > len(class_by_directory):
        return {}, [
            f"No accuracy is measured, as the directory {format_value(unknown[0])} is not a class "
            f"of the model, such as {format_value(classes.get_name(0))}; "
            "rename the directories, or pass labels."
        ]
    try:
        classes.check_zero_based({part for path in class_by_directory for part in path.parts})
    except InputError as error:
        raise InputError(f"Cannot read the directory names as classes. {error}") from None
    return {
        name: true_class
        for name, directory in directories.items()
        if (true_class := class_by_directory[directory])
    }, []


def _assign_true_classes(
    images: list[ImageEntry], directory: Path, classes: ClassNames, table: Path | None
) -> tuple[list[ImageEntry], list[str]]:
    """Return the images of `directory` with `true_class` set, and notes on unusable labels.

    The classes come from `table`, else from labels.csv, else from a data set's table and the
    class directories. Tables and a data set's metadata are dropped from `images`.
    """
    if not table and (directory / "labels.csv").is_file():
        table = directory / "labels.csv"
    notes: list[str] = []
    if table:
        images = [image for image in images if image.path.resolve() != table.resolve()]
        true_classes = read_label_csv(table, [image.name for image in images], classes)
    elif dataset_table := find_dataset_table(directory.resolve()):
        images = [image for image in images if not is_metadata_file(image.path)]
        true_classes = read_label_csv(dataset_table, [image.name for image in images], classes)
        unlisted_names = [image.name for image in images if image.name not in true_classes]
        true_classes |= _find_directory_classes(unlisted_names, classes)[0]
    else:
        true_classes, notes = _find_directory_classes([image.name for image in images], classes)
    return [replace(image, true_class=true_classes.get(image.name)) for image in images], notes


def load_labelled_images(
    directory: Path,
    model: Model,
    labels: Path | None,
    *,
    output_directory: Path,
    uses_masks: bool,
    uses_classes: bool,
    fixed_class: str | None,
) -> tuple[list[ImageEntry], list[str]]:
    """Return the images under `directory` with their ground truth, and notes on unused labels.

    `labels` is a directory of label images, a table of classes, "none", or None to detect the
    layout. `uses_masks` and `uses_classes` say which ground truth the model's task reads.
    `fixed_class` is a true class that the caller gives to every image.
    """
    check_output_directory(directory, output_directory)
    if labels and str(labels) == "none" and not labels.exists():
        return [replace(image, mask_path=None) for image in find_images(directory)], []
    table = labels if labels and uses_classes and not labels.is_dir() else None
    if table and fixed_class:
        raise InputError("Both label and labels give the true class; pass only one of them.")
    images = find_images(directory, None if table else labels)
    if uses_masks:
        return _drop_incompatible_masks(images, model, is_explicit=labels is not None)
    if uses_classes and not fixed_class:
        return _assign_true_classes(images, directory, ClassNames(model.classes), table)
    return images, []


def describe_label_offset(
    class_pairs: Iterable[tuple[str, str]], class_names: Sequence[str]
) -> str | None:
    """Return a warning if (true, predicted) class names suggest that the labels count from 1.

    That is when most predictions are the class before the true one, and at most a tenth are right.
    """
    indices = {name: index for index, name in enumerate(class_names)}
    offsets = Counter(indices[true] - indices[predicted] for true, predicted in class_pairs)
    image_count = offsets.total()
    if 2 * offsets[1] <= image_count or 10 * offsets[0] > image_count:
        return None
    return (
        f"The labels seem to count from 1: {offsets[1] / image_count:.0%} of the clean predictions "
        "are the class before the true one. Class indices count from 0; subtract 1 from each."
    )
