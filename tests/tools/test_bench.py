"""The benchmark's verdicts, and the page that it writes. The answers here are made up."""

import importlib
import json
import math
import shutil
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]


@pytest.fixture
def runner(monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "bench")
    importlib.import_module("runner.page")
    importlib.import_module("runner.search")
    return importlib.import_module("runner")


@pytest.fixture
def table(runner):
    return list(runner.models.jobs("peers"))


def copy_of_docs(root):
    (root / "bench/results").mkdir(parents=True)
    return shutil.copytree(ROOT / "docs", root / "docs")


def result_of(runner, job, ratio, wrong=(), over_copy=2):
    seconds = {"rowjit": 1, "oneDNN": ratio, "PyTorch": 100, "copy": 1 / over_copy}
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


def test_no_figure_is_kept_that_the_manual_does_not_show(runner):
    rows = [row for rows in runner.tables.TABLES.values() for row in rows.values()]
    shown = {value.key for row in rows for value in row}
    for path in (ROOT / "bench/results").glob("*.json"):
        assert json.loads(path.read_text("utf-8"))["figures"].keys() <= shown, path.name


def test_a_run_records_medians_and_no_mean_of_a_part(runner, table, tmp_path):
    docs = copy_of_docs(tmp_path)
    runs = [result_of(runner, table[0], ratio) for ratio in (9, 1.25, 1)]
    runs.append(result_of(runner, table[1], 1.25, over_copy=1.1))
    runner.page.record("New CPU", table, runs, tmp_path)
    text = (docs / "models.md").read_text("utf-8")
    assert "| Case | Target | New CPU (3 runs) |" in text
    assert f"| {table[0].name} | ≥ 1.3 | **1.25** oneDNN (2.00); - |" in text
    assert f"| {table[1].name} | ≥ 1.3 | 1.25 oneDNN (1.10); - (1 run) |" in text
    assert "| **The geometric mean** |" not in (docs / "performance.md").read_text("utf-8")

    runs = [result_of(runner, job, 0.5 if job is table[0] else 7) for job in table]
    runner.page.record("New CPU", table, runs, tmp_path)
    text = (docs / "performance.md").read_text("utf-8")
    assert "| **The geometric mean** | ≥ 2.2 | 6.8; - |" in text
    assert "| The worst case | ≥ 1 | **0.5**; - |" in text
    assert "| Cases that are behind a peer | ≤ 0 | **1**; - |" in text


@pytest.mark.parametrize(
    ("start", "ratio", "over_copy", "is_met"),
    [
        ("layer_norm 256x384", 1.3, 9, True),
        ("layer_norm 256x384", 1.29, 1.16, False),
        ("layer_norm 256x384", 1, 1.14, True),
        ("layer_norm 256x384", 0.99, 1, False),
        ("softmax 1x32000 allocating", 1, 9, True),
        ("unique 1033 of", 1, 9, True),
        ("unique 1033 of", 0.99, 1, False),
        ("unique 315805 zipf", 1.29, 9, False),
        ("sparse_sgd 315805x1", 0.88, 9, True),
        ("sparse_sgd 315805x1", 0.86, 1, False),
    ],
)
def test_a_case_is_ahead_or_near_a_copy_or_level(runner, table, start, ratio, over_copy, is_met):
    [job] = [job for job in table if job.name.startswith(start)]
    assert (not result_of(runner, job, ratio, over_copy=over_copy).missed) == is_met


def test_only_the_cases_that_allocate_have_the_default_allocator(runner, table, monkeypatch):
    monkeypatch.setenv("GLIBC_TUNABLES", "glibc.malloc.mmap_max=1")
    programs = runner.programs.Programs(ROOT)
    for job in table:
        variables = programs.environment(job.program, 1, job.request.get("allocating", False))
        assert ("GLIBC_TUNABLES" in variables) == ("allocating" not in job.name)


def test_the_search_follows_its_seed_and_shows_the_worst_first(runner):
    jobs = list(runner.search.jobs(500, 1, 1))
    assert list(runner.search.jobs(20, 1, 1)) == jobs[:20] != list(runner.search.jobs(20, 2, 1))
    for job in jobs:
        assert 0 < math.prod(runner.job.Case.parse(job.name).shape) <= runner.search.MOST_ELEMENTS
    results = [result_of(runner, job, ratio) for job, ratio in zip(jobs, (2, 0.5, 3), strict=False)]
    for result, slower in zip(results, (1, 2, 4), strict=True):
        result.answer |= {"figures": {"/ neighbour": slower}, "notes": ["beside another"]}
    lines = list(runner.search.summary(results))
    assert lines[1] == f"   0.50  {jobs[1].name}"
    assert lines[5] == f"   4.00  {jobs[2].name}, beside another"


def test_the_cookbook_has_a_target_for_its_mean(runner, tmp_path):
    page = copy_of_docs(tmp_path) / "cookbook.md"
    jobs = [job for job in runner.cases.from_python() if job.section == "cookbook"]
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


@pytest.mark.parametrize(
    ("text", "figure", "met", "missed"),
    [
        ("cross_entropy 20x50257 bf16", "instructions", 16, 16.1),
        ("cross_entropy 20x50257 bf16 grad", "instructions", 30, 30.1),
        ("top_k 8x262144 bf16 k=50", "instructions", 16, 16.1),
        ("softmax 5322x197 bf16 scale=0.125", "16-byte %", 92, 91),
        ("softmax 8x128256 bf16", "16-byte %", 100, 99.99),
        ("softmax 8x128256 bf16", "reads", 2, 2.01),
        ("group_norm 1x256x4096 bf16", "launches", 3, 4),
        ("softmax 1x1024x1024 bf16 causal", "launches", 1, 2),
        ("argmax 8x128256 bf16", "prepared", 5, 6),
    ],
)
def test_a_missed_target_of_gpu_code_fails(runner, text, figure, met, missed):
    [job] = [job for job in runner.gpu_code.jobs([], False) if job.name == text]
    for value, fails in (met, False), (missed, True):
        answer = {"figures": {figure: [met, met, value]}, "fits": [False] * 3}
        assert runner.result.Result(job, answer).fails == fails


@pytest.mark.parametrize("figure", ["reads", "traffic"])
def test_a_row_is_read_once_on_the_gpus_where_it_fits(runner, figure):
    job = runner.gpu_code.models_of("softmax bf16")[1]
    figures = {figure: [1.05, 1.05, 1.5]}
    assert not runner.result.Result(job, {"figures": figures, "fits": [True, True, False]}).fails
    assert runner.result.Result(job, {"figures": figures, "fits": [True] * 3}).fails
