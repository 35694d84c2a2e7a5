"""Results and gradients have PyTorch's strides, for inputs in random layouts."""

import copy
import random

import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch_support import BASIC, Watcher, each, either_route, on_rowjit

import rowjit.torch as R


class LlamaRMSNorm(nn.Module):
    def __init__(self, width):
        super().__init__()
        self.weight, self.eps = nn.Parameter(torch.randn(width)), 1e-6

    def forward(self, x):
        wide = x.float()
        wide = wide * torch.rsqrt(wide.pow(2).mean(-1, keepdim=True) + self.eps)
        return self.weight * wide.to(x.dtype)


def in_any_layout(shape, dtype, dice):
    """Row-major, channels-last or permuted; perhaps with gaps, and perhaps expanded."""
    axes = list(range(len(shape)))
    order = dice.choice([axes, axes[:1] + axes[2:] + axes[1:2], dice.sample(axes, len(axes))])
    odd = dice.random() < 0.4
    repeated = [odd and dice.random() < 0.25 for _ in axes]
    steps = [2 if odd and dice.random() < 0.25 else 1 for _ in axes]
    sizes = [1 if repeated[axis] else shape[axis] * steps[axis] for axis in order]
    x = torch.randn(sizes, dtype=dtype).permute([order.index(axis) for axis in axes])
    return x[tuple(slice(None, None, step) for step in steps)].expand(shape)


def any_call(name, shape, dice):
    """A function of the library, the data and its weights; and the shapes of those."""
    count, axis = dice.randint(0, 2), dice.randrange(len(shape))
    if name == "layer_norm":
        return lambda ops, x, *w: ops.layer_norm(x, shape[axis:], *w), [shape[axis:]] * count
    if name == "rms_norm":
        return lambda ops, x, *w: ops.rms_norm(x, shape[axis:], *w), [shape[axis:]][:count]
    if name == "group_norm":
        return lambda ops, x, *w: ops.group_norm(x, 1, *w), [shape[1:2]] * count
    if name == "cross_entropy":
        target = in_any_layout(shape[:1] + shape[2:], torch.float32, dice).long() * 0
        reduction = dice.choice(["sum", "none"])
        return lambda ops, x: ops.cross_entropy(x, target, reduction=reduction), []
    if name == "patched":
        own = LlamaRMSNorm(shape[-1])
        norms = {F: own, R: R.patch(copy.deepcopy(own))}
        return lambda ops, x: norms[ops].to(x.dtype)(x), []
    return lambda ops, x: getattr(ops, name)(x, axis), []


def results_by(ops, call, inputs, seed):
    leaves = [x.detach().requires_grad_() for x in inputs]
    y = call(ops, *leaves)
    dy = in_any_layout(y.shape, y.dtype, random.Random(seed))
    with torch.no_grad():
        results = [call(ops, *leaves), y, *torch.autograd.grad(y, leaves, dy)]
    return results


@pytest.mark.skipif(torch.__version__ < "2.8", reason="PyTorch 2.7 has other rules")
@pytest.mark.parametrize("name", [*(case.name for case in BASIC), "patched"])
@either_route
def test_random_layouts(name, mode):
    for seed in range(30 if mode is Watcher or name == "patched" else 300):
        dice = random.Random(seed)
        shape = [dice.choice([1, 1, 2, 3]) for _ in range(dice.choice([2, 3, 4, 4, 5]))]
        if dice.random() < 0.1:
            shape[0] = 0
        if name == "group_norm" and torch.Size(shape[1:]).numel() == 1:
            continue  # PyTorch may refuse it.
        dtype = dice.choice([torch.float32, torch.bfloat16])
        call, weights = any_call(name, shape, dice)
        inputs = [in_any_layout(one, dtype, dice) for one in (shape, *weights)]
        with mode(), on_rowjit(3 if shape[0] else 0):
            got = results_by(R, call, inputs, seed)
        wanted = results_by(F, call, inputs, seed)
        if name == "group_norm" and torch.__version__ < "2.16":
            # Its gradient has other strides along axes of size 1.
            got[2], wanted[2] = got[2].squeeze(), wanted[2].squeeze()
        assert [one.stride() for one in got] == [one.stride() for one in wanted], f"seed {seed}"


@each([BASIC[0], BASIC[2], BASIC[3]])
def test_a_compiled_graph_keeps_an_axis_of_one_apart_from_channels_last(case):
    def function(ops, grey):
        calls = {"layer_norm": (4, 4), "group_norm": 1, "softmax": 3}
        return nn.functional.conv2d(getattr(ops, case.name)(grey, calls[case.name]), kernel)

    grey, kernel = torch.randn(2, 4, 4, 1).permute(0, 3, 1, 2), torch.randn(3, 1, 1, 1)
    compiled = torch.compile(lambda grey: function(R, grey), backend="eager", fullgraph=True)
    with on_rowjit():
        torch.testing.assert_close(compiled(grey), function(F, grey), check_stride=True)
    torch.compiler.reset()
