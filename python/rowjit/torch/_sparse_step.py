"""What the sparse optimizers share."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor

from rowjit import Error
from rowjit.torch._routes import HALVES, choose, log_fallback, log_refusal

Group = dict[str, Any]
State = dict[str, Any]


def state_dtype(parameter: Tensor) -> torch.dtype:
    return torch.float32 if parameter.dtype in HALVES else parameter.dtype


def loss_of(closure: Callable[[], Any] | None) -> Any:
    if closure is None:
        return None
    with torch.enable_grad():
        return closure()


def step_on_rowjit(
    op: Callable[..., None], tensors: Sequence[Tensor], grad: Tensor, group: Group, **options: Any
) -> bool:
    """Whether rowjit took the step. `tensors` are the table and its state.

    The op sums the rows of equal keys, whatever the gradient's coalesced flag says.
    """
    name, table = op.__name__, tensors[0]
    route = choose(name, table)
    if route != "direct":
        if route:
            log_fallback(name, "the step is being traced")
        return False
    if table.dim() != 2 or grad.sparse_dim() != 1:
        log_fallback(name, "a gradient that is not whole rows of a matrix")
        return False
    rows = -grad._values() if group.get("maximize") else grad._values()
    try:
        op(*tensors, grad._indices()[0], rows, eps=group["eps"], **options)
    except Error as error:
        log_refusal(name, error)
        return False
    return True


@contextmanager
def loading_unrounded(
    optimizer: torch.optim.Optimizer,
    names: Sequence[str],
    convert: Callable[[Tensor, Tensor, Group], Tensor],
) -> Iterator[None]:
    """In it, `load_state_dict` loads the tensors of these names as `convert(saved, p, group)`.

    PyTorch would round them to each parameter's dtype, so they go around it: out after the user's
    last hook before the load, and in before the first hook after it.
    """
    taken: dict[Any, dict[str, Tensor]] = {}
    indices: list[Any] = []

    def take_out(_: object, saved: dict[str, Any]) -> dict[str, Any]:
        indices.extend(index for group in saved["param_groups"] for index in group["params"])
        states = {index: dict(state) for index, state in saved["state"].items()}
        for index, state in states.items():
            taken[index] = {name: state.pop(name) for name in names if name in state}
        return {**saved, "state": states}

    def put_in(_: object) -> None:
        parameters = [(p, group) for group in optimizer.param_groups for p in group["params"]]
        for index, (parameter, group) in zip(indices, parameters, strict=True):
            for name, saved in taken.get(index, {}).items():
                optimizer.state[parameter][name] = convert(saved, parameter, group)

    with (
        optimizer.register_load_state_dict_pre_hook(take_out),
        optimizer.register_load_state_dict_post_hook(put_in, prepend=True),
    ):
        yield
