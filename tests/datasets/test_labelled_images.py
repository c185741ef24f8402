"""`evaluate`, `learn` and `apply` on the roots of data sets."""

import numpy as np
import pytest
import torch
from PIL import Image
from torch import nn

import advdemo
from advdemo.models import camvid
from advdemo.models.class_names import read_imagenet_names
from advdemo.models.palettes import get_voc_colour
from tests.support.result_tables import read_rows

SIZE = 32


class ConstantNetwork(nn.Module):
    """Predicts `class_index` for every image, or for every pixel."""

    def __init__(self, class_count, class_index, is_segmenter):
        super().__init__()
        self.logits = nn.Parameter(3 * torch.eye(class_count)[class_index].view(1, -1, 1, 1))
        self.is_segmenter = is_segmenter

    def forward(self, images):
        logits = self.logits * (1 + 0.01 * images.mean(1, keepdim=True))
        return logits if self.is_segmenter else logits.mean((2, 3))


def build_model(classes, predicted_class, task="segmentation"):
    network = ConstantNetwork(len(classes), classes.index(predicted_class), task == "segmentation")
    return advdemo.Model(network, classes, task=task).eval()


@pytest.fixture
def root(tmp_path):
    return tmp_path / "data"


@pytest.fixture
def write_image(root):
    def write(name, left=100, right=None):
        """Write an image whose left quarter has the value `left`, and the rest `right`."""
        pixels = np.full((SIZE, SIZE, *np.shape(left)), left if right is None else right, np.uint8)
        pixels[:, : SIZE // 4] = left
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(pixels).save(root / name)

    return write


@pytest.fixture
def evaluate(root, tmp_path):
    def run_evaluation(model, **options):
        evaluation = advdemo.evaluate(root, tmp_path / "out", model, method="noise", **options)
        return evaluation, read_rows(tmp_path / "out/results.csv")

    return run_evaluation


@pytest.fixture
def cityscapes(root, write_image):
    for index in range(2):
        write_image(f"leftImg8bit/val/bonn/bonn_{index}_leftImg8bit.png", 100 + index)
        write_image(f"gtFine/val/bonn/bonn_{index}_gtFine_labelIds.png", 8, 7)
        write_image(f"gtFine/val/bonn/bonn_{index}_gtFine_color.png", (244, 35, 232))
        (root / f"gtFine/val/bonn/bonn_{index}_gtFine_polygons.json").write_text("{}")
    (root / "README").write_text("Cityscapes")


def test_evaluate_takes_255_as_object(write_image, evaluate):
    write_image("a.png")
    write_image("labels/a.png", 255, 0)
    _, (row,) = evaluate(build_model(["background", "object"], "background"))
    assert float(row["miou_before"]) == 0.375


def test_evaluate_reads_voc_root_with_custom_model(write_image, evaluate):
    write_image("VOC2012/JPEGImages/2007_000032.jpg")
    write_image(
        "VOC2012/SegmentationClass/2007_000032.png", get_voc_colour(255), get_voc_colour(15)
    )
    write_image("VOC2012/SegmentationObject/2007_000032.png", get_voc_colour(1))
    _, (row,) = evaluate(build_model([f"class {index}" for index in range(21)], "class 15"))
    assert float(row["miou_before"]) == 1


@pytest.mark.usefixtures("cityscapes")
def test_evaluate_maps_cityscapes_root_to_camvid_classes(evaluate):
    _, rows = evaluate(build_model(camvid.CLASSES, "Road"))
    assert [float(row["miou_before"]) for row in rows] == [0.375, 0.375]


@pytest.mark.usefixtures("cityscapes")
def test_evaluate_names_cause_when_dataset_classes_differ(root, evaluate):
    model = build_model([f"class {index}" for index in range(21)], "class 7")
    evaluation, rows = evaluate(model)
    assert [(row["status"], row["miou_before"]) for row in rows] == [("ok", "")] * 2
    assert "No mIoU is measured. The labels are Cityscapes's" in repr(evaluation)
    with pytest.raises(advdemo.InputError, match="19 classes do not match the model's 21"):
        evaluate(model, labels=root / "gtFine")


@pytest.mark.usefixtures("cityscapes")
def test_learn_and_apply_skip_masks(root, tmp_path):
    model = build_model(camvid.CLASSES, "Road")
    learned = advdemo.learn(root, model, method="universal", iterations=1)
    result = advdemo.apply(learned, root, model, out=tmp_path)
    assert (result.written, result.unreadable) == (2, 0)


def test_evaluate_reads_tiny_imagenet_root(root, write_image, evaluate):
    write_image("train/n02510455/images/n02510455_0.JPEG")
    write_image("val/images/val_0.JPEG")
    (root / "val/val_annotations.txt").write_text("val_0.JPEG\tn01443537\t0\t3\t4\t6\n")
    for name in ("wnids.txt", "words.txt", "train/n02510455/n02510455_boxes.txt"):
        (root / name).write_text("n02510455")
    _, rows = evaluate(build_model(read_imagenet_names(), "goldfish", "classification"))
    assert [row["label"] for row in rows] == ["giant panda", "goldfish"]


def test_evaluate_reports_unknown_class_directories(write_image, evaluate):
    write_image("cats/a.png")
    write_image("dogs/b.png")
    evaluation, _ = evaluate(build_model(["cat", "dog"], "cat", "classification"))
    assert "No accuracy is measured, as the directory 'cats' is not a class" in repr(evaluation)


def test_evaluate_rejects_class_directories_that_count_from_one(write_image, evaluate):
    write_image("1/a.png")
    write_image("2/b.png")
    with pytest.raises(advdemo.InputError, match="count from 1"):
        evaluate(build_model(["cat", "dog"], "cat", "classification"))


@pytest.mark.parametrize(("label", "has_hint"), [(1, False), (2, True), (3, False)])
def test_evaluate_hints_at_labels_that_count_from_one(root, write_image, evaluate, label, has_hint):
    write_image("a.png")
    (root / "labels.csv").write_text(f"a.png,{label}")
    evaluation, _ = evaluate(build_model(["ant", "bee", "cat", "dog"], "bee", "classification"))
    assert ("count from 1" in repr(evaluation)) == has_hint
