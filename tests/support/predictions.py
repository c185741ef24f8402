"""Predictions computed without the runner, to check its results independently."""

import functools

import numpy as np
import torch
from PIL import Image

import advdemo

_load_model = functools.cache(advdemo.load_model)


def predict_labels(pixels, model="camvid-deeplab"):
    """Return the H×W labels of `pixels`, by calling the model directly."""
    batch = torch.tensor(np.asarray(pixels)).permute(2, 0, 1)[None].float() / 255
    return _load_model(model)(batch).argmax(1)[0].numpy()


def measure_erasure(original, adversarial, name):
    """Return the `hidden` and `preserved` fractions of class `name` under camvid-deeplab."""
    before, after = predict_labels(original), predict_labels(adversarial)
    is_class = before == _load_model("camvid-deeplab").classes.index(name)
    return (after != before)[is_class].mean(), (after == before)[~is_class].mean()


def build_linear_model(weights, bias, **settings):
    """Return a classifier whose logits are `weights · image + bias`, on pixels in [0, 1]."""
    layer = torch.nn.Linear(weights[0].numel(), len(weights))
    layer.load_state_dict({"weight": weights.flatten(1), "bias": torch.as_tensor(bias).float()})
    network = torch.nn.Sequential(torch.nn.Flatten(), layer)
    names = [f"class {index}" for index in range(len(weights))]
    model = advdemo.Model(
        network, names, task="classification", mean=[0] * 3, std=[1] * 3, **settings
    )
    return model.eval().requires_grad_(False)


@functools.cache
def _load_detr():
    import transformers

    name = "facebook/detr-resnet-50"
    processor = transformers.AutoImageProcessor.from_pretrained(name, do_resize=False)
    return processor, transformers.AutoModelForObjectDetection.from_pretrained(name)


def detect_with_transformers(pixels, threshold):
    """Return DETR's (name, confidence, corners) rows, using only transformers."""
    processor, network = _load_detr()
    image = Image.fromarray(np.asarray(pixels))
    with torch.no_grad():
        output = network(**processor(image, return_tensors="pt"))
    (result,) = processor.post_process_object_detection(output, threshold, [image.size[::-1]])
    names = [network.config.id2label[label] for label in result["labels"].tolist()]
    return list(zip(names, result["scores"].tolist(), result["boxes"].tolist(), strict=True))
