"""The resumable optimisation loop, and the export of trained weights."""

import time
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import torch
from safetensors.torch import save_file
from torch import Tensor, nn

WARM_UP_FRACTION = 0.02
CHECKPOINT_INTERVAL_SECONDS = 30


def run_training(
    module: nn.Module,
    optimizers: Sequence[torch.optim.Optimizer],
    compute_loss: Callable[[int], Tensor],
    step_count: int,
    checkpoint_path: Path,
    *,
    warm_up_steps: int | None = None,
    after_step: Callable[[int], None] | None = None,
) -> None:
    """Minimise `compute_loss(step)` for steps 1 to `step_count`, resuming from `checkpoint_path`.

    Each learning rate rises linearly to its initial value and then falls linearly to zero. torch's
    generator is seeded with the step, so a resumed run samples the same batches. The warm-up lasts
    `warm_up_steps`, by default WARM_UP_FRACTION of the run. `after_step(step)` is called after the
    optimizers step and before `module` is checkpointed.
    """
    peak_rates = [group["lr"] for optimizer in optimizers for group in optimizer.param_groups]
    stateful_objects: list[Any] = [module, *optimizers]
    completed_steps = 0
    if checkpoint_path.exists():
        completed_steps, states = torch.load(checkpoint_path)
        for stateful_object, state in zip(stateful_objects, states, strict=True):
            stateful_object.load_state_dict(state)
    groups = [group for optimizer in optimizers for group in optimizer.param_groups]

    checkpoint_path.parent.mkdir(parents=True, exist_ok=True)
    saved_at, losses = time.monotonic(), []
    for step in range(completed_steps + 1, step_count + 1):
        torch.manual_seed(step)
        progress = step / (step_count + 1)
        warm_up = step / warm_up_steps if warm_up_steps else progress / WARM_UP_FRACTION
        for group, peak_rate in zip(groups, peak_rates, strict=True):
            group["lr"] = peak_rate * min(warm_up, 1 - progress)
        loss = compute_loss(step)
        loss.backward()
        losses.append(loss.detach())
        for optimizer in optimizers:
            optimizer.step()
            optimizer.zero_grad()
        if after_step:
            after_step(step)
        if step == step_count or time.monotonic() > saved_at + CHECKPOINT_INTERVAL_SECONDS:
            partial_path = checkpoint_path.with_suffix(".partial")
            torch.save((step, [item.state_dict() for item in stateful_objects]), partial_path)
            partial_path.replace(checkpoint_path)
            print(f"step {step} of {step_count}: loss {torch.stack(losses).mean():.3f}", flush=True)
            saved_at, losses = time.monotonic(), []


def export_weights(state: Mapping[str, Tensor], path: Path) -> None:
    """Write a state dict as safetensors, with its floating-point tensors in float16."""
    tensors = {
        name: (tensor.half() if tensor.is_floating_point() else tensor).cpu().contiguous()
        for name, tensor in state.items()
    }
    save_file(tensors, path)
