"""Saved models whose configs need special preprocessing or sizes."""

import json

import numpy as np
import pytest
import torch
from PIL import Image

import advdemo
from advdemo.datasets.label_images import UNDEFINED
from advdemo.web.downloads import DOWNLOADS
from tests.support.paths import COFFEE

# Importing smp or transformers takes seconds.
pytestmark = pytest.mark.slow


@pytest.mark.parametrize("key", ["do_reduce_labels", "reduce_labels"])
def test_reduced_labels_start_at_one_and_round_trip(key, street, tmp_path):
    import transformers

    config = transformers.SegformerConfig(num_labels=3, depths=[1] * 4)
    transformers.SegformerForSemanticSegmentation(config).save_pretrained(tmp_path)
    processor_options = {"image_processor_type": "SegformerImageProcessor", "size": 64, key: True}
    (tmp_path / "preprocessor_config.json").write_text(json.dumps(processor_options))
    model, labels = advdemo.load_model(tmp_path), np.resize(np.uint8([0, 1, 2, 3, 255]), (64, 64))
    result = advdemo.attack(street[:64, :64], model, labels=Image.fromarray(labels), iterations=1)
    assert result.sample.ground_truth[0, :5].tolist() == [UNDEFINED, 0, 1, 2, UNDEFINED]
    result.save(tmp_path / "result")
    assert DOWNLOADS["labels.png"](result) == (tmp_path / "result/labels.png").read_bytes()
    reopened = advdemo.load_result(tmp_path / "result", model)
    assert np.array_equal(reopened.sample.ground_truth, result.sample.ground_truth)
    with pytest.raises(advdemo.InputError, match="use 1 to 3 for classes, and 0 or 255"):
        advdemo.predict(street[:64, :64], model, labels=Image.new("L", (64, 64), 4))


@pytest.mark.parametrize(
    "processor_options",
    [{}, {"include_top": False}, {"rescale_offset": True, "rescale_factor": 1 / 127.5}],
)
def test_efficientnet_input_matches_its_processor(processor_options, tmp_path):
    import transformers

    config_options = {"width_coefficient": 0.1, "depth_coefficient": 0.1, "hidden_dim": 128}
    network = transformers.EfficientNetForImageClassification(
        transformers.EfficientNetConfig(**config_options)
    )
    network.save_pretrained(tmp_path)
    processor = transformers.EfficientNetImageProcessor(
        size={"height": 64, "width": 64}, image_std=[0.47, 0.4, 0.3], **processor_options
    )
    processor.save_pretrained(tmp_path)
    model, network_inputs = advdemo.load_model(tmp_path), []
    model.network.register_forward_pre_hook(lambda _, images: network_inputs.append(images[0]))
    advdemo.predict(COFFEE, model)
    expected = processor(Image.open(COFFEE), return_tensors="pt")["pixel_values"]
    torch.testing.assert_close(network_inputs[0], expected, atol=1e-4, rtol=1e-4)


SWIN = {"encoder_name": "tu-swin_tiny_patch4_window7_224", "embed_dim": 24, "depths": [1] * 4}
VIT = {"encoder_name": "tu-vit_tiny_patch16_224"}


@pytest.mark.parametrize(
    ("architecture", "arguments", "size"),
    [
        ("UPerNet", SWIN, (224, 224)),
        ("UPerNet", {**SWIN, "img_size": [64, 128]}, (128, 64)),
        ("DPT", VIT, (224, 224)),
        ("DPT", {**VIT, "dynamic_img_size": True}, (70, 50)),
    ],
)
def test_smp_model_gets_size_that_its_encoder_accepts(architecture, arguments, size, tmp_path):
    import segmentation_models_pytorch as smp

    decoder_options = (
        {"decoder_fusion_channels": 16} if architecture == "DPT" else {"decoder_channels": 16}
    )
    network = getattr(smp, architecture)(
        encoder_weights=None, classes=2, **arguments, **decoder_options
    )
    network.save_pretrained(tmp_path)
    image = Image.open(COFFEE).resize((70, 50))
    result = advdemo.attack(image, tmp_path, iterations=1, epsilon=1, loss="cross-entropy")
    assert result.sample.size == size
    assert result.history[-1].loss < result.history[0].loss


@pytest.mark.parametrize("has_rgb_config", [False, True])
def test_one_channel_timm_directory_matches_timm(has_rgb_config, tmp_path):
    import timm

    network = timm.create_model("test_resnet", in_chans=1, num_classes=3).eval()
    timm.models._hub.save_for_hf(
        network, tmp_path, model_args={"in_chans": 1}, safe_serialization=True
    )
    config = json.loads((tmp_path / "config.json").read_text())
    channel_count = 3 if has_rgb_config else 1
    config["pretrained_cfg"] |= {
        "input_size": [channel_count, 32, 32],
        "mean": [0.4] * channel_count,
        "std": [0.2] * channel_count,
    }
    (tmp_path / "config.json").write_text(json.dumps(config))
    result = advdemo.attack(COFFEE, tmp_path, iterations=1, epsilon=1)
    assert result.adversarial.shape == (32, 32, 3)
    expected = network((torch.tensor(result.original[None, None, ..., 0]) / 255 - 0.4) / 0.2)
    torch.testing.assert_close(result.sample.logits.flatten(1), expected)
    assert result.history[-1].loss < result.history[0].loss


def test_rf_detr_matches_transformers_at_its_trained_size(tmp_path):
    import transformers

    backbone = transformers.RfDetrDinov2Config(
        hidden_size=24, num_hidden_layers=2, num_attention_heads=2, out_features=["stage2"]
    )
    config = transformers.RfDetrConfig(
        backbone_config=backbone, num_queries=10, decoder_layers=1, group_detr=1, num_labels=3
    )
    network = transformers.RfDetrForObjectDetection(config).eval()
    network.save_pretrained(tmp_path)
    processor = transformers.RfDetrImageProcessor(size={"height": 112, "width": 112})
    processor.save_pretrained(tmp_path)
    sample = advdemo.predict(COFFEE, tmp_path)
    assert sample.size == (112, 112)
    output = network(**processor(Image.fromarray(sample.original), return_tensors="pt"))
    expected = torch.cat([output.logits, output.pred_boxes], dim=-1)
    torch.testing.assert_close(sample.logits, expected, atol=1e-3, rtol=1e-3)
