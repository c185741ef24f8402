"""Run every command and snippet of the manual in order, on small input files."""

import re
import shlex
import shutil
from pathlib import Path

import av
import pytest
from markdown_it import MarkdownIt
from PIL import Image
from torch import nn

import advdemo
from advdemo.cli import main
from advdemo.cli.parser import build_parser
from advdemo.paths import ASSETS
from tests.support.paths import CAT, COFFEE, ROOT
from tests.support.server_process import run_server

PAGES = [ROOT / "README.md", ROOT / "CONTRIBUTING.md", *sorted(ROOT.glob("docs/*.md"))]
# Prefixes of the blocks that are skipped here, and what covers each.
SKIPPED_PREFIXES = {
    "make ": ".ci/run",
    "ADVDEMO_CAMVID=... ": "the benchmarks",
    ". .venv/": "the shell",
    "pip install": "test_install.py",
    "dask ": "test_evaluate.py",
    "python -m training.": "test_camvid_training.py",
    "cp runs/": "test_camvid_training.py",
    "python -m benchmarks": "the benchmarks",
    "docker ": "nothing, as the manual says",
    "hf ": "nothing, as the manual says",
    '"momentum":': "test_contributing_examples.py",
    '"shad': "test_contributing_examples.py",
    '"tagging":': "test_contributing_examples.py",
}
# These run until interrupted, or need a download, a cluster or a dataset.
PARSE_ONLY_PATTERN = re.compile(r"^(serve|download|$)|--scheduler|CAMVID")


def read_code_blocks(page):
    """Return (language, code) for each shell or Python block of the Markdown file `page`."""
    return [
        (token.info, token.content)
        for token in MarkdownIt().parse(page.read_text("utf-8"))
        if token.type == "fence" and token.info in ("sh", "python")
    ]


@pytest.fixture
def input_files(street, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    shutil.copytree(ASSETS / "examples", "assets/examples")
    for directory in ("photos", "submissions"):
        Path(directory).mkdir()
    # Large enough for the manual's points, with a car, a cyclist and a pedestrian.
    for name in ("street.jpg", "frame.png"):
        Image.open(ASSETS / "examples/cyclist.png").convert("RGB").save(name)
    Image.fromarray(advdemo.predict("frame.png").prediction.labels).convert("L").save("frame_L.png")
    for index in range(5):
        Image.fromarray(street[index:]).save(f"photos/{index}.png")
    Path("classes.csv").write_text("".join(f"{index}.png,unicycle\n" for index in range(5)))
    Path("attacks.py").write_text(
        read_code_blocks(ROOT / "docs/homework.md")[0][1].partition("\nresult =")[0]
    )
    with av.open("clip.mp4", "w") as clip:
        stream = clip.add_stream("mpeg4", width=140, height=160, bit_rate=2_000_000)
        for _ in range(10):
            clip.mux(stream.encode(av.VideoFrame.from_ndarray(street)))
        clip.mux(stream.encode(None))
    shutil.copy(CAT, "cat.jpg")
    shutil.copy(COFFEE, "fish.jpg")
    advdemo.attack(COFFEE, "mobilenetv3", method="fgsm", epsilon=1).save(".")
    shutil.copy("adversarial.png", "submissions/ada.png")


def run_command(line):
    arguments = shlex.split(re.sub(r"^(\w+=\S+ )*", "", line), comments=True)
    assert arguments[0] == "advdemo", f"Nothing runs {line}"
    if PARSE_ONLY_PATTERN.search(" ".join(arguments[1:])):
        assert build_parser().parse_args(arguments[1:] or ["serve"]).handler
    else:
        assert main(arguments[1:]) == 0, line


def run_snippet(code, namespace):
    if "gradio_client" in code:
        with run_server() as server:
            exec(code.replace("http://127.0.0.1:7860", server.url), namespace)
    else:
        exec(code, namespace)


@pytest.mark.slow
@pytest.mark.parametrize("page", list(filter(read_code_blocks, PAGES)), ids=lambda page: page.name)
def test_doc_page_examples_run(page, input_files, erased):
    if page.name == "defences.md":
        erased.save("erased")
    module = nn.Sequential(nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(3, 2))
    namespace = {"advdemo": advdemo, "result": erased, "module": module}
    namespace |= {"mean": [0.5] * 3, "std": [0.25] * 3}
    for language, text in read_code_blocks(page):
        snippets = [text] if language == "python" else text.replace("\\\n", "").splitlines()
        for snippet in snippets:
            if not snippet or snippet.startswith(("#", *SKIPPED_PREFIXES)):
                continue
            if language == "python":
                run_snippet(snippet, namespace)
            else:
                run_command(snippet)
