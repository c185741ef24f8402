import os
import subprocess
import sys
import time

import numpy as np
import pytest
from distributed import LocalCluster
from PIL import Image

import advdemo
from advdemo.cli import main
from tests.support.paths import CAT
from tests.support.predictions import predict_labels
from tests.support.result_tables import read_rows

pytestmark = pytest.mark.slow
MODEL = "camvid-mobile"
GRID = {"erase": "Pedestrian", "method": ["bim", "noise"], "epsilon": [1, 8], "iterations": 4}
GRID_ARGUMENTS = (
    "--model camvid-mobile --erase pedestrian --iterations 4 "
    "--method bim --method noise --epsilon 1 --epsilon 8"
)


@pytest.fixture(scope="module")
def image_directory(street, tmp_path_factory):
    directory = tmp_path_factory.mktemp("image_directory")
    for index in range(8):
        Image.fromarray(np.roll(street, 3 * index, axis=1)).save(directory / f"{index}.png")
    return directory


@pytest.fixture(scope="module")
def local_rows(image_directory, tmp_path_factory):
    out = tmp_path_factory.mktemp("local")
    advdemo.evaluate(image_directory, out, MODEL, **GRID)
    return read_rows(out / "results.csv")


def test_evaluate_command_reports_and_resumes_mixed_directory(street, tmp_path, capsys):
    directory, out = tmp_path / "in", tmp_path / "in/out"
    ground_truth = predict_labels(street, MODEL)
    (directory / "más").mkdir(parents=True)
    for name in ('=1+1,"x".PNG', "más/b.jpg"):
        Image.fromarray(street).save(directory / name, "PNG")
    Image.fromarray(ground_truth.astype(np.uint8)).save(directory / "más/b_L.png")
    Image.new("RGB", (64, 64), "white").save(directory / "white.png")
    for name in ("notes.txt", ".DS_Store"):
        (directory / name).write_text("text")
    arguments = [
        "evaluate",
        str(directory),
        *GRID_ARGUMENTS.split(),
        "--survive",
        "jpeg",
        "--out",
        str(out),
    ]
    assert main(arguments) == 0
    assert "Skipped 1: unreadable" in capsys.readouterr().out

    rows = read_rows(out / "results.csv")
    assert len(rows) == 16
    assert {row["image"]: row["status"] for row in rows} == {
        '\'=1+1,"x".PNG': "ok",
        "más/b.jpg": "ok",
        "notes.txt": "unreadable",
        "white.png": "class absent",
    }
    expected = advdemo.attack(street, MODEL, erase="Pedestrian", epsilon=8, iterations=4)
    assert float(rows[1]["hidden"]) == expected.metrics["hidden"] > 0.2
    assert float(rows[1]["remains jpeg:75"]) == advdemo.survive(expected, "jpeg")[0].remains
    after = expected.after.labels
    ious = [
        ((ground_truth == c) & (after == c)).sum() / ((ground_truth == c) | (after == c)).sum()
        for c in {*ground_truth.flat, *after.flat}
    ]
    assert (float(rows[5]["miou_before"]), rows[1]["miou_before"]) == (1, "")
    assert float(rows[5]["miou_after"]) == pytest.approx(np.mean(ious))
    summary = read_rows(out / "summary.csv")
    assert [(row["method"], row["epsilon"], row["images"]) for row in summary[1:3]] == [
        ("bim", "8", "2"),
        ("noise", "1", "2"),
    ]
    assert float(summary[1]["hidden"]) == expected.metrics["hidden"] > float(summary[3]["hidden"])
    assert Image.open(out / "plots.png").width > 1000

    original_table = (out / "results.csv").read_bytes()
    assert main(arguments) == 0
    assert (out / "results.csv").read_bytes() == original_table
    assert main([*arguments, "--epsilon", "3"]) == 2
    assert (out / "results.csv").read_bytes() == original_table
    Image.fromarray(street).save(directory / "white.png")
    assert main(arguments) == 0
    assert [row["status"] for row in read_rows(out / "results.csv")[-4:]] == ["ok"] * 4


def test_evaluate_finds_camvid_labels_in_sibling_directory(street, tmp_path):
    for name, pixels in (
        ("val", street),
        ("valannot", predict_labels(street, MODEL).astype(np.uint8)),
    ):
        (tmp_path / name).mkdir()
        Image.fromarray(pixels).save(tmp_path / name / "a.png")
    (row,) = advdemo.evaluate(tmp_path / "val", tmp_path / "out", MODEL, iterations=1).summary
    assert row["miou_after"] < row["miou_before"] == 1


def test_evaluate_summarizes_two_budget_types(tmp_path):
    (tmp_path / "in").mkdir()
    (tmp_path / "in/cat.jpg").write_bytes(CAT.read_bytes())
    grid = {"method": ["bim", "rispp"], "epsilon": [0, 4], "tries": 3, "iterations": 2}
    summary = advdemo.evaluate(tmp_path / "in", tmp_path / "out", "mobilenetv3", **grid).summary
    assert [(row["budget"], row["fooled"]) for row in summary] == [
        ("epsilon", 0),
        ("epsilon", 1),
        ("tries", 0),
    ]


def test_evaluate_rejects_invalid_option_before_writing(image_directory, tmp_path):
    for options in ({"erase": "Pedestrain"}, {"epsilon": [1, 0.03]}, {"survive": "jepg"}):
        with pytest.raises(advdemo.InputError):
            advdemo.evaluate(image_directory, tmp_path / "out", MODEL, **options)
    assert not (tmp_path / "out").exists()


def test_evaluate_resumes_after_kill(image_directory, local_rows, tmp_path):
    arguments = ["evaluate", str(image_directory), *GRID_ARGUMENTS.split(), "--out", str(tmp_path)]
    table = tmp_path / "results.csv"
    script = (
        "import advdemo.cli, advdemo.evaluation.reports as reports;"
        "reports.MIN_REFRESH_INTERVAL_SECONDS = 0; advdemo.cli.run()"
    )
    with subprocess.Popen([sys.executable, "-c", script, *arguments]) as process:
        while process.poll() is None and not (table.exists() and read_rows(table)):
            time.sleep(0.01)
        process.kill()
    completed = read_rows(table, exclude=())
    assert 0 < len(completed) < len(local_rows)
    assert main(arguments) == 0
    assert read_rows(table) == local_rows
    assert read_rows(table, exclude=())[: len(completed)] == completed


def test_evaluate_on_cluster_matches_local_rows_after_worker_loss(
    image_directory, local_rows, tmp_path, monkeypatch
):
    monkeypatch.setenv("OMP_WAIT_POLICY", "passive")
    cluster_options = {"n_workers": 2, "threads_per_worker": 1, "memory_limit": None}
    with LocalCluster(host="127.0.0.1", dashboard_address=None, **cluster_options) as cluster:
        pids_to_kill = [cluster.workers[0].pid]

        def kill_worker_midway(completed, _):
            if completed >= 8 and pids_to_kill:
                os.kill(pids_to_kill.pop(), 9)

        address = cluster.scheduler_address
        advdemo.evaluate(
            image_directory, tmp_path, MODEL, scheduler=address, progress=kill_worker_midway, **GRID
        )
    assert not pids_to_kill
    assert read_rows(tmp_path / "results.csv") == local_rows


def test_evaluate_uses_labels_only_for_miou_and_keeps_their_rows(street, tmp_path):
    ground_truth = np.roll(predict_labels(street, MODEL), 9, axis=0).astype(np.uint8)
    for name, pixels in (("in", street), ("ground_truth", ground_truth)):
        (tmp_path / name).mkdir()
        Image.fromarray(pixels).save(tmp_path / name / "a.png")

    def evaluate_with(labels):
        advdemo.evaluate(
            tmp_path / "in", tmp_path / "out", MODEL, labels=labels, erase="Pedestrian"
        )
        return read_rows(tmp_path / "out/results.csv", exclude=())

    labelled, unlabelled = evaluate_with(tmp_path / "ground_truth"), evaluate_with(None)
    assert labelled[0]["preserved"] == unlabelled[0]["preserved"]
    assert (bool(labelled[0]["miou_after"]), unlabelled[0]["miou_after"]) == (True, "")
    os.utime(tmp_path / "in/a.png", (0, 0))
    assert evaluate_with(tmp_path / "ground_truth") == labelled
    with pytest.raises(advdemo.InputError, match=r"No label image in .* matches"):
        evaluate_with(tmp_path / "out")
