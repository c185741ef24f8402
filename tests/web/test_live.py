"""Live inference: its share of the model thread, dropped frames and invalid frames."""

import base64
import io
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from PIL import Image

import advdemo
from advdemo.imaging.io import to_png
from advdemo.server import executors
from advdemo.web.app import API_PREFIX
from tests.support.service import wait_until

MODEL = "camvid-mobile"


@pytest.fixture
def client(http):
    http.base_url = f"http://testserver{API_PREFIX}/"
    return http


def encode_image(pixels, image_format="JPEG"):
    file = io.BytesIO()
    Image.fromarray(pixels).save(file, image_format)
    return file.getvalue()


def post_camera_frame(client, frame, model=MODEL):
    headers = {"Content-Type": "image/jpeg"}
    return client.post("live/camera", params={"model": model}, content=frame, headers=headers)


def test_frame_is_dropped_while_one_is_pending_or_queue_is_full(service):
    model, release = service.models.get_model(MODEL), threading.Event()
    with ThreadPoolExecutor(8) as pool:
        try:
            pending = [pool.submit(service.run_live_inference, "0", model, 1, release.wait)]
            wait_until(lambda: service._live_clients)
            assert service.run_live_inference("0", model, 1, pytest.fail) is None
            pending += [
                pool.submit(service.run_live_inference, str(i), model, 1, release.wait)
                for i in range(1, 8)
            ]
            wait_until(lambda: len(service._live_clients) == 8)
            assert service.run_live_inference("late", model, 1, pytest.fail) is None
        finally:
            release.set()
    assert [future.result() for future in pending] == [True] * 8
    assert service.run_live_inference("0", model, 1, lambda: "seen") == "seen"


def test_all_live_views_share_one_jobs_time(service, monkeypatch):
    model, slices = service.models.get_model(MODEL), []
    service.run_live_inference("first", model, 1, list)
    # Every slice takes one second of this clock, however busy the machine is.
    clock = type("Clock", (), {"monotonic": staticmethod(lambda: len(slices))})
    monkeypatch.setattr(executors, "time", clock)

    def run_slice(owner):
        time.sleep(0.005)
        slices.append(owner)

    def stream_frames(client_id):
        while len(slices) < 100:
            service.run_live_inference(client_id, model, 1, lambda: run_slice(client_id))

    for _ in range(100):
        last = executors.model_executor.submit("a run", lambda: run_slice("run"))
    with ThreadPoolExecutor(6) as pool:
        list(pool.map(stream_frames, "abcdef"))
    last.result()
    assert slices[:100].count("run") >= 48
    assert set(slices[:100]) == {"run", *"abcdef"}


def test_camera_frame_is_predicted_and_not_stored(client, street, tmp_path):
    frame, files = encode_image(street), set(tmp_path.rglob("*"))
    body = post_camera_frame(client, frame).json()
    assert next(iter(advdemo.predict(frame, MODEL).classes)) in body["verdict"]
    assert "Pedestrian" in [annotation["text"] for annotation in body["after"]["annotations"]]
    assert set(tmp_path.rglob("*")) == files


def test_invalid_camera_frame_is_rejected(client, street):
    huge, whole = encode_image(np.zeros((8, 4000, 3), np.uint8)), encode_image(street)
    for frame in (b"", b"text", encode_image(street, "PNG"), huge):
        assert "must be a JPEG of at most 480" in post_camera_frame(client, frame).json()["error"]
    assert "damaged" in post_camera_frame(client, whole[: len(whole) // 2]).json()["error"]
    assert post_camera_frame(client, whole, "someone/else").status_code == 400


def test_live_noise_matches_apply(client, street):
    source = {"image": client.post("uploads", content=to_png(street)).json()["id"]}
    request = {"source": source, "mode": "noise", "model": MODEL}
    applied = advdemo.apply("no-pedestrians", street)
    download = client.post("live/image.png", json=request).content
    assert np.array_equal(Image.open(io.BytesIO(download)), applied.adversarial)
    verdict = client.post("live/image", json=request).json()["verdict"]
    assert f"{int(100 * applied.metrics['hidden'])}" in verdict
    assert applied.verdict.startswith(verdict.partition(":")[0])


def test_patch_is_applied_without_goal_on_an_incompatible_model(client):
    request = {"source": {"example": "cyclist"}, "mode": "sticker", "model": MODEL}
    body = client.post("live/image", json=request | {"placement": [99, 99, 120, 0]}).json()
    assert "of the pixels changed class" in body["verdict"]
    for placement, message in (([9000, 9000, 20, 0], "outside"), ("here", "place must be")):
        assert (
            message
            in client.post("live/image", json=request | {"placement": placement}).json()["error"]
        )


def test_clip_serves_exactly_the_advertised_frames(client):
    count, epsilon = map(client.get("live").json()["clip"].get, ("frameCount", "epsilon"))
    last = client.get(f"live/clip/{count - 1}").json()
    clean, noisy = (
        np.array(Image.open(io.BytesIO(base64.b64decode(last[name]["jpeg"]))), int)
        for name in ("before", "after")
    )
    assert 2 < np.abs(noisy - clean).mean() < 1.2 * epsilon
    assert [client.get(f"live/clip/{index}").status_code for index in (-1, count)] == [400, 400]
