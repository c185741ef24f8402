"""Each private Gradio name that advdemo sets or reads still exists and is still used by Gradio."""

import asyncio
import inspect
from concurrent.futures import ThreadPoolExecutor
from queue import Queue
from types import SimpleNamespace

import gradio as gr
import pytest
from gradio import processing_utils, queueing
from gradio.context import LocalContext
from starlette.requests import Request

from advdemo.web.gradio_adapter import private_api


def run_coroutine(coroutine):
    """Run on a new thread: Playwright's session fixture runs an event loop on this one."""
    with ThreadPoolExecutor(1) as executor:
        return executor.submit(asyncio.run, coroutine).result()


@pytest.fixture
def blocks():
    return gr.Blocks(analytics_enabled=False).queue()


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("sleep_when_free", private_api.QUEUE_POLL_SECONDS),
        ("progress_update_sleep_when_free", 1),
        ("ANAYLTICS_CACHE_FREQUENCY", 10**12),
        ("ANALYTICS_MAX_EVENTS", 100),
    ],
)
def test_patched_queue_attribute_is_read_by_gradio(blocks, name, expected):
    assert getattr(blocks._queue, name) != expected
    private_api.reduce_queue_polling(blocks)
    assert getattr(blocks._queue, name) == expected
    # One occurrence is the assignment.
    assert inspect.getsource(queueing.Queue).count(f"self.{name}") >= 2


def test_has_unread_messages_follows_gradios_session_queue(blocks):
    blocks._queue.pending_messages_per_session["session"] = Queue()
    assert not private_api.has_unread_messages(blocks, "session")
    event = SimpleNamespace(alive=True, _id="event", session_hash="session")
    blocks._queue.send_message(event, SimpleNamespace())
    assert private_api.has_unread_messages(blocks, "session")


def test_request_context_is_set_where_spaces_reads_it(blocks):
    async def read_context():
        app = SimpleNamespace(blocks=blocks)
        scope = {"type": "http", "app": app, "headers": [(b"x-ip-token", b"ada")]}
        private_api.set_request_context(Request(scope))
        return LocalContext.request.get().headers["x-ip-token"], LocalContext.blocks.get()

    assert run_coroutine(read_context()) == ("ada", blocks)


def test_file_input_does_not_download_urls(monkeypatch):
    downloads = []

    async def record_download(url, *_, **__):
        downloads.append(url)
        return url

    def preprocess(component):
        file = {"path": "https://photo.invalid/a.png", "meta": {"_type": "gradio.FileData"}}
        run_coroutine(processing_utils.async_move_files_to_cache(file, component))

    monkeypatch.setattr(processing_utils, "async_ssrf_protected_download", record_download)
    patched, unpatched = gr.File(), gr.File()
    private_api.disable_url_downloads(patched)
    preprocess(patched)
    assert downloads == []
    preprocess(unpatched)
    assert len(downloads) == 1
