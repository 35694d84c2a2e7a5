"""SparseAdam, against torch.optim.SparseAdam."""

import copy
from collections.abc import Callable
from typing import Any

import pytest
import torch
from torch import Tensor, nn
from torch_support import on_pytorch, on_rowjit

import rowjit.torch as R

Logged = Callable[[], str]


class Run:
    """An embedding and its optimizer. Runs with the same seed see the same batches."""

    def __init__(
        self, kind: Any, device: str = "cpu", dtype: torch.dtype = torch.float32, **options: Any
    ) -> None:
        self.generator = torch.Generator().manual_seed(1)
        weight = torch.randn(200, 12, generator=self.generator).to(device, dtype)
        self.table = nn.Embedding(200, 12, padding_idx=3, sparse=True, _weight=weight)
        self.optimizer = kind(self.table.parameters(), **{"lr": 0.05, **options})

    def loss(self) -> Tensor:
        ids = (torch.rand(4, 16, generator=self.generator) ** 3 * 190).long()
        rows = self.table(ids.to(self.table.weight.device))
        self.optimizer.zero_grad()
        loss: Tensor = (
            (rows - torch.randn(rows.shape, generator=self.generator).to(rows)).square().sum()
        )
        torch.autograd.backward(loss)
        return loss

    def train(self, steps: int) -> "Run":
        for _ in range(steps):
            assert self.optimizer.step(self.loss).requires_grad
        return self

    def state(self) -> Any:
        return self.table.weight, self.optimizer.state_dict()["state"]


def assert_same(ours: Run, theirs: Run) -> None:
    torch.testing.assert_close(ours.state(), theirs.state(), rtol=1e-5, atol=1e-5)
    assert (
        ours.optimizer.state_dict()["param_groups"] == theirs.optimizer.state_dict()["param_groups"]
    )


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"betas": (0.5, 0.9), "eps": 0.1, "lr": torch.tensor(0.02)},
        {"maximize": True},
        {"dtype": torch.float64},
    ],
    ids=["defaults", "options", "maximize", "f64"],
)
def test_it_follows_pytorch_for_100_steps(options: dict[str, Any], device: str) -> None:
    if "dtype" in options:
        device = "cpu"
    ours = Run(R.SparseAdam, device, **options)
    first = ours.table.weight.detach().clone()
    with on_rowjit(100):
        ours.train(100)
    assert_same(ours, Run(torch.optim.SparseAdam, device, **options).train(100))
    untouched = [3, *range(190, 200)]
    assert torch.equal(ours.table.weight[untouched], first[untouched])


@pytest.mark.parametrize(
    "kinds", [(torch.optim.SparseAdam, R.SparseAdam), (R.SparseAdam, torch.optim.SparseAdam)]
)
def test_each_goes_on_from_the_state_of_the_other(kinds: tuple[Any, Any], device: str) -> None:
    first, second = Run(kinds[0], device).train(10), Run(kinds[1], device, lr=9.0)
    second.table.load_state_dict(first.table.state_dict())
    second.optimizer.load_state_dict(copy.deepcopy(first.optimizer.state_dict()))
    second.generator.set_state(first.generator.get_state())
    assert_same(second.train(10), first.train(10))


def test_a_scheduler_and_hooks() -> None:
    runs, steps = [Run(R.SparseAdam), Run(torch.optim.SparseAdam)], []
    for run in runs:
        run.optimizer.register_step_post_hook(lambda optimizer, *_: steps.append(optimizer))
        scheduler = torch.optim.lr_scheduler.LambdaLR(run.optimizer, lambda step: step / 4)
        for _ in range(4):
            run.train(1)
            scheduler.step()
    assert_same(*runs)
    assert len(steps) == 8


def sparse(indices: list[list[int]], values: Tensor, like: Tensor) -> Tensor:
    return torch.sparse_coo_tensor(
        torch.tensor(indices, dtype=torch.int64), values, like.shape, check_invariants=True
    )


def test_the_moments_of_f16_are_f32_and_load_as_such() -> None:
    table = nn.Parameter(torch.zeros(2, 1, dtype=torch.float16))
    table.grad = sparse([[0, 1]], torch.tensor([[0], [1e-3]]).half(), table)
    optimizer = R.SparseAdam([table], lr=0.1)
    optimizer.step()
    assert table.flatten().tolist() == [0, pytest.approx(-0.09997, abs=1e-4)]

    other = R.SparseAdam([table])
    other.load_state_dict(copy.deepcopy(optimizer.state_dict()))
    assert other.state[table]["exp_avg_sq"][1] == pytest.approx(1e-9, rel=1e-2)
    torch.testing.assert_close(other.state[table], optimizer.state[table], rtol=0, atol=0)


def test_it_loads_the_16_bit_moments_of_pytorch() -> None:
    theirs = Run(torch.optim.SparseAdam, dtype=torch.bfloat16).train(1)
    ours = Run(R.SparseAdam, dtype=torch.bfloat16)
    ours.optimizer.load_state_dict(theirs.optimizer.state_dict())
    with on_rowjit():
        ours.train(1)
    assert ours.optimizer.state[ours.table.weight]["step"] == 2


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16], ids=str)
@pytest.mark.parametrize(
    ("shape", "indices"),
    [((5,), [[1, 1, 4]]), ((5, 2, 2), [[1, 1, 4]]), ((5, 2), [[1, 1, 4], [0, 0, 1]])],
)
def test_other_gradients_go_to_pytorch(
    shape: tuple[int, ...], indices: list[list[int]], dtype: torch.dtype, logged: Logged
) -> None:
    values = torch.randn(3, *shape[len(indices) :]).to(dtype)
    ours, theirs = nn.Parameter(torch.zeros(shape, dtype=dtype)), nn.Parameter(torch.zeros(shape))
    ours.grad, theirs.grad = sparse(indices, values, ours), sparse(indices, values.float(), theirs)
    with on_pytorch():
        R.SparseAdam([ours], lr=0.5).step()
    torch.optim.SparseAdam([theirs], lr=0.5).step()
    torch.testing.assert_close(ours, theirs.to(dtype))
    assert "sparse_adam: left to PyTorch" in logged()


def test_empty_missing_and_dense_gradients() -> None:
    empty, missing = nn.Parameter(torch.ones(3, 2)), nn.Parameter(torch.ones(3, 2))
    empty.grad = sparse([[]], torch.zeros(0, 2), empty)
    optimizer = R.SparseAdam([empty, missing])
    optimizer.step()
    assert (empty == 1).all()
    assert missing not in optimizer.state
    missing.grad = torch.ones(3, 2)
    with pytest.raises(RuntimeError, match="dense gradients"):
        optimizer.step()
    assert optimizer.state[empty]["step"] == 1


def test_autograd_sees_the_update() -> None:
    run = Run(R.SparseAdam)
    stale = run.table.weight.square().sum()
    run.train(1)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        torch.autograd.backward(stale)
