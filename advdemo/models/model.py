"""The one shape that every model takes: RGB in [0, 1] to a map of logits."""

from collections.abc import Callable, Sequence
from functools import partial

import torch
from PIL import Image
from torch import Tensor, nn

from advdemo.errors import InputError
from advdemo.imaging.resize import shrink_image
from advdemo.models.palettes import Colour, build_legend_colours, get_fallback_colour

CLASSIFICATION, SEGMENTATION, DETECTION = "classification", "segmentation", "detection"
MULTI_LABEL = "multi-label"
IMAGENET_MEAN = (0.485, 0.456, 0.406)
IMAGENET_STD = (0.229, 0.224, 0.225)
# Label images, and the page, hold a class in one byte, with one value left for undefined.
MOST_SEGMENTER_CLASSES = 255


def _in_grey(resize: Callable[[Image.Image], Image.Image], photo: Image.Image) -> Image.Image:
    return resize(photo).convert("L").convert("RGB")


class Model(nn.Module):
    """A network with its normalisation, class names and working size.

    `task` is a key of `advdemo.tasks.TASKS`, and `channels` is 1 if the network sees only grey.
    `colours` are the legend's. A label image may be in those, or in `label_colours`.
    `prepare` brings a photo to the working size, and must leave a prepared photo as it is.
    `stride` is the grid of a segmenter that takes any size; None if it takes only its own.
    `multiple` divides both sides of every working size.
    `first_label` is the index that label images give the first class.
    """

    mean: Tensor
    std: Tensor
    is_shared = False
    """True for the cached instance that `shared_model` loads by name, which no caller modifies."""

    def __init__(
        self,
        network: nn.Module,
        classes: Sequence[str],
        *,
        name: str = "custom",
        task: str = SEGMENTATION,
        channels: int = 3,
        colours: Sequence[Colour] = (),
        label_colours: Sequence[Colour] = (),
        mean: Sequence[float] = IMAGENET_MEAN,
        std: Sequence[float] = IMAGENET_STD,
        prepare: Callable[[Image.Image], Image.Image] = shrink_image,
        stride: int | None = 32,
        multiple: int = 1,
        first_label: int = 0,
    ) -> None:
        super().__init__()
        if task == SEGMENTATION and len(classes) > MOST_SEGMENTER_CLASSES:
            raise InputError(
                f"{name} has {len(classes)} classes; "
                f"choose a segmenter with at most {MOST_SEGMENTER_CLASSES}."
            )
        self.network = network
        self.classes = list(classes)
        self.name = name
        self.task, self.channels = task, channels
        self.colours = list(colours or build_legend_colours(classes))
        self.label_colours = list(
            label_colours or colours or map(get_fallback_colour, range(len(classes)))
        )
        self.prepare = prepare if channels == 3 else partial(_in_grey, prepare)
        self.multiple, self.first_label = multiple, first_label
        self.stride = None if task in (CLASSIFICATION, MULTI_LABEL) else stride
        self.layout = torch.contiguous_format
        self.register_buffer("mean", torch.tensor(mean, dtype=torch.float32).view(-1, 1, 1))
        self.register_buffer("std", torch.tensor(std, dtype=torch.float32).view(-1, 1, 1))

    def prepare_at(self, photo: Image.Image, longest: int) -> Image.Image:
        """In place of `prepare`, at a size that the user chose."""
        resize = partial(shrink_image, longest=longest, multiple=self.multiple)
        return resize(photo) if self.channels == 3 else _in_grey(resize, photo)

    def flat(self) -> "FlatClassifier":
        """This classifier, giving N×C logits, as attack libraries expect."""
        if self.task not in (CLASSIFICATION, MULTI_LABEL):
            raise InputError(
                f"{self.name} is no classifier, so its output cannot be N×C; call it as it is."
            )
        return FlatClassifier(self).train(self.training)

    def use_channels_last(self) -> None:
        self.layout = torch.channels_last
        self.to(memory_format=self.layout)  # type: ignore[call-overload]

    def forward(self, images: Tensor) -> Tensor:
        if images.shape[1] > self.channels:
            images = images.mean(dim=1, keepdim=True)
        # Kernels round differently by layout; one layout gives every caller the same prediction.
        normalised = ((images - self.mean) / self.std).contiguous(memory_format=self.layout)
        logits: Tensor = self.network(normalised)
        return logits[:, :, None, None] if logits.ndim == 2 else logits


class FlatClassifier(nn.Module):
    def __init__(self, model: Model) -> None:
        super().__init__()
        self.model, self.classes = model, model.classes

    def forward(self, images: Tensor) -> Tensor:
        logits: Tensor = self.model(images)
        return logits.flatten(1)
