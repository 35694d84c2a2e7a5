"""The GPU's two benchmark programs, without a GPU."""

import json
import shutil
import sys
from pathlib import Path

import pytest
from conftest import Command, give_up


@pytest.fixture
def bench(rowjit, monkeypatch):
    """Gives the results and the report."""
    monkeypatch.setenv("PYTHONPATH", str(Path(__file__).parents[2] / "bench"))

    def run(*words, **options):
        start = ["-B", "-m", "runner", rowjit.path.parent, "--json=results.json"]
        report = Command(sys.executable).text(*start, *words, **options)
        return json.loads(Path("results.json").read_text())["results"], report

    return run


@pytest.fixture
def nvdisasm(nvrtc):
    return shutil.which("nvdisasm") or give_up("CUDA's nvdisasm is missing")


@pytest.mark.usefixtures("nvdisasm")
def test_table_counts_partial_sums_and_rows_that_are_read_again(bench):
    results, _ = bench("--filter", "code/rms_norm_backward 513..", "code/rms_norm 131073..")
    streamed, backward = (result["traffic"][0] for result in results)
    assert streamed["tensors"] == pytest.approx(1.5, abs=0.01)  # Two reads and a write.
    assert backward["tensors"] == pytest.approx(1, abs=0.01)
    # Each multiprocessor writes at least one row of partial sums, which is read again.
    assert backward["workspace"] >= 0.99 * 132 * 2 * 1024 / (3 * 2**27)


def test_table_fails_without_wide_accesses(bench, nvdisasm, tmp_path, monkeypatch):
    narrowing = tmp_path / "nvdisasm"
    narrowing.write_text(f'#!/bin/sh\n"{nvdisasm}" "$@" | sed /STG/s/[.]128/.64/\n')
    narrowing.chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path), prepend=":")
    for words in (["code/softmax_backward 8193.."], ["code/keys/sparse_sgd", "--quick"]):
        assert "lacking <= 0 MISSED" in bench("--filter", *words, status=1)[1]


@pytest.mark.usefixtures("stand_in")
@pytest.mark.parametrize(
    ("word", "largest_error"),
    [
        ("--case=layer_norm_backward 64 96 bf16", 2**-7),
        ("--filter=gpu-time/keys/sparse_adam 70681x32", 1e-5),
        ("--filter=gpu-time/other/cross_entropy 1024x32768 grad hits", 1e-5),
    ],
)
def test_simulated_gpu_gives_results_and_no_times(bench, word, largest_error):
    results, report = bench(word)
    [result] = [each for each in results if each["section"].startswith("gpu-time")]
    assert "simulated" in report
    assert result["right"]
    assert 0 < result["figures"].pop("error") < largest_error
    assert not result["figures"]
    assert not any("seconds" in contender for contender in result["contenders"].values())


@pytest.mark.usefixtures("stand_in")
def test_a_result_that_differs_from_the_reference_fails(bench, rowjit):
    skewed = {"LD_PRELOAD": str(rowjit.path.parent / "shims/libskewed_exp.so")}
    results, report = bench("--case=softmax 2 100", env=skewed, status=1)
    assert "rowjit is WRONG: y[" in report
    assert not any(result["right"] for result in results)


def test_no_gpu_is_no_failure(bench, hide):
    results, report = bench("--filter=gpu-time/", env=hide("libcuda."))
    assert "left out" in report
    assert results == []
