"""Training configurations of the bundled CamVid models."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field

import timm
import torch
from torch import nn

from advdemo.models import camvid
from advdemo.models.architectures import segmenters
from advdemo.models.architectures.segmenters import DeepLab
from advdemo.models.factory import load_model
from training.data import CropConfig
from training.muon import Muon

Optimizers = list[torch.optim.Optimizer]
# The last steps use large crops with class frequencies close to the data set's.
FINAL_CROPS = CropConfig(batch_size=4, size=(384, 352), rare_class_probability=0.25)


@dataclass(frozen=True)
class TrainingConfig:
    build_network: Callable[[], nn.Module]
    build_optimizers: Callable[[nn.Module], Optimizers]
    step_count: int
    crops: CropConfig
    final_crops: CropConfig = FINAL_CROPS
    epsilon_schedule: Mapping[float, int] = field(default_factory=dict)
    """Maps a fraction of the steps to the epsilon used from then on. Empty for clean training."""
    initial_weight_fraction: float = 0
    """Interpolates the exported weights towards the initial ones (Wortsman et al. 2022)."""
    temperature: float = 2
    """Divides the exported logits, which changes no label. Without it the softmax saturates,
    and BIM's default loss has almost no gradient inside an object."""


def _build_deeplab() -> nn.Module:
    network = DeepLab(len(camvid.CLASSES))
    pretrained = timm.create_model("resnet18.a1_in1k", pretrained=True, num_classes=0)
    network.encoder.load_state_dict(pretrained.state_dict())
    # The stem is frozen: its filters transfer as they are, and their gradients are expensive.
    network.encoder.conv1.requires_grad_(False)
    network.encoder.bn1.requires_grad_(False)
    return network


def _build_mobile() -> nn.Module:
    network = segmenters.MobileSegmenter(len(camvid.CLASSES))
    pretrained = timm.create_model("mobilenetv3_small_100.lamb_in1k", pretrained=True)
    weights = pretrained.state_dict()
    network.encoder.load_state_dict({name: weights[name] for name in network.encoder.state_dict()})
    return network


def _load_trained_mobile() -> nn.Module:
    return load_model("camvid-mobile").network.requires_grad_()


def _build_optimizers(
    network: nn.Module,
    uses_muon: Callable[[str, nn.Parameter], bool],
    encoder_learning_rate: float,
    adamw_learning_rate: float,
) -> Optimizers:
    """Return Muon for the convolutions that `uses_muon` accepts, and AdamW for other weights."""
    encoder_weights, decoder_weights, adamw_weights = [], [], []
    for name, weight in network.named_parameters():
        if not weight.requires_grad:
            continue
        if weight.ndim < 4 or name.startswith("head") or not uses_muon(name, weight):
            adamw_weights.append(weight)
        elif name.startswith("encoder"):
            encoder_weights.append(weight)
        else:
            decoder_weights.append(weight)
    groups = [
        {"params": encoder_weights, "lr": encoder_learning_rate, "weight_decay": 0.02},
        {"params": decoder_weights, "lr": 1e-3, "weight_decay": 0.3},
    ]
    return [
        Muon(groups),
        torch.optim.AdamW(adamw_weights, lr=adamw_learning_rate, weight_decay=0.01, fused=True),
    ]


def _build_deeplab_optimizers(network: nn.Module) -> Optimizers:
    """Use Muon except on `layer4`, where it would cost a third of a step."""
    # These pretrained weights are ten times the size of new ones, hence the high rates.
    return _build_optimizers(
        network, lambda name, _: not name.startswith("encoder.layer4"), 1.5e-3, 3e-3
    )


def _build_mobile_optimizers(network: nn.Module) -> Optimizers:
    """Use Muon except on depthwise and squeeze-and-excitation convolutions."""
    return _build_optimizers(
        network, lambda name, weight: weight.shape[1] > 1 and ".se." not in name, 7e-4, 1.5e-3
    )


CONFIGS = {
    "camvid-deeplab": TrainingConfig(
        _build_deeplab, _build_deeplab_optimizers, 4000, CropConfig(6, (256, 256), 0.7)
    ),
    "camvid-mobile": TrainingConfig(
        _build_mobile, _build_mobile_optimizers, 4000, CropConfig(8, (256, 256), 0.7)
    ),
    "camvid-mobile-robust": TrainingConfig(
        _load_trained_mobile,
        _build_mobile_optimizers,
        3600,
        CropConfig(8, (224, 224), 0.7),
        epsilon_schedule={0: 1, 0.05: 2, 0.1: 3, 0.57: 6},
        initial_weight_fraction=0.1,
        temperature=1,
    ),
}
