import json
import sys

import numpy as np
import pytest

from benchmarks import harness


def read(path):
    return json.loads(path.read_text(), parse_constant=pytest.fail)


@pytest.mark.parametrize("number", [int, float, np.int64, np.float32, np.array])
def test_figures_and_targets_of_any_numeric_type_are_written(tmp_path, number):
    results = harness.Results(tmp_path / "results.json")
    results.add("on the floor", number(3), at_least=number(3))
    results.add("under the floor", number(2), at_least=number(3))
    results.add("on the ceiling", number(3), at_most=number(3))
    results.add("over the ceiling", number(4), at_most=number(3))
    results.add("for comparison", number(5))
    assert read(results.path) == [
        {"name": "on the floor", "value": 3, "target": 3, "met": True},
        {"name": "under the floor", "value": 2, "target": 3, "met": False},
        {"name": "on the ceiling", "value": 3, "target": 3, "met": True},
        {"name": "over the ceiling", "value": 4, "target": 3, "met": False},
        {"name": "for comparison", "value": 5, "target": None, "met": True},
    ]


def test_a_figure_that_is_not_a_number_misses_its_target(tmp_path, capsys):
    results = harness.Results(tmp_path / "results.json")
    results.add("undefined", np.nan, at_most=1)
    assert read(results.path) == [{"name": "undefined", "value": None, "target": 1, "met": False}]
    assert "≤ 1: MISSED" in capsys.readouterr().out


def test_only_the_named_sections_run(tmp_path, monkeypatch):
    def slow(data, results):
        results.add("slow", 1)

    def quick(data, results):
        results.add(data.name, 2)

    path = tmp_path / "results.json"
    monkeypatch.setattr(
        sys, "argv", ["_", "--data", "real", "--json", str(path), "--only", "quick"]
    )
    harness.main(None, slow, quick)
    assert [row["name"] for row in read(path)] == ["real"]


def test_the_shortest_time_is_kept(monkeypatch):
    clock = iter([0, 5, 10, 12, 20, 24])
    with monkeypatch.context() as patch:
        patch.setattr(harness.time, "perf_counter", lambda: next(clock))
        assert harness.seconds(lambda: None, repeats=3) == 2
