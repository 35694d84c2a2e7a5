"""SparseAdam, as one kernel that sums the gradients of each row and updates it."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.optim import _functional

import rowjit
from rowjit.torch._sparse_step import (
    Group,
    State,
    loading_unrounded,
    loss_of,
    state_dtype,
    step_on_rowjit,
)

_MOMENTS = ("exp_avg", "exp_avg_sq")


class SparseAdam(torch.optim.SparseAdam):
    """As torch.optim.SparseAdam, but the moments of a 16-bit parameter are f32."""

    def step(self, closure: Callable[[], Any] | None = None) -> Any:
        loss = loss_of(closure)
        with torch.no_grad():
            for group in self.param_groups:
                updates = [(p, p.grad) for p in group["params"] if p.grad is not None]
                if not all(grad.is_sparse for _, grad in updates):
                    raise RuntimeError(
                        "SparseAdam does not support dense gradients, please consider Adam instead"
                    )
                for parameter, grad in updates:
                    state = self._next_state(parameter)
                    if not _update(parameter, grad, state, group):
                        _update_by_pytorch(parameter, grad, state, group)
        return loss

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        with loading_unrounded(
            self, _MOMENTS, lambda saved, p, _: saved.to(p.device, state_dtype(p))
        ):
            super().load_state_dict(state_dict)

    def _next_state(self, parameter: Tensor) -> State:
        state: State = self.state[parameter]
        if not state:
            state["step"] = 0
            for name in _MOMENTS:
                state[name] = torch.zeros_like(parameter, dtype=state_dtype(parameter))
        state["step"] += 1
        return state


def _update(table: Tensor, grad: Tensor, state: State, group: Group) -> bool:
    """Whether rowjit took the step."""
    return step_on_rowjit(
        rowjit.sparse_adam,
        (table, state["exp_avg"], state["exp_avg_sq"]),
        grad,
        group,
        step=int(state["step"]),
        lr=float(group["lr"]),
        betas=group["betas"],
    )


def _update_by_pytorch(table: Tensor, grad: Tensor, state: State, group: Group) -> None:
    _functional.sparse_adam(
        [table],
        [grad.to(state["exp_avg"].dtype)],
        [state["exp_avg"]],
        [state["exp_avg_sq"]],
        [state["step"]],
        eps=group["eps"],
        beta1=group["betas"][0],
        beta2=group["betas"][1],
        lr=float(group["lr"]),
        maximize=group.get("maximize", False),
    )
