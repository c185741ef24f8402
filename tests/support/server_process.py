"""Launches the server process and Chromium, for the benchmarks and the browser tests."""

import os
import shutil
import socket
import subprocess
import sys
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

import psutil
from playwright.sync_api import Browser, BrowserType, sync_playwright

APP_PATH = Path(__file__).parents[2] / "app.py"
# Resolves to 127.0.0.1, but the browser does not treat it as a secure context.
INSECURE_HOST = "classroom.test"
QUIET_FLAGS = ["--disable-gpu", "--disable-quic", "--disable-background-networking"]
MOCK_FLAGS = [
    f"--host-resolver-rules=MAP {INSECURE_HOST} 127.0.0.1",
    "--use-fake-device-for-media-stream",
]


class Server(NamedTuple):
    url: str
    process: psutil.Process
    temp_directory: Path


def find_free_port() -> int:
    with socket.socket() as probe_socket:
        probe_socket.bind(("127.0.0.1", 0))
        return int(probe_socket.getsockname()[1])


@contextmanager
def run_server(
    *flags: str,
    command: Sequence[object] = (sys.executable, APP_PATH),
    port: int = 0,
    **variables: str,
) -> Iterator[Server]:
    """Run `<command> serve <flags>` with the environment `variables` until the block exits."""
    port = port or find_free_port()
    arguments = [*map(str, command), "serve", "--port", str(port), *flags]
    with tempfile.TemporaryDirectory() as temp_directory:
        environment = {
            **os.environ,
            "GRADIO_TEMP_DIR": temp_directory,
            "PYTHONUNBUFFERED": "1",
        } | variables
        with subprocess.Popen(
            arguments, env=environment, stdout=subprocess.PIPE, text=True
        ) as server:
            try:
                if not any("Running on" in line for line in server.stdout or ()):
                    raise RuntimeError("The server exited before it started listening.")
                url = f"http://127.0.0.1:{port}"
                yield Server(url, psutil.Process(server.pid), Path(temp_directory))
            finally:
                server.terminate()
                server.communicate()


def launch_browser(browser_type: BrowserType, *flags: str) -> Browser:
    """Launch the system's Chromium or Chrome, or else Playwright's own."""
    names = (os.environ.get("ADVDEMO_CHROMIUM", "chromium"), "chromium-browser", "google-chrome")
    executable_path = next(filter(None, map(shutil.which, names)), None)
    return browser_type.launch(
        executable_path=executable_path, args=[*QUIET_FLAGS, *MOCK_FLAGS, *flags]
    )


@contextmanager
def open_chromium(*flags: str) -> Iterator[Browser]:
    with sync_playwright() as playwright:
        yield launch_browser(playwright.chromium, *flags)
