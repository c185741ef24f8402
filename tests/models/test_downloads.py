"""Downloads from a mock server on loopback."""

import hashlib
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
import torch
from huggingface_hub import constants

import advdemo

pytestmark = pytest.mark.slow


class MockHubHandler(BaseHTTPRequestHandler):
    """Serves `server.directory`. While `server.is_interrupted`, weights end halfway."""

    def do_HEAD(self):
        path = self.server.directory / self.path.split("/")[-1]
        content = path.read_bytes() if path.exists() else b""
        self.send_response(200 if content else 404)
        self.send_header("X-Repo-Commit", "a" * 40)
        self.send_header("ETag", hashlib.sha256(content).hexdigest())
        self.send_header("Content-Length", str(len(content)))
        if not content:
            self.send_header("X-Error-Code", "EntryNotFound")
        self.end_headers()
        return content

    def do_GET(self):
        content = self.do_HEAD()
        if self.server.is_interrupted and not self.path.endswith(".json"):
            content = b"" if self.server.interruption_count else content[: len(content) // 2]
            self.server.interruption_count += 1
        self.wfile.write(content)

    def log_request(self, *_):
        self.server.requested_paths.append(self.path)


@pytest.fixture
def mock_hub(tmp_path, monkeypatch):
    with ThreadingHTTPServer(("127.0.0.1", 0), MockHubHandler) as server:
        server.directory, server.url = tmp_path / "hub", f"http://127.0.0.1:{server.server_port}"
        server.is_interrupted, server.interruption_count, server.requested_paths = False, 0, []
        server.directory.mkdir()
        template = constants.HUGGINGFACE_CO_URL_TEMPLATE.removeprefix(constants.ENDPOINT)
        monkeypatch.setattr(constants, "HUGGINGFACE_CO_URL_TEMPLATE", server.url + template)
        monkeypatch.setattr(constants, "ENDPOINT", server.url)
        monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path / "cache"))
        monkeypatch.setenv("TORCH_HOME", str(tmp_path / "cache"))
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield server
        server.shutdown()


def assert_same_weights(model, network):
    torch.testing.assert_close(model.network.network.state_dict(), network.state_dict())


def test_interrupted_hub_download_caches_no_weights_and_retry_succeeds(mock_hub, tmp_path):
    import timm

    network = timm.create_model("test_resnet", num_classes=3)
    timm.models._hub.save_for_hf(network, mock_hub.directory, safe_serialization=True)
    mock_hub.is_interrupted = True
    with pytest.raises(advdemo.InputError, match=r"Could not download owner/model.*try again"):
        advdemo.load_model("owner/model")
    assert mock_hub.interruption_count > 0
    assert not list((tmp_path / "cache").rglob("model.safetensors"))

    mock_hub.is_interrupted = False
    assert_same_weights(advdemo.load_model("owner/model"), network)


def test_interrupted_torchvision_download_caches_nothing_and_retry_succeeds(
    mock_hub, tmp_path, monkeypatch
):
    import torchvision

    architecture = "lraspp_mobilenet_v3_large"
    network = torchvision.models.get_model(architecture, weights_backbone=None)
    torch.save(network.state_dict(), weights_path := mock_hub.directory / "weights.pth")
    file_name = f"lraspp-{hashlib.sha256(weights_path.read_bytes()).hexdigest()[:8]}.pth"
    weights_path.rename(mock_hub.directory / file_name)
    weights = torchvision.models.get_model_weights(architecture).DEFAULT.value
    monkeypatch.setattr(weights, "url", f"{mock_hub.url}/{file_name}")
    mock_hub.is_interrupted = True
    with pytest.raises(advdemo.InputError, match=r"Could not download everyday-lraspp.*try again"):
        advdemo.load_model("everyday-lraspp")
    assert mock_hub.interruption_count == 1
    assert not list((tmp_path / "cache/hub/checkpoints").iterdir())

    mock_hub.is_interrupted = False
    assert_same_weights(advdemo.load_model("everyday-lraspp"), network)


def test_smp_model_without_pipeline_loads_offline_after_download(mock_hub, monkeypatch):
    import segmentation_models_pytorch as smp

    network = smp.Unet("mobilenet_v2", encoder_weights=None, classes=2)
    network.save_pretrained(mock_hub.directory)
    advdemo.load_model("owner/unet")
    mock_hub.requested_paths.clear()
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    assert_same_weights(advdemo.load_model("owner/unet"), network)
    assert mock_hub.requested_paths == []


@pytest.mark.parametrize(
    "source",
    ["runs/best.pt", "runs/last.pt", "absent/best.PTH", "yolov8n.pt", "runs/model", "runs/exp2"],
)
def test_local_path_is_rejected_without_a_hub_request(source, mock_hub, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "runs").mkdir()
    for file_name in ("best.pt", "model"):
        torch.save({}, tmp_path / "runs" / file_name)
    with pytest.raises(advdemo.InputError, match=r"hub id.*config\.json.*nn\.Module"):
        advdemo.load_model(source)
    assert mock_hub.requested_paths == []
