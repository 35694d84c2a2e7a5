"""`rowjit run` and `rowjit dump` on a user's op that runs in steps."""

from pathlib import Path

import numpy as np
import pytest
from formulas import randn

ROUTER = """rowjit-ir 1
op router
row_axis row
column_axis col
rank_axis rank k
input x float [row col]
output weights float [row rank]
output experts i64 [row rank]
scalar k 2
%x = load x
%k = scalar k
%scores = sigmoid %x
%best = top_k [rank] %scores %k
%values = ranked_value %best
%indices = ranked_index %best
%total = sum [rank] %values
%shares = div %values %total
%a = store weights %shares
%b = store experts %indices
"""


@pytest.mark.parametrize("jit", ["on", "off"])
def test_a_formula_that_ranks(rowjit, jit):
    Path("router.rjir").write_text(ROUTER)
    x, env = randn(5, 12).astype(np.float32), {"ROWJIT_JIT": jit}
    results = rowjit.run("@router.rjir", ["weights", "experts"], "k=3", env=env, x=x)
    experts = np.argsort(-x)[:, :3]
    scores = 1 / (1 + np.exp(-np.take_along_axis(x.astype(float), experts, -1)))
    assert np.array_equal(results["experts"], experts)
    np.testing.assert_allclose(results["weights"], scores / scores.sum(-1, keepdims=True), 2e-6)
    plan = rowjit.text("dump", "@router.rjir cols=12", "--stage=plan", "--target=avx2")
    titles = [line for line in plan.splitlines() if line.startswith("step")]
    assert [title.split()[2:5:2] for title in titles] == [
        ["@router.rjir", "cols=12"],
        ["top_k", "cols=12"],
        ["@router.rjir", "cols=2"],
    ]
