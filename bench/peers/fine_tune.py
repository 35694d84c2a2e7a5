"""A step of fine-tuning a pretrained model, with and without rowjit.transformers.patch."""

import multiprocessing
from concurrent.futures import ProcessPoolExecutor
from dataclasses import replace
from typing import Any

import torch

from .contest import ROWJIT, Call, Contest, Effort, answer, time_in_turns
from .sampling import HUGGING_FACE, pretrained
from .steps import resident_megabytes

QUICK_SHAPE = 1, 16
BOUND = 1e-3
"""On the error of the loss, and of the gradients as one vector, each over its own size."""


class _Trainer:
    def __init__(self, name: str, contender: str, shape: tuple[int, int]) -> None:
        import rowjit.transformers  # It takes seconds, which the other contests need not wait.

        self.model, text = pretrained.__wrapped__(name)  # The cached one is shared.
        if contender == ROWJIT:
            rowjit.transformers.patch(self.model)
        self.tokens = text[torch.arange(shape[0] * shape[1]) % len(text)].view(shape)
        self.optimizer = torch.optim.AdamW(self.model.parameters(), lr=1e-5, fused=True)

    def forward(self, length: int | None = None) -> Any:
        tokens = self.tokens[:, :length]
        return self.model(tokens, labels=tokens, use_cache=False)

    def step(self, length: int | None = None) -> None:
        self.model.train()
        output = self.forward(length)
        output.loss.backward()
        self.optimizer.step()
        self.optimizer.zero_grad()


def _peak_gigabytes(name: str, contender: str, shape: tuple[int, int]) -> float:
    """Of the whole process. A short first step gives the optimizer its state."""
    torch.set_num_threads(1)
    trainer = _Trainer(name, contender, shape)
    trainer.step(length=2)
    trainer.step()
    return resident_megabytes("VmHWM") / 1e3


def _in_a_new_process(name: str, contender: str, shape: tuple[int, int]) -> float:
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as child:
        return child.submit(_peak_gigabytes, name, contender, shape).result()


def _error(ours: _Trainer, theirs: _Trainer) -> float:
    """Before the first step, and without dropout."""
    losses = ours.forward().loss, theirs.forward().loss
    got, wanted = (
        torch.autograd.grad(loss, list(trainer.model.parameters()))
        for loss, trainer in zip(losses, (ours, theirs), strict=True)
    )
    apart = torch.stack([(a - b).norm() for a, b in zip(got, wanted, strict=True)]).norm()
    size = torch.stack([b.norm() for b in wanted]).norm()
    return float(torch.maximum(apart / size, (losses[0] / losses[1] - 1).abs()).detach())


def hold(request: dict[str, Any], effort: Effort) -> dict[str, Any]:
    name, contenders = request["model"], (ROWJIT, HUGGING_FACE)
    shape, large = (QUICK_SHAPE if request["quick"] else request[x] for x in ("shape", "large"))
    ours, theirs = (_in_a_new_process(name, contender, large) for contender in contenders)
    trainers = {contender: _Trainer(name, contender, shape) for contender in contenders}
    errors = {ROWJIT: _error(*trainers.values()), HUGGING_FACE: 0.0}

    def judge(contender: str) -> dict[str, Any]:
        return {"error": errors[contender], "right": errors[contender] <= BOUND}

    calls: dict[str, Call] = {x: trainers[x].step for x in contenders}
    seconds = time_in_turns(calls, replace(effort, rounds=min(effort.rounds, 3)))
    figures = {"ms": 1e3 * seconds[ROWJIT], "GB": ours, "GB unpatched": theirs}
    return answer(Contest(shape[0] * shape[1], judge, calls), seconds) | {"figures": figures}
