"""The server's thread pools, which share their time equally among clients."""

import threading
import time
from collections import deque
from collections.abc import Callable, Hashable
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass, field
from typing import Any, TypeVar

from advdemo.server.errors import ServerBusyError

T = TypeVar("T")
MAX_BLOCKED_CALLS_PER_QUEUE = 48


@dataclass(eq=False)
class _TaskQueue:
    virtual_time: float
    """The executor's virtual time at creation, plus the seconds of service received since."""
    tasks: deque[tuple[Future[Any], Callable[[], Any]]] = field(default_factory=deque)
    is_running: bool = False


class FairExecutor:
    """A thread pool with a serial queue per key. The queue with the least service time runs next.

    Counting seconds rather than tasks keeps slow steps from starving a job with fast ones.
    """

    def __init__(self, name: str, thread_count: int = 1) -> None:
        self._thread_name = f"advdemo-{name}"
        self._pool = ThreadPoolExecutor(thread_count, self._thread_name)
        self._lock = threading.Lock()
        self._queues: dict[Hashable, _TaskQueue] = {}
        self._virtual_time = 0.0
        self._resume_events: dict[int, threading.Event] = {}

    def submit(self, queue_key: Hashable, task: Callable[[], T]) -> Future[T]:
        future = Future[T]()
        with self._lock:
            # First, because it raises at interpreter shutdown, which stops jobs from requeueing.
            self._pool.submit(self._drain_queues)
            queue = self._queues.setdefault(queue_key, _TaskQueue(self._virtual_time))
            queue.tasks.append((future, task))
        return future

    def call(self, queue_key: Hashable, task: Callable[[], T]) -> T:
        """Run `task` and wait for its result. Raise ServerBusyError if its queue is too long."""
        if self._is_pool_thread():
            return task()
        queue = self._queues.get(queue_key)
        if queue and len(queue.tasks) >= MAX_BLOCKED_CALLS_PER_QUEUE:
            raise ServerBusyError("You have many requests waiting")
        return self.submit(queue_key, task).result()

    def pause(self) -> None:
        """Wait until a pool thread is between tasks, and block it until `resume` is called."""
        paused, resumed = threading.Event(), threading.Event()

        def block() -> None:
            paused.set()
            resumed.wait()

        if not self._is_pool_thread():
            self._resume_events[threading.get_ident()] = resumed
            self.submit("pause", block)
            paused.wait()

    def resume(self) -> None:
        if resumed := self._resume_events.pop(threading.get_ident(), None):
            resumed.set()

    def _is_pool_thread(self) -> bool:
        return threading.current_thread().name.startswith(self._thread_name)

    def _drain_queues(self) -> None:
        while True:
            with self._lock:
                ready = [
                    queue for queue in self._queues.values() if queue.tasks and not queue.is_running
                ]
                if not ready:
                    return
                queue = min(ready, key=lambda queue: queue.virtual_time)
                queue.is_running = True
            self._run_next_task(queue)

    def _run_next_task(self, queue: _TaskQueue) -> None:
        future, task = queue.tasks.popleft()
        start_time = time.monotonic()
        try:
            future.set_result(task())
        except BaseException as error:
            future.set_exception(error)
        seconds = time.monotonic() - start_time
        with self._lock:
            active = [other for other in self._queues.values() if other.tasks or other.is_running]
            self._virtual_time += seconds / len(active)
            queue.virtual_time += seconds
            queue.is_running = False
            # An empty queue that has exceeded its share is retained until the others catch up.
            self._queues = {
                key: other
                for key, other in self._queues.items()
                if other.tasks or other.is_running or other.virtual_time > self._virtual_time
            }


# One thread, because each thread that runs torch gets its own OpenMP team and malloc arena.
model_executor = FairExecutor("models")
# Separate pools, so that decoding an upload never waits for another client's download or import.
decoding_executor, rendering_executor = FairExecutor("decoding", 2), FairExecutor("rendering", 2)
import_executor = FairExecutor("import")
# Two threads, so that the next frame is already queued while the model processes one.
live_executor = FairExecutor("live", 2)
