"""The GPU's two benchmark programs, without a GPU."""

import json
import shutil
from pathlib import Path

import pytest
from conftest import Command, give_up


@pytest.fixture
def table(rowjit, nvrtc):
    if not shutil.which("nvdisasm"):
        give_up("CUDA's nvdisasm is missing")
    return Command(rowjit.path.with_name("rowjit_gpu_code"))


def read(part):
    return json.loads(Path("results.json").read_text())[part]


def test_table_counts_partial_sums_and_rows_that_are_read_again(table):
    table("--json=results.json", "--filter", "/rms_norm_backward 513..", "/rms_norm 131073..")
    streamed, backward = (row["traffic"]["f32"] for row in read("gpu_code")["classes"])
    assert streamed["tensors"] == pytest.approx(1.5, abs=0.01)  # Two reads and a write.
    assert backward["tensors"] == pytest.approx(1, abs=0.01)
    # Each multiprocessor writes at least one row of partial sums, which is read again.
    assert backward["workspace"] >= 0.99 * 132 * 2 * 1024 / (3 * 2**27)


def test_table_fails_without_wide_accesses(table, tmp_path, monkeypatch):
    narrowing = tmp_path / "nvdisasm"
    narrowing.write_text(f'#!/bin/sh\n"{shutil.which("nvdisasm")}" "$@" | sed /STG/s/[.]128/.64/\n')
    narrowing.chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path), prepend=":")
    assert "MISSED: 128-bit" in table.text("--filter=/softmax_backward 8193..", status=1)
    assert "MISSED: 128-bit" in table.text("--quick", "--filter=keys/sparse_sgd", status=1)


@pytest.mark.usefixtures("stand_in")
def test_simulated_gpu_gives_results_and_no_times(rowjit):
    timer = Command(rowjit.path.with_name("rowjit_gpu_time"))
    assert "simulated" in timer.text("--json=results.json", "--case=layer_norm_backward 64 96 bf16")
    [case] = read("gpu_time")["cases"]
    assert case["right"]
    assert 0 < case["error"] < 2**-7
    assert case["seconds"] is case["met"] is None


@pytest.mark.usefixtures("stand_in")
def test_simulated_gpu_checks_an_op_on_keys(rowjit):
    timer = Command(rowjit.path.with_name("rowjit_gpu_time"))
    timer("--json=results.json", "--filter=keys/sparse_adam 70681x32")
    [case] = read("gpu_time")["keys"]
    assert case["right"]
    assert 0 < case["error"] < 1e-5
    assert case["seconds"] is None


@pytest.mark.usefixtures("stand_in")
def test_simulated_gpu_checks_a_fused_op(rowjit):
    timer = Command(rowjit.path.with_name("rowjit_gpu_time"))
    timer("--json=results.json", "--filter=family/cross_entropy 1024x32768 grad hits")
    [case] = read("gpu_time")["family"]
    assert case["right"]
    assert 0 < case["error"] < 1e-5
    assert case["seconds"] is None


def test_no_gpu_is_no_failure(rowjit, hide):
    timer = Command(rowjit.path.with_name("rowjit_gpu_time"))
    assert "left out" in timer.text("--json=results.json", env=hide("libcuda."))
    assert read("gpu_time") is None
