"""Attack options as a command line, a Python snippet or a URL query."""

import re
import shlex
from collections.abc import Iterator, Mapping
from typing import Any
from urllib.parse import parse_qs, urlencode

from advdemo.runner.config import AttackConfig


def _serialize_options(options: Mapping[str, Any]) -> Iterator[tuple[str, str]]:
    """Yield (name, text) pairs. Lists are joined by commas, and `brush` gives a pair per stroke."""
    for name, value in options.items():
        for item in value if name == "brush" else [value]:
            yield name, ",".join(map(str, item)) if isinstance(item, list) else str(item)


def _quote_argument(argument: str) -> str:
    """Quote `argument` for both sh and PowerShell, which also splits at unquoted commas."""
    if re.fullmatch(r"[\w./:-]+", argument):
        return argument
    return shlex.quote(argument) if re.search(r'["“”„$`\\!]', argument) else f'"{argument}"'


def format_command_line(options: Mapping[str, Any], with_labels: bool) -> str:
    """Return the `advdemo attack` command that runs `options` on original.png."""
    arguments = ["advdemo", "attack", "original.png"]
    if with_labels:
        arguments += ["--labels", "labels.png"]
    for name, text in _serialize_options(options):
        value = options[name]
        flag = name.replace("_", "-")
        if not isinstance(value, bool):
            arguments += [f"--{flag}", text]
        elif value != AttackConfig.model_fields[name].default:
            arguments.append(f"--{flag}" if value else f"--no-{flag}")
    return " ".join(map(_quote_argument, [*arguments, "--out", "out"]))


def format_python_snippet(options: Mapping[str, Any], with_labels: bool) -> str:
    """Return Python source that runs `options` on original.png and prints the verdict."""
    keywords = {"labels": "labels.png", **options} if with_labels else options
    arguments = ", ".join(f"{name}={value!r}" for name, value in keywords.items())
    call = f"advdemo.attack('original.png', {arguments})"
    return f"import advdemo\n\nresult = {call}\nprint(result.verdict)"


def to_query(options: Mapping[str, Any]) -> str:
    """Encode `options` as a URL query string."""
    return urlencode(list(_serialize_options(options)), safe=",")


def from_query(query: str) -> dict[str, Any]:
    """Parse a URL query into unvalidated options, ignoring parameters that a hosting site adds."""
    return {
        name: values if name == "brush" else values[-1]
        for name, values in parse_qs(query.removeprefix("?")).items()
        if name in (*AttackConfig.model_fields, "example", "labels")
    }
