from dataclasses import replace

import numpy as np
import pytest
import torch
from safetensors.torch import load_file
from torch.nn import functional as F

from advdemo.models.factory import get_cached_model, load_model
from training import loop, train
from training.adversarial_batch import attack_batch
from training.configs import CONFIGS
from training.data import VOID_LABEL, CropConfig, CropSampler, load_split
from training.objective import compute_class_ious

pytestmark = pytest.mark.slow


@pytest.mark.parametrize(("name", "min_miou"), list(zip(CONFIGS, (72, 64, 54), strict=True)))
def test_bundled_model_reaches_its_validation_miou(camvid, name, min_miou):
    frames = load_split(camvid, "val")[::10]
    assert compute_class_ious(get_cached_model(name), frames, torch.device("cpu")).mean() > min_miou


@pytest.mark.parametrize("name", CONFIGS)
def test_train_model_lowers_the_loss_and_resumes(name, camvid, tmp_path, monkeypatch, capsys):
    frames = load_split(camvid, "train")[::20]
    validation_frames = [
        tuple(image.resize((160, 120), 0) for image in load_split(camvid, "val")[60])
    ]
    monkeypatch.setattr(
        train, "load_split", lambda _, split: frames if split == "train" else validation_frames
    )
    monkeypatch.setattr(train, "WARM_UP_STEPS", 1)
    monkeypatch.setattr(loop, "CHECKPOINT_INTERVAL_SECONDS", float("inf"))
    # With a constant batch the loss must decrease.
    batch = CropSampler(frames).sample_batch(CropConfig(2, (64, 64), 0.5), np.random.default_rng(0))
    monkeypatch.setattr(CropSampler, "sample_batch", lambda *_: batch)
    config = CONFIGS[name]
    if config.epsilon_schedule:
        # A rising epsilon would raise the loss.
        config = replace(config, epsilon_schedule={0: 2})
    for step_count in (10, 20):
        train.train_model(camvid, tmp_path, replace(config, step_count=step_count))
    reports = [line.split() for line in capsys.readouterr().out.splitlines() if "loss" in line]
    assert [tokens[1] for tokens in reports] == ["10", "20"]
    assert np.diff([float(tokens[-1]) for tokens in reports]) < 0
    load_model(name).network.load_state_dict(load_file(tmp_path / "best.safetensors"))


def test_attack_batch_raises_each_crops_loss_within_epsilon(camvid):
    torch.manual_seed(0)
    model, sampler = load_model("camvid-mobile"), CropSampler(load_split(camvid, "val")[::30])
    images, labels = sampler.sample_batch(CropConfig(4, (96, 96), 0.5), np.random.default_rng(0))
    adversarial = attack_batch(model, images, labels, 3)
    assert (255 * (adversarial - images)).abs().max().round() == 3
    before, after = (
        F.cross_entropy(
            model.eval()(inputs), labels, ignore_index=VOID_LABEL, reduction="none"
        ).mean((1, 2))
        for inputs in (images, adversarial)
    )
    assert (after > 1.1 * before).all()
