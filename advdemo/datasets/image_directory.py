"""List the images in a directory tree, and pair each with its label image."""

import contextlib
import hashlib
from collections import defaultdict, deque
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cache, cached_property
from pathlib import Path

from advdemo.datasets import layouts
from advdemo.errors import InputError, format_value
from advdemo.imaging.io import read_file
from advdemo.outputs.directory import list_managed_files

_SYSTEM_FILE_NAMES = ("thumbs.db", "desktop.ini", "__macosx")
# As from leftImg8bit/val/frankfurt up to leftImg8bit.
_MAX_ANCESTOR_COUNT = 2


@dataclass(frozen=True)
class ImageEntry:
    name: str
    """The POSIX path relative to the listed directory."""
    path: Path
    mask_path: Path | None
    """The label image."""
    true_class: str | None = None

    @cached_property
    def version(self) -> str:
        """A hash of the image file, the label file and `true_class`."""
        digest = hashlib.sha256((self.true_class or "").encode())
        for file in filter(None, (self.path, self.mask_path)):
            with contextlib.suppress(InputError):
                digest.update(read_file(file))
        return digest.hexdigest()


def _is_hidden(path: Path) -> bool:
    """Return True for a dotfile or an operating system's file, such as Thumbs.db."""
    return path.name.startswith(".") or path.name.lower() in _SYSTEM_FILE_NAMES


def list_files(root: Path) -> list[Path]:
    """Return the sorted files under `root`, except hidden ones and advdemo's output.

    Symbolic links are followed, but no directory is visited twice, nor any above `root`.
    An unreadable directory is listed as a file, so that reading it reports the error.
    """
    if not root.is_dir():
        raise InputError(f"{format_value(str(root))} is not a directory; check the path.")
    files = []
    queue = deque([root])
    visited = set(root.resolve().parents)
    managed_files: set[Path] = set()
    while queue:
        directory = queue.popleft()
        if directory.resolve() in visited:
            continue
        visited.add(directory.resolve())
        try:
            managed_files |= list_managed_files(directory)
            for path in sorted(directory.iterdir()):
                if _is_hidden(path) or path in managed_files:
                    continue
                if path.is_dir() and path.is_symlink():
                    # Links go last, so that a directory reached both ways keeps its real name.
                    queue.append(path)
                elif path.is_dir():
                    queue.appendleft(path)
                elif path.is_file() or not path.exists():
                    files.append(path)
        except OSError:
            files.append(directory)
    return sorted(files)


def get_relative_name(root: Path, file: Path) -> str:
    """Return the POSIX path of `file` relative to `root`, with undecodable bytes escaped."""
    return file.relative_to(root).as_posix().encode(errors="backslashreplace").decode()


def check_output_directory(image_directory: Path, output_directory: Path) -> None:
    """Raise InputError if the two are the same directory."""
    if output_directory.resolve() == image_directory.resolve():
        raise InputError(
            f"The output path {format_value(str(output_directory))} is the image directory; "
            "pass another output path."
        )


def _index_masks(files: Iterable[Path], directory: Path) -> dict[Path, Path]:
    """Return the files of a lossless format by suffixless relative path. PNG takes precedence."""
    masks = (file for file in files if file.suffix.lower() in layouts.MASK_SUFFIXES)
    png_last = sorted(masks, key=lambda file: file.suffix.lower() == ".png")
    return {file.relative_to(directory).with_suffix(""): file for file in png_last}


def _find_sibling_mask_directories(image_directory: Path) -> list[Path]:
    """Return the siblings of `image_directory` that are named like its masks, best first."""
    try:
        siblings = {path.name.lower(): path for path in image_directory.parent.iterdir()}
    except OSError:
        return []
    names = layouts.list_mask_directory_names(image_directory.name)
    return [siblings[name] for name in names if name in siblings and siblings[name].is_dir()]


class _DirectoryTree:
    """The files under `root`, and which of their directories hold annotations, judged by name."""

    def __init__(self, root: Path, files: list[Path]) -> None:
        self.mask_directories: dict[Path, list[Path]] = defaultdict(list)
        """By image directory."""
        self.annotation_directories: set[Path] = set()
        self.is_dataset = False

        self._files_by_directory: dict[Path, list[Path]] = defaultdict(list)
        for file in files:
            self._files_by_directory[file.parent].append(file)
        self.subdirectories = {
            directory
            for parent in self._files_by_directory
            for directory in (parent, *parent.parents)
            if root in directory.parents
        }
        children: dict[Path, dict[str, Path]] = defaultdict(dict)
        for directory in sorted(self.subdirectories):
            children[directory.parent][directory.name.lower()] = directory
        for parent, siblings in children.items():
            self._pair_siblings(siblings)
            self._pair_nested(parent, siblings)

    def _pair_siblings(self, siblings: dict[str, Path]) -> None:
        """Record which `siblings` (by lowercase name) hold the masks or annotations of another."""
        for name, directory in siblings.items():
            annotation_names = layouts.select_annotation_directories(name, siblings)
            self.annotation_directories.update(siblings[name] for name in annotation_names)
            self.is_dataset |= bool(annotation_names)
            mask_names = layouts.list_mask_directory_names(name)
            self.mask_directories[directory] += [siblings[n] for n in mask_names if n in siblings]

    def _pair_nested(self, parent: Path, children: dict[str, Path]) -> None:
        """Record which `children` (by lowercase name) hold the masks of the images in `parent`."""
        has_images = not all(map(layouts.is_metadata_file, self._files_by_directory[parent]))
        for name in layouts.NESTED_MASK_DIRECTORIES:
            # With no images beside it, "masks" may be one of several class directories.
            if name in children and (has_images or name != "masks"):
                self.mask_directories[parent].append(children[name])
                self.annotation_directories.add(children[name])


def find_images(directory: Path, mask_directory: Path | None = None) -> list[ImageEntry]:
    """Return the images under `directory`, each with its label image if it has one.

    Masks come from `mask_directory`, or else from where the data set's layout keeps them.
    Every file that is not an annotation counts as an image, since its suffix may be wrong.
    Raises InputError if there are no images, or if none has a mask in `mask_directory`.
    """
    root = directory.resolve()
    files = list_files(root if root.is_dir() else directory)
    tree = _DirectoryTree(root, files)
    excluded = tree.annotation_directories
    mask_directories = tree.mask_directories
    if mask_directory:
        mask_directory = mask_directory.resolve()
        excluded |= {path for path in tree.subdirectories if path.resolve() == mask_directory}
        # It mirrors either `directory`, or an image directory that the layout has identified.
        paired = [root, *(path for path, masks in mask_directories.items() if masks)]
        mask_directories = {path: [mask_directory] for path in paired if mask_directory != root}
    else:
        mask_directories[root] += _find_sibling_mask_directories(directory.absolute())
        for ancestor in (root, *root.parents[:_MAX_ANCESTOR_COUNT]):
            mirrors = _find_sibling_mask_directories(ancestor)
            mask_directories[root] += [mirror / root.relative_to(ancestor) for mirror in mirrors]

    @cache
    def index_mask_directory(path: Path) -> dict[Path, Path]:
        return _index_masks(list_files(path), path) if path.is_dir() else {}

    def find_mask(file: Path) -> Path | None:
        """Return the image's mask in a mask directory of its nearest ancestor that has one."""
        for parent in file.parents:
            for masks in map(index_mask_directory, mask_directories.get(parent, ())):
                for stem in layouts.iterate_mask_stems(file.relative_to(parent).with_suffix("")):
                    if stem in masks:
                        return masks[stem]
        return None

    files = [
        file
        for file in files
        if excluded.isdisjoint(file.parents)
        and not layouts.is_annotation_file(file)
        and not (tree.is_dataset and layouts.is_metadata_file(file))
    ]
    adjacent_masks = _pair_adjacent_masks(files)
    mask_files = {mask for masks in adjacent_masks.values() for mask in masks}
    images = [
        ImageEntry(
            name=get_relative_name(root, file),
            path=file,
            mask_path=find_mask(file) or next(iter(adjacent_masks[file]), None),
        )
        for file in files
        if file not in mask_files
    ]
    if not images:
        raise InputError(f"{format_value(root.name)} contains no images; pass another directory.")
    if mask_directory and not any(image.mask_path for image in images):
        raise InputError(
            f"No label image in {format_value(str(mask_directory))} matches an image; "
            "name each NAME.png or NAME_L.png."
        )
    return images


def _pair_adjacent_masks(files: list[Path]) -> dict[Path, list[Path]]:
    """Return, for each file, the masks beside it: NAME_L.png or NAME_mask.png."""
    masks = {
        (file.parent, file.stem): file
        for file in files
        if file.suffix.lower() in layouts.MASK_SUFFIXES
    }
    return {
        file: [
            masks[key]
            for marker in layouts.MASK_MARKERS
            if (key := (file.parent, file.stem + marker)) in masks
        ]
        for file in files
    }
