"""Loading an image as a Sample: decoding, resizing and the clean prediction."""

import numpy as np

from advdemo.core.sample import PreprocessedImage, Sample
from advdemo.datasets.label_images import LabelSource
from advdemo.errors import InputError
from advdemo.imaging.io import ImageSource, open_upright, to_srgb
from advdemo.models.model import Model
from advdemo.tasks.registry import get_task


def check_size(model: Model, size: int | None) -> None:
    """Raise InputError if `size` is set for a model with a fixed input size."""
    if size and model.stride is None:
        raise InputError(f"{model.name} works at one size only; leave size out.")


def preprocess_image(
    image: ImageSource, model: Model, labels: LabelSource | None = None, size: int | None = None
) -> PreprocessedImage:
    """Decode `image` and any `labels`, and resize them for `model`, without running it.

    `size` is the longer side in pixels; None selects the model's default working size.
    """
    check_size(model, size)
    upright = open_upright(image)
    srgb = to_srgb(upright)
    resized = model.prepare_at_size(srgb, size) if size else model.prepare(srgb)
    ground_truth = None
    if labels is not None:
        ground_truth = get_task(model).read_labels(labels, model, upright.size, resized.size)
    return PreprocessedImage(np.array(resized), upright.size, ground_truth)


def predict_sample(image: PreprocessedImage, model: Model) -> Sample:
    """Run `model` on `image`, and return the image with its clean prediction."""
    return Sample.from_image(image, model, get_task(model))


def load_sample(
    image: ImageSource, model: Model, labels: LabelSource | None = None, size: int | None = None
) -> Sample:
    """Decode and resize `image` as `preprocess_image` does, then run `model` on it."""
    return predict_sample(preprocess_image(image, model, labels, size), model)
