"""Every use of Gradio's private API. tests/web/test_gradio_private_api.py checks each name."""

import gradio as gr
from gradio.context import LocalContext
from starlette.requests import Request

# Gradio's default of 1 ms occupies a core and competes with the attack for the GIL.
QUEUE_POLL_SECONDS = 0.02


def reduce_queue_polling(blocks: gr.Blocks) -> None:
    queue = blocks._queue
    queue.sleep_when_free, queue.progress_update_sleep_when_free = QUEUE_POLL_SECONDS, 1
    # Otherwise each event triggers a pandas summary for the monitoring page, which is disabled.
    queue.ANAYLTICS_CACHE_FREQUENCY = 10**12
    queue.ANALYTICS_MAX_EVENTS = 100


def has_unread_messages(blocks: gr.Blocks, session_hash: str) -> bool:
    """Return True if the session's client is not reading its event stream."""
    messages = blocks._queue.pending_messages_per_session.get(session_hash)
    return messages is None or not messages.empty()


def set_request_context(request: Request) -> None:
    """Set the context variables of a Gradio event, which tell ZeroGPU whose quota to charge."""
    LocalContext.request.set(gr.Request(request))
    LocalContext.blocks.set(request.app.blocks)


def disable_url_downloads(*components: gr.components.Component) -> None:
    """Stop Gradio from downloading a URL that a client passes as a file."""

    async def return_unchanged(path: str) -> str:
        return path

    for component in components:
        component.async_move_resource_to_block_cache = return_unchanged  # type: ignore[assignment]
