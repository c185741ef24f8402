"""One contract for every registered model and for every loader."""

import gc
import json
import os
import socket
import subprocess
import sys
import threading
import time
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import segmentation_models_pytorch as smp
import timm
import torch
import torchvision
import transformers
from cachetools import LRUCache
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image
from safetensors.torch import save_file

import advdemo
from advdemo.cli import main
from advdemo.core.tensors import to_levels
from advdemo.datasets.label_images import UNDEFINED, read_labels
from advdemo.models import devices, factory
from advdemo.models.acceleration import engine
from advdemo.models.factory import get_cached_model
from advdemo.models.loaders import hub
from advdemo.models.registry import MODELS
from advdemo.paths import ASSETS
from tests.support.paths import CAT, COFFEE

HUB_IDS = ["timm/resnet18.a1_in1k", "microsoft/resnet-50", "google/vit-base-patch16-224"]
DIRECTORY_NAMES = ["timm", "smp", "smp-binary", "segformer", "mobilevit"]
ALL_MODELS = [*MODELS, *HUB_IDS[1:], *DIRECTORY_NAMES, "module"]
MOCKED_HUB_ID = "timm/tf_mobilenetv3_small_075.in1k"
pytestmark = pytest.mark.slow


def calibrate_batch_norms(network):
    """Fit the batch norms' statistics, so that random weights give a non-degenerate output."""
    for layer in network.modules():
        if isinstance(layer, torch.nn.BatchNorm2d):
            layer.momentum = None
    with torch.no_grad():
        network.train()(torch.randn(4, 3, 64, 64))
    return network.eval()


@pytest.fixture(scope="module")
def models_directory(tmp_path_factory):
    """A directory of real architectures with random weights, saved by their libraries."""
    torch.manual_seed(0)
    root = tmp_path_factory.mktemp("models")
    (root / "torch/hub/checkpoints").mkdir(parents=True)
    for entry in (MODELS["everyday-lraspp"], MODELS["everyday-deeplab"]):
        extra = {"aux_loss": True} if "deeplab" in entry.weights else {}
        network = torchvision.models.get_model(entry.weights, weights_backbone=None, **extra)
        url = torchvision.models.get_model_weights(entry.weights).DEFAULT.url
        file = root / "torch/hub/checkpoints" / url.split("/")[-1]
        torch.save(calibrate_batch_norms(network).state_dict(), file)
    network = calibrate_batch_norms(timm.create_model(MOCKED_HUB_ID.removeprefix("timm/")))
    save_file(network.state_dict(), root / "075.safetensors")

    network = calibrate_batch_norms(timm.create_model("resnet10t", num_classes=3))
    names = {"label_names": ["<b>ant</b>", "bee", "Bee"]}
    timm.models._hub.save_for_hf(network, root / "timm", names, safe_serialization=True)
    for name, count, activation in (("smp", 4, "softmax2d"), ("smp-binary", 1, "sigmoid")):
        network = smp.Unet(
            "mobilenet_v2", encoder_weights=None, classes=count, activation=activation
        )
        calibrate_batch_norms(network).save_pretrained(root / name)
    config = transformers.SegformerConfig(id2label=dict(enumerate(["wall", "sky", "cat"])))
    transformers.SegformerForSemanticSegmentation(config).save_pretrained(root / "segformer")
    size = {"height": 128, "width": 160}
    transformers.SegformerImageProcessor(size=size).save_pretrained(root / "segformer")
    network = transformers.MobileViTForImageClassification(
        transformers.MobileViTConfig(num_labels=5)
    )
    calibrate_batch_norms(network).save_pretrained(root / "mobilevit")
    transformers.MobileViTImageProcessor().save_pretrained(root / "mobilevit")

    fetch = hub.fetch_file
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("TORCH_HOME", str(root / "torch"))
        patch.setenv("ADVDEMO_CACHE", str(root / "cache"))
        patch.setattr(
            hub,
            "fetch_file",
            lambda *args: root / "075.safetensors" if MOCKED_HUB_ID in args else fetch(*args),
        )
        yield root
    factory.clear_model_cache()


def build_custom_module():
    torch.manual_seed(0)
    layers = torch.nn.Conv2d(3, 8, 3, 2), torch.nn.BatchNorm2d(8), torch.nn.Conv2d(8, 3, 1)
    return torch.nn.Sequential(*layers)


@pytest.fixture(scope="module", params=ALL_MODELS)
def model(request, models_directory):
    if request.param == "module":
        return advdemo.load_model(build_custom_module(), classes=["a", "b", "c"])
    return advdemo.load_model(
        models_directory / request.param if request.param in DIRECTORY_NAMES else request.param
    )


def test_model_supports_prediction_acceleration_and_attack(model, street, monkeypatch):
    monkeypatch.setattr(devices, "has_fast_bfloat16", lambda: False)
    size = 96 if model.stride else None
    sample = advdemo.predict(street, model, size=size)
    count = len(model.classes)
    shapes = {
        "classification": (count, 1, 1),
        "segmentation": (count, *sample.original.shape[:2]),
        "detection": (100, count + 4),
    }
    assert sample.logits.shape == (1, *shapes[model.task])
    assert not any(layer.training for layer in model.modules())
    assert {(weight.dtype, weight.requires_grad) for weight in model.parameters()} == {
        (torch.float32, False)
    }
    assert len({name.casefold() for name in model.classes}) == len(model.colours)

    image = to_levels(sample.original).requires_grad_()
    optimised = engine.select_engine(model, queries=999)
    logit_std = sample.logits.std()
    assert torch.allclose(optimised.query(image.detach()), sample.logits, atol=5e-3 * logit_std)
    gradients = [
        torch.autograd.grad(logits[:, 1].sum(), image)[0].flatten().double()
        for logits in (optimised.forward(image), model(image / 255))
    ]
    assert torch.cosine_similarity(*gradients, dim=0, eps=0) > 0.99

    result = advdemo.attack(street, model, size=size, iterations=1, epsilon=1)
    assert result.history[-1].loss < result.history[0].loss
    reloaded = advdemo.predict(result.adversarial, model, size=size)
    assert np.array_equal(reloaded.original, result.adversarial)
    assert np.array_equal(reloaded.prediction.labels, result.after.labels)


@settings(max_examples=12)
@given(width=st.integers(1, 1400), height=st.integers(1, 1400))
def test_prepare_is_idempotent(model, width, height):
    prepared = model.prepare(Image.open(COFFEE).resize((width, height), 0))
    assert max(prepared.size) <= 960
    assert np.array_equal(model.prepare(prepared), prepared)


def to_network_input(model, image):
    return (to_levels(np.array(model.prepare(image))) / 255 - model.mean) / model.std


@pytest.mark.parametrize("name", [name for name in MODELS if "timm" in MODELS[name].weights])
def test_timm_preprocessing_matches_library(name, models_directory):
    model, image = advdemo.load_model(name), Image.open(COFFEE)
    config = timm.get_pretrained_cfg(MODELS[name].weights.removeprefix("timm/")).to_dict()
    expected = timm.data.create_transform(**timm.data.resolve_data_config({}, config))(image)
    torch.testing.assert_close(to_network_input(model, image)[0], expected)
    if MODELS[name].weights != MOCKED_HUB_ID:
        assert next(iter(advdemo.predict(image, model).classes)) == "espresso"


@pytest.mark.parametrize("name", ["everyday-lraspp", "everyday-deeplab"])
def test_torchvision_preprocessing_and_palette_match_library(name, models_directory):
    model, image = advdemo.load_model(name), Image.open(CAT)
    transforms = torchvision.models.get_model_weights(MODELS[name].weights).DEFAULT.transforms()
    for oriented in (image, image.rotate(90, expand=True)):
        torch.testing.assert_close(to_network_input(model, oriented)[0], transforms(oriented))
    colours = dict(zip(model.classes, model.label_colours, strict=True))
    assert (colours["person"], colours["cat"]) == ((192, 128, 128), (64, 0, 0))
    labels = np.array([[(0, 0, 0), (64, 0, 0), (224, 224, 192)]], np.uint8)
    assert read_labels(labels, model, (3, 1), (3, 1)).tolist() == [[0, 8, UNDEFINED]]


@pytest.mark.parametrize("name", [*HUB_IDS[1:], "segformer", "mobilevit"])
def test_transformers_logits_match_library(name, models_directory):
    source, image = models_directory / name if name in DIRECTORY_NAMES else name, Image.open(COFFEE)
    sample = advdemo.predict(image, advdemo.load_model(source))
    pixels = transformers.AutoImageProcessor.from_pretrained(source)(image, return_tensors="pt")
    expected = sample.model.network.network(**pixels).logits
    if name == "segformer":
        expected = torch.nn.functional.interpolate(expected, (128, 160), mode="bilinear")
    assert (sample.logits.flatten() - expected.flatten()).abs().mean() < 0.02 * expected.std()
    assert name in DIRECTORY_NAMES or next(iter(sample.classes)) == "espresso"


def test_timm_hub_id_matches_registered_model():
    from advdemo.models.loaders.pretrained import load_pretrained

    pretrained = load_pretrained(HUB_IDS[0]).eval()
    registered = get_cached_model(HUB_IDS[0])
    assert registered.name == "resnet18"
    assert advdemo.predict(CAT, pretrained).classes == advdemo.predict(CAT, registered).classes


def test_load_model_reads_class_names_from_directory(models_directory):
    names = [advdemo.load_model(models_directory / name).classes for name in DIRECTORY_NAMES[:4]]
    assert names[0] == ["<b>ant</b>", "bee (1)", "Bee (2)"]
    assert names[2:] == [["background", "object"], ["wall", "sky", "cat"]]


def test_smp_normalisation_comes_from_albumentations_config(models_directory, tmp_path):
    for file in (models_directory / "smp").iterdir():
        (tmp_path / file.name).symlink_to(file)
    step = {"__class_fullname__": "Normalize", "mean": [51] * 3, "std": [102] * 3}
    pipeline = {"transform": {"transforms": [{**step, "max_pixel_value": 1.0}]}}
    (tmp_path / "albumentations_config_eval.json").write_text(json.dumps(pipeline))
    model = advdemo.load_model(tmp_path)
    assert (model.mean[0].item(), model.std[0].item()) == pytest.approx((0.2, 0.4))


def test_cli_attacks_and_replays_with_model_directory(models_directory, street_file, tmp_path):
    arguments = ["--model", str(models_directory / "smp"), "--iterations", "1", "--size", "70"]
    assert main(["attack", str(street_file), *arguments, "--out", str(tmp_path / "a")]) == 0
    assert main(["replay", str(tmp_path / "a"), "--out", str(tmp_path / "b")]) == 0
    first, second = (Image.open(tmp_path / name / "adversarial.png") for name in "ab")
    assert first.size == (61, 70)
    assert np.array_equal(first, second)


def test_attack_accepts_module_without_modifying_it(street):
    module = build_custom_module()
    result = advdemo.attack(street, module, classes=["a", "b", "c"], method="precise", epsilon=32)
    assert result.metrics["changed"] > 0.3
    assert module.training
    assert module[1].num_batches_tracked == 0
    with pytest.raises(advdemo.InputError, match="has 3 classes"):
        advdemo.attack(street, module, classes=["a"])
    flat = torch.nn.Sequential(torch.nn.Flatten(), torch.nn.Linear(3 * 8 * 8, 2))
    assert advdemo.attack(street[:8, :8], flat, classes=["a", "b"], epsilon=99, alpha=20).succeeded
    with pytest.raises(advdemo.InputError, match="input_size"):
        advdemo.attack(street, flat, classes=["a", "b"])
    sized = advdemo.load_model(flat, classes=["a", "b"], input_size=(8, 8))
    assert advdemo.predict(street, sized).size == (8, 8)


@pytest.mark.parametrize("name", ["timm", "smp", "segformer"])
def test_load_model_never_loads_pickles(name, models_directory, tmp_path):
    for file in (models_directory / name).glob("*.json"):
        (tmp_path / file.name).write_bytes(file.read_bytes())
    torch.save({}, tmp_path / "pytorch_model.bin")
    with pytest.raises(advdemo.InputError, match="pickled weights are never loaded"):
        advdemo.load_model(tmp_path)


def test_load_model_never_runs_remote_code(models_directory, tmp_path):
    for file in (models_directory / "segformer").iterdir():
        (tmp_path / file.name).write_bytes(file.read_bytes())
    config = json.loads((tmp_path / "config.json").read_text())
    auto_map = {"AutoConfig": "custom.Config", "AutoModelForSemanticSegmentation": "custom.Model"}
    (tmp_path / "config.json").write_text(
        json.dumps(config | {"model_type": "custom", "auto_map": auto_map})
    )
    (tmp_path / "custom.py").write_text(f"open({str(tmp_path / 'ran')!r}, 'w')")
    with pytest.raises(advdemo.InputError, match="Could not load"):
        advdemo.load_model(tmp_path)
    assert not (tmp_path / "ran").exists()


def test_model_cache_evicts_least_recently_used(monkeypatch, street):
    monkeypatch.setattr(factory, "_cache", LRUCache(50, factory._estimate_cache_megabytes))
    advdemo.attack(street, "camvid-mobile", iterations=4)
    first = weakref.ref(get_cached_model("camvid-mobile"))
    for name in ("camvid-mobile-robust", "mobilenetv3"):
        get_cached_model(name)
    gc.collect()
    assert first() is None
    assert factory._cache.currsize <= 50


@pytest.mark.parametrize(
    ("name", "megabytes"), [("deeplab", 30), ("mobile", 4), ("mobile-robust", 4)]
)
def test_bundled_weights_are_within_size_limit(name, megabytes):
    assert (ASSETS / f"weights/camvid-{name}.safetensors").stat().st_size <= megabytes * 1e6


def test_download_command_reports_network_failure_per_model(tmp_path):
    with socket.socket() as unused_socket:
        unused_socket.bind(("127.0.0.1", 0))
        closed_url = f"http://127.0.0.1:{unused_socket.getsockname()[1]}"
        environment = {
            **os.environ,
            "HF_ENDPOINT": closed_url,
            "https_proxy": closed_url,
            "no_proxy": "",
        }
        environment |= {"HF_HUB_CACHE": str(tmp_path), "TORCH_HOME": str(tmp_path)}
        names = ["mobilenetv3", "everyday-lraspp", "camvid-deeplab"]
        command = [sys.executable, "-m", "advdemo", "download", *names]
        process = subprocess.run(command, env=environment, capture_output=True, text=True)
    lines = process.stdout.splitlines()
    assert "Could not download mobilenetv3 from huggingface.co" in lines[0]
    assert "Could not download everyday-lraspp from download.pytorch.org" in lines[1]
    assert lines[2] == "camvid-deeplab: ready"
    assert (process.returncode, process.stderr.count("\n")) == (2, 1)


def test_concurrent_callers_share_one_failed_load(monkeypatch):
    attempts, barrier = [], threading.Barrier(8)

    def fail_to_load(name):
        attempts.append(name)
        time.sleep(1)
        raise advdemo.InputError("Could not download")

    def request_model(_):
        barrier.wait()
        with pytest.raises(advdemo.InputError, match="Could not download"):
            get_cached_model("owner/model")

    monkeypatch.setattr(factory, "load_model", fail_to_load)
    with ThreadPoolExecutor(8) as pool:
        list(pool.map(request_model, range(8)))
    assert len(attempts) == 1


def test_rispp_fools_mobilenetv3_on_imagenet(imagenet):
    outcomes = [
        advdemo.attack(image, "mobilenetv3", method="rispp").metrics["fooled"]
        for image in sorted(imagenet.glob("*.jpg"))
        if advdemo.predict(image, "mobilenetv3").prediction.labels == int(image.name[:3])
    ]
    assert len(outcomes) >= 10
    assert np.mean(outcomes) >= 0.9
