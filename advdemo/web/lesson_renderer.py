"""Renders lessons to HTML that runs no script and requests nothing from another host."""

import html
import io
import logging
import re
from contextlib import suppress
from pathlib import Path
from typing import Any
from urllib.parse import unquote
from xml.etree import ElementTree

from latex2mathml.converter import convert_to_element
from markdown_it import MarkdownIt
from markdown_it.token import Token
from mdit_py_plugins.dollarmath import dollarmath_plugin

from advdemo.content.lessons import Experiment, Lesson
from advdemo.errors import InputError, format_value
from advdemo.imaging.io import read_image
from advdemo.imaging.resize import shrink_image
from advdemo.web.schemas.base import Message, encode_base64
from advdemo.web.schemas.samples import ImageReference

MAX_IMAGE_SIDE = 960
MAX_FORMULA_CHARACTERS = 5_000
# Macro expansion can take exponential time and memory.
_MACRO_DEFINITION = re.compile(r"\\(def|newcommand|newenvironment)(?![a-zA-Z])")


def _render_formula(latex: str, settings: dict[str, Any]) -> str:
    """Return MathML, or the source as code if it is invalid, too long or defines a macro."""
    if len(latex) <= MAX_FORMULA_CHARACTERS and not _MACRO_DEFINITION.search(latex):
        # The converter's errors share no base class, and deep nesting raises RecursionError.
        with suppress(Exception):
            return _convert_to_mathml(latex, "block" if settings["display_mode"] else "inline")
    return f"<code>{html.escape(latex)}</code>"


def _convert_to_mathml(latex: str, display: str) -> str:
    math = convert_to_element(latex, display=display)
    # Its own `convert` unescapes the finished markup, which would turn \text{<b>} into a tag.
    for element in math.iter():
        element.text = element.text and html.unescape(element.text)
        for name in ("href", "style", "class"):
            element.attrib.pop(name, None)
    return ElementTree.tostring(math, encoding="unicode")


def _build_data_url(directory: Path, url: str) -> str:
    """Return the image at the relative `url` as WebP. Raise InputError outside `directory`."""
    path = (directory / unquote(url)).resolve()
    if not path.is_relative_to(directory.resolve()):
        raise InputError("It is outside the lesson's directory; put it beside the lesson.")
    file = io.BytesIO()
    shrink_image(read_image(path), MAX_IMAGE_SIDE).save(file, "WEBP", quality=90)
    return f"data:image/webp;base64,{encode_base64(file.getvalue())}"


def _render_image(_: object, tokens: list[Token], index: int, __: object, env: Message) -> str:
    """Render a markdown-it image token as an embedded image, or as a link if it is unreadable."""
    url, alt_text = str(tokens[index].attrs["src"]), html.escape(tokens[index].content)
    try:
        return f'<img src="{_build_data_url(env["directory"], url)}" alt="{alt_text}">'
    except (InputError, ValueError) as error:
        logging.warning("A lesson's image, %s, is shown as a link. %s", format_value(url), error)
        return f'<a href="{html.escape(url)}">{alt_text or html.escape(url)}</a>'


def render_markdown(text: str, directory: Path) -> str:
    """Return HTML with formulas as MathML, and with the images in `directory` embedded."""
    # This preset escapes HTML, and these settings leave prices alone.
    markdown = MarkdownIt("js-default").use(
        dollarmath_plugin,
        allow_labels=False,
        allow_space=False,
        allow_digits=False,
        double_inline=True,
        renderer=_render_formula,
    )
    markdown.add_render_rule("image", _render_image)
    return str(markdown.render(text, {"directory": directory}))


def _serialize_experiment(experiment: Experiment) -> Message:
    example = experiment.example
    return {
        "title": experiment.button,
        "outcome": experiment.outcome,
        "options": experiment.recipe,
        "defence": experiment.survive,
        "opensMap": experiment.map,
        "source": ImageReference.from_example(example).model_dump() if example else None,
    }


def build_lesson_response(lesson: Lesson) -> Message:
    return {
        "title": lesson.title,
        "experiments": list(map(_serialize_experiment, lesson.experiments)),
        "question": render_markdown(lesson.question, lesson.directory),
        "predict": render_markdown(lesson.predict, lesson.directory),
        "explanation": render_markdown(lesson.explanation, lesson.directory),
    }
