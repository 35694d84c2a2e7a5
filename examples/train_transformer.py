"""Trains one small Transformer twice, with PyTorch's ops and with rowjit's.

    python examples/train_transformer.py [--steps 100] [--vocabulary 8192] ...

The two take turns on the same batches. It prints both loss curves, and the time that a step spends
in the norms, the loss and the top-5 accuracy. It fails if the curves part.
"""

import argparse
import copy
import statistics
import sys
import time
from collections import defaultdict
from collections.abc import Callable, Iterator
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

import rowjit
import rowjit.torch

SMOOTHING = 0.1
PARTS = ("norms", "loss", "top-5")


class Stopwatch:
    """Adds up the time of each part of a step, forward and backward."""

    def __init__(self) -> None:
        self.seconds: dict[str, float] = defaultdict(float)

    def run(self, part: str, function: Callable[..., Tensor], x: Tensor, *more: Tensor) -> Tensor:
        def start(_: object = None) -> None:
            self.seconds[part] -= time.perf_counter()

        def stop(_: object = None) -> None:
            self.seconds[part] += time.perf_counter()

        # Autograd runs its nodes in reverse order, so only those of the part lie between the hooks.
        x = x.view_as(x)
        start()
        y = function(x, *more)
        stop()
        if x.requires_grad:
            y.register_hook(start)  # type: ignore[no-untyped-call]
            x.register_hook(stop)  # type: ignore[no-untyped-call]
        return y


class Block(nn.Module):
    def __init__(self, width: int, heads: int) -> None:
        super().__init__()
        self.heads = heads
        self.attention_norm, self.mlp_norm = nn.LayerNorm(width), nn.LayerNorm(width)
        self.qkv, self.mix = nn.Linear(width, 3 * width), nn.Linear(width, width)
        self.mlp = nn.Sequential(
            nn.Linear(width, 4 * width), nn.GELU(), nn.Linear(4 * width, width)
        )

    def forward(self, x: Tensor, watch: Stopwatch) -> Tensor:
        qkv = self.qkv(watch.run("norms", self.attention_norm, x))
        q, k, v = qkv.unflatten(-1, (3, self.heads, -1)).permute(2, 0, 3, 1, 4)
        attended = F.scaled_dot_product_attention(q, k, v, is_causal=True)
        x = x + self.mix(attended.transpose(1, 2).flatten(2))
        y: Tensor = x + self.mlp(watch.run("norms", self.mlp_norm, x))
        return y


class Transformer(nn.Module):
    def __init__(self, vocabulary: int, length: int, width: int, layers: int) -> None:
        super().__init__()
        self.tokens = nn.Embedding(vocabulary, width)
        self.positions = nn.Parameter(torch.zeros(length, width))
        self.blocks = nn.ModuleList(Block(width, heads=4) for _ in range(layers))
        self.norm, self.head = nn.LayerNorm(width), nn.Linear(width, vocabulary)

    def forward(self, tokens: Tensor, watch: Stopwatch) -> Tensor:
        x = self.tokens(tokens) + self.positions
        for block in self.blocks:
            x = block(x, watch)
        logits: Tensor = self.head(watch.run("norms", self.norm, x))
        return logits


def top5_by_pytorch(logits: Tensor, target: Tensor) -> Tensor:
    return (logits.topk(5).indices == target[:, None]).any(-1)


def top5_by_rowjit(logits: Tensor, target: Tensor) -> Tensor:
    hits: Tensor = rowjit.in_top_k(logits, target, 5)
    return hits


class Trainer:
    def __init__(self, model: nn.Module, use_rowjit: bool) -> None:
        self.model = copy.deepcopy(model)
        self.loss: nn.Module = nn.CrossEntropyLoss(label_smoothing=SMOOTHING)
        self.top5 = top5_by_pytorch
        if use_rowjit:  # These three lines are the whole change.
            rowjit.torch.patch(self.model)
            self.loss = rowjit.torch.CrossEntropyLoss(label_smoothing=SMOOTHING)
            self.top5 = top5_by_rowjit
        self.optimizer = torch.optim.AdamW(self.model.parameters(), lr=3e-3)
        self.times: list[dict[str, float]] = []

    def step(self, tokens: Tensor) -> tuple[float, float]:
        """Returns the loss and the top-5 accuracy."""
        watch, start = Stopwatch(), time.perf_counter()
        logits, target = self.model(tokens[:, :-1], watch).flatten(0, 1), tokens[:, 1:].flatten()
        loss = watch.run("loss", self.loss, logits, target)
        hits = watch.run("top-5", self.top5, logits.detach(), target)
        self.optimizer.zero_grad()
        torch.autograd.backward(loss)
        self.optimizer.step()
        whole = time.perf_counter() - start
        parts = watch.seconds
        self.times.append({**parts, "these ops": sum(parts.values()), "whole step": whole})
        return loss.item(), hits.float().mean().item()

    def milliseconds(self, part: str) -> float:
        return 1e3 * statistics.median(step[part] for step in self.times)


def batches(options: Any) -> Iterator[Tensor]:
    """Text in which each token is followed by one of four others. Frequencies follow Zipf's law."""
    frequencies = 1 / torch.arange(1, options.vocabulary + 1)
    successors = torch.multinomial(frequencies, 4 * options.vocabulary, True).view(-1, 4)
    for _ in range(options.steps):
        tokens = [torch.multinomial(frequencies, options.batch, True)]
        for choice in torch.randint(4, (options.length, options.batch)):
            tokens.append(successors[tokens[-1], choice])
        yield torch.stack(tokens, dim=1)


def main(arguments: list[str] | None = None) -> int:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    sizes = {"steps": 100, "batch": 8, "length": 128, "vocabulary": 8192, "width": 128, "layers": 2}
    for name, default in sizes.items():
        parser.add_argument(f"--{name}", type=int, default=default, help=f"default: {default}")
    options = parser.parse_args(arguments)

    torch.manual_seed(0)
    model = Transformer(options.vocabulary, options.length, options.width, options.layers)
    plain, ours = Trainer(model, use_rowjit=False), Trainer(model, use_rowjit=True)

    print(f"{'step':>10}{'loss':>12}{'with rowjit':>13}{'top-5':>9}{'with rowjit':>13}")
    gaps = []
    for step, tokens in enumerate(batches(options), 1):
        (loss, top5), (our_loss, our_top5) = plain.step(tokens), ours.step(tokens)
        gaps.append(abs(our_loss - loss) / loss)
        if step == 1 or step % max(options.steps // 10, 1) == 0:
            print(f"{step:10}{loss:12.5f}{our_loss:13.5f}{top5:9.3f}{our_top5:13.3f}")
    print(f"The losses differ by at most {max(gaps):.1e} of their size.\n")

    print(f"{'median ms':>10}{'PyTorch':>12}{'with rowjit':>13}{'ratio':>9}")
    for part in (*PARTS, "these ops", "whole step"):
        before, after = plain.milliseconds(part), ours.milliseconds(part)
        print(f"{part:>10}{before:12.2f}{after:13.2f}{before / after:9.2f}")
    return 0 if all(gap < 1e-3 for gap in gaps) else 1


if __name__ == "__main__":
    sys.exit(main())
