"""Errors that a client can recover from, and the conversion of others to safe messages."""

import logging
from typing import Literal

from advdemo.errors import InputError

_REMEDIES = {
    "upload": "upload it",
    "result": "press Run to make it",
    "run": "press Run",
    "map": "open it",
}


class ResourceNotFoundError(InputError):
    """The resource is not in the cache. The client can send or create it again."""

    def __init__(self, kind: Literal["upload", "result", "run", "map"], resource_id: str) -> None:
        super().__init__(f"The server no longer holds this {kind}; {_REMEDIES[kind]} again.")
        self.kind, self.resource_id = kind, resource_id


class ServerBusyError(InputError):
    """A shared resource is exhausted. The same request may succeed later."""

    def __init__(self, cause: str, remedy: str = "try again in a minute") -> None:
        super().__init__(f"{cause}; {remedy}.")


def format_error(error: Exception) -> str:
    """Return a message that is safe to show a client. Unexpected errors are logged instead."""
    if isinstance(error, InputError):
        return str(error)
    logging.error("Attack job failed", exc_info=error)
    if isinstance(error, MemoryError) or "memory" in str(error).lower():
        return "The server ran out of memory."
    return "An error on the server ended the run."


def sanitize_error(error: Exception) -> InputError:
    """Return a client-safe error without a traceback, which would keep the job's tensors alive."""
    if isinstance(error, InputError):
        error.__context__ = error.__cause__ = None
        return error.with_traceback(None)
    return InputError(f"{format_error(error)} Try again, or a smaller job.")
