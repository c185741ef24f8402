"""Parsing of a lesson file into its YAML head and its Markdown sections."""

import logging
import re
from collections.abc import Iterator
from itertools import pairwise
from pathlib import Path
from typing import Any

import yaml
from bs4 import UnicodeDammit
from markdown_it import MarkdownIt
from markdown_it.token import Token

from advdemo.errors import InputError, format_value, summarize_exception
from advdemo.imaging.io import read_file

SECTIONS = ("question", "predict", "explanation")
_TEXT_KEYS = {"title", "button", "outcome", "photo", *SECTIONS}
_YAML_TYPE = "tag:yaml.org,2002:"
MAX_LESSON_BYTES = 500_000
MAX_EXPANDED_CHARACTERS = 1_000_000
"""For the head with its aliases expanded, and for the URLs with link references expanded."""
MAX_NESTING_DEPTH = 32
MAX_IMAGE_COUNT = 100
MAX_DELIMITER_COUNT = 5_000
"""For each of `[` and `$`: the Markdown parser searches ahead from every unclosed one."""
_COMMENT_AFTER_TEXT = re.compile(r" +#\S")
# Nearly any bytes are valid Windows-1252. Other encodings give these sequences, and Western
# European text does not: a run of non-ASCII letters, a symbol inside a word, or misread UTF-8.
_MOJIBAKE = re.compile(
    r"[^\x00-\x7f\xa0«»\u2013-\u2019\u201c-\u2026]{4}|[a-z][¹³¿±¶¼¾][a-z]|Ã[\xa1-\xbf]|â€"
)


def _build_nesting_error(subject: str) -> InputError:
    return InputError(f"{subject} is nested more than {MAX_NESTING_DEPTH} levels deep; flatten it.")


def _check_yaml_limits(root: yaml.Node) -> None:
    """Raise InputError if the YAML tree is too deep or too large with its aliases expanded."""
    stack = [(root, 0)]
    size = 0
    while stack:
        node, depth = stack.pop()
        size += 1 + len(node.value)
        if depth > MAX_NESTING_DEPTH:
            raise _build_nesting_error("Its YAML head")
        if size > MAX_EXPANDED_CHARACTERS:
            raise InputError(
                f"Its YAML aliases expand to more than {MAX_EXPANDED_CHARACTERS:,} characters; "
                "use fewer."
            )
        if isinstance(node, yaml.MappingNode):
            stack += ((child, depth + 1) for pair in node.value for child in pair)
        elif isinstance(node, yaml.SequenceNode):
            stack += ((child, depth + 1) for child in node.value)


def _check_markdown_limits(tokens: list[Token]) -> None:
    """Raise InputError if the nesting depth, image count or total link length is over its limit.

    markdown-it silently drops text that is nested too deeply.
    """
    tokens = tokens + [child for token in tokens for child in token.children or ()]
    if any(token.level > MAX_NESTING_DEPTH for token in tokens):
        raise _build_nesting_error("Its Markdown")
    if sum(token.type == "image" for token in tokens) > MAX_IMAGE_COUNT:
        raise InputError(f"It has more than {MAX_IMAGE_COUNT} images; split it.")
    link_size = sum(len(str(value)) for token in tokens for value in token.attrs.values())
    if link_size > MAX_EXPANDED_CHARACTERS:
        raise InputError(
            f"Its links expand to more than {MAX_EXPANDED_CHARACTERS:,} characters; use fewer."
        )


class _HeadLoader(yaml.SafeLoader):
    """A YAML loader that enforces the limits, rejects duplicate keys and keeps text as text.

    SafeLoader keeps the last duplicate, and reads the titles No and 1.10 as a bool and a float.
    """

    def construct_document(self, node: yaml.Node) -> Any:
        """Check the size and depth limits of `node`, and convert it to Python objects."""
        _check_yaml_limits(node)
        return super().construct_document(node)

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Any, Any]:
        """Convert `node` to a dict with _TEXT_KEYS as strings; raise InputError on a duplicate."""
        seen = set()
        for key, value in node.value:
            name = str(key.value)
            if name in seen:
                raise InputError(
                    f"Line {key.start_mark.line + 1} repeats {format_value(name)}; keep one."
                )
            seen.add(name)
            if name in _TEXT_KEYS and isinstance(value, yaml.ScalarNode):
                _tag_as_string(value)
        return super().construct_mapping(node, deep)


def _tag_as_string(value: yaml.ScalarNode) -> None:
    """Retag a non-null scalar as a string. Raise InputError if an unquoted # truncated it."""
    end = value.end_mark
    if not value.style and _COMMENT_AFTER_TEXT.match(str(end.buffer), end.pointer or 0):
        raise InputError(f"Line {end.line + 1} would end at its #; put the text in quotes.")
    if value.tag != f"{_YAML_TYPE}null":
        value.tag = f"{_YAML_TYPE}str"


def _parse_head(text: str) -> Any:
    """Parse `text` as YAML, and raise InputError if it is invalid or over a limit."""
    try:
        return yaml.load(text, _HeadLoader)
    except InputError:
        raise
    except RecursionError:
        raise _build_nesting_error("Its YAML head") from None
    except yaml.MarkedYAMLError as error:
        mark = error.problem_mark
        raise InputError(
            f"Its head is not YAML at line {mark.line + 1 if mark else 1} ({error.problem}); "
            "use plain spaces, and quote any value that contains a colon."
        ) from None
    except (yaml.YAMLError, ValueError) as error:
        raise InputError(f"Its head is not YAML ({summarize_exception(error)}).") from None


def _find_section_headings(tokens: list[Token]) -> Iterator[tuple[str, list[int]]]:
    """Yield (section name, [start line, end line]) for each heading that is named in SECTIONS.

    A heading at a deeper level than the first of its name is a subheading, and is skipped.
    """
    first_tags: dict[str, str] = {}
    for token, inline in pairwise(tokens):
        name = inline.content.strip("*_: ").lower()
        is_section = token.type == "heading_open" and token.level == 0 and name in SECTIONS
        if is_section and token.map and token.tag <= first_tags.setdefault(name, token.tag):
            yield name, token.map


def _split_sections(body: str) -> dict[str, list[str]]:
    """Split Markdown into chunks by section name, one chunk per occurrence of its heading.

    Text before the first heading belongs to "question". Raises InputError if over a limit.
    """
    for delimiter in "[$":
        if body.count(delimiter) > MAX_DELIMITER_COUNT:
            raise InputError(
                f"Its Markdown has more than {MAX_DELIMITER_COUNT:,} of {delimiter!r}; split it."
            )
    lines = body.split("\n")
    environment: dict[str, Any] = {}
    # Accept "##Question", although Markdown requires a space.
    tokens = MarkdownIt("js-default").parse(re.sub(r"(?m)^(#+)(?=\w)", r"\1 ", body), environment)
    _check_markdown_limits(tokens)
    sections: dict[str, list[str]] = {}
    preamble: list[str] = []
    chunks = preamble
    start = 0
    for name, (heading_start, heading_end) in _find_section_headings(tokens):
        chunks.append("\n".join(lines[start:heading_start]))
        chunks = sections.setdefault(name, [])
        start = heading_end
    chunks.append("\n".join(lines[start:]))
    if preamble[0].strip():
        sections["question"] = preamble + sections.get("question", [])
    # Each section is rendered alone, and may use a link that is defined in another.
    line_ranges = [reference["map"] for reference in environment.get("references", {}).values()]
    links = ["\n".join(lines[start:end]) for start, end in line_ranges]
    return {name: chunks + links for name, chunks in sections.items()}


def read_lesson_text(path: Path) -> str:
    """Decode a lesson file as UTF-8, UTF-16 with a byte-order mark, or Windows-1252.

    Raises InputError if it exceeds MAX_LESSON_BYTES or is evidently in another encoding.
    """
    content = read_file(path)
    if len(content) > MAX_LESSON_BYTES:
        raise InputError(
            f"It is larger than {MAX_LESSON_BYTES // 1000} kB; split it, "
            "and keep its images in files of their own."
        )
    decoded = UnicodeDammit(content, user_encodings=["utf-8", "windows-1252"])
    text = decoded.unicode_markup or ""
    encoding = decoded.original_encoding or "utf-8"
    is_unicode = encoding.startswith("utf") and not decoded.contains_replacement_characters
    is_western = encoding == "windows-1252" and not _MOJIBAKE.search(text)
    if "\0" in text:
        raise InputError(
            "It contains NUL characters, as the encoding UTF-16 without a byte-order mark does; "
            "remove them, or save it as UTF-8."
        )
    if text and not (is_unicode or is_western):
        raise InputError(
            "Its encoding is not UTF-8, UTF-16 with a byte-order mark or Windows-1252; "
            "save it as UTF-8."
        )
    if is_western:
        logging.warning(
            "%s is not UTF-8, and was decoded as Windows-1252.", format_value(path.name)
        )
    return text


def parse_lesson_fields(text: str) -> dict[str, Any]:
    """Return the keys of a lesson's YAML head, and the Markdown of each of its SECTIONS.

    Raises InputError if the head is missing or invalid, or if a limit is exceeded.
    """
    parts = re.split(r"(?m)^---[ \t]*$", re.sub(r"\r+\n|\r", "\n", text), maxsplit=2)
    # The leading blank lines are parsed too, so that errors give the file's line numbers.
    head = _parse_head(parts[0] + parts[1]) if len(parts) == 3 and not parts[0].strip() else None
    if not isinstance(head, dict):
        raise InputError("Begin it with its title and experiments, between two lines of ---.")
    fields = {str(key): value for key, value in head.items()}
    for name, chunks in _split_sections(parts[2]).items():
        chunks = [str(fields.get(name) or ""), *chunks]
        fields[name] = "\n\n".join(chunk.lstrip("\n").rstrip() for chunk in chunks if chunk.strip())
    return fields
