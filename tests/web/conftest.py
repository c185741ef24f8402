import gradio as gr
import pytest
from fastapi.testclient import TestClient

from advdemo.web.app import build_app_kwargs
from advdemo.web.gradio_adapter.attack_endpoint import add_attack_endpoint
from tests.support.service import create_service


@pytest.fixture
def service(tmp_path):
    return create_service(tmp_path / "cache", max_queue=8)


@pytest.fixture
def http(service, tmp_path, monkeypatch):
    """A client of the real Gradio app, in process, behind the root path /lab."""
    monkeypatch.setenv("GRADIO_TEMP_DIR", str(tmp_path / "served"))
    blocks = gr.Blocks(analytics_enabled=False)
    add_attack_endpoint(blocks, service)
    blocks.root_path = "/lab"
    app = gr.routes.App.create_app(blocks, app_kwargs=build_app_kwargs(service, [], list))
    return TestClient(app, headers={"X-Client-Id": "a" * 16})
