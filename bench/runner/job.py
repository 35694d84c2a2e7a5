"""What the list of cases is made of."""

import math
import re
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any

PEERS, CPU, GPU_CODE, GPU_TIME = "peers", "rowjit_bench", "rowjit_gpu_code", "rowjit_gpu_time"
FBGEMM = "peers.fbgemm"


@dataclass(frozen=True)
class Target:
    """A bound on one figure of a result."""

    figure: str
    least: float = -math.inf
    most: float = math.inf
    fatal: bool = False
    """Whether a miss fails the run. That of a time never does."""
    where: str = ""
    """The list of the answer that says on which GPU architectures it holds, if not on all."""
    or_else: tuple["Target", ...] = ()
    """Bounds that together will do in its place."""

    def is_met_by(self, value: float) -> bool:
        return self.least <= value <= self.most

    def is_excused(self, figure: Callable[[str], float]) -> bool:
        """`figure` gives those of the result by their names."""
        return bool(self.or_else) and all(x.is_met_by(figure(x.figure)) for x in self.or_else)

    @property
    def bound(self) -> str:
        return f">= {self.least:.4g}" if self.most == math.inf else f"<= {self.most:.3g}"

    def __str__(self) -> str:
        others = " and ".join(map(str, self.or_else))
        return f"{self.figure} {self.bound}" + (f" (or {others})" if others else "")


@dataclass(frozen=True)
class Job:
    """One line of the report."""

    program: str
    section: str
    name: str
    request: dict[str, Any] = field(default_factory=dict)
    """What the program is sent."""
    targets: tuple[Target, ...] = ()

    @property
    def label(self) -> str:
        return f"{self.section}/{self.name}"


@dataclass(frozen=True)
class Case:
    """The text of a case, such as "softmax 16x100x100 bf16"."""

    op: str
    shape: tuple[int, ...]
    words: tuple[str, ...] = ()

    @staticmethod
    def parse(text: str) -> "Case":
        """Sizes may also have spaces between them."""
        found = re.fullmatch(r" *(\w+) +(\d+(?:[ x]+\d+)*)( .*|)", text)
        if not found:
            raise ValueError(f"case '{text}': expected the name of an op, and then its sizes")
        op, sizes, words = found.groups()
        return Case(op, tuple(map(int, re.findall(r"\d+", sizes))), tuple(words.split()))

    def with_rows(self, rows: int) -> "Case":
        return replace(self, shape=(rows, *self.shape[1:]))

    def within(self, elements: int) -> "Case":
        """With as many of its rows as that allows, and at least one."""
        return self.with_rows(min(max(elements // math.prod(self.shape[1:]), 1), self.shape[0]))

    def __str__(self) -> str:
        return " ".join([self.op, "x".join(map(str, self.shape)), *self.words])
