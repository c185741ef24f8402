"""The gradient backend for a ZeroGPU Space, where only a forked process can lease the GPU.

A backward pass in the server, even on the CPU, would hide the GPU from every later fork. So all
gradients are computed in other processes, and the server only scores their results.
"""

import contextvars
import functools
import logging
import os
import pickle
import tempfile
from collections.abc import Callable, Generator, Iterator
from pathlib import Path

import gradio as gr
import spaces
import torch

from advdemo.core.problem import AttackFunction, AttackProblem, AttackStep
from advdemo.core.sample import Sample
from advdemo.errors import InputError
from advdemo.imaging.io import Pixels
from advdemo.models.devices import DEVICE_VARIABLE
from advdemo.models.registry import DEFAULT_MODEL
from advdemo.runner.config import AttackConfig
from advdemo.server.executors import model_executor
from advdemo.server.gradient_backend import (
    AttackProgress,
    GradientBackend,
    SubprocessRequest,
    iterate_attack,
    iterate_nonblocking,
    iterate_sensitivity,
    run_in_subprocess,
)
from advdemo.server.model_allowlist import ModelAllowlist

GPU_LEASE_SECONDS = 30
os.environ[DEVICE_VARIABLE] = "cpu"
# A fork during another job's step would inherit torch's locks in the held state.
os.register_at_fork(before=model_executor.pause, after_in_parent=model_executor.resume)


@functools.cache
def _get_gpu_function(model_source: str) -> Callable[[SubprocessRequest, Path], Iterator[Path]]:
    """Return the `spaces.GPU` generator function for one model.

    `spaces` forks and reuses a worker per function. With a function per model, the worker is
    always forked after the server has loaded that model, so none is loaded during a GPU lease.
    """

    def run_steps(request: SubprocessRequest, directory: Path) -> Iterator[Path]:
        os.environ.pop(DEVICE_VARIABLE, None)
        # OpenMP's threads do not survive a fork, so using them would deadlock.
        torch.set_num_threads(1)
        for index, progress in enumerate(iterate_attack(request)):
            # Via a file: `spaces` hangs if the worker is killed while sending a large message.
            path = directory / str(index)
            path.write_bytes(pickle.dumps(progress))
            yield path

    return spaces.GPU(duration=GPU_LEASE_SECONDS)(run_steps)


class ZeroGpuBackend(GradientBackend):
    def __init__(self, models: ModelAllowlist, temp_directory: Path) -> None:
        self._models, self._temp_directory = models, temp_directory
        # A Space does not start unless a decorated function exists at launch.
        _get_gpu_function(DEFAULT_MODEL)

    def create_attack(self, config: AttackConfig) -> AttackFunction | None:
        # Holds the client's request, whose GPU quota is charged.
        context = contextvars.copy_context()

        def attack(problem: AttackProblem) -> Iterator[AttackStep | None]:
            steps = self._iterate_steps(self._create_request(problem.sample, config))
            for progress in iterate_nonblocking(steps, context):
                if progress:
                    vars(problem.oracle.call_counts).update(vars(progress.call_counts))
                    problem.extra_metrics.update(progress.extra_metrics)
                yield progress.step if progress else None

        return attack if config.attack_spec.steps.uses_gradients else None

    def compute_sensitivity(self, sample: Sample, config: AttackConfig) -> Pixels:
        """Compute on the CPU, since a single gradient is not worth a GPU lease."""
        (result,) = run_in_subprocess(iterate_sensitivity, self._create_request(sample, config))
        if isinstance(result, Exception):
            raise result
        return result

    def _create_request(self, sample: Sample, config: AttackConfig) -> SubprocessRequest:
        return SubprocessRequest.create(self._models.get_source(sample.model.name), sample, config)

    def _iterate_steps(
        self, request: SubprocessRequest
    ) -> Generator[AttackProgress | Exception, None, None]:
        """Yield the steps from the GPU, or from the CPU if the lease fails before the first one."""
        has_stepped = False
        try:
            with tempfile.TemporaryDirectory(
                dir=self._temp_directory, ignore_cleanup_errors=True
            ) as directory:
                for path in _get_gpu_function(request.model_source)(request, Path(directory)):
                    yield (progress := pickle.loads(path.read_bytes()))
                    path.unlink()
                    step = progress.step if isinstance(progress, AttackProgress) else None
                    has_stepped |= bool(step and step.index)
            return
        except Exception as error:
            if has_stepped:
                raise InputError("The Space took the GPU back before the run was over.") from None
            cause = error.message if isinstance(error, gr.Error) else repr(error)
            logging.warning("GPU lease failed; running the attack on the CPU: %s", cause)
        yield from run_in_subprocess(iterate_attack, request)
