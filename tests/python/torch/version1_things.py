"""The things that are stored in version1/. Run as a script, it writes them to a folder.

The files were written once, by rowjit 0.1.0 (commit ffb9575) with PyTorch 2.16 and Python 3.11:

    PYTHONPATH=<that release's package> python version1_things.py version1

Never write them again: test_torch_stored.py shows that what that release stored still opens. They
name the classes here, so keep the names of this module and of its classes.
"""

import pickle
import sys
from pathlib import Path

import torch
from torch import nn

import rowjit
import rowjit.torch as R
from rowjit import ir


def l1_norm(x, weight: ir.Column, keep: ir.Mask, eps=0.25):
    """Divides by the mean deviation."""
    centered = x - ir.mean(x)
    return ir.select(keep, centered * weight / (ir.mean(abs(centered)) + eps), 0)


def shares(x):
    row = ir.exp_sum(x)
    return {"y": ir.exp(x - row.top) / row.total, "top": row.top}


def ops():
    forward = rowjit.op(l1_norm)
    return {
        "plain": forward,
        "derived": forward.grad(),
        "traits": rowjit.op(shares, one_axis=True, flush_subnormals=True),
    }


class LlamaNorm(nn.Module):
    def __init__(self, width):
        super().__init__()
        self.weight = nn.Parameter(torch.ones(width))
        self.eps = 0.25

    def normalized(self, x):
        return x.float() * (x.float().square().mean(-1, keepdim=True) + self.eps).rsqrt()

    def forward(self, x):
        return self.weight * self.normalized(x).to(x.dtype)


class T5Norm(LlamaNorm):
    def forward(self, x):
        return self.weight * self.normalized(x).to(self.weight.dtype)


class GemmaNorm(LlamaNorm):
    def forward(self, x):
        return (self.normalized(x) * (1 + self.weight.float())).to(x.dtype)


class OlmoNorm(LlamaNorm):
    def forward(self, x):
        return (self.normalized(x) * self.weight).to(x.dtype)


class SwitchedNorm(LlamaNorm):
    """Its pickle also holds the attribute that `forward` reads."""

    def __init__(self, width):
        super().__init__(width)
        self.enabled = True

    def forward(self, x):
        return super().forward(x) if self.enabled else x


class MyLayerNorm(nn.LayerNorm):
    pass


class MyRMSNorm(nn.RMSNorm):
    pass


class MyGroupNorm(nn.GroupNorm):
    pass


def ramp(*shape):
    """Numbers that are exact in every dtype, and that no version of a generator can change."""
    return (torch.arange(torch.Size(shape).numel()) * 7 % 11 - 5).reshape(shape) / 4


def with_weights(**modules):
    model = nn.ModuleDict(modules)
    for index, parameter in enumerate(model.parameters()):
        parameter.data.copy_(ramp(*parameter.shape).roll(index) + 2)
    return model


def unpatched():
    """One of each kind of module that `patch` takes."""
    return with_weights(
        layer=nn.LayerNorm(8, eps=0.25),
        rms=nn.RMSNorm(8, eps=0.25),
        group=nn.GroupNorm(2, 8, eps=0.25),
        my_layer=MyLayerNorm(8),
        my_rms=MyRMSNorm(8),
        my_group=MyGroupNorm(2, 8),
        llama=LlamaNorm(8),
        t5=T5Norm(8),
        gemma=GemmaNorm(8),
        olmo=OlmoNorm(8),
        switched=SwitchedNorm(8),
    )


def modules_of(library):
    """`library` is rowjit.torch or torch.nn."""
    return with_weights(
        layer=library.LayerNorm(8, eps=0.25),
        rms=library.RMSNorm(8, eps=0.25),
        group=library.GroupNorm(2, 8, eps=0.25),
        loss=library.CrossEntropyLoss(ramp(8) + 2, ignore_index=3, label_smoothing=0.25),
    )


def step(optimizer):
    for table in optimizer.param_groups[0]["params"]:
        rows = ramp(3, 4).to(table.dtype)
        table.grad = torch.sparse_coo_tensor([[2, 0, 2]], rows, table.shape, check_invariants=True)
    optimizer.step()
    optimizer.zero_grad()
    return optimizer


def tables():
    """The moments of the second have another dtype than it has."""
    return [nn.Parameter(ramp(4, 4).to(dtype)) for dtype in (torch.float32, torch.bfloat16)]


def optimizer_after_a_step():
    return step(R.SparseAdam(tables(), lr=0.5, betas=(0.75, 0.875)))


def write(folder):
    with_tensors = {
        "models": {"patched": R.patch(unpatched()), "own": modules_of(R)},
        "sparse_adam": optimizer_after_a_step(),
        "sparse_adam_state": optimizer_after_a_step().state_dict(),
    }
    things = {"ops": ops(), "wrapped_op": R.wrap(rowjit.op(l1_norm)), **with_tensors}
    for name, thing in things.items():
        (folder / f"{name}.pickle").write_bytes(pickle.dumps(thing))
    for name, thing in with_tensors.items():
        torch.save(thing, folder / f"{name}.pt")


if __name__ == "__main__":
    # Imported by its name, so that the pickles do not name __main__.
    import version1_things

    version1_things.write(Path(sys.argv[1]))
