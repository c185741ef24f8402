"""Fingerprint a custom attack, to detect that it changed since its rows were saved."""

import copyreg
import hashlib
import inspect
import logging
import os
import secrets
import site
import sys
import sysconfig
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from tokenize import TokenError
from types import CodeType, FunctionType, ModuleType
from typing import Any

from torch import Tensor

_LIBRARY_DIRECTORIES = (
    sysconfig.get_path("stdlib"),
    *site.getsitepackages(),
    site.getusersitepackages(),
    f"{Path(__file__).parents[1]}{os.sep}",
    "<frozen",
)
_PRIMITIVE_TYPES = (type(None), bool, int, float, complex, str, bytes)


def _is_library_file(path: str | None) -> bool:
    """Return whether `path` is None, or in the standard library, site-packages or advdemo."""
    return path is None or path.startswith(_LIBRARY_DIRECTORIES)


def _iterate_referenced_names(code: CodeType) -> Iterator[str]:
    """Yield the global and attribute names that `code` and its nested functions use."""
    yield from code.co_names
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _iterate_referenced_names(constant)


def _get_source(code: CodeType) -> str | None:
    try:
        return inspect.getsource(code)
    except (OSError, SyntaxError, TokenError):
        return None


def _list_dependencies(function: FunctionType) -> list[Any]:
    """Return a function's source and defaults, and the closure values and globals that it names."""
    code = function.__code__
    names = dict.fromkeys(_iterate_referenced_names(code))
    values = [function.__globals__[name] for name in names if name in function.__globals__]
    values += [cell.cell_contents for cell in function.__closure__ or ()]
    for value in values:  # It grows, so that `package.module.NAME` is followed.
        if isinstance(value, ModuleType) and not _is_library_file(getattr(value, "__file__", None)):
            members = (vars(value)[name] for name in names if name in vars(value))
            values += [member for member in members if id(member) not in map(id, values)]
    return [_get_source(code), code, function.__defaults__, function.__kwdefaults__, values]


def _list_class_members(class_: type) -> list[Any]:
    """Return the values to hash for a class: its members and bases, or a library class's name."""
    module_file = getattr(inspect.getmodule(class_), "__file__", "")
    if class_.__module__ in sys.builtin_module_names or _is_library_file(module_file):
        return [class_.__qualname__]
    members = {
        name: member
        for name, member in vars(class_).items()
        if callable(member) or not name.startswith(("__", "_abc_"))
    }
    return [members, class_.__bases__]


def _list_components(value: Any) -> list[Any]:
    """Return the values that determine `value`. Raises for one that pickle cannot describe."""
    match value:
        case FunctionType() if _is_library_file(value.__code__.co_filename):
            return [value.__module__, value.__qualname__, getattr(value, "__wrapped__", None)]
        case FunctionType():
            return _list_dependencies(value)
        case CodeType():
            # `exec` leaves no source, and a file may have been edited since it was imported.
            return [value.co_code, value.co_consts, value.co_names]
        case ModuleType():
            return [value.__name__]
        case type():
            return _list_class_members(value)
        case staticmethod() | classmethod():
            return [value.__func__]
        case property():
            return [value.fget]
        case Tensor():
            return [str(value.dtype), value.detach().cpu().double().numpy()]
        case Mapping():
            return list(value.items())
        case list() | tuple():
            return list(value)
        case set() | frozenset():
            return sorted(map(repr, value))
        case _ if inspect.ismethod(value) or hasattr(value, "__wrapped__"):
            return [getattr(value, name, None) for name in ("__func__", "__self__", "__wrapped__")]
    reducer = copyreg.dispatch_table.get(type(value))
    reduction = reducer(value) if reducer else value.__reduce_ex__(4)
    if isinstance(reduction, str):
        return [reduction]
    return [list(part) if isinstance(part, Iterator) else part for part in reduction]


def compute_function_fingerprint(function: Callable[..., Any], version: str | None = None) -> str:
    """Hash a function's source, the values that it names, and `version`.

    If a value cannot be hashed and `version` is None, the result differs on every call.
    """
    digest = hashlib.sha256()
    pending: list[Any] = [function, version]
    visited: dict[int, Any] = {}
    while pending:
        value = pending.pop()
        if type(value) in _PRIMITIVE_TYPES:
            digest.update(f"{value!r},".encode(errors="backslashreplace"))
        # A tuple cannot contain itself, and whether two equal ones are one object is arbitrary.
        elif isinstance(value, tuple) or id(value) not in visited:
            visited[id(value)] = value
            try:
                components = _list_components(value)
            except Exception:  # A custom `__reduce__` may raise anything.
                if version is not None:
                    continue
                logging.warning(
                    "The custom attack uses a %s, which cannot be hashed, so its rows are never "
                    "reused; pass --method-version (method_version= in Python) to resume them.",
                    type(value).__name__,
                )
                return secrets.token_hex(8)
            pending += [len(components), *components]
    return digest.hexdigest()[:16]
