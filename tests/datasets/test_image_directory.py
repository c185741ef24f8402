"""Which files of a directory an evaluation attacks, and with which labels."""

import shutil
from pathlib import Path

import pytest

from advdemo.datasets.image_directory import find_images
from tests.support.paths import SAVED


@pytest.fixture(autouse=True)
def change_to_tmp_path(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def create_files(names):
    for path in map(Path, names.split()):
        path.parent.mkdir(parents=True, exist_ok=True)
        path.touch()


def find_masks(labels=None, directory="in"):
    images = find_images(Path(directory), labels and Path(labels))
    return {
        image.name: image.mask_path and image.mask_path.relative_to(Path.cwd()).as_posix()
        for image in images
    }


def test_find_images_skips_only_advdemo_output():
    create_files(
        "in/a.png in/plots.png in/new/b.png in/old/c.png in/old/progress.sqlite in/old/plots.png"
    )
    create_files("in/sent/results.csv in/sent/summary.csv in/sent/plots.png")
    shutil.copytree(SAVED / "format-1", "in/result")
    create_files("in/result/d.png")
    assert [*find_masks()] == [
        "a.png",
        "new/b.png",
        "old/c.png",
        "plots.png",
        "result/d.png",
    ]


def test_find_images_excludes_unused_masks():
    create_files(
        "in/a.png in/a_L.png in/labels/a.png in/b.jpg in/b_L.png in/alone_L.png truth/b.png"
    )
    assert find_masks() == {"a.png": "in/labels/a.png", "b.jpg": "in/b_L.png", "alone_L.png": None}
    assert find_masks("truth") == {
        "a.png": "in/a_L.png",
        "b.jpg": "truth/b.png",
        "alone_L.png": None,
    }
    assert find_masks("in") == {"a.png": "in/a_L.png", "b.jpg": "in/b_L.png", "alone_L.png": None}


def test_find_images_pairs_masks_in_subdirectories():
    create_files(
        "in/val/a.png in/valannot/a.png in/day/b.jpg in/day/labels/b_L.png in/cannot/c.png"
    )
    create_files("in/left_L.jpg in/labels/left_L.png")
    assert find_masks() == {
        "val/a.png": "in/valannot/a.png",
        "day/b.jpg": "in/day/labels/b_L.png",
        "cannot/c.png": None,
        "left_L.jpg": "in/labels/left_L.png",
    }


def test_find_images_visits_linked_directories_once():
    create_files("in/real/a.png elsewhere/b.png truth/linked/b.png outside.png")
    links = {
        "linked": "../elsewhere",
        "labels": "../truth",
        "alias": "real",
        "loop": ".",
        "up": "..",
    }
    for name, target in links.items():
        Path("in", name).symlink_to(target)
    assert find_masks() == {"linked/b.png": "in/labels/linked/b.png", "real/a.png": None}
    assert find_masks("truth") == {"linked/b.png": "truth/linked/b.png", "real/a.png": None}


def test_find_images_lists_unreadable_directory(monkeypatch):
    create_files("in/a.png in/locked/b.png")
    iterdir = Path.iterdir

    def deny_locked(directory):
        if directory.name == "locked":
            raise PermissionError
        return iterdir(directory)

    monkeypatch.setattr(Path, "iterdir", deny_locked)
    assert [*find_masks()] == ["a.png", "locked"]


@pytest.mark.parametrize(
    ("image", "mask", "other_files"),
    [
        (
            "leftImg8bit/val/bonn/b_1_leftImg8bit.png",
            "gtFine/val/bonn/b_1_gtFine_labelIds.png",
            "gtFine/val/bonn/b_1_gtFine_color.png gtFine/val/bonn/b_1_gtFine_polygons.json README",
        ),
        (
            "leftImg8bit_trainvaltest/leftImg8bit/val/bonn/b_1_leftImg8bit.png",
            "gtFine_trainvaltest/gtFine/val/bonn/b_1_gtFine_labelTrainIds.png",
            "leftImg8bit_trainvaltest/license.txt",
        ),
        (
            "VOC2012/JPEGImages/a.jpg",
            "VOC2012/SegmentationClass/a.png",
            "VOC2012/SegmentationObject/a.png VOC2012/Annotations/a.xml VOC2012/ImageSets/val.txt",
        ),
        ("701_StillsRaw_full/a.png", "LabeledApproved_full/a_L.png", "label_colors.txt"),
        ("test/a.jpg", "testannot/a.png", "test.txt"),
        ("train/a.png", "train_labels/a_L.png", "class_dict.csv"),
        ("images/a.jpg", "masks/a.png", ""),
        ("Images/a.jpg", "labels/a.png", ""),
        ("train/a.jpg", "train_masks/a_mask.gif", ""),
        ("img_dir/val/a.jpg", "ann_dir/val/a.png", ""),
        ("images/validation/a.jpg", "annotations/validation/a.png", "objectInfo150.txt"),
        ("a.jpg", "masks/a.png", "wnids.txt words.txt n01443537_boxes.txt"),
        ("a.jpg", "a_mask.png", "ADE_val_00000001_seg.png"),
    ],
)
def test_find_images_reads_dataset_layout(image, mask, other_files):
    create_files(" ".join(f"in/{name}" for name in [image, mask, *other_files.split()]))
    assert find_masks() == {image: f"in/{mask}"}


@pytest.mark.parametrize(
    ("directory", "labels"),
    [
        ("in/leftImg8bit", None),
        ("in/leftImg8bit/val", None),
        ("in/leftImg8bit/val/bonn", None),
        ("in/leftImg8bit/val", "in/gtFine/val"),
        ("in", "in/gtFine"),
    ],
)
def test_find_images_pairs_masks_from_part_of_dataset(directory, labels):
    mask = "in/gtFine/val/bonn/b_gtFine_labelIds.png"
    create_files(f"in/leftImg8bit/val/bonn/b_leftImg8bit.png {mask}")
    assert [*find_masks(labels, directory).values()] == [mask]


def test_find_images_keeps_class_directories_named_like_mask_directories():
    names = ["masks/1.png", "ski/1.png", "ski_mask/1.png"]
    create_files(" ".join(f"in/{name}" for name in names))
    assert find_masks() == dict.fromkeys(names)
