"""Which rows and files a resumed evaluation keeps, recomputes or refuses to replace."""

import json
import pickle
import pickletools
import shutil
import sqlite3
from contextlib import closing

import numpy as np
import pytest
from PIL import Image

import advdemo
from advdemo.cli import main
from advdemo.core.sample import Sample
from advdemo.datasets.image_directory import find_images
from advdemo.evaluation.config import EvaluationConfig
from advdemo.evaluation.jobs import ImageJob
from advdemo.models.devices import DeviceError
from advdemo.models.factory import get_cached_model
from advdemo.runner.attack_run import AttackRun
from tests.support.result_tables import read_rows

pytestmark = pytest.mark.slow
MODEL = "camvid-mobile"


@pytest.fixture(autouse=True)
def stub_plots(monkeypatch):
    monkeypatch.setattr(
        "advdemo.evaluation.runner.render_plots", lambda summary: repr(summary).encode()
    )


@pytest.fixture
def image_directory(street_file, tmp_path):
    (tmp_path / "in").mkdir()
    for name in ("a.png", "b.png"):
        shutil.copy(street_file, tmp_path / "in" / name)
    return tmp_path / "in"


@pytest.fixture
def output_directory(tmp_path):
    (tmp_path / "out").mkdir()
    return tmp_path / "out"


@pytest.mark.parametrize(
    "error",
    [
        RuntimeError("output_directory of memory"),
        MemoryError(),
        TypeError("odd"),
        DeviceError("no such layer"),
    ],
)
@pytest.mark.parametrize(
    ("owner", "name"), [(AttackRun, "run_to_completion"), (Sample, "from_image")]
)
def test_evaluate_is_incomplete_until_transient_error_clears(
    image_directory, output_directory, monkeypatch, capsys, error, owner, name
):
    original = getattr(owner, name)
    errors = []

    def fail_once(*args, **kwargs):
        if errors:
            raise errors.pop()
        return original(*args, **kwargs)

    monkeypatch.setattr(owner, name, fail_once)
    errors.append(error)
    first = advdemo.evaluate(image_directory, output_directory, MODEL, iterations=1)
    assert (first.is_complete, first.skipped) == (False, {"failed": 1})
    assert first.summary[0]["images"] == 1
    arguments = [
        "evaluate",
        str(image_directory),
        "--model",
        MODEL,
        "--iterations",
        "1",
        "--out",
        str(output_directory),
    ]
    errors.append(error)
    assert main(arguments) == 2
    assert "is incomplete: 1 of the" in capsys.readouterr().err
    assert main(arguments) == 0
    assert (output_directory / "results.csv").read_text().count(",ok,") == 2


@pytest.mark.parametrize("name", ["results.csv", "summary.csv", "plots.png", "progress.sqlite"])
def test_evaluate_never_replaces_unmanaged_file(image_directory, output_directory, name):
    with closing(sqlite3.connect(output_directory / name)) as database:
        database.execute("CREATE TABLE mine (notes TEXT)")
    before = (output_directory / name).read_bytes()
    with pytest.raises(advdemo.InputError, match=f"{name}.*would be lost"):
        advdemo.evaluate(image_directory, output_directory, MODEL, iterations=1, overwrite=True)
    assert [file.read_bytes() for file in output_directory.iterdir()] == [before]


def test_overwrite_replaces_evaluation_but_not_edited_plot(image_directory, output_directory):
    advdemo.evaluate(image_directory, output_directory, MODEL, iterations=1)
    evaluation = advdemo.evaluate(
        image_directory, output_directory, MODEL, iterations=2, overwrite=True
    )
    assert [(row["linf"], row["images"]) for row in evaluation.summary] == [(2, 2)]
    (output_directory / "plots.png").write_text("mine")
    for overwrite in (False, True):
        with pytest.raises(advdemo.InputError, match=r"plots\.png.*would be lost"):
            advdemo.evaluate(
                image_directory, output_directory, MODEL, iterations=2, overwrite=overwrite
            )
    assert (output_directory / "plots.png").read_text() == "mine"


def test_image_job_pickles_without_pathlib(image_directory):
    config = EvaluationConfig.from_options([get_cached_model(MODEL)], {}, survive=False)
    job = ImageJob.from_entry(find_images(image_directory)[0], config, [0])
    names = [name for _, name, _ in pickletools.genops(pickle.dumps(job)) if isinstance(name, str)]
    assert "a.png" in names
    assert not [name for name in names if name.startswith("pathlib")]


def test_evaluate_rejects_changed_transfer_model(image_directory, output_directory, monkeypatch):
    options = {"iterations": 1, "survive": "model:camvid-deeplab"}
    advdemo.evaluate(image_directory, output_directory, MODEL, **options)
    assert advdemo.evaluate(image_directory, output_directory, MODEL, **options).is_complete
    transfer_model = get_cached_model("camvid-deeplab")
    monkeypatch.setattr(transfer_model, "mean", transfer_model.mean + 0.1)
    with pytest.raises(advdemo.InputError, match="another model"):
        advdemo.evaluate(image_directory, output_directory, MODEL, **options)


def test_migration_keeps_only_rows_with_reproducible_miou(
    street, image_directory, output_directory, monkeypatch
):
    def evaluate():
        advdemo.evaluate(image_directory, output_directory, MODEL, iterations=1)
        return read_rows(output_directory / "results.csv", exclude=())

    mask = np.zeros(street.shape[:2], np.uint8)
    mask[:8] = 3
    shutil.copy(image_directory / "a.png", image_directory / "c.png")
    for name in "abc":
        Image.fromarray(mask).save(image_directory / f"{name}_L.png")
    old_rows = evaluate()

    # As 0.2.0 left it: b.png's mask was misread, and c.png's 0/255 mask was accepted.
    monkeypatch.setattr("advdemo.evaluation.migration.compute_legacy_fingerprint", lambda _: "old")
    Image.fromarray(85 * mask).save(image_directory / "c_L.png")
    with closing(sqlite3.connect(output_directory / "progress.sqlite")) as database, database:
        identity = json.loads(database.execute("SELECT identity FROM plan").fetchone()[0])
        identity["models"] = "old"
        database.execute("UPDATE plan SET identity = ?", [json.dumps([*identity.values()])])
        database.execute(
            "UPDATE outcomes SET overlaps = ? WHERE image = 'b.png'", ['{"before": [[1], [2]]}']
        )
        version = find_images(image_directory)[2].version
        database.execute("UPDATE outcomes SET version = ? WHERE image = 'c.png'", [version])

    correct, misread, binary = evaluate()
    assert correct == old_rows[0]
    assert misread["status"] == "ok" and misread["seconds"] != old_rows[1]["seconds"]
    assert (binary["status"], binary["miou_before"]) == ("unreadable", "")
