import base64
import io

import pytest
from bs4 import BeautifulSoup
from PIL import Image

from advdemo.content.lessons import read_lessons
from advdemo.web.lesson_renderer import build_lesson_response, render_markdown


def render_page(text, directory):
    return BeautifulSoup(render_markdown(text, directory), "html.parser")


def test_render_markdown_typesets_formulas_but_not_prices(tmp_path):
    page = render_page("From $5 to $10: $x_i < \\epsilon$\n\n$$\n\\frac{1}{2}\n$$", tmp_path)
    inline, block = page.find_all("math")
    assert "From $5 to $10" in page.text
    assert (inline.msub.text, inline.text) == ("xi", "xi<ϵ")
    assert (block["display"], block.mfrac.text) == ("block", "12")


@pytest.mark.parametrize("latex", [r"\text{<img src=x>}", r"\href{http://a}{b}", r"\left( <img>"])
def test_render_markdown_escapes_markup_in_formulas(latex, tmp_path):
    page = render_page(f"${latex}$", tmp_path)
    assert page.text.strip()
    assert not page.select("img, [href]")


def test_render_markdown_embeds_only_images_in_the_lesson_directory(tmp_path):
    (directory := tmp_path / "lessons").mkdir()
    for path in (directory / "my plot.png", tmp_path / "private.png"):
        Image.new("RGB", (2000, 1000), "red").save(path)
    text = "![A plot](<my plot.png>) ![Private](../private.png) ![Far](https://example.org/a.png)"
    page = render_page(text, directory)
    (image,) = page.find_all("img")
    content = base64.b64decode(image["src"].split(",")[1])
    assert (image["alt"], Image.open(io.BytesIO(content)).size) == ("A plot", (960, 480))
    assert [link.text for link in page.find_all("a")] == ["Private", "Far"]


def test_each_bundled_lesson_has_a_typeset_formula():
    for lesson in read_lessons():
        explanation = build_lesson_response(lesson)["explanation"]
        assert "<math" in explanation
        assert "\\" not in explanation
