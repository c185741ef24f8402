"""Train a bundled model on CamVid's `train` split. Run it again to resume.

python -m training.train CAMVID_DIRECTORY RUN_DIRECTORY --model camvid-mobile
"""

import argparse
import copy
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch
from torch import Tensor, nn
from torch.optim.swa_utils import AveragedModel, get_ema_multi_avg_fn

from advdemo.models import camvid
from advdemo.models.acceleration import engine
from advdemo.models.acceleration.winograd import use_winograd
from advdemo.models.devices import select_device
from advdemo.models.model import Model
from advdemo.models.registry import DEFAULT_MODEL
from training.adversarial_batch import attack_batch
from training.configs import CONFIGS, TrainingConfig
from training.data import CropSampler, load_split
from training.loop import export_weights, run_training
from training.objective import compute_class_ious, compute_segmentation_loss

WARM_UP_STEPS = 40
VALIDATION_COUNT = 8
FINAL_CROPS_FRACTION = 0.12
EMA_DECAY = 0.99


def _build_model(config: TrainingConfig) -> Model:
    model = Model(config.build_network(), camvid.CLASSES).train().to(select_device())
    model.use_channels_last()
    if select_device().type == "cpu" and engine.is_acceleration_enabled():
        use_winograd(model)
    return model


def _export_network(
    network: nn.Module, initial_state: dict[str, Tensor], config: TrainingConfig, path: Path
) -> None:
    """Write the weights with `config.initial_weight_fraction` and `config.temperature` applied."""
    state = network.state_dict()
    for name, tensor in state.items():
        if tensor.is_floating_point():
            state[name] = tensor.lerp(initial_state[name], config.initial_weight_fraction).half()
    for name in ("head.weight", "head.bias"):
        state[name] = state[name] / config.temperature
    export_weights(state, path)


def train_model(camvid_directory: Path, run_directory: Path, config: TrainingConfig) -> None:
    """Train, and write the EMA weights with the best `val` mIoU to best.safetensors.

    Adversarial training writes the latest weights, because clean mIoU does not measure robustness.
    """
    torch.manual_seed(0)
    device, step_count = select_device(), config.step_count
    sampler = CropSampler(load_split(camvid_directory, "train"))
    validation_frames = load_split(camvid_directory, "val")
    model = _build_model(config)
    initial_state = copy.deepcopy(model.network.state_dict())
    ema_model = AveragedModel(model, multi_avg_fn=get_ema_multi_avg_fn(EMA_DECAY), use_buffers=True)
    checkpointed_state, best_miou = nn.ModuleList([model, ema_model]), torch.zeros(())
    checkpointed_state.register_buffer("best_miou", best_miou)

    def compute_loss(step: int) -> Tensor:
        is_final_phase = step > step_count * (1 - FINAL_CROPS_FRACTION)
        crops = config.final_crops if is_final_phase else config.crops
        images, labels = sampler.sample_batch(crops, np.random.default_rng(step))
        if schedule := config.epsilon_schedule:
            phase_start = max(fraction for fraction in schedule if fraction <= step / step_count)
            images = attack_batch(model, images, labels, schedule[phase_start])
        return compute_segmentation_loss(model(images.to(device)), labels.to(device))

    def update_ema_and_validate(step: int) -> None:
        ema_model.update_parameters(model)
        if step * VALIDATION_COUNT // step_count == (step - 1) * VALIDATION_COUNT // step_count:
            return
        ious = compute_class_ious(ema_model.eval(), validation_frames, device)
        print(f"step {step}: val mIoU {ious.nanmean():.1f}", ious.round().int().tolist())
        if ious.nanmean() > best_miou or config.epsilon_schedule:
            best_miou.copy_(ious.nanmean())
            network = ema_model.get_submodule("module.network")
            _export_network(network, initial_state, config, run_directory / "best.safetensors")

    run_training(
        checkpointed_state,
        config.build_optimizers(model.network),
        compute_loss,
        step_count,
        run_directory / "training_state.pt",
        warm_up_steps=WARM_UP_STEPS,
        after_step=update_ema_and_validate,
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("camvid_directory", type=Path)
    parser.add_argument("run_directory", type=Path)
    parser.add_argument("--model", choices=CONFIGS, default=DEFAULT_MODEL)
    parser.add_argument("--steps", type=int, help="Overrides the model's step count.")
    arguments = parser.parse_args()
    if (arguments.run_directory / "checkpoint.pt").exists():
        parser.error(
            f"{arguments.run_directory} holds a checkpoint.pt of an earlier version, which cannot "
            "be resumed. Pass another run_directory."
        )
    config = CONFIGS[arguments.model]
    config = replace(config, step_count=arguments.steps or config.step_count)
    train_model(arguments.camvid_directory, arguments.run_directory, config)
