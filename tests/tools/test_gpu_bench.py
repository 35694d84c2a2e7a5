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
    names = ["classes/rms_norm 8x262144 bf16", "classes/rms_norm_backward 1024x1024 bf16"]
    (streamed, backward), report = bench("--arch=90", "--filter", *names)
    assert (streamed["fits"], backward["fits"]) == ([False], [True])
    # Of the row's 512 KB, 226 wait in shared memory. It is also written once.
    reads = 2 - 226 / 512
    assert streamed["figures"]["reads"] == [pytest.approx(reads, abs=0.01)]
    assert streamed["figures"]["traffic"] == [pytest.approx((reads + 1) / 2, abs=0.01)]
    assert backward["figures"]["reads"] == [1]
    assert backward["figures"]["launches"] == [2]
    # Each block writes a row of partial sums in f32, which is read again.
    blocks = backward["sm_90"]["launches"][0]["blocks"]
    sums = blocks * 2 * 4 * 1024 / (3 * 2 * 2**20)
    assert sums <= backward["figures"]["traffic"][0] - 1 <= sums + 0.01
    assert "MISSED" not in report.replace("KB in flight >= 32 MISSED", "")


def test_table_fails_on_a_spill(bench, nvdisasm, tmp_path, monkeypatch):
    spilling = tmp_path / "nvdisasm"
    spilling.write_text(f'#!/bin/sh\n"{nvdisasm}" "$@" | sed s/STG[.]E/STL/\n')
    spilling.chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path), prepend=":")
    _, report = bench("--arch=120", "--filter=classes/rms_norm 8192x128 f32", status=1)
    assert "spills <= 0 MISSED" in report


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
