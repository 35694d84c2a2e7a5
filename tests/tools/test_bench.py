"""The benchmark's verdicts, and the page that it writes. The answers here are made up."""

import importlib
import shutil
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]


@pytest.fixture
def runner(monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "bench")
    importlib.import_module("runner.page")
    return importlib.import_module("runner")


@pytest.fixture
def table(runner):
    return [job for job in runner.cases.from_python(1) if job.section == "peers"]


def copy_of_docs(root):
    (root / "bench/results").mkdir(parents=True)
    return shutil.copytree(ROOT / "docs", root / "docs")


def result_of(runner, job, ratio, wrong=()):
    seconds = {"rowjit": 1, "oneDNN": ratio, "PyTorch": 100}
    contenders = {
        name: {"seconds": time, "error": 0, "right": name not in wrong}
        for name, time in seconds.items()
    }
    return runner.result.Result(job, {"elements": 1, "contenders": contenders})


def test_the_page_has_the_recorded_figures(runner):
    for name in runner.page.PAGES:
        assert (ROOT / name).read_text("utf-8") == runner.page.with_current_tables(name)
    assert len((ROOT / "docs/performance.md").read_text("utf-8").splitlines()) < 200


def test_every_figure_of_the_page_is_of_a_listed_case(runner):
    jobs = runner.page.jobs_with_targets()
    for rows in runner.tables.TABLES.values():
        for value in (value for row in rows.values() for value in row):
            assert any(map(value.covers, jobs)), value.key


def test_a_run_records_medians_and_no_mean_of_a_part(runner, table, tmp_path):
    page = copy_of_docs(tmp_path) / "performance.md"
    runs = [result_of(runner, table[0], ratio) for ratio in (9, 1.25, 1)]
    runner.page.record("New CPU", table, runs, tmp_path)
    text = page.read_text("utf-8")
    assert "| Case | Target | New CPU (3 runs) |" in text
    assert f"| {table[0].name} | ≥ 1.5 | **1.25** |" in text
    assert "The geometric mean of these" not in text

    runner.page.record("New CPU", table, [result_of(runner, job, 7) for job in table], tmp_path)
    assert "| **The geometric mean of these** |  | 7.0 |" in page.read_text("utf-8")


def test_the_cookbook_has_a_target_for_its_mean(runner, tmp_path):
    page = copy_of_docs(tmp_path) / "cookbook.md"
    jobs = [job for job in runner.cases.from_python(1) if job.section == "cookbook"]
    runner.page.record("New CPU", jobs, [result_of(runner, job, 1.5) for job in jobs], tmp_path)
    text = page.read_text("utf-8")
    assert f"| {runner.cases.COOKBOOK[0]} | ≥ 1 | 1.5; 1.5; 1.5; 1.5 |" in text
    assert "| **The geometric mean of these** | ≥ 2 | **1.5** |" in text


def test_a_wrong_result_fails_and_a_slow_one_does_not(runner, table):
    slow = result_of(runner, table[0], 0.5)
    assert slow.missed
    assert not slow.fails
    assert result_of(runner, table[0], 9, wrong=["rowjit"]).fails
    assert runner.result.Result(table[0], {"failure": "it threw"}).fails
    beside_a_wrong_peer = result_of(runner, table[0], 0.5, wrong=["oneDNN"])
    assert beside_a_wrong_peer.figures["ratio"] == 100
    assert not beside_a_wrong_peer.fails
