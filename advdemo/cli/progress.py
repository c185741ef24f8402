"""A terminal progress bar that turns Ctrl-C into a stop request."""

import signal
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

LOG_INTERVAL_SECONDS = 30


@contextmanager
def show_progress_bar(title: str) -> Iterator[Callable[[int, int | None], bool]]:
    """Show a progress bar on stderr, and yield its callback `(completed, total)`.

    The callback returns True after Ctrl-C; a second Ctrl-C goes to the previous SIGINT handler.
    If stderr is not a terminal, a line is printed every LOG_INTERVAL_SECONDS instead.
    """
    from rich.console import Console
    from rich.progress import MofNCompleteColumn, Progress

    console = Console(stderr=True)
    interrupted = threading.Event()
    columns = (*Progress.get_default_columns(), MofNCompleteColumn())
    bar = Progress(*columns, console=console, transient=True, disable=not console.is_terminal)
    task = bar.add_task(title, total=None)
    last_log_time = time.monotonic()

    def update_progress(completed: int, total: int | None) -> bool:
        nonlocal last_log_time
        if not bar.live.is_started:
            bar.start()
        bar.update(task, completed=completed, total=total)
        if bar.disable and time.monotonic() - last_log_time > LOG_INTERVAL_SECONDS:
            console.print(f"{completed} of {total or 'some'} done")
            last_log_time = time.monotonic()
        return interrupted.is_set()

    def handle_interrupt(*_: object) -> None:
        interrupted.set()
        signal.signal(signal.SIGINT, previous_handler)

    previous_handler = signal.signal(signal.SIGINT, handle_interrupt)
    try:
        yield update_progress
    finally:
        signal.signal(signal.SIGINT, previous_handler)
        if bar.live.is_started:
            bar.stop()
