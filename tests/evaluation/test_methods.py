"""Every registered attack can be evaluated."""

import pytest
from PIL import Image

import advdemo
from tests.support.networks import IMAGE, build_tiny_model, list_methods
from tests.support.result_tables import read_rows


@pytest.mark.parametrize("task", ["classification", "segmentation"])
def test_evaluate_reports_every_method(task, tmp_path):
    (tmp_path / "in").mkdir()
    Image.fromarray(IMAGE).save(tmp_path / "in/a.png")
    methods, out = list_methods(task), tmp_path / "out"
    model = build_tiny_model(task)
    evaluation = advdemo.evaluate(
        tmp_path / "in", out, model, method=methods, iterations=3, tries=5
    )
    assert evaluation.is_complete
    rows = read_rows(out / "results.csv")
    assert [(row["method"], row["status"]) for row in rows] == [(name, "ok") for name in methods]
    assert Image.open(out / "plots.png").getbbox()
