"""Every case, with the least ratio to the fastest peer that it should reach on one thread."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial

from . import calls, keys, rows
from .contest import Contest, Effort

SWEEP_LENGTHS = [1, 2, 3, 5, 8, 13, 16, 31, 32, 49, 64, 100, 129, 256, 511, 768, 1025, 2048, 4099]
SWEEP_LENGTHS += [8192, 16385, 32768, 50257, 131071, 262144]
SWEEP_SIZES = {"one row": 1, "in cache": 1 << 16, "from memory": 1 << 23}
SWEEP_OPS = ["layer_norm", "layer_norm_backward", "softmax"]


@dataclass(frozen=True)
class Case:
    section: str
    name: str
    make: Callable[[Effort], Contest]
    target: float | None = None

    @property
    def label(self) -> str:
        return f"{self.section}/{self.name}"


STREAM = Case("peers", "softmax of 5000 random shapes", calls.stream)


def _of_rows(op: str, shape: Sequence[int], target: float, dtype: str = "f32") -> Case:
    make = partial(rows.top_k, int(op[4:])) if op.startswith("top-") else getattr(rows, op)
    name = f"{op} {'x'.join(map(str, shape))}" + (f" {dtype}" if dtype != "f32" else "")
    return Case("peers", name, partial(make, shape, dtype), target)


def _table() -> Iterator[Case]:
    norms = {(64, 768): 1.5, (4096, 512): 1.3, (4096, 1024): 1.6, (1024, 32768): 1.7}
    norms |= {(1600, 100): 1.3, (65536, 16): 1.9}
    yield from (_of_rows("layer_norm", shape, target) for shape, target in norms.items())
    yield from (_of_rows("layer_norm_backward", shape, 1.5) for shape in norms)
    yield _of_rows("rms_norm", (4096, 1024), 1.35)
    yield _of_rows("softmax", (1600, 100), 1.5)
    yield _of_rows("softmax", (16, 100, 100), 2)
    yield _of_rows("softmax", (65536, 8), 4)
    yield _of_rows("softmax", (4096, 1024), 1.25)
    yield _of_rows("softmax", (64, 32768), 1.2)
    yield _of_rows("softmax_backward", (1600, 100), 2.5)
    yield _of_rows("softmax_backward", (4096, 1024), 1.3)
    yield _of_rows("cross_entropy", (1024, 32768), 6)
    yield _of_rows("top-5", (1024, 32768), 2.2)
    yield _of_rows("top-50", (64, 50257), 5.5)
    for count in (1033, 10266, 70681, 315805):
        make = partial(keys.unique, count, 300_000, True)
        yield Case("peers", f"unique {count} of 300000", make, 3.5)
    yield Case("peers", "unique 315805", partial(keys.unique, 315805, 0, True), 3)
    for count, width, bound, target in [(315805, 128, 300_000, 1.5), (70681, 32, 100_000, 2.5)]:
        make = partial(keys.dedup_sum, count, width, bound, True)
        yield Case("peers", f"dedup_sum {count}x{width}", make, target)
    yield STREAM
    yield _of_rows("layer_norm", (4096, 1024), 2.5, "bf16")
    yield _of_rows("softmax", (4096, 1024), 2.5, "bf16")


def _uncompiled(case: Case, effort: Effort) -> Contest:
    return case.make(replace(effort, compiled=False))


def _sweep() -> Iterator[Case]:
    """Without torch.compile, which would take half an hour over these shapes."""
    for op in SWEEP_OPS:
        for size, elements in SWEEP_SIZES.items():
            for cols in SWEEP_LENGTHS:
                case = _of_rows(op, (max(elements // cols, 1), cols), 1)
                yield Case("sweep", f"{size}/{case.name}", partial(_uncompiled, case), 1)


def all_cases() -> list[Case]:
    small = [Case("python", name, partial(calls.small, name), 1) for name in calls.SMALL]
    threaded = [Case("all-threads", case.name, case.make) for case in _table()]
    cold = replace(STREAM, section="cold", target=3)
    return [*_table(), cold, *small, *_sweep(), *threaded]
