import json
import math
import platform
import subprocess
from itertools import count

import pytest

from benchmarks.environment import describe_environment
from benchmarks.measurement import Measurement, summarize_runs
from benchmarks.result_cache import ResultCache
from benchmarks.results_file import update_results


def run_git(repository, *arguments):
    identity = ["-c", "user.name=Test", "-c", "user.email=test@example.com"]
    return subprocess.check_output(["git", *identity, *arguments], cwd=repository, text=True)


@pytest.fixture
def repository(tmp_path):
    directory = tmp_path / "repository"
    (directory / "benchmarks/results").mkdir(parents=True)
    (directory / "source.py").write_text("x = 1")
    run_git(directory, "init")
    run_git(directory, "add", ".")
    run_git(directory, "commit", "-m", "First")
    return directory


def test_environment_is_dirty_for_source_changes_but_not_for_results(repository):
    (repository / "benchmarks/results/cpu.json").write_text("{}")
    environment = describe_environment(repository)
    assert environment["commit"] == run_git(repository, "rev-parse", "HEAD").strip()
    assert not environment["is_dirty"]
    (repository / "source.py").write_text("x = 2")
    assert describe_environment(repository)["is_dirty"]


def test_cache_is_reused_only_for_the_same_code_and_machine(repository, tmp_path, monkeypatch):
    call_numbers = count(1)

    def get_cached_value(**overrides):
        cache = ResultCache(tmp_path / "cache", describe_environment(repository) | overrides)
        return cache.get_or_compute("key", next, call_numbers)

    assert [get_cached_value(), get_cached_value()] == [1, 1]
    run_git(repository, "commit", "--allow-empty", "-m", "Second")
    assert get_cached_value() == 2
    (repository / "source.py").write_text("x = 2")
    assert get_cached_value() == 3
    (repository / "source.py").write_text("x = 3")
    assert get_cached_value() == 4
    (repository / "untracked.py").write_text("y = 1")
    assert get_cached_value() == 5
    assert get_cached_value(cpu="another CPU") == 6
    monkeypatch.setattr(platform, "node", lambda: "another host")
    assert get_cached_value() == 7


def test_update_results_replaces_one_benchmark_and_writes_infinity_as_null(tmp_path):
    path = tmp_path / "results.json"
    for name in ("first", "second"):
        update_results(path, name, {"commit": "a"}, [Measurement("bim", "time", 1, "s")])
    measurement = Measurement("bim", "l2", 2, "levels", "DDN", math.inf)
    update_results(path, "second", {"commit": "b"}, [measurement])
    results = json.loads(path.read_text())["benchmarks"]
    assert results["first"]["environment"] == {"commit": "a"}
    assert results["second"] == {
        "environment": {"commit": "b"},
        "measurements": [
            {
                "case": "bim",
                "metric": "l2",
                "value": 2,
                "unit": "levels",
                "baseline_name": "DDN",
                "baseline_value": None,
            }
        ],
    }


def test_update_results_does_not_overwrite_another_file(tmp_path):
    path = tmp_path / "report.json"
    path.write_text('{"metrics": {}}')
    with pytest.raises(ValueError, match="not a benchmark results file"):
        update_results(path, "first", {}, [])
    assert path.read_text() == '{"metrics": {}}'


def test_summarize_runs_applies_each_statistic_to_both_sides():
    runs, baseline_runs = [{"time": 1}, {"time": 3}], [{"time": 4}, {"time": 8}]
    assert list(
        summarize_runs("bim", runs, "time", "s", ["mean", "max"], "ART", baseline_runs)
    ) == [
        Measurement("bim", "mean time", 2, "s", "ART", 6),
        Measurement("bim", "max time", 3, "s", "ART", 8),
    ]
