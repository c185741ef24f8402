import numpy as np
import pytest
from gradio_client import Client, handle_file
from gradio_client.exceptions import AppError
from PIL import Image

from tests.support.predictions import measure_erasure, predict_labels


@pytest.fixture(scope="module")
def client(server_url):
    client = Client(server_url, verbose=False, analytics_enabled=False)
    yield client
    client.close()


def test_attack_endpoint_returns_png_and_report(client, street, street_file, tmp_path):
    Image.fromarray(predict_labels(street).astype(np.uint8)).save(tmp_path / "labels.png")
    options = {"erase": "pedestrian", "labels": handle_file(tmp_path / "labels.png"), "epsilon": 9}
    path, report = client.predict(handle_file(street_file), options, api_name="/attack")
    assert Image.open(path).format == "PNG"
    hidden, _ = measure_erasure(street, Image.open(path), "Pedestrian")
    assert report["metrics"]["hidden"] == hidden > 0.3
    assert report["ground_truth"]


def test_attack_endpoint_rejects_invalid_input(client, street_file, tmp_path):
    (tmp_path / "words.png").write_text("words")
    for image_path, options, expected in [
        (tmp_path / "words.png", {}, "not an image"),
        (street_file, {"epsilon": 0.03}, "levels of 0–255"),
        (street_file, {"labels": str(street_file)}, "not an uploaded file"),
        (street_file, {"labels": {"path": str(street_file)}}, "not an uploaded file"),
        (street_file, {"progress": 1}, "no option 'progress'"),
    ]:
        with pytest.raises(AppError, match=expected):
            client.predict(handle_file(image_path), options, api_name="/attack")
