"""Adagrad, against torch.optim.Adagrad and the formula of row-wise Adagrad."""

import copy
import inspect
import pickle

import pytest
import torch
from torch import nn
from torch_support import Watcher, on_pytorch, on_rowjit

import rowjit.torch as R

pytestmark = pytest.mark.filterwarnings("ignore:Sparse invariant")


class Run:
    """A table, a layer and their optimizer. Runs with the same seed see the same batches."""

    def __init__(self, kind, device="cpu", dtype=torch.float32, sparse=True, **options):
        torch.manual_seed(2)
        table = nn.Embedding(200, 12, padding_idx=3, sparse=sparse)
        self.model = nn.Sequential(table, nn.Linear(12, 5)).to(device, dtype)
        self.table, self.generator = table.weight, torch.Generator().manual_seed(1)
        self.optimizer = kind(self.model.parameters(), **{"lr": 0.05, "eps": 1e-3, **options})

    def loss(self):
        ids = (torch.rand(4, 16, generator=self.generator) ** 3 * 190).long()
        y = self.model(ids.to(self.table.device))
        self.optimizer.zero_grad()
        loss = (y - torch.randn(y.shape, generator=self.generator).to(y)).square().sum()
        loss.backward()
        return loss

    def train(self, steps):
        for _ in range(steps):
            assert self.optimizer.step(self.loss).requires_grad
        return self

    def state(self):
        return list(self.model.parameters()), self.optimizer.state_dict()["state"]


def assert_same(ours, theirs):
    torch.testing.assert_close(ours.state(), theirs.state(), rtol=1e-4, atol=1e-4)


class Formula(torch.optim.Optimizer):
    """Row-wise Adagrad on dense gradients in f64. A vector has a sum for each element."""

    def __init__(self, params, **options):
        plain = {"lr_decay": 0, "weight_decay": 0, "initial_accumulator_value": 0}
        super().__init__(params, {**plain, "maximize": False, **options})

    def step(self, closure):
        loss, options = closure(), self.defaults
        for parameter in self.param_groups[0]["params"]:
            state, rows = self.state[parameter], parameter.detach().view(len(parameter), -1)
            grad = parameter.grad.to_dense().view_as(rows).double()
            grad = (-grad if options["maximize"] else grad) + options["weight_decay"] * rows
            sums = state.get("sum", options["initial_accumulator_value"]) + (grad * grad).mean(1)
            rate = options["lr"] / (1 + float(state.get("step", 0)) * options["lr_decay"])
            rows -= rate * grad / (sums.sqrt()[:, None] + options["eps"])
            state.update(step=state.get("step", 0) + torch.tensor(1.0), sum=sums.float())
        return loss


OPTIONS = {
    "defaults": {},
    "options": {"lr_decay": 0.1, "initial_accumulator_value": 0.5, "lr": torch.tensor(0.02)},
    "maximize": {"maximize": True, "lr": 0.001},
}


def test_it_has_the_signature_and_the_checks_of_pytorch():
    ours, theirs = (inspect.signature(kind).parameters for kind in (R.Adagrad, torch.optim.Adagrad))
    assert [(x.name, x.kind, x.default) for x in ours.values()] == [
        *[(x.name, x.kind, x.default) for x in theirs.values()],
        ("rowwise", inspect.Parameter.KEYWORD_ONLY, False),
    ]
    with pytest.raises(ValueError, match="learning rate"):
        Run(R.Adagrad, lr=-1)
    with pytest.raises(ValueError, match="empty parameter list"):
        R.Adagrad([])
    with pytest.raises(ValueError, match="`fused` does not support `rowwise`"):
        Run(R.Adagrad, rowwise=True, fused=True)
    run = Run(R.Adagrad, weight_decay=0.1)
    with pytest.raises(RuntimeError, match="not compatible with sparse gradients"):
        run.train(1)
    assert_same(run, Run(R.Adagrad))


@pytest.mark.parametrize("options", [*OPTIONS.values(), {"dtype": torch.float64}], ids=str)
@pytest.mark.parametrize("patched", [False, True])
def test_it_follows_pytorch_for_100_steps(options, patched, device):
    device = "cpu" if "dtype" in options else device
    ours = Run(R.Adagrad, device, **options)
    first = ours.table.detach().clone()
    if patched:
        R.patch(ours.model)
    with on_rowjit(200 if patched else 100):
        ours.train(100)
    assert_same(ours, Run(torch.optim.Adagrad, device, **options).train(100))
    untouched = [3, *range(190, 200)]
    assert torch.equal(ours.table[untouched], first[untouched])


@pytest.mark.parametrize("options", [{"weight_decay": 0.1}, {"foreach": True}, {"fused": True}])
def test_dense_gradients_get_the_bits_of_pytorch(options):
    with on_pytorch():
        runs = [Run(x, sparse=False, **options).train(3) for x in (R.Adagrad, torch.optim.Adagrad)]
    torch.testing.assert_close(*(run.state() for run in runs), rtol=0, atol=0)


@pytest.mark.parametrize("options", OPTIONS.values(), ids=OPTIONS)
def test_rowwise_follows_its_formula_for_100_steps(options, device):
    ours = Run(R.Adagrad, device, rowwise=True, **options)
    assert [state["sum"].shape for state in ours.optimizer.state.values()] == [(200,), (5,), (5,)]
    with on_rowjit(100):
        ours.train(100)
    assert_same(ours, Run(Formula, device, **options).train(100))


def test_rowwise_where_the_kernel_does_not_run():
    options = {"sparse": False, "weight_decay": 0.1, **OPTIONS["options"]}
    assert_same(Run(R.Adagrad, rowwise=True, **options).train(5), Run(Formula, **options).train(5))
    with Watcher(), on_pytorch():
        watched = Run(R.Adagrad, rowwise=True, **OPTIONS["maximize"]).train(5)
    assert_same(watched, Run(Formula, **OPTIONS["maximize"]).train(5))


def test_a_group_sets_rowwise_for_itself_and_a_pickle_keeps_it():
    table, other = (nn.Parameter(torch.zeros(6, 4)) for _ in range(2))
    optimizer = R.Adagrad([other])
    optimizer.add_param_group({"params": table, "rowwise": True})
    stored = pickle.dumps(optimizer)
    assert b"rowjit.torch._" not in stored
    optimizer = pickle.loads(stored)
    for parameter in optimizer.state:
        parameter.grad = torch.tensor([0.0, 0, 0, 2]).expand(6, 4).to_sparse(1)
    optimizer.step()
    assert [state["sum"][0].tolist() for state in optimizer.state.values()] == [[0, 0, 0, 4], 1]


@pytest.mark.parametrize("ours_first", [False, True])
def test_each_goes_on_from_the_state_of_the_other(ours_first, device):
    kinds = (R.Adagrad, torch.optim.Adagrad)[:: 1 if ours_first else -1]
    first, second = Run(kinds[0], device, lr_decay=0.1).train(10), Run(kinds[1], device, lr=9.0)
    second.model.load_state_dict(first.model.state_dict())
    second.optimizer.load_state_dict(copy.deepcopy(first.optimizer.state_dict()))
    second.generator.set_state(first.generator.get_state())
    assert_same(second.train(10), first.train(10))


@pytest.mark.parametrize("kind", [torch.optim.Adagrad, R.Adagrad])
def test_rowwise_loads_sums_for_each_element_as_their_means(kind):
    theirs, ours = Run(kind).train(1), Run(R.Adagrad, rowwise=True)
    ours.optimizer.load_state_dict(theirs.optimizer.state_dict())
    torch.testing.assert_close(ours.state()[1], Run(R.Adagrad, rowwise=True).train(1).state()[1])
    other = Run(R.Adagrad)
    other.optimizer.load_state_dict(ours.optimizer.state_dict())
    assert other.train(1).optimizer.state[other.table]["sum"].shape == (200,)


@pytest.mark.parametrize("rowwise", [False, True])
@pytest.mark.parametrize("sparse", [False, True])
def test_the_sums_of_f16_are_f32_and_load_as_such(sparse, rowwise, device):
    table = nn.Parameter(torch.zeros(2, 1, dtype=torch.float16, device=device))
    grad = torch.tensor([[0], [1e-4]]).to(table)
    table.grad = grad.to_sparse(1) if sparse else grad
    optimizer = R.Adagrad([table], lr=0.5, rowwise=rowwise)
    optimizer.step()
    assert table.flatten().tolist() == [0, -0.5]
    other = R.Adagrad([table])
    other.load_state_dict(copy.deepcopy(optimizer.state_dict()))
    assert other.state[table]["sum"][1].item() == pytest.approx(1e-8, rel=1e-2)


@pytest.mark.parametrize("kind", [R.Adagrad, R.SparseAdam])
def test_the_coalesced_flag_is_not_believed(kind):
    tables = [nn.Parameter(torch.zeros(4, 2)) for _ in range(2)]
    for table, flag in zip(tables, (True, False), strict=True):
        grad = torch.sparse_coo_tensor([[3, 1, 3]], torch.tensor([[1.0, 2]]).repeat(3, 1), (4, 2))
        table.grad = grad._coalesced_(flag)
    kind(tables).step()
    assert torch.equal(*tables)


@pytest.mark.parametrize("rowwise", [False, True])
def test_a_gradient_that_is_not_whole_rows_goes_to_pytorch(rowwise, logged):
    ours, dense = (nn.Parameter(torch.zeros(5, 2)) for _ in range(2))
    ours.grad = torch.sparse_coo_tensor([[1, 1, 4], [0, 0, 1]], torch.randn(3), (5, 2))
    dense.grad = ours.grad.to_dense()
    with on_pytorch():
        R.Adagrad([ours, dense], rowwise=rowwise).step()
    torch.testing.assert_close(ours, dense)
    assert "sparse_adagrad: left to PyTorch" in logged()


@pytest.mark.parametrize("options", [{}, {"sparse": False, "fused": True}], ids=["sparse", "fused"])
def test_a_scheduler_a_scaler_and_hooks(options):
    runs, steps = [Run(R.Adagrad, **options), Run(torch.optim.Adagrad, **options)], []
    for run in runs:
        run.optimizer.register_step_post_hook(lambda optimizer, *_: steps.append(optimizer))
        scheduler = torch.optim.lr_scheduler.LambdaLR(run.optimizer, lambda step: step / 4)
        scaler = torch.amp.GradScaler("cpu")
        for _ in range(4):
            run.optimizer.zero_grad()
            scaler.scale(run.model(torch.tensor([1, 1, 7])).square().sum()).backward()
            scaler.step(run.optimizer)
            scaler.update()
            scheduler.step()
    assert_same(*runs)
    assert len(steps) == 8
