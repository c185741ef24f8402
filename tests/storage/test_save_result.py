"""Saving replaces only what advdemo wrote, never an input, and never mixes two results."""

import errno
import itertools
import shutil
import threading
import zipfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import advdemo
from advdemo.cli import main
from advdemo.outputs.manifest import RESULT_KIND
from advdemo.storage.archive_writer import write_files
from tests.support.paths import SAVED

MODEL = "camvid-mobile"
QUICK_FLAGS = ["--model", MODEL, "--iterations", "1"]
WITHOUT_DIGESTS = SAVED / "format-1"


def read_contents(path):
    if path.is_file():
        return path.read_bytes()
    return {file.name: file.read_bytes() for file in path.iterdir() if file.name[0] != "."}


def run_cli(*arguments):
    return main([str(argument) for argument in arguments])


@pytest.fixture(scope="module")
def result(street):
    return advdemo.attack(street, MODEL, iterations=2)


@pytest.fixture(scope="module")
def unlabelled_directory(result, tmp_path_factory):
    return result.save(tmp_path_factory.mktemp("plain"))


@pytest.fixture(scope="module")
def labelled_directory(street, tmp_path_factory):
    labels = advdemo.predict(street, MODEL).prediction.labels.astype(np.uint8)
    other = advdemo.attack(street, MODEL, labels=labels, iterations=1)
    return other.save(tmp_path_factory.mktemp("labelled"))


@pytest.fixture(autouse=True)
def stub_figures(monkeypatch):
    """Stub the figures, whose rendering takes most of the time of saving."""
    for name in ("render_result_figure", "render_prediction_figure", "render_defence_figure"):
        monkeypatch.setattr(
            f"advdemo.visualization.figures.{name}", lambda *_, name=name: name.encode()
        )


@pytest.mark.parametrize("command", ["attack", "predict", "replay"])
@pytest.mark.parametrize("report", [None, '{"format": 1}', "[]", "not JSON"])
def test_commands_never_replace_unmanaged_files(
    street_file, unlabelled_directory, tmp_path, command, report, capsys
):
    for name in ("original.png", "labels.png"):
        (tmp_path / name).write_text("mine")
    if report:
        (tmp_path / "report.json").write_text(report)
    before = read_contents(tmp_path)
    source = [unlabelled_directory] if command == "replay" else [street_file, "--model", MODEL]
    assert run_cli(command, *source, "--out", tmp_path, "--overwrite") == 2
    assert "would be lost" in capsys.readouterr().err
    assert read_contents(tmp_path) == before


@pytest.mark.parametrize("earlier", ["with digests", "without"])
def test_overwrite_replaces_managed_files_and_keeps_others(
    result, unlabelled_directory, tmp_path, earlier
):
    out = shutil.copytree(
        unlabelled_directory if earlier == "with digests" else WITHOUT_DIGESTS, tmp_path / "r"
    )
    user_files = dict.fromkeys(
        ("labels.png", "prediction.png", "survival.csv", "survival.png"), b"mine"
    )
    for name, content in user_files.items():
        (out / name).write_bytes(content)
    with pytest.raises(advdemo.InputError, match="already holds a result"):
        result.save(out)
    result.save(out, overwrite=True)
    assert read_contents(out).items() >= user_files.items()
    assert (
        read_contents(out).keys() == read_contents(unlabelled_directory).keys() | user_files.keys()
    )
    assert advdemo.load_result(out).metrics == result.metrics
    assert run_cli("survive", out, "--treatment", "jpeg", "--out", out, "--overwrite") == 2
    assert read_contents(out).items() >= user_files.items()


def test_result_and_prediction_replace_each_other_completely(
    street_file, labelled_directory, unlabelled_directory, tmp_path
):
    out = shutil.copytree(labelled_directory, tmp_path / "r")
    assert run_cli("predict", street_file, "--model", MODEL, "--out", out, "--overwrite") == 0
    assert {*read_contents(out)} == {
        "original.png",
        "figure.png",
        "prediction.png",
        "prediction.json",
    }
    assert run_cli("attack", street_file, *QUICK_FLAGS, "--out", out, "--overwrite") == 0
    assert read_contents(out).keys() == read_contents(unlabelled_directory).keys()


def test_save_rejects_overwriting_modified_file(result, unlabelled_directory, tmp_path):
    out = shutil.copytree(unlabelled_directory, tmp_path / "r")
    (out / "figure.png").write_text("with my notes on it")
    with pytest.raises(advdemo.InputError, match=r"figure\.png.*would be lost"):
        result.save(out, overwrite=True)
    assert (out / "figure.png").read_text() == "with my notes on it"


def test_save_replaces_zip_only_if_it_holds_only_a_result(result, tmp_path):
    managed_zip = result.save(result.save(tmp_path / "ours.zip"), overwrite=True)
    old = Path(shutil.make_archive(tmp_path / "old", "zip", WITHOUT_DIGESTS))
    assert advdemo.load_result(result.save(old, overwrite=True)).metrics == result.metrics
    for path, name in ((managed_zip, "notes.txt"), (tmp_path / "theirs.zip", "original.png")):
        with zipfile.ZipFile(path, "a") as archive:
            archive.writestr(name, "mine")
    (tmp_path / "no.zip").write_text("mine")
    for name in ("ours.zip", "theirs.zip", "no.zip"):
        before = read_contents(tmp_path)
        with pytest.raises(advdemo.InputError, match="would be lost"):
            result.save(tmp_path / name, overwrite=True)
        assert read_contents(tmp_path) == before


@pytest.mark.parametrize(
    "command_line",
    [
        f"predict r/adversarial.png --model {MODEL} --out r",
        "attack r/adversarial.png --out r",
        "attack link.png --out r/../r",
        "attack photo.png --labels r/labels.png --out r",
        "replay r --out r",
        "replay r.zip --out r.zip",
    ],
)
def test_commands_never_replace_their_input(
    street_file, labelled_directory, tmp_path, monkeypatch, capsys, command_line
):
    monkeypatch.chdir(tmp_path)
    shutil.make_archive("r", "zip", shutil.copytree(labelled_directory, "r"))
    shutil.copy(street_file, "photo.png")
    Path("link.png").symlink_to("r/original.png")
    before = read_contents(Path("r")), read_contents(Path("r.zip"))
    assert run_cli(*command_line.split(), "--overwrite") == 2
    assert "which is an input" in capsys.readouterr().err
    assert (read_contents(Path("r")), read_contents(Path("r.zip"))) == before


def test_save_never_replaces_its_input(street, labelled_directory, tmp_path):
    out = shutil.copytree(labelled_directory, tmp_path / "r")
    for result in (
        advdemo.attack(out / "adversarial.png", MODEL, iterations=1),
        advdemo.attack(Image.open(out / "adversarial.png"), MODEL, iterations=1),
        advdemo.attack(street, MODEL, labels=str(out / "labels.png"), iterations=1),
        advdemo.replay(out),
    ):
        with pytest.raises(advdemo.InputError, match="which is an input"):
            result.save(out, overwrite=True)
    assert read_contents(out) == read_contents(labelled_directory)


@pytest.mark.parametrize("name", ["out", "out.zip", "new/out"])
def test_attack_command_detects_read_only_output_before_attacking(
    street_file, tmp_path, monkeypatch, capsys, name
):
    def raise_read_only(*_, **__):
        # Permissions would not stop a test that runs as root.
        raise OSError(errno.EROFS, "Read-only file system")

    monkeypatch.setattr("filelock.FileLock._acquire", raise_read_only)
    monkeypatch.setattr(advdemo, "attack", lambda *_, **__: pytest.fail("attack was called"))
    assert run_cli("attack", street_file, "--out", tmp_path / name) == 2
    assert "Read-only file system" in capsys.readouterr().err


def test_interrupted_save_never_mixes_two_results(
    result, unlabelled_directory, labelled_directory, tmp_path, monkeypatch
):
    out = shutil.copytree(labelled_directory, tmp_path / "r")
    snapshots = []

    def snapshot_before(function):
        def wrapper(*arguments, **keywords):
            snapshots.append(shutil.copytree(out, tmp_path / str(len(snapshots))))
            return function(*arguments, **keywords)

        return wrapper

    with monkeypatch.context() as patch:
        for name in ("replace", "unlink"):
            patch.setattr(Path, name, snapshot_before(getattr(Path, name)))
        result.save(out, overwrite=True)
    old, new = read_contents(labelled_directory), read_contents(out)
    loaded_step_counts = set()
    for snapshot in snapshots:
        remaining = read_contents(snapshot)
        assert remaining.items() <= old.items() or remaining.items() <= new.items()
        try:
            loaded_step_counts.add(advdemo.load_result(snapshot).steps)
        except advdemo.InputError as error:
            assert "missing" in str(error)
        assert read_contents(write_files(snapshot, RESULT_KIND, new, overwrite=True)) == new
    assert loaded_step_counts == {1, 2}


@pytest.mark.parametrize("name", ["out", "out.zip"])
@pytest.mark.parametrize("overwrite", [False, True])
def test_write_files_serialises_concurrent_writers(
    unlabelled_directory, labelled_directory, tmp_path, name, overwrite
):
    file_sets = [read_contents(unlabelled_directory), read_contents(labelled_directory)]
    barrier = threading.Barrier(2)

    def save(files, out):
        barrier.wait()
        try:
            return write_files(out, RESULT_KIND, files, overwrite)
        except advdemo.InputError as error:
            assert "already holds a result" in str(error)

    for attempt in range(5):
        out = tmp_path / str(attempt) / name
        with ThreadPoolExecutor(2) as pool:
            saved = list(pool.map(save, file_sets, itertools.repeat(out)))
        assert saved.count(out) == (2 if overwrite else 1)
        assert read_contents(zipfile.Path(out) if out.suffix else out) in file_sets
        assert [path.name for path in out.parent.iterdir()] == [name]
