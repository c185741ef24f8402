"""An attack job, and the subscriptions of the clients that wait for it."""

import secrets
import threading
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any

from advdemo.core.problem import AttackStep
from advdemo.errors import InputError
from advdemo.runner.attack_run import AttackRun
from advdemo.runner.config import AttackConfig
from advdemo.server.disk_cache import ClientQuota

TIME_SLICE_SECONDS = 0.1
# In the job's compute time, so that previews take the same fraction of a busy server.
FIRST_PREVIEW_SECONDS, PREVIEW_INTERVAL_SECONDS = 0.3, 1.0

PreviewBuilder = Callable[[AttackRun, AttackStep], Any]


@dataclass(eq=False)
class Subscription:
    """One client's interest in a job. A job is cancelled when it has no subscriptions left."""

    client: ClientQuota
    id: str = field(default_factory=secrets.token_hex)
    job: "Job | None" = None
    is_reused: bool = False
    """True if an identical job or its result existed already."""
    last_poll_time: float = field(default_factory=time.monotonic)
    build_preview: PreviewBuilder | None = None
    preview: Any = None
    next_preview_seconds: float = FIRST_PREVIEW_SECONDS
    has_previewed_success: bool = False
    is_finished: bool = False
    outcome: str | InputError | None = None
    """The result's id, the job's error, or None if it was cancelled before it started."""
    updated: threading.Event = field(default_factory=threading.Event)

    def finish(self, outcome: str | InputError | None) -> None:
        self.outcome, self.is_finished = outcome, True
        self.build_preview = self.preview = None
        self.updated.set()

    def wait_for_update(self, timeout_seconds: float) -> Any:
        """Wait for a preview or the end of the job. Return the unread preview, if there is one."""
        if not self.is_finished:
            self.updated.wait(timeout_seconds)
            self.updated.clear()
        preview, self.preview = self.preview, None
        return preview


@dataclass(eq=False)
class Job:
    """One attack run, shared by identical requests. Only the model thread accesses `run`."""

    key: str
    """Equal for requests with the same sample and options."""
    config: AttackConfig
    create_run: Callable[[ClientQuota], AttackRun]
    total_steps: int | None
    pixel_count: int
    resident_bytes: int
    step_bytes: int
    subscriptions: list[Subscription] = field(default_factory=list)
    run: AttackRun | None = None
    completed_steps: int = 0
    compute_seconds: float = 0
    step_seconds: float | None = None
    """The measured mean, from the second time slice on."""
    _steps: Iterator[None] = field(default_factory=lambda: iter(()))
    _warm_up: tuple[int, float] | None = None
    """`completed_steps` and `compute_seconds` after the first slice, which builds the engine."""

    @property
    def owner(self) -> ClientQuota:
        """The client whose share of the server this job uses."""
        return self.subscriptions[0].client

    def run_time_slice(self, owner: ClientQuota) -> bool:
        """Run steps for about TIME_SLICE_SECONDS. Return True if the attack has finished."""
        start_time = time.monotonic()
        try:
            if self.run is None:
                self.run = self.create_run(owner)
                self._steps = iter(self.run)
            for _ in self._steps:
                self.completed_steps = self.run.steps
                elapsed = time.monotonic() - start_time
                has_previewed = self._publish_preview(self.run, elapsed)
                if has_previewed or elapsed > TIME_SLICE_SECONDS or not self.subscriptions:
                    return False
            return True
        finally:
            self.compute_seconds += time.monotonic() - start_time
            if self._warm_up and (step_count := self.completed_steps - self._warm_up[0]) > 0:
                self.step_seconds = (self.compute_seconds - self._warm_up[1]) / step_count
            elif not self._warm_up and self.run and self.run.latest_step:
                self._warm_up = self.completed_steps, self.compute_seconds

    def _publish_preview(self, run: AttackRun, slice_seconds: float) -> bool:
        """Build a preview for one subscription that is due, and return whether there was one.

        One is due periodically at the end of a slice, and at once on the first success.
        """
        if not run.latest_step or run.latest_step.index == run.max_steps:
            return False
        is_success = bool(run.history.snapshots[-1].score.get("fooled"))
        compute_seconds = self.compute_seconds + slice_seconds
        for subscription in list(self.subscriptions):
            is_due = slice_seconds > TIME_SLICE_SECONDS and subscription.preview is None
            is_due &= compute_seconds > subscription.next_preview_seconds
            is_first_success = is_success and not subscription.has_previewed_success
            if (build_preview := subscription.build_preview) and (is_due or is_first_success):
                interval = PREVIEW_INTERVAL_SECONDS * len(self.subscriptions)
                subscription.next_preview_seconds = compute_seconds + interval
                subscription.has_previewed_success |= is_success
                subscription.preview = build_preview(run, run.latest_step)
                subscription.updated.set()
                return True
        return False
