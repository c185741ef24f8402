"""The code version and hardware with which results are stamped."""

import hashlib
import platform
import re
import subprocess
from pathlib import Path
from typing import Any

import torch

from advdemo.models.devices import has_fast_bfloat16, select_device

REPOSITORY_ROOT = Path(__file__).parents[1]
# Writing results must not make the working tree count as modified.
SOURCE_PATHSPEC = ("--", ".", ":!benchmarks/results")


def _run_git(repository: Path, *arguments: str) -> bytes:
    return subprocess.check_output(["git", *arguments], cwd=repository)


def hash_uncommitted_changes(repository: Path) -> str | None:
    """Return a hash of modified and untracked files, or None if the working tree is clean."""
    changes = _run_git(repository, "diff", "--binary", "HEAD", *SOURCE_PATHSPEC)
    untracked = _run_git(repository, "ls-files", "-oz", "--exclude-standard", *SOURCE_PATHSPEC)
    for name in untracked.split(b"\0")[:-1]:
        path = repository / name.decode()
        changes += name + (path.read_bytes() if path.is_file() else b"")
    return hashlib.sha256(changes).hexdigest() if changes else None


def get_cpu_name() -> str:
    cpu_info = Path("/proc/cpuinfo")
    names = re.findall(r"model name\s*: (.+)", cpu_info.read_text()) if cpu_info.exists() else []
    return names[0].strip() if names else platform.machine()


def describe_environment(repository: Path = REPOSITORY_ROOT) -> dict[str, Any]:
    uncommitted_changes_hash = hash_uncommitted_changes(repository)
    return {
        "commit": _run_git(repository, "rev-parse", "HEAD").decode().strip(),
        "is_dirty": uncommitted_changes_hash is not None,
        "uncommitted_changes_hash": uncommitted_changes_hash,
        "cpu": get_cpu_name(),
        "has_native_bfloat16": has_fast_bfloat16(),
        "device": str(select_device()),
        "thread_count": torch.get_num_threads(),
        "torch_version": str(torch.__version__),
    }
