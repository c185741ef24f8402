"""Uploads do not outlive the server process, however it ends."""

import os
import signal
import subprocess
import sys

import httpx
import pytest

from advdemo.server.temp_directory import DIRECTORY_PREFIX, create_temp_directory
from tests.support.server_process import run_server
from tests.support.service import wait_until

KILLED_SERVER = """
import os, pathlib, sys
from advdemo.server.temp_directory import create_temp_directory
with create_temp_directory(pathlib.Path(sys.argv[1])) as directory:
    (directory / "upload").write_text("private")
    os._exit(0)
"""


def test_running_servers_directory_is_kept_however_old(tmp_path):
    with create_temp_directory(tmp_path) as first:
        os.utime(first, (0, 0))
        with create_temp_directory(tmp_path):
            assert first.exists()
    assert list(tmp_path.iterdir()) == []


def test_interrupt_removes_directory_and_lock_file(tmp_path):
    with pytest.raises(KeyboardInterrupt), create_temp_directory(tmp_path):
        raise KeyboardInterrupt
    assert list(tmp_path.iterdir()) == []


def test_directory_without_lock_file_is_removed_once_its_heartbeat_stops(tmp_path):
    dead, running = tmp_path / f"{DIRECTORY_PREFIX}dead", tmp_path / f"{DIRECTORY_PREFIX}running"
    dead.mkdir()
    running.mkdir()
    os.utime(dead, (0, running.stat().st_mtime - 120))
    with create_temp_directory(tmp_path):
        assert not dead.exists()
    assert list(tmp_path.iterdir()) == [running]


@pytest.mark.slow
def test_killed_servers_directory_is_removed_at_next_start(tmp_path):
    subprocess.run([sys.executable, "-c", KILLED_SERVER, tmp_path], check=True)
    (upload,) = tmp_path.glob("*/upload")
    with create_temp_directory(tmp_path):
        assert not upload.parent.exists()
    assert list(tmp_path.iterdir()) == []


@pytest.mark.slow
@pytest.mark.skipif(not hasattr(signal, "SIGHUP"), reason="Windows has no SIGHUP")
def test_sighup_deletes_uploads():
    if signal.getsignal(signal.SIGHUP) == signal.SIG_IGN:
        pytest.skip("Under nohup, the server inherits an ignored SIGHUP")
    with run_server() as server:
        httpx.post(f"{server.url}/gradio_api/upload", files={"files": ("a.png", b"x")}, timeout=60)
        assert list(server.temp_directory.rglob("a.png"))
        server.process.send_signal(signal.SIGHUP)
        server.process.send_signal(signal.SIGHUP)
        wait_until(lambda: server.process.status() == "zombie")
        assert list(server.temp_directory.glob("advdemo-*")) == []
