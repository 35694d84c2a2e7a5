"""SparseAdam, as one kernel that sums the gradients of each row and updates it."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.optim import _functional

import rowjit
from rowjit.torch._routes import HALVES, choose, is_refusal, log_fallback

_MOMENTS = ("exp_avg", "exp_avg_sq")


def _moment_dtype(parameter: Tensor) -> torch.dtype:
    return torch.float32 if parameter.dtype in HALVES else parameter.dtype


class SparseAdam(torch.optim.SparseAdam):
    """As torch.optim.SparseAdam, but the moments of a 16-bit parameter are f32."""

    def step(self, closure: Callable[[], Any] | None = None) -> Any:
        loss = None
        if closure is not None:
            with torch.enable_grad():
                loss = closure()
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
        # PyTorch would round the moments to each parameter's dtype, so they go around it: out
        # after the user's last hook before the load, and in before the first hook after it.
        moments: dict[Any, dict[str, Tensor]] = {}
        indices: list[Any] = []

        def take_out(_: object, saved: dict[str, Any]) -> dict[str, Any]:
            indices.extend(index for group in saved["param_groups"] for index in group["params"])
            states = {index: dict(state) for index, state in saved["state"].items()}
            for index, state in states.items():
                moments[index] = {name: state.pop(name) for name in _MOMENTS if name in state}
            return {**saved, "state": states}

        def put_in(_: object) -> None:
            parameters = [p for group in self.param_groups for p in group["params"]]
            for index, parameter in zip(indices, parameters, strict=True):
                for name, moment in moments.get(index, {}).items():
                    self.state[parameter][name] = moment.to(
                        parameter.device, _moment_dtype(parameter)
                    )

        with (
            self.register_load_state_dict_pre_hook(take_out),
            self.register_load_state_dict_post_hook(put_in, prepend=True),
        ):
            super().load_state_dict(state_dict)

    def _next_state(self, parameter: Tensor) -> dict[str, Any]:
        state: dict[str, Any] = self.state[parameter]
        if not state:
            state["step"] = 0
            for name in _MOMENTS:
                state[name] = torch.zeros_like(parameter, dtype=_moment_dtype(parameter))
        state["step"] += 1
        return state


def _update(table: Tensor, grad: Tensor, state: dict[str, Any], group: dict[str, Any]) -> bool:
    """Whether rowjit took the step."""
    route = choose("sparse_adam", table)
    if route != "direct":
        if route:
            log_fallback("sparse_adam", "the step is being traced")
        return False
    if table.dim() != 2 or grad.sparse_dim() != 1:
        log_fallback("sparse_adam", "a gradient that is not whole rows of a matrix")
        return False
    rows = grad._values()
    try:
        rowjit.sparse_adam(
            table,
            state["exp_avg"],
            state["exp_avg_sq"],
            grad._indices()[0],
            -rows if group.get("maximize") else rows,
            step=int(state["step"]),
            lr=float(group["lr"]),
            betas=group["betas"],
            eps=group["eps"],
        )
    except rowjit.Error as error:
        if not is_refusal(error):
            raise
        log_fallback("sparse_adam", str(error).removeprefix("sparse_adam: "))
        return False
    return True


def _update_by_pytorch(
    table: Tensor, grad: Tensor, state: dict[str, Any], group: dict[str, Any]
) -> None:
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
