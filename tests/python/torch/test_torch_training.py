"""examples/train_transformer.py, at a small size."""

import re
import runpy

import pytest
from torch_support import EXAMPLES, on_rowjit


def test_the_curves_agree_and_the_times_add_up(capsys: pytest.CaptureFixture[str]) -> None:
    main = runpy.run_path(str(EXAMPLES / "train_transformer.py"))["main"]
    with on_rowjit(40 * 9):
        assert (
            main(["--steps=40", "--length=16", "--vocabulary=100", "--width=32", "--layers=1"]) == 0
        )
    output = capsys.readouterr().out

    rows = [line.split() for line in output.splitlines() if re.match(r" +\d", line)]
    _, loss, our_loss, top5, our_top5 = (
        [float(word) for word in column] for column in zip(*rows, strict=True)
    )
    assert our_loss == pytest.approx(loss, abs=1e-4)
    assert our_top5 == pytest.approx(top5, abs=0.01)
    assert loss[-1] < 0.8 * loss[0]
    assert top5[-1] > 0.5 > top5[0]

    def times(part: str) -> list[float]:
        return [float(word) for word in re.findall(rf"{part} +(\S+) +(\S+)", output)[0]]

    for norms, ops, step in zip(
        times("norms"), times("these ops"), times("whole step"), strict=True
    ):
        assert 0 < norms < ops < step
