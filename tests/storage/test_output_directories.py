"""Every command locks its output directory, and loses neither edits nor finished work."""

import csv
import errno
import json
import shutil
from pathlib import Path

import pytest
from PIL import Image

import advdemo
from advdemo import InputError
from advdemo.cli import main
from tests.support.networks import IMAGE, build_tiny_model

MODEL = build_tiny_model("classification")


@pytest.fixture(autouse=True)
def working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(
        "advdemo.evaluation.runner.render_plots", lambda summary: repr(summary).encode()
    )
    Path("images").mkdir()
    for index in range(4):
        Image.fromarray(IMAGE + index).save(f"images/{index}.png")


def run_evaluate(out="out", **options):
    return advdemo.evaluate("images", out, MODEL, iterations=1, **options)


def run_learn(out="out", **options):
    return advdemo.learn("images", MODEL, out=out, **{"iterations": 4} | options)


def run_apply(out="out", source="images", **options):
    return advdemo.apply("toaster", source, MODEL, out=out, target=1, **options)


def read_column(path, name):
    with Path(path).open(encoding="utf-8-sig") as file:
        return [row[name] for row in csv.DictReader(file)]


def get_first_count(run, **options):
    """Return the first progress count of a run to completion."""
    counts = []
    run(progress=lambda completed, total: counts.append(completed) if total else None, **options)
    return counts[0]


@pytest.mark.parametrize(("run", "initial_count"), [(run_evaluate, 0), (run_learn, 1)])
def test_overwrite_resumes_unfinished_run_and_restarts_any_other(run, initial_count):
    pause = {"overwrite": True, "progress": lambda completed, _: completed == 2}
    run(**pause)
    assert get_first_count(run, overwrite=True) == initial_count + 2
    assert get_first_count(run, overwrite=True) == initial_count
    run(**pause)
    assert get_first_count(run, overwrite=True, seed=1) == initial_count


@pytest.mark.parametrize("run", [run_evaluate, run_learn, run_apply])
def test_second_writer_is_rejected_while_a_run_is_active(run, monkeypatch):
    monkeypatch.setattr("advdemo.outputs.directory.LOCK_TIMEOUT_SECONDS", 0)
    errors = []

    def start_second_writer(*_):
        with pytest.raises(InputError, match="Another advdemo run is writing") as error:
            run(overwrite=True)
        errors.append(error)

    run(progress=start_second_writer)
    assert errors
    run(overwrite=True)


@pytest.mark.parametrize("overwrite", [False, True])
def test_evaluate_keeps_edited_results_table(overwrite):
    run_evaluate()
    table = Path("out/results.csv")
    table.write_bytes(edited := table.read_bytes().replace(b",ok,", b",checked,"))
    with pytest.raises(InputError, match=r"results\.csv.*would be lost"):
        run_evaluate(overwrite=overwrite)
    assert table.read_bytes() == edited


def test_evaluate_keeps_results_table_edited_during_the_run():
    def edit_table(completed, _):
        if completed == 1:
            Path("out/results.csv").write_text("my notes")

    assert run_evaluate(progress=edit_table).is_complete
    assert Path("out/results.csv").read_text() == "my notes"
    assert read_column("out/results.new.csv", "status") == ["ok"] * 4


def test_evaluate_completes_while_results_table_is_locked(monkeypatch, caplog):
    def deny_table(function):
        def call(*arguments, **options):
            if Path("out/results.csv") in arguments:
                raise PermissionError(errno.EACCES, "Permission denied")
            return function(*arguments, **options)

        return call

    run_evaluate(progress=lambda completed, _: completed == 1)
    with monkeypatch.context() as patch:
        for name in ("replace", "unlink"):
            patch.setattr(Path, name, deny_table(getattr(Path, name)))
        assert run_evaluate().is_complete
    assert "results.new.csv" in caplog.text
    rows = Path("out/results.new.csv").read_bytes()
    run_evaluate()
    assert read_column("out/results.csv", "status") == ["ok"] * 4
    assert Path("out/results.csv").read_bytes() == rows
    assert not Path("out/results.new.csv").exists()


def test_grades_keep_an_edited_table_and_their_sibling_tables():
    grades = advdemo.score(IMAGE, "images", MODEL)
    sibling, table = grades.save("out/other.csv"), grades.save("out")
    assert grades.save("out", overwrite=True).read_bytes() == sibling.read_bytes()
    table.write_bytes(edited := table.read_bytes().replace(b",ok,", b",late,"))
    with pytest.raises(InputError, match=r"scores\.csv.*would be lost"):
        grades.save("out", overwrite=True)
    assert table.read_bytes() == edited


@pytest.mark.parametrize("destination", ["mine/patch.png", "images/0.png"])
def test_export_replaces_only_an_earlier_export(destination):
    advdemo.load_learned("toaster").save("mine")
    before = Path(destination).read_bytes()
    assert main(["export", "mine", destination, "--overwrite"]) == 2
    assert Path(destination).read_bytes() == before
    for centimetres in (1, 2):
        options = ["--overwrite", "--centimetres", str(centimetres)]
        assert main(["export", "mine", "mine/print.png", *options]) == 0
        assert Image.open("mine/print.png").width == 100 * centimetres


def test_apply_rejects_writing_images_into_its_input():
    Path("images").rename("photos")
    with pytest.raises(InputError, match="which is an input"):
        run_apply(out=".", source="photos")


def test_saving_a_paused_perturbation_keeps_its_checkpoint():
    run_learn(progress=lambda completed, _: completed == 2).save("out", overwrite=True)
    assert get_first_count(run_learn) == 3


def test_manifest_cannot_name_a_file_outside_its_directory():
    run_apply()
    entry = {"name": "../images/0.png", "kind": "applied", "sha256": None}
    with Path("out/.advdemo-manifest.jsonl").open("a") as manifest:
        manifest.write(json.dumps(entry) + '\n{"name": "trunc')
    assert run_apply(overwrite=True).written == 4
    assert Path("images/0.png").exists()


@pytest.mark.parametrize(
    ("run", "name"),
    [(run_evaluate, "results.csv"), (run_learn, "patch.png"), (run_apply, "scores.csv")],
)
def test_same_command_completes_after_a_kill_at_any_rename(run, name, monkeypatch):
    snapshots, rename = [], Path.replace

    def rename_between_snapshots(source, destination):
        snapshots.append(shutil.copytree("out", f"killed-{len(snapshots)}"))
        rename(source, destination)
        snapshots.append(shutil.copytree("out", f"killed-{len(snapshots)}"))

    with monkeypatch.context() as patch:
        patch.setattr(Path, "replace", rename_between_snapshots)
        run()
    assert len(snapshots) > 6
    # The last snapshot is of the finished run.
    for snapshot in map(Path, snapshots[:-1]):
        run(out=snapshot)
        assert {path.relative_to(snapshot) for path in snapshot.rglob("*")} == {
            path.relative_to("out") for path in Path("out").rglob("*")
        }
        if run is run_evaluate:
            assert read_column(snapshot / name, "l2") == read_column(Path("out", name), "l2")
        else:
            assert (snapshot / name).read_bytes() == Path("out", name).read_bytes()


def test_apply_output_inside_the_input_is_not_read_as_images():
    run_apply(out="images/applied")
    assert run_evaluate().summary[0]["images"] == 4
    assert read_column("out/results.csv", "image") == [f"{index}.png" for index in range(4)]


def test_apply_writes_to_the_working_directory_above_its_input():
    assert run_apply(out=".").written == len(list(Path("photos").iterdir())) == 4
