"""The registry of models that can be loaded by name."""

from collections.abc import Hashable, Mapping
from dataclasses import dataclass

CAMVID_LABEL_SPACE, VOC_LABEL_SPACE, IMAGENET_LABEL_SPACE = (
    "Street scenes",
    "Everyday photos",
    "Photo labels",
)
COCO_LABEL_SPACE = "People and things"


@dataclass(frozen=True)
class ModelEntry:
    label_space: str
    """The display name of a set of classes. Models that share it have the same classes."""
    network: str
    """The architecture's display name."""
    summary: str
    loader: str
    """`module:function` in `loaders`, called with the model's name and `weights`."""
    weights: str
    """A bundled file name, a hub id or a torchvision architecture."""
    licence: str

    @property
    def title(self) -> str:
        return f"{self.label_space} ({self.network})"


def _build_camvid_entry(network: str, loader: str, file_name: str) -> ModelEntry:
    """Return the registry entry of a CamVid segmenter whose weights ship with the package."""
    return ModelEntry(
        label_space=CAMVID_LABEL_SPACE,
        network=network,
        summary="segmenter, CamVid's 11 classes, bundled",
        loader=f"bundled:{loader}",
        weights=file_name,
        licence="non-commercial",
    )


def _build_voc_entry(network: str, megabytes: int, architecture: str) -> ModelEntry:
    """Return the registry entry of a torchvision segmenter with Pascal VOC's classes."""
    return ModelEntry(
        label_space=VOC_LABEL_SPACE,
        network=network,
        summary=f"segmenter, Pascal VOC's 21 classes, {megabytes} MB downloaded once",
        loader="from_torchvision:load_registered",
        weights=architecture,
        licence="BSD-3-Clause",
    )


def _build_imagenet_entry(
    network: str, megabytes: int, repository: str, loader: str = "from_timm:load_registered"
) -> ModelEntry:
    """Return the registry entry of an ImageNet classifier with weights in a timm repository."""
    return ModelEntry(
        label_space=IMAGENET_LABEL_SPACE,
        network=network,
        summary=f"classifier, ImageNet's 1,000 classes, {megabytes} MB downloaded once",
        loader=loader,
        weights=repository,
        licence="Apache-2.0",
    )


DEFAULT_MODEL = "camvid-deeplab"
MODELS = {
    DEFAULT_MODEL: _build_camvid_entry("DeepLab", "load_deeplab", "camvid-deeplab.safetensors"),
    "camvid-mobile": _build_camvid_entry("quick", "load_mobile", "camvid-mobile.safetensors"),
    "camvid-mobile-robust": _build_camvid_entry(
        "robust", "load_mobile", "camvid-mobile-robust.safetensors"
    ),
    "detr": ModelEntry(
        label_space=COCO_LABEL_SPACE,
        network="DETR",
        summary="detector, COCO's 80 classes, 167 MB downloaded once",
        loader="from_transformers:load_registered",
        weights="facebook/detr-resnet-50",
        licence="Apache-2.0",
    ),
    "everyday-lraspp": _build_voc_entry("LR-ASPP", 13, "lraspp_mobilenet_v3_large"),
    "everyday-deeplab": _build_voc_entry("DeepLabV3", 42, "deeplabv3_mobilenet_v3_large"),
    "mobilenetv3": _build_imagenet_entry(
        "MobileNetV3", 10, "timm/mobilenetv3_small_100.lamb_in1k", "bundled:load_mobilenet"
    ),
    "resnet18": _build_imagenet_entry("ResNet-18", 47, "timm/resnet18.a1_in1k"),
    "resnet50": _build_imagenet_entry("ResNet-50", 102, "timm/resnet50.a1_in1k"),
    "vit": _build_imagenet_entry(
        "vision transformer", 88, "timm/vit_small_patch16_224.augreg_in21k_ft_in1k"
    ),
    "mobilenetv3-075": _build_imagenet_entry(
        "MobileNetV3 0.75", 8, "timm/tf_mobilenetv3_small_075.in1k"
    ),
}


LABEL_SPACES = {name: entry.label_space for name, entry in MODELS.items()}


def get_short_title(name: str) -> str:
    """Return a registered model's architecture name for display, or else `name`."""
    return MODELS[name].network if name in MODELS else name


def find_transfer_models(
    name: str, label_spaces: Mapping[str, Hashable] = LABEL_SPACES
) -> list[str]:
    """Return the other models in `name`'s label space, to which an attack might transfer."""
    return [
        other
        for other in label_spaces
        if other != name and label_spaces[other] == label_spaces.get(name)
    ]
