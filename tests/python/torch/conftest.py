"""This folder has no __init__.py: as a package it would shadow PyTorch."""

from collections.abc import Callable, Iterator

import pytest
import torch

from rowjit import _core


@pytest.fixture(autouse=True)
def _seed_and_one_thread() -> Iterator[None]:
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    torch.manual_seed(0)
    yield
    torch.set_num_threads(threads)


@pytest.fixture(params=["cpu", "cuda"] if torch.cuda.is_available() else ["cpu"])
def device(request: pytest.FixtureRequest) -> str:
    return str(request.param)


@pytest.fixture
def logged(
    monkeypatch: pytest.MonkeyPatch, capsys: pytest.CaptureFixture[str]
) -> Callable[[], str]:
    """Gives what rowjit.torch has logged, as under ROWJIT_VERBOSE, since it was last asked."""
    monkeypatch.setattr(_core, "verbose", lambda: 1)
    return lambda: capsys.readouterr().err
