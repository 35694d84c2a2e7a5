"""From which size a plan is faster than PyTorch's ops, by a count of those ops.

A timing would be nearer, but would let results differ from run to run. The figures are from one
and two Zen 5 cores. A fused call costs about 7 µs, which is three or four of PyTorch's small ops,
and about 40 µs more with its backward.
"""

import math

from rowjit.torch._fuse._axes import flat
from rowjit.torch._fuse._graph import Node
from rowjit.torch._fuse._plan import Plan
from rowjit.torch._routes import HALVES

LARGE = 2**16
"""Below this many elements, only a plan of many ops gains."""
NO_GAIN = "PyTorch's own code is as fast"
_MANY_OPS = 5
# The time of PyTorch's op in a large tensor, over that of an addition.
_COSTS = {
    **dict.fromkeys(("exp", "log", "sigmoid", "silu"), 2),
    **dict.fromkeys(("tanh", "erf", "expm1", "log1p", "elu", "softplus", "mish"), 4),
}


def _cost(node: Node) -> int:
    if node.op != "gelu":
        return _COSTS.get(node.op, 1)
    if "tanh" in (*node.operands[1:], *node.named.values()):
        return _COSTS["tanh"]
    return 1 if node.dtype in HALVES else 2  # It is oneDNN's.


def _passes(plan: Plan) -> list[Node]:
    """PyTorch's ops that go over all of the data."""
    every = len(flat(*plan.inputs[plan.places[0]].dims))
    ops = [node for node in plan.nodes if node.place]
    return [node for node in ops if node.row is not None or len(flat(*node.dims)) == every]


def _repeats_within_a_row(plan: Plan) -> bool:
    """Such an input is copied out to the row's length, for each row."""
    shares = [set(flat(*plan.inputs[place].dims)) & set(plan.row) for place in plan.places]
    return any(0 < len(share) < len(plan.row) for share in shares)


def least_elements(plan: Plan, *, has_gradient: bool, is_cpu: bool) -> float:
    """It is infinite for a plan that never gains."""
    passes = _passes(plan)
    if plan.is_built_in:
        return 0
    if not is_cpu:  # There every op is bound by memory.
        return 0 if len(passes) > 1 else math.inf
    if _repeats_within_a_row(plan):
        return 0 if len(passes) >= _MANY_OPS else math.inf
    ops = sum(bool(node.place) for node in plan.nodes)
    if ops >= _MANY_OPS or any(node.row is not None for node in plan.nodes):
        return 0
    cost = sum(map(_cost, passes))
    if cost == 2:
        return LARGE * (32 if has_gradient else 4)
    return LARGE * (4 if has_gradient else 1) if cost > 2 else math.inf
