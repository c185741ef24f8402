"""Classifiers with an independent sigmoid for each class."""

import csv

import numpy as np
import pytest
import torch
from PIL import Image
from torch import nn

import advdemo
from advdemo.attacks.registry import ATTACKS
from advdemo.tasks.registry import get_task

CLASSES = ["ant", "bee", "cat"]
PROBABILITIES = {"ant": 0.9, "bee": 0.7, "cat": 0.007}
MODEL_INDEPENDENT_METHODS = ("noise", "learned-patch", "learned-noise")
IMAGE = np.full((12, 12, 3), 128, np.uint8)


def create_linear_module(probabilities=PROBABILITIES):
    """Each class reads one channel, and its logit moves by 0.5 for each level of ε."""
    layer = nn.Linear(IMAGE.size, 3)
    layer.weight.data = torch.eye(3).repeat_interleave(144, dim=1) * 0.5 * 255 / 144
    layer.bias.data = torch.tensor([*probabilities.values()]).logit() - 0.5 * 128
    return nn.Sequential(nn.Flatten(), layer)


def load_linear_model(probabilities=PROBABILITIES):
    module = create_linear_module(probabilities).append(nn.Sigmoid())
    return advdemo.load_model(module, classes=CLASSES, input_size=(12, 12))


def test_predict_reports_each_sigmoid():
    prediction = advdemo.predict(IMAGE, load_linear_model()).prediction
    assert prediction.classes == pytest.approx(PROBABILITIES, rel=1e-3)
    assert prediction.caption == "ant, bee"


def test_multi_label_argument_applies_sigmoids_to_logits():
    model = advdemo.load_model(
        create_linear_module(), classes=CLASSES, input_size=(12, 12), multi_label=True
    )
    assert advdemo.predict(IMAGE, model).classes == pytest.approx(PROBABILITIES, rel=1e-3)


@pytest.mark.parametrize(
    ("options", "min_epsilon", "caption", "verdict"),
    [
        ({}, 5, "bee", "no longer sees ant"),
        ({"label": "bee"}, 2, "ant", "no longer sees bee"),
        ({"target": "cat"}, 10, "ant, bee, cat", "now sees cat"),
    ],
)
def test_attack_succeeds_exactly_when_the_class_crosses_one_half(
    options, min_epsilon, caption, verdict
):
    failure, success = (
        advdemo.attack(IMAGE, load_linear_model(), method="fgsm", epsilon=epsilon, **options)
        for epsilon in (min_epsilon - 1, min_epsilon)
    )
    assert (failure.succeeded, success.succeeded) == (False, True)
    assert success.after.caption == caption
    assert verdict in success.verdict and "failed" in failure.verdict


def test_attack_adds_the_top_class_if_none_is_present():
    model = load_linear_model({"ant": 0.1, "bee": 0.3, "cat": 0.007})
    result = advdemo.attack(IMAGE, model, method="fgsm", epsilon=2)
    assert (result.before.caption, result.after.caption) == ("nothing", "bee")
    assert result.succeeded


def test_attack_never_counts_the_initial_prediction_as_success():
    assert not advdemo.attack(IMAGE, load_linear_model(), label="cat").succeeded
    with pytest.raises(advdemo.InputError, match="already sees bee"):
        advdemo.attack(IMAGE, load_linear_model(), target="bee")


def test_custom_attack_receives_binary_logits():
    def run_fgsm(model, image, labels, epsilon, targeted):
        logits = model(image.requires_grad_())
        assert (logits.shape, labels.tolist(), targeted) == ((1, 2), [1], True)
        (gradient,) = torch.autograd.grad(nn.functional.cross_entropy(logits, labels), image)
        return image - epsilon * gradient.sign()

    result = advdemo.attack(IMAGE, load_linear_model(), method=run_fgsm, epsilon=10, target="cat")
    assert result.succeeded


@pytest.mark.slow
def test_every_supported_method_lowers_the_probability_and_its_result_reopens(tmp_path):
    model = load_linear_model()
    for name, spec in ATTACKS.items():
        if spec.supports_task(get_task(model)) and name not in MODEL_INDEPENDENT_METHODS:
            result = advdemo.attack(IMAGE, model, method=name, epsilon=8, tries=30, iterations=10)
            assert result.after.classes["ant"] < result.before.classes["ant"], name
    reopened = advdemo.load_result(result.save(tmp_path / "result"), model)
    assert reopened.verdict == result.verdict


def test_evaluate_counts_a_present_true_class_as_correct(tmp_path):
    for class_name in ("bee", "cat"):
        (tmp_path / "images" / class_name).mkdir(parents=True)
        Image.fromarray(IMAGE).save(tmp_path / "images" / class_name / "image.png")
    model = load_linear_model()
    advdemo.evaluate(tmp_path / "images", tmp_path / "out", model, method="fgsm", epsilon=2)
    with (tmp_path / "out/results.csv").open(encoding="utf-8-sig") as file:
        rows = {
            row["label"]: (row["correct_before"], row["fooled"]) for row in csv.DictReader(file)
        }
    assert rows == {"bee": ("True", "True"), "cat": ("False", "False")}


def test_multi_label_segmenter_module_is_rejected():
    module = nn.Sequential(nn.Conv2d(3, 3, 1), nn.Sigmoid())
    with pytest.raises(advdemo.InputError, match="multi-label segmenter"):
        advdemo.load_model(module, outputs="probabilities")
    assert advdemo.load_model(module, multi_label=False).task == "segmentation"


@pytest.mark.slow
def test_multi_label_smp_directory_is_rejected(tmp_path):
    import segmentation_models_pytorch as smp

    network = smp.Unet("mobilenet_v2", encoder_weights=None, classes=3, activation="sigmoid")
    network.save_pretrained(tmp_path)
    with pytest.raises(advdemo.InputError, match="multi-label segmenter"):
        advdemo.load_model(tmp_path)


def set_output_probabilities(layer):
    layer.weight.data *= 1e-6
    layer.bias.data = torch.tensor([*PROBABILITIES.values()]).logit()


@pytest.mark.slow
def test_transformers_problem_type_selects_sigmoids(tmp_path):
    import transformers

    config = transformers.ResNetConfig(
        depths=[1],
        hidden_sizes=[8],
        id2label=dict(enumerate(CLASSES)),
        problem_type="multi_label_classification",
    )
    network = transformers.ResNetForImageClassification(config)
    set_output_probabilities(network.classifier[1])
    network.save_pretrained(tmp_path)
    transformers.ViTImageProcessor(size={"height": 32, "width": 32}).save_pretrained(tmp_path)
    for model in (tmp_path, advdemo.load_model(network, classes=CLASSES, input_size=(32, 32))):
        assert advdemo.predict(IMAGE, model).classes == pytest.approx(PROBABILITIES, rel=1e-3)


@pytest.mark.slow
def test_timm_problem_type_selects_sigmoids(tmp_path):
    import timm

    network = timm.create_model("test_resnet", num_classes=3)
    set_output_probabilities(network.get_classifier())
    config = {"label_names": CLASSES, "problem_type": "multi_label_classification"}
    timm.models._hub.save_for_hf(network, tmp_path, config, safe_serialization=True)
    assert advdemo.predict(IMAGE, tmp_path).classes == pytest.approx(PROBABILITIES, rel=1e-3)
