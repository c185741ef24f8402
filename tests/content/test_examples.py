import hashlib
import threading
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import pytest

import advdemo
from advdemo.content import examples
from advdemo.content.examples import EXAMPLES
from advdemo.models.registry import DEFAULT_MODEL
from advdemo.paths import ASSETS
from tests.support.predictions import detect_with_transformers, measure_erasure, predict_labels

BUNDLED_EXAMPLES = [name for name, example in EXAMPLES.items() if not example.from_camvid]


@pytest.mark.parametrize("name", BUNDLED_EXAMPLES)
def test_bundled_example_is_credited(name):
    assert f"`{EXAMPLES[name].image}`" in (ASSETS / "CREDITS.md").read_text(encoding="utf-8")


def attack_example(name):
    """Attack an example with its options and labels, and assert that it succeeds."""
    image, labels = EXAMPLES[name].get_paths()
    result = advdemo.attack(image, labels=labels, **EXAMPLES[name].options)
    assert result.is_convincing, result.verdict
    return result


def list_examples(model):
    return [name for name, example in EXAMPLES.items() if example.model == model]


def test_examples_use_only_the_models_tested_here():
    models = {example.model for example in EXAMPLES.values()}
    assert models <= {DEFAULT_MODEL, "detr", "mobilenetv3"}


@pytest.mark.slow
@pytest.mark.parametrize("name", list_examples(DEFAULT_MODEL))
def test_segmenter_example_erases_its_class_and_preserves_the_rest(name, request):
    if EXAMPLES[name].from_camvid:
        request.getfixturevalue("camvid")
    result = attack_example(name)
    erased_class = EXAMPLES[name].options["erase"]
    hidden, preserved = measure_erasure(result.original, result.adversarial, erased_class)
    assert hidden >= 0.99
    assert preserved >= 0.9


@pytest.mark.slow
@pytest.mark.parametrize("name", list_examples("detr"))
def test_detector_example_erases_its_only_box_in_transformers(name):
    result = attack_example(name)
    detected = [label for label, *_ in detect_with_transformers(result.original, 0.7)]
    assert detected == [EXAMPLES[name].options["erase"]]
    assert detected[0] not in [
        label for label, *_ in detect_with_transformers(result.adversarial, 0.5)
    ]
    assert detect_with_transformers(result.adversarial, 0.7) == []


@pytest.mark.slow
@pytest.mark.parametrize("name", list_examples("mobilenetv3"))
def test_classifier_example_reaches_its_target(name):
    result = attack_example(name)
    before, after = (
        result.sample.model.classes[predict_labels(image, "mobilenetv3").item()]
        for image in (result.original, result.adversarial)
    )
    assert before == {"panda": "giant panda", "coffee": "espresso", "cat": "Egyptian cat"}[name]
    assert after == EXAMPLES[name].options["target"]


@pytest.fixture
def served_directory(tmp_path, monkeypatch):
    """Serve fake CamVid files on localhost, and yield their directory."""
    directory = tmp_path / "camvid"
    for name in examples.CAMVID_HASHES:
        (directory / name).parent.mkdir(parents=True)
        (directory / name).write_text(name)
        monkeypatch.setitem(examples.CAMVID_HASHES, name, hashlib.sha256(name.encode()).hexdigest())
    handler = partial(SimpleHTTPRequestHandler, directory=directory)
    with ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        monkeypatch.setattr(examples, "CAMVID_SOURCE", f"http://127.0.0.1:{server.server_port}")
        monkeypatch.setenv("ADVDEMO_CACHE", str(tmp_path / "cache"))
        monkeypatch.delenv("ADVDEMO_CAMVID", raising=False)
        yield directory
        server.shutdown()


def test_camvid_example_is_downloaded_once(served_directory):
    example = EXAMPLES["camvid"]
    assert [path.read_text() for path in example.get_paths()] == [example.image, example.labels]
    (served_directory / example.image).unlink()
    assert example.get_paths()[0].read_text() == example.image


def test_camvid_example_rejects_a_corrupt_or_missing_download(served_directory):
    frame = served_directory / EXAMPLES["camvid"].image
    frame.write_text("something else")
    with pytest.raises(advdemo.InputError, match="hash check"):
        EXAMPLES["camvid"].get_paths()
    frame.unlink()
    with pytest.raises(advdemo.InputError, match="could not be downloaded"):
        EXAMPLES["camvid"].get_paths()


def test_camvid_hashes_match_the_dataset(camvid):
    hashes = [
        hashlib.sha256(path.read_bytes()).hexdigest() for path in EXAMPLES["camvid"].get_paths()
    ]
    assert hashes == list(examples.CAMVID_HASHES.values())
