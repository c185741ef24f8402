"""ZeroGPU, with the real `spaces` package and a local mock of the scheduler that it calls."""

import io
import json
import os
import signal
import sys
import threading
from contextlib import closing
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import parse_qsl, urlsplit

import numpy as np
import pytest
from PIL import Image

import advdemo
from tests.support.http_client import PageClient, call_attack, create_api_client
from tests.support.server_process import run_server
from tests.support.service import wait_until

pytestmark = pytest.mark.slow
SHORT_JOB = {"model": "camvid-mobile", "erase": "Pedestrian", "epsilon": 8, "iterations": 4}


class MockScheduler(BaseHTTPRequestHandler):
    """The token `spent` has no quota, and `queued` waits for the server's `gpu_is_free`."""

    def do_POST(self):
        url, status, body = urlsplit(self.path), 200, {}
        query = dict(parse_qsl(url.query))
        self.server.calls.append((url.path, query))
        if url.path == "/schedule":
            body = {
                "idle": self.server.is_idle,
                "nvidiaIndex": 0,
                "nvidiaUUID": "",
                "allowToken": "allowed",
            }
            if query.get("token") == "spent":
                status, body = 429, {"left": 0, "wait": 3600}
            elif query.get("token") == "queued":
                self.server.gpu_is_free.wait(50)
        self.send_response(status)
        self.send_header("Content-Type", "application/json")
        self.end_headers()
        self.wfile.write(json.dumps(body).encode())

    def log_message(self, *_):
        pass


@pytest.fixture(scope="module")
def scheduler():
    with ThreadingHTTPServer(("127.0.0.1", 0), MockScheduler) as mock:
        mock.calls, mock.gpu_is_free = [], threading.Event()
        mock.is_idle = False
        threading.Thread(target=mock.serve_forever, daemon=True).start()
        yield mock
        mock.shutdown()


@pytest.fixture(scope="module")
def server(scheduler, tmp_path_factory):
    directory = tmp_path_factory.mktemp("space")
    (directory / "cgroup").write_text("0::/space")
    with run_server(
        command=(sys.executable, Path(__file__).parent / "zerogpu_app.py"),
        PYTHONPATH=str(Path(__file__).parents[2]),
        SPACES_ZERO_GPU="true",
        SPACES_ZERO_DEVICE_API_URL=f"http://127.0.0.1:{scheduler.server_port}",
        ZEROGPU_PROC_SELF_CGROUP_PATH=str(directory / "cgroup"),
        BACKWARD_MARKER_PATH=str(directory / "backward-ran"),
    ) as server:
        assert scheduler.calls == [("/startup-report", {})]
        yield server
    assert not (directory / "backward-ran").exists()


@pytest.fixture
def connect(server, scheduler, street_file):
    page_clients = []

    def connect(token):
        page_clients.append(PageClient(server.url))
        page_clients[-1].http.headers["X-IP-Token"] = token
        page_clients[-1].open_image(street_file, **SHORT_JOB)
        return page_clients[-1]

    scheduler.calls.clear()
    yield connect
    for page_client in page_clients:
        page_client.close()


def get_parameters(scheduler, path, name):
    return [query.get(name) for called, query in scheduler.calls if called == path]


def matches_cpu_result(png, street, **options):
    expected = advdemo.attack(street, **SHORT_JOB | options)
    assert expected.metrics["hidden"] > 0
    return (np.array(Image.open(io.BytesIO(png))) == expected.adversarial).mean() > 0.9


def test_lease_is_charged_to_its_client_and_sensitivity_needs_none(
    server, scheduler, connect, street, street_file
):
    ada = connect("ada")
    result = ada.run_job()
    assert matches_cpu_result(ada.download_file(result["id"], "adversarial.png"), street)
    assert ada.call_api("GET", f"results/{result['id']}/sensitivity")
    ada.run_job(method="rispp", tries=2)
    with closing(create_api_client(server.url, headers={"X-IP-Token": "bob"})) as client:
        _, report = call_attack(client, street_file, against="jpeg:90", **SHORT_JOB)
    assert report["metrics"]["gradient_calls"] == 4
    assert get_parameters(scheduler, "/schedule", "token") == ["ada", "bob"]
    assert get_parameters(scheduler, "/release", "fail") == ["false", "false"]


def test_reused_gpu_worker_loads_no_model(scheduler, connect, monkeypatch):
    """zerogpu_app.py fails a lease that loads a model, and the scheduler then records a failure."""
    monkeypatch.setattr(scheduler, "is_idle", True)
    page_client = connect("ada")
    for seed, model in enumerate(["camvid-mobile", "camvid-mobile-robust", "camvid-mobile"], 10):
        assert page_client.run_job(model=model, seed=seed)["frames"][-1]["step"] == 4
    assert get_parameters(scheduler, "/release", "fail") == ["false"] * 3


def test_exhausted_quota_falls_back_to_cpu(scheduler, connect, street):
    page_client = connect("spent")
    result = page_client.run_job(seed=1)
    assert matches_cpu_result(page_client.download_file(result["id"], "adversarial.png"), street)
    assert [path for path, _ in scheduler.calls] == ["/schedule"]


@pytest.mark.parametrize("interruption", ["abort", "stop"])
def test_interrupted_job_keeps_best_step_and_releases_gpu(scheduler, connect, interruption):
    page_client = connect("ada")
    job_id = page_client.submit_job(iterations=200)
    statuses = page_client.poll_job(job_id)
    next(
        status
        for status in statuses
        if status["preview"] and status["preview"]["frames"][0]["step"] > 1
    )
    if interruption == "abort":
        os.kill(int(get_parameters(scheduler, "/allow", "pid")[0]), signal.SIGKILL)
    else:
        page_client.stop_job(job_id)
    result = list(statuses)[-1]["result"]
    assert 1 < result["frames"][-1]["step"] < 200
    assert ("took the GPU back" in result["remarks"]) == (interruption == "abort")
    wait_until(lambda: get_parameters(scheduler, "/release", "fail"))


def test_job_waiting_for_gpu_blocks_no_other(scheduler, connect):
    waiting, other = connect("queued"), connect("ada")
    job_id = waiting.submit_job(seed=2)
    wait_until(lambda: scheduler.calls)
    other.run_job(seed=3)
    assert not next(waiting.poll_job(job_id))["isFinished"]
    scheduler.gpu_is_free.set()
    assert list(waiting.poll_job(job_id))[-1]["result"]
