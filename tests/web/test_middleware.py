"""Request validation on the real Gradio app, in process."""

import pytest

from advdemo.web.app import MAX_BODY_BYTES
from advdemo.web.launch import build_login_message

OVERSIZED_BODY = bytes(MAX_BODY_BYTES + 1)
JSON_HEADERS = {"Content-Type": "application/json"}


@pytest.mark.parametrize("root_path", ["", "/lab"])
def test_only_exact_upload_routes_accept_large_bodies(http, root_path):
    for path in ("gradio_api/call/upload", "gradio_api/run/uploads", "advdemo/api/jobs/upload"):
        assert http.post(f"{root_path}/{path}", content=OVERSIZED_BODY).status_code == 413
    page_url, gradio_url = f"{root_path}/advdemo/api/uploads", f"{root_path}/gradio_api/upload"
    assert http.put(page_url, content=OVERSIZED_BODY).status_code == 413
    assert http.post(page_url, content=OVERSIZED_BODY).status_code == 200
    assert http.post(gradio_url, files={"files": OVERSIZED_BODY}).status_code == 200


def test_gradio_upload_limits_part_count(http):
    response = http.post("/gradio_api/upload", files=[("files", b"x")] * 101)
    assert "more than 100 parts" in response.json()["error"]


@pytest.mark.parametrize("value", ["NaN", "Infinity", "-Infinity", "1e999", r'"\ud800"'])
def test_nonstandard_json_is_rejected_on_every_route(http, value):
    for path in ("advdemo/api/samples", "gradio_api/queue/join", "gradio_api/cancel"):
        response = http.post(path, content=f'{{"source": {value}}}', headers=JSON_HEADERS)
        assert response.status_code == 400
        assert "NaN, Infinity" in response.json()["error"]


def test_validation_error_names_the_field(http):
    response = http.post("advdemo/api/link", json={"query": 3})
    assert (response.status_code, "body.query" in response.json()["error"]) == (422, True)
    assert http.post("advdemo/api/link", content=b"\xff\xfe\xfd").status_code == 422


def test_login_message_links_to_direct_url_only_on_a_space(monkeypatch):
    monkeypatch.delenv("SPACE_HOST", raising=False)
    assert "Safari" not in build_login_message()
    monkeypatch.setenv("SPACE_HOST", "ada-advdemo.hf.space,lab.example")
    assert '<a href="https://ada-advdemo.hf.space" target="_blank"' in build_login_message()
