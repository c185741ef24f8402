"""The sections of the public calls' docstrings that are generated from the registries."""

import inspect
import textwrap
from collections.abc import Callable, Iterable, Mapping
from typing import Any

from pydantic import BaseModel

from advdemo.attacks.registry import ATTACKS
from advdemo.defences.registry import DEFENCES, DefenceConfig
from advdemo.runner.config import AttackConfig


def describe_options(config_class: type[BaseModel]) -> Iterable[str]:
    """Yield a line for each field but `model`, with its default, description and valid values."""
    for name, schema in config_class.model_json_schema()["properties"].items():
        if name == "model":
            continue
        # The schema of an optional field is a union, with null last.
        schema = schema.get("anyOf", [{}])[0] | schema
        line = f"{name}={config_class.model_fields[name].default!r}: {schema['description']}"
        if "minimum" in schema:
            line += f" From {schema['minimum']:,} to {schema['maximum']:,}."
        elif "enum" in schema:
            line += f" One of {', '.join(schema['enum'])}."
        elif "form" in schema:
            container = "A list of tuples" if "max_length" in schema else "A tuple"
            line += f" {container} ({schema['form']})."
        yield line


def describe_methods() -> Iterable[str]:
    """Yield a line for each registered attack, with the options it reads and their defaults."""
    for name, spec in ATTACKS.items():
        defaults = AttackConfig.parse({"method": name}).model_dump()
        options = ", ".join(f"{option}={defaults[option]!r}" for option in spec.options)
        yield f"{name} ({spec.group}): {spec.summary} Options: {options}."


def describe_defences() -> Iterable[str]:
    """Yield a line for each registered defence, with its default strength and valid range."""
    for name, spec in DEFENCES.items():
        low, high, _ = spec.strength_range
        description = DefenceConfig.parse(name).description
        default = f"{name}:{spec.default_strength:g}"
        yield f"{default} is {description}. The strength is from {low} to {high}."


def extend_docstring(function: Callable[..., Any], sections: Mapping[str, Iterable[str]]) -> None:
    """Append each section, as a heading and wrapped lines, to the docstring of `function`."""
    lines = [inspect.getdoc(function) or ""]
    wrapper = textwrap.TextWrapper(
        96, initial_indent=" " * 4, subsequent_indent=" " * 8, break_on_hyphens=False
    )
    for heading, entries in sections.items():
        lines += ["", f"{heading}:", *map(wrapper.fill, entries)]
    function.__doc__ = "\n".join(lines)
