"""Adagrad, whose step on a sparse gradient is one kernel, and whose state may be row-wise."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.optim import _functional
from torch.optim.optimizer import ParamsT

import rowjit
from rowjit.torch._sparse_step import (
    Group,
    State,
    loading_unrounded,
    loss_of,
    state_dtype,
    step_on_rowjit,
)


class Adagrad(torch.optim.Adagrad):
    """As torch.optim.Adagrad, but the sums of a 16-bit parameter are f32.

    With `rowwise`, a matrix has one sum for each row, which grows by the mean of the row's squared
    gradient. A parameter group may set it for itself.
    """

    def __init__(
        self,
        params: ParamsT,
        lr: float | Tensor = 1e-2,
        lr_decay: float = 0,
        weight_decay: float = 0,
        initial_accumulator_value: float = 0,
        eps: float = 1e-10,
        foreach: bool | None = None,
        *,
        maximize: bool = False,
        differentiable: bool = False,
        fused: bool | None = None,
        rowwise: bool = False,
    ) -> None:
        # PyTorch checks the options, but would give each parameter a sum for each element.
        super().__init__(
            [{"params": []}],
            lr,
            lr_decay,
            weight_decay,
            initial_accumulator_value,
            eps,
            foreach,
            maximize=maximize,
            differentiable=differentiable,
            fused=fused,
        )
        torch.optim.Optimizer.__init__(self, params, {**self.defaults, "rowwise": rowwise})

    def add_param_group(self, param_group: Group) -> None:
        options = self.defaults | param_group if isinstance(param_group, dict) else {}
        _check_options(options)
        super().add_param_group(param_group)
        for parameter in param_group["params"]:
            self._state_of(parameter, param_group)

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        def keep_rowwise(_: object, saved: dict[str, Any]) -> dict[str, Any]:
            """Sums for each element can become row-wise, but not the reverse."""
            groups = [dict(group) for group in saved["param_groups"]]
            for group, own in zip(groups, self.param_groups, strict=False):
                group["rowwise"] = own["rowwise"] or group.get("rowwise", False)
                _check_options(group)
            return {**saved, "param_groups": groups}

        def convert(sums: Tensor, parameter: Tensor, group: Group) -> Tensor:
            sums = sums.to(parameter.device, _sums_dtype(parameter, group))
            # Row-wise steps on the same gradients would have reached the mean.
            return sums.mean(1) if _is_rowwise(parameter, group) and sums.dim() == 2 else sums

        with (
            self.register_load_state_dict_pre_hook(keep_rowwise),
            loading_unrounded(self, ["sum"], convert),
        ):
            super().load_state_dict(state_dict)

    def step(self, closure: Callable[[], Any] | None = None) -> Any:
        loss = loss_of(closure)
        with torch.set_grad_enabled(self.defaults["differentiable"]):
            for group in self.param_groups:
                self._step_group(group)
        return loss

    def _step_group(self, group: Group) -> None:
        updates = [(p, p.grad) for p in group["params"] if p.grad is not None]
        if group["weight_decay"] != 0 and any(grad.is_sparse for _, grad in updates):
            raise RuntimeError("weight_decay option is not compatible with sparse gradients")
        # GradScaler leaves the scale to an optimizer that is `fused`, and only PyTorch can take it.
        if group["fused"] or getattr(self, "found_inf", None) is not None:
            self._step_by_pytorch(updates, group, group["foreach"])
            return
        usual = []
        for parameter, grad in updates:
            state = self._state_of(parameter, group)
            if grad.is_sparse and _step_on_rowjit(parameter, grad, state, group):
                state["step"] += 1
            elif _is_rowwise(parameter, group):
                _step_rowwise(parameter, grad.to(state["sum"].dtype), state, group)
                state["step"] += 1
            elif state["sum"].dtype != parameter.dtype:
                self._step_by_pytorch([(parameter, grad.to(state["sum"].dtype))], group, False)
            else:
                usual.append((parameter, grad))
        if usual:
            self._step_by_pytorch(usual, group, group["foreach"])

    def _step_by_pytorch(
        self, updates: list[tuple[Tensor, Tensor]], group: Group, foreach: bool | None
    ) -> None:
        states = [self._state_of(parameter, group) for parameter, _ in updates]
        functional: Any = _functional
        functional.adagrad(
            [parameter for parameter, _ in updates],
            [grad for _, grad in updates],
            [state["sum"] for state in states],
            [state["step"] for state in states],
            has_sparse_grad=any(grad.is_sparse for _, grad in updates),
            has_complex=any(parameter.is_complex() for parameter, _ in updates),
            foreach=foreach,
            grad_scale=getattr(self, "grad_scale", None),
            found_inf=getattr(self, "found_inf", None),
            **{name: group[name] for name in _STEP_OPTIONS},
        )

    def _state_of(self, parameter: Tensor, group: Group) -> State:
        state: State = self.state[parameter]
        if not state:
            first = self.defaults["initial_accumulator_value"]
            state["step"] = torch.zeros(
                (), dtype=torch.float32, device=parameter.device if group["fused"] else "cpu"
            )
            dtype = _sums_dtype(parameter, group)
            if _is_rowwise(parameter, group):
                state["sum"] = parameter.new_full(parameter.shape[:1], first, dtype=dtype)
            else:
                first = complex(first, first) if parameter.is_complex() else first
                state["sum"] = torch.full_like(parameter, first, dtype=dtype)
        return state


_STEP_OPTIONS = ("lr", "lr_decay", "weight_decay", "eps", "maximize", "differentiable", "fused")


def _check_options(group: Group) -> None:
    if group.get("rowwise") and group.get("fused"):
        raise ValueError("`fused` does not support `rowwise`")


def _is_rowwise(parameter: Tensor, group: Group) -> bool:
    return bool(group["rowwise"]) and parameter.dim() == 2 and not parameter.is_complex()


def _sums_dtype(parameter: Tensor, group: Group) -> torch.dtype:
    return parameter.dtype if group["fused"] else state_dtype(parameter)


def _next_rate(table: Tensor, state: State, group: Group) -> float | Tensor:
    """It stays a tensor if it is on the table's GPU, where reading it would wait."""
    lr = group["lr"]
    if isinstance(lr, Tensor) and not lr.is_cpu and lr.device == table.device:
        rate: float | Tensor = lr.reshape(()).float()
    else:
        rate = float(lr)
    return rate / (1 + float(state["step"]) * group["lr_decay"]) if group["lr_decay"] else rate


def _step_on_rowjit(table: Tensor, grad: Tensor, state: State, group: Group) -> bool:
    rate = _next_rate(table, state, group)
    return step_on_rowjit(rowjit.sparse_adagrad, (table, state["sum"]), grad, group, lr=rate)


def _step_rowwise(table: Tensor, grad: Tensor, state: State, group: Group) -> None:
    """In PyTorch's ops, for a gradient that the kernel does not take."""
    sums, rate = state["sum"], _next_rate(table, state, group)
    grad = -grad if group["maximize"] else grad
    if grad.is_sparse and grad.sparse_dim() == 1:
        grad = grad.coalesce()
        keys, rows = grad.indices()[0], grad.values()
        sums.index_add_(0, keys, rows.square().mean(1))
        moved = table[keys] - rate * rows / (sums[keys].sqrt() + group["eps"])[:, None]
        table.index_copy_(0, keys, moved.to(table.dtype))
        return
    grad = grad.to_dense()
    if group["weight_decay"] != 0:
        grad = grad.add(table, alpha=group["weight_decay"])
    sums += grad.square().mean(1)
    table -= rate * grad / (sums.sqrt() + group["eps"])[:, None]
