"""Small inputs that expand enormously are rejected within a memory limit and a timeout."""

import struct
import subprocess
import sys
import zlib

import numpy as np
import pytest
from PIL import Image

from advdemo.imaging.io import read_image
from tests.support.video_files import write_video

pytestmark = [
    pytest.mark.slow,
    pytest.mark.skipif(sys.platform != "linux", reason="RLIMIT_DATA covers mmap only on Linux"),
]

# The limit is relative, since imports take an amount of memory that depends on the machine.
SCRIPT = """
import resource, sys
from pathlib import Path
import psutil
from advdemo.errors import InputError
{imports}
limit = psutil.Process().memory_info().data + 250 * 2**20
resource.setrlimit(resource.RLIMIT_DATA, (limit, limit))
for path in map(Path, sys.argv[1:]):
    try:
        print({expression})
    except InputError as error:
        print(error)
"""
LESSON = """---
title: Limits
experiments: [{{button: Go, example: cat, recipe: {{}}}}]
{head}
---
## Question
{body}

## Predict
No.
## Explanation
No.
"""


def run_with_memory_limit(imports, expression, paths):
    """Evaluate `expression` for each `path` in a subprocess, and return the values or errors."""
    script = SCRIPT.format(imports=imports, expression=expression)
    command = [sys.executable, "-c", script, *paths]
    process = subprocess.run(command, capture_output=True, encoding="utf-8", timeout=300)
    assert process.returncode == 0, process.stderr[-2000:]
    return process.stdout.splitlines()


def write_png_header(path, width, height, is_animated=False):
    chunks = [b"IHDR" + struct.pack(">2I5B", width, height, 8, 0, 0, 0, 0)]
    if is_animated:
        chunks.append(b"acTL" + struct.pack(">2I", 2, 0))
        chunks.append(b"fcTL" + struct.pack(">5I2H2B", 0, width, height, 0, 0, 1, 10, 1, 0))
    chunks += [b"IDAT" + zlib.compress(bytes(1000)), b"IEND"]
    content = b"\x89PNG\r\n\x1a\n"
    for chunk in chunks:
        content += struct.pack(">I", len(chunk) - 4) + chunk + struct.pack(">I", zlib.crc32(chunk))
    path.write_bytes(content)
    return path


def test_read_image_rejects_extreme_shapes(tmp_path):
    paths = [
        write_png_header(tmp_path / "tall.png", 1, 120_000_000),
        write_png_header(tmp_path / "wide.png", 120_000_000, 1),
        write_png_header(tmp_path / "animated.png", 1, 120_000_000, is_animated=True),
    ]
    lines = run_with_memory_limit("from advdemo.imaging.io import *", "read_image(path)", paths)
    assert ["at most 250,000 pixels" in line for line in lines] == [True] * 3, lines


@pytest.mark.parametrize("size", [(100, 250_000), (250_000, 100)])
def test_read_image_accepts_a_long_strip(size):
    assert read_image(Image.new("L", size, 7)).getpixel((0, 0)) == (7, 7, 7)


def test_read_image_rejects_oversized_arrays(tmp_path):
    np.lib.format.open_memmap(tmp_path / "a.npy", "w+", np.float32, (12_000, 12_000))
    imports = """
import numpy as np, torch
from advdemo.imaging.io import read_image
from advdemo.runner.scoring import open_if_npy
sources = {
    "array": np.broadcast_to(0.5, (12_000, 12_000, 3)),
    "tensor": torch.zeros(1, dtype=torch.float16).expand(1, 3, 12_000, 12_000),
}"""
    expression = "read_image(sources.get(path.name, open_if_npy(path)))"
    lines = run_with_memory_limit(imports, expression, [tmp_path / "a.npy", "array", "tensor"])
    assert ["more than 128 megapixels" in line for line in lines] == [True] * 3, lines


def test_iterate_frames_rejects_frame_larger_than_header(tmp_path):
    def write_segment(name, width, height):
        image = np.broadcast_to(np.uint8(0), (height, width, 3)).copy()
        return write_video(tmp_path / name, [image], preset="ultrafast").read_bytes()

    small = write_video(tmp_path / "small.ts", [np.zeros((64, 64, 3), np.uint8)] * 100).read_bytes()
    paths = [tmp_path / "wide.ts", tmp_path / "large.ts"]
    for path, size in zip(paths, [(4200, 64), (8192, 8192)], strict=True):
        path.write_bytes(small + write_segment("segment.ts", *size))
    expression = "{frame.size for frame in Video.open(path).iterate_frames()}"
    lines = run_with_memory_limit("from advdemo.datasets.video import Video", expression, paths)
    assert ["larger than 4K" in line for line in lines] == [True] * 2, lines


def test_lesson_renderer_rejects_or_escapes_expanding_input(tmp_path):
    aliases, merges = "a0: &a0 [x]\n", "a0: &a0 {x: 1}\n"
    for level in range(1, 12):
        references = ", ".join([f"*a{level - 1}"] * 9)
        aliases += f"a{level}: &a{level} [{references}]\n"
        merges += f"a{level}: &a{level} {{<<: [{references}]}}\n"
    macro = r"\def\a#1{#1#1#1#1}" + r"\a{" * 20 + "x" + "}" * 20
    cases = [
        (aliases + "question: *a11", "", "aliases expand"),
        (merges, "", "aliases expand"),
        ("question: &a [*a]", "", "head is nested"),
        ("question: " + "[" * 100_000, "", "head is nested"),
        ("", ">" * 1000 + " text", "Markdown is nested"),
        ("", "*" * 5000 + "text" + "*" * 5000, "Markdown is nested"),
        ("", "![" * 200_000, "more than 5,000 of '['"),
        ("", "[a] " * 4000 + "\n\n[a]: " + "x" * 200_000, "links expand"),
        ("", "![a](a.png)" * 101, "more than 100 images"),
        ("", "text " * 200_000, "larger than 500 kB"),
        ("", "$" + "{" * 2000 + "x" + "}" * 2000 + "$", "<code>{{{"),
        ("", f"${macro}$", r"<code>\def"),
    ]
    paths = [tmp_path / f"{index}.md" for index in range(len(cases))]
    for path, (head, body, _) in zip(paths, cases, strict=True):
        path.write_text(LESSON.format(head=head, body=body or "Why?"), encoding="utf-8")
    imports = "from advdemo.web.lesson_renderer import Lesson, build_lesson_response"
    expression = "build_lesson_response(Lesson.read(path))['question'].strip()"
    lines = run_with_memory_limit(imports, expression, paths)
    for line, (_, _, expected) in zip(lines, cases, strict=True):
        assert expected in line
