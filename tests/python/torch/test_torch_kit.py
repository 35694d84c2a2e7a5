"""The calls that the hardware kit times, and its verdicts. The times here are made up."""

import importlib
from dataclasses import replace
from pathlib import Path
from typing import Any

import pytest

ROOT = Path(__file__).parents[3]


@pytest.fixture
def times(monkeypatch: pytest.MonkeyPatch) -> Any:
    for folder in ("bench", "scripts/kit"):
        monkeypatch.syspath_prepend(ROOT / folder)
    return importlib.import_module("torch_times")


def test_rowjit_and_pytorch_do_the_same_in_each_case(times: Any) -> None:
    for case in times.all_cases():
        rows = 500 if case.on_keys else 1
        times.check(case, case.inputs((rows, *case.shape[1:]), "cpu"))


@pytest.mark.parametrize("timed", ["forward", "backward", "both"])
def test_a_wrong_result_is_not_timed(times: Any, timed: str) -> None:
    case = next(x for x in times.all_cases() if x.op == "rms_norm")
    wrong = replace(case, ours=lambda *inputs: 1.02 * case.ours(*inputs), timed=timed)
    with pytest.raises(ArithmeticError, match="WRONG"):
        times.check(wrong, case.inputs((2, 64), "cpu"))


def test_a_loss_that_only_reads_must_take_half_the_time_of_a_copy(times: Any) -> None:
    loss = next(times.all_cases())
    fast = {"rowjit": 1e-4, "eager": 3e-4, "compiled": 2e-4}
    assert times.line_of(loss, fast, fast, 2e-4).endswith("1.00  ahead met  of copy >= 0.9 met")
    behind = fast | {"compiled": 0.9e-4}
    for plain, graph in (fast, behind), (behind, fast):
        line = times.line_of(loss, plain, graph, 1e-4)
        assert line.endswith("0.50  ahead MISSED  of copy >= 0.9 MISSED")
