"""The modules, against their namesakes."""

import inspect
import pickle
from typing import Any

import pytest
import torch
from torch import nn
from torch_support import on_rowjit, targets, with_gradients

import rowjit.torch as R


@pytest.mark.parametrize(
    ("name", "arguments", "options"),
    [
        ("LayerNorm", (6,), {}),
        ("LayerNorm", ((4, 6),), {"eps": 0.5, "bias": False}),
        ("LayerNorm", (6,), {"elementwise_affine": False}),
        ("RMSNorm", (6,), {}),
        ("RMSNorm", ([4, 6], 0.5), {"elementwise_affine": False}),
        ("GroupNorm", (2, 4), {}),
        ("GroupNorm", (2, 4, 0.5), {"affine": False}),
        ("CrossEntropyLoss", (), {}),
        (
            "CrossEntropyLoss",
            (torch.arange(4.0),),
            {"ignore_index": 2, "reduction": "sum", "label_smoothing": 0.2},
        ),
    ],
)
def test_a_module_is_its_namesake(
    name: str, arguments: tuple[Any, ...], options: dict[str, Any], device: str
) -> None:
    theirs, ours = (getattr(home, name)(*arguments, **options).to(device) for home in (nn, R))
    assert isinstance(ours, type(theirs))
    assert inspect.signature(type(ours)) == inspect.signature(type(theirs))
    assert repr(ours) == f"rowjit.{theirs!r}"
    for parameter in theirs.parameters():
        nn.init.normal_(parameter)
    ours.load_state_dict(theirs.state_dict())

    stored = pickle.dumps(ours)
    assert b"rowjit.torch._" not in stored
    x = torch.randn(3, 4, 6, device=device)
    more = [targets(x) % 4] if name == "CrossEntropyLoss" else []
    with on_rowjit(2):
        got = with_gradients(lambda x: pickle.loads(stored)(x, *more), x)
    torch.testing.assert_close(got, with_gradients(lambda x: theirs(x, *more), x))
