"""Where gradients are computed: in the server process, or in another one for ZeroGPU."""

import contextlib
import contextvars
import io
import multiprocessing
import pickle
import queue
import threading
import weakref
from collections.abc import Callable, Generator, Iterator
from multiprocessing.connection import Connection
from typing import Any, NamedTuple, Self, TypeVar

import torch

from advdemo.analysis.saliency import compute_saliency_maps
from advdemo.core.oracle import CallCounts, NotFiniteError
from advdemo.core.problem import AttackFunction, AttackStep
from advdemo.core.sample import Sample
from advdemo.errors import InputError
from advdemo.imaging.io import Pixels
from advdemo.models.factory import load_model
from advdemo.models.model import Model
from advdemo.runner.config import AttackConfig
from advdemo.runner.problem_builder import build_problem
from advdemo.server.object_cache import ModelPickler, ModelUnpickler

T = TypeVar("T")
POLL_TIMEOUT_SECONDS = 0.02
# By source. A process forked from the server finds its model here and does not load it again.
_inherited_models = weakref.WeakValueDictionary[str, Model]()


class GradientBackend:
    """Computes gradients in the server process. Subclasses compute them elsewhere."""

    def create_attack(self, config: AttackConfig) -> AttackFunction | None:
        """Return a replacement for the config's attack, or None to run it unchanged."""
        return None

    def compute_sensitivity(self, sample: Sample, config: AttackConfig) -> Pixels:
        return compute_saliency_maps(sample, config)


class SubprocessRequest(NamedTuple):
    """A sample and a config for another process. The model is sent as its source only."""

    model_source: str
    pickled_sample: bytes
    config: AttackConfig

    @classmethod
    def create(cls, model_source: str, sample: Sample, config: AttackConfig) -> Self:
        _inherited_models[model_source] = sample.model
        ModelPickler(file := io.BytesIO()).dump(sample)
        return cls(model_source, file.getvalue(), config)

    def load_sample(self) -> Sample:
        model = _inherited_models.get(self.model_source) or load_model(self.model_source)
        sample: Sample = ModelUnpickler(io.BytesIO(self.pickled_sample), lambda _: model).load()
        return sample


class AttackProgress(NamedTuple):
    step: AttackStep | None
    call_counts: CallCounts
    extra_metrics: dict[str, int]


def iterate_attack(request: SubprocessRequest) -> Iterator[AttackProgress | Exception]:
    """Yield each step of the attack. An error that the runner handles is yielded, not raised."""
    try:
        problem = build_problem(request.load_sample(), request.config)
        for step in request.config.attack_spec.load_function()(problem):
            cpu_step = step.cpu() if step else None
            yield AttackProgress(cpu_step, problem.oracle.call_counts, problem.extra_metrics)
    except (InputError, NotFiniteError) as error:
        yield error


def iterate_sensitivity(request: SubprocessRequest) -> Iterator[Pixels | Exception]:
    """Yield one value: the sensitivity map, or the InputError from computing it."""
    try:
        yield compute_saliency_maps(request.load_sample(), request.config)
    except InputError as error:
        yield error


def _send_values(
    task: Callable[[SubprocessRequest], Iterator[Any]],
    request: SubprocessRequest,
    thread_count: int,
    sender: Connection,
) -> None:
    torch.set_num_threads(thread_count)
    for value in task(request):
        # `Connection.send` would move tensors to shared memory.
        sender.send_bytes(pickle.dumps(value))
    sender.send_bytes(b"")


def run_in_subprocess(
    task: Callable[[SubprocessRequest], Iterator[T]], request: SubprocessRequest
) -> Generator[T, None, None]:
    """Yield the values of `task(request)`, computed on the CPU in a forkserver process."""
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload([__name__])
    receiver, sender = context.Pipe(duplex=False)
    arguments = task, request, torch.get_num_threads(), sender
    process = context.Process(target=_send_values, args=arguments, daemon=True)
    with receiver:
        with sender:
            process.start()
        try:
            while content := receiver.recv_bytes():
                yield pickle.loads(content)
        finally:
            process.kill()
            process.join()


def iterate_nonblocking(
    values: Generator[T | Exception, None, None], context: contextvars.Context
) -> Iterator[T | None]:
    """Consume `values` on a thread in `context`, yielding None while the next one is pending.

    A value that is an exception is raised.
    """
    buffer, closed = queue.Queue[Any](1), threading.Event()

    def produce() -> None:
        try:
            with contextlib.closing(values):
                for value in values:
                    buffer.put(value)
                    if closed.is_set():
                        return
            buffer.put(StopIteration())
        except Exception as error:
            buffer.put(error)

    threading.Thread(target=context.run, args=[produce], daemon=True).start()
    try:
        while True:
            try:
                value = buffer.get(timeout=POLL_TIMEOUT_SECONDS)
            except queue.Empty:
                value = None
            if isinstance(value, StopIteration):
                return
            if isinstance(value, Exception):
                raise value
            yield value
    finally:
        closed.set()
        # Make room for the producer's last `put`.
        with contextlib.suppress(queue.Empty):
            buffer.get_nowait()
