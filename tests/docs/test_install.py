"""Installation and deployment, each run outside the checkout and offline.

The virtual environments reuse this one's dependencies, which take minutes and gigabytes to install.
"""

import json
import os
import shutil
import socket
import subprocess
import sys
import sysconfig
import venv
from importlib.metadata import version
from pathlib import Path

import httpx
import pytest
import yaml
from packaging.requirements import Requirement

from advdemo.paths import ASSETS
from tests.support.http_client import PageClient, RequestError
from tests.support.paths import ROOT
from tests.support.server_process import run_server


def run_process(*arguments, **options):
    return subprocess.run(
        list(map(str, arguments)), check=True, stdout=subprocess.PIPE, text=True, **options
    ).stdout


@pytest.fixture
def python(tmp_path, monkeypatch):
    """Return the interpreter of a virtual environment with the dependencies but no advdemo."""
    venv.create(tmp_path / "venv")
    python = tmp_path / "venv" / ("Scripts" if os.name == "nt" else "bin") / "python"
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("PYTHONPATH", raising=False)
    site_packages = run_process(
        python, "-c", "import sysconfig; print(sysconfig.get_path('purelib'))"
    ).strip()
    Path(site_packages, "borrowed.pth").write_text(sysconfig.get_path("purelib"))
    # An editable install leaves an advdemo directory that contains only assets.
    origin = "import importlib.util as u; print(getattr(u.find_spec('advdemo'), 'origin', None))"
    assert run_process(python, "-c", origin) == "None\n"
    return python


@pytest.fixture
def offline_variables(tmp_path):
    """Yield environment variables that send downloads to a closed local port."""
    with socket.socket() as closed_socket:
        closed_socket.bind(("127.0.0.1", 0))
        url = f"http://127.0.0.1:{closed_socket.getsockname()[1]}"
        yield {"https_proxy": url, "HF_ENDPOINT": url, "HF_HUB_CACHE": str(tmp_path)}


def check_server(command, offline_variables):
    """Start a server with `command`, and check its lessons, static files and attacks."""
    with (
        run_server(command=command, **offline_variables) as server,
        PageClient(server.url) as client,
    ):
        lessons = client.call_api("GET", "lessons")["lessons"]
        assert len(lessons) == len(list(ASSETS.glob("lessons/*.md")))
        assert httpx.get(f"{server.url}/advdemo/app.js").status_code == 200
        client.load_sample(model="camvid-mobile-robust")
        assert "hidden" in client.run_job(iterations=1)["verdict"]
        with pytest.raises(RequestError, match="Could not download resnet18"):
            client.load_sample(model="resnet18")
        assert client.run_job(iterations=2)["options"]["model"] == "camvid-mobile-robust"


def clone_working_tree(directory):
    """Clone the working tree, with its uncommitted changes, into `directory`, and return that."""
    git = ["git", f"--git-dir={directory}.git", f"--work-tree={ROOT}"]
    run_process("git", "init", "--quiet", "--bare", f"{directory}.git")
    run_process(*git, "add", "--all", cwd=ROOT)
    run_process(
        *git, "-c", "user.name=test", "-c", "user.email=test@localhost", "commit", "-qm", "Snapshot"
    )
    run_process("git", "clone", "--quiet", f"{directory}.git", directory)
    return directory


@pytest.mark.slow
@pytest.mark.parametrize("source_type", ["wheel", "git"])
def test_installed_package_runs_offline(
    source_type, python, offline_variables, street_file, tmp_path
):
    tree = clone_working_tree(tmp_path / "tree")
    source = f"git+{tree.as_uri()}"
    if source_type == "wheel":
        run_process(sys.executable, "-m", "build", "--outdir", tmp_path / "dist", tree)
        (source,) = tmp_path.glob("dist/*.whl")
    run_process(python, "-m", "pip", "install", "--no-deps", "--ignore-installed", source)
    command = python.with_name("advdemo")
    run_process(
        command, "attack", street_file, "--erase", "Pedestrian", env=os.environ | offline_variables
    )
    assert json.loads(Path("out/report.json").read_text())["metrics"]["hidden"] > 0.3
    if source_type == "wheel":
        check_server([command], offline_variables)


@pytest.mark.slow
def test_app_py_serves_from_a_copy_as_on_spaces(python, offline_variables, tmp_path):
    for directory in ("advdemo", "assets"):
        shutil.copytree(ROOT / directory, tmp_path / "space" / directory)
    check_server([python, shutil.copy(ROOT / "app.py", tmp_path / "space")], offline_variables)


def test_front_matter_and_requirements_meet_spaces_constraints():
    front_matter = yaml.safe_load((ROOT / "README.md").read_text(encoding="utf-8").split("---")[1])
    assert (front_matter["sdk"], front_matter["app_file"], front_matter["python_version"]) == (
        "gradio",
        "app.py",
        "3.12",
    )
    assert len(front_matter["short_description"]) <= 60
    lines = (ROOT / "requirements.txt").read_text().splitlines()
    specifiers = {entry.name: entry.specifier for entry in map(Requirement, lines)}
    assert front_matter["sdk_version"] in specifiers["gradio"]
    assert "2.12.5" in specifiers["pydantic"]
    assert all(release in specifiers["torch"] for release in ("2.8.0", "2.11.0", version("torch")))
