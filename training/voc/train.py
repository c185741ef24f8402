"""Fine-tune the teacher on `train`, then distil it into `voc-mobile`. Run it again to resume.

python -m training.voc.train VOC2012_DIRECTORY RUN_DIRECTORY
"""

import argparse
from pathlib import Path

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from advdemo.models.architectures.voc_segmenter import VocSegmenter
from advdemo.models.devices import select_device
from advdemo.models.model import IMAGENET_MEAN, IMAGENET_STD
from training.loop import export_weights, run_training
from training.voc.data import CLASS_COUNT, IGNORE_INDEX, CropSampler, jitter_images, load_split
from training.voc.teacher import FEATURE_WIDTH, Teacher

BATCH_SIZE, CROP_SIDE = 64, 384
TEACHER_STEPS, STUDENT_STEPS = 700, 10_000
LABEL_WEIGHT, FEATURE_WEIGHT = 0.5, 1.0


def normalize_images(images: Tensor) -> Tensor:
    channels = zip(images.unbind(1), IMAGENET_MEAN, IMAGENET_STD, strict=True)
    planes = [(channel - mean) / std for channel, mean, std in channels]
    return torch.stack(planes, dim=3).permute(0, 3, 1, 2)


def _resize_logits(logits: Tensor) -> Tensor:
    """Resize to half the crop's side, at which the losses cost a quarter as much."""
    return F.interpolate(logits.float().contiguous(), CROP_SIDE // 2, mode="bilinear")


def _compute_label_loss(logits: Tensor, labels: Tensor) -> Tensor:
    return F.cross_entropy(logits, labels[:, ::2, ::2], ignore_index=IGNORE_INDEX)


def _autocast(device: torch.device) -> torch.autocast:
    return torch.autocast(device.type, torch.bfloat16, enabled=device.type == "cuda")


def train_teacher(data_directory: Path, run_directory: Path, step_count: int) -> Teacher:
    device = select_device()
    teacher = Teacher(CLASS_COUNT).to(device).train()
    sampler = CropSampler(load_split(data_directory, "train"), device)
    groups = [
        {"params": teacher.encoder.parameters(), "lr": 1.5e-5},
        {"params": teacher.head.parameters(), "lr": 2e-3},
    ]

    def compute_loss(step: int) -> Tensor:
        images, labels = sampler.sample_batch(BATCH_SIZE, CROP_SIDE)
        inputs = normalize_images(jitter_images(images))
        with _autocast(device):
            logits, _ = teacher(inputs)
        return _compute_label_loss(_resize_logits(logits), labels)

    optimizer = torch.optim.AdamW(groups, fused=True)
    run_training(teacher, [optimizer], compute_loss, step_count, run_directory / "teacher.pt")
    return teacher.eval().requires_grad_(False)


def train_student(
    teacher: Teacher, data_directory: Path, run_directory: Path, step_count: int
) -> VocSegmenter:
    """Match the labels, and the teacher's probabilities and features on the same crops."""
    device = select_device()
    student = VocSegmenter(CLASS_COUNT, pretrained=True, drop_path_rate=0.1)
    projection = nn.Conv2d(960, FEATURE_WIDTH, 1)
    trained = nn.ModuleList([student, projection]).to(device, memory_format=torch.channels_last)  # type: ignore[call-overload]
    pairs = load_split(data_directory, "train") + load_split(data_directory, "model_labelled")
    sampler = CropSampler(pairs, device)
    new_layers = nn.ModuleList([student.decoder, student.head, projection])
    groups = [
        {"params": student.encoder.parameters(), "lr": 8e-4},
        {"params": new_layers.parameters(), "lr": 3e-3},
    ]

    def compute_loss(step: int) -> Tensor:
        images, labels = sampler.sample_batch(BATCH_SIZE, CROP_SIDE)
        inputs = normalize_images(jitter_images(images))
        with _autocast(device):
            teacher_logits, teacher_features = teacher(normalize_images(images))
            stage_features = student.encoder(inputs)
            logits = student.decode_features(stage_features)
            features = projection(stage_features[-1])
        logits = _resize_logits(logits)
        distillation_loss = F.cross_entropy(logits, _resize_logits(teacher_logits).softmax(1))
        pooled_features = F.adaptive_avg_pool2d(teacher_features.float(), features.shape[2:])
        feature_loss = 1 - F.cosine_similarity(features.float(), pooled_features).mean()
        label_loss = _compute_label_loss(logits, labels)
        return distillation_loss + FEATURE_WEIGHT * feature_loss + LABEL_WEIGHT * label_loss

    optimizer = torch.optim.AdamW(groups, weight_decay=0.03, fused=True)
    run_training(trained, [optimizer], compute_loss, step_count, run_directory / "student.pt")
    export_weights(student.state_dict(), run_directory / "weights.safetensors")
    return student.eval()


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data_directory", type=Path)
    parser.add_argument("run_directory", type=Path)
    parser.add_argument("--steps", type=int, default=STUDENT_STEPS, help="Of the student.")
    arguments = parser.parse_args()
    torch.manual_seed(0)
    torch.backends.cudnn.benchmark = True
    directories = arguments.data_directory, arguments.run_directory
    train_student(train_teacher(*directories, TEACHER_STEPS), *directories, arguments.steps)
