"""This folder has no __init__.py: as a package it would shadow PyTorch."""

import importlib
from collections.abc import Callable, Iterator
from typing import Any

import pytest
import torch
from hub import unavailable

from rowjit import _core


def pytest_runtest_setup(item: pytest.Item) -> None:
    if item.get_closest_marker("cuda") and not torch.cuda.is_available():
        pytest.skip("needs a GPU that PyTorch can use")


@pytest.fixture(autouse=True)
def _seed_and_one_thread() -> Iterator[None]:
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    torch.manual_seed(0)
    yield
    torch.set_num_threads(threads)


@pytest.fixture(params=["cpu", pytest.param("cuda", marks=pytest.mark.cuda)])
def device(request: pytest.FixtureRequest) -> str:
    return str(request.param)


@pytest.fixture
def logged(
    monkeypatch: pytest.MonkeyPatch, capsys: pytest.CaptureFixture[str]
) -> Callable[[], str]:
    """Gives what rowjit.torch has logged, as under ROWJIT_VERBOSE, since it was last asked."""
    monkeypatch.setattr(_core, "verbose", lambda: 1)
    return lambda: capsys.readouterr().err


def _installed(name: str) -> Any:
    try:
        return importlib.import_module(name)
    except ModuleNotFoundError:
        unavailable(f"{name} is not installed")


@pytest.fixture(scope="session")
def transformers() -> Any:
    return _installed("transformers")


@pytest.fixture(scope="session")
def timm() -> Any:
    return _installed("timm")
