"""Looks for slow cases that no list has: random ops, shapes, layouts, dtypes and offsets."""

import math
import random
from collections.abc import Iterator
from dataclasses import replace

from .job import PEERS, Case, Job
from .result import Result, values_of

SECTION = "search"
MOST_ELEMENTS = 1 << 23
WORST = 10
"""How many of each kind are shown at the end."""

NORMS = ["layer_norm", "rms_norm", "add_layer_norm", "add_rms_norm", "l2_normalize"]
NORMS += ["layer_norm_backward", "rms_norm_backward", "add_rms_norm_backward"]
GROUP_NORMS = ["group_norm", "group_norm_backward"]
ALONG_ANY_AXIS = ["softmax", "log_softmax", "softmax_backward", "log_softmax_backward"]
ALONG_ANY_AXIS += ["cross_entropy", "argmax"]
OPS = [*NORMS, *GROUP_NORMS, *ALONG_ANY_AXIS, "top_k"]
DTYPES = {"f32": 6, "bf16": 2, "f16": 1, "f64": 1}
"""With their weights."""


def _size(draw: random.Random, least: int, most: int) -> int:
    """Even on a logarithmic scale. Half are round, as those of models are."""
    size = round(math.exp(draw.uniform(math.log(least), math.log(max(least, most)))))
    unit = 1 << max(size.bit_length() - 2, 0)
    return max(size // unit * unit, least) if draw.random() < 0.5 else size


def _offsets(draw: random.Random) -> list[str]:
    """Half are those of glibc's large blocks."""
    same = draw.random() < 0.5
    return [f"{x}@{64 if same else draw.randrange(0, 4096, 16)}" for x in ("inputs", "results")]


def _images(draw: random.Random, op: str) -> tuple[tuple[int, ...], list[str]]:
    channels = 32 * _size(draw, 1, 64) if op in GROUP_NORMS else _size(draw, 2, 1024)
    side = _size(draw, 2, min(math.isqrt(MOST_ELEMENTS // channels), 512))
    batch = _size(draw, 1, min(MOST_ELEMENTS // (channels * side * side), 64))
    words = [] if op in GROUP_NORMS else ["axis=1"]
    return (batch, channels, side, side), words + draw.choice([[], ["channels-last"]])


def _rows(draw: random.Random, op: str) -> tuple[tuple[int, ...], list[str]]:
    cols = _size(draw, 4, 1 << (14 if op in NORMS else 18))
    most = MOST_ELEMENTS // cols
    # Few would otherwise be large enough to be stored past the cache.
    rows = _size(draw, most // 2 if draw.random() < 0.2 else 1, most)
    layout = draw.choice([[]] * 5 + [["transposed"], ["sliced"], ["permuted"]])
    words = [f"k={_size(draw, 1, min(cols // 2, 128))}"] if op == "top_k" else []
    if layout != ["permuted"]:
        return (rows, cols), words + layout
    heads = _size(draw, 1, min(rows, 32))
    return (
        ((rows, cols), words)
        if op == "cross_entropy"
        else ((heads, rows // heads, cols), words + layout)
    )


def _case(draw: random.Random) -> Case:
    op = draw.choice(OPS)
    is_image = op in GROUP_NORMS or (op in ALONG_ANY_AXIS and draw.random() < 0.3)
    shape, words = (_images if is_image else _rows)(draw, op)
    words += draw.choices(list(DTYPES), list(DTYPES.values()))
    words += ["grad"] if op == "cross_entropy" and draw.random() < 0.5 else []
    return Case(op, shape, (*words, *_offsets(draw)))


def elsewhere(case: Case) -> Case:
    """With every tensor on a line of the cache, and the results half a page from the inputs."""
    words = [word for word in case.words if "@" not in word]
    return replace(case, words=(*words, "inputs@64", "results@2112"))


def _neighbours(case: Case) -> list[Case]:
    """The last axis one longer and one shorter, and the tensors elsewhere."""
    *outer, last = case.shape
    return [
        *(replace(case, shape=(*outer, size)) for size in (last + 1, last - 1)),
        elsewhere(case),
    ]


def jobs(count: int, seed: int, threads: int) -> Iterator[Job]:
    """A larger count with the same seed starts with the same cases."""
    draw = random.Random(seed)
    for _ in range(count):
        case = _case(draw)
        request = {"kind": "search", "text": str(case), "threads": threads}
        request["neighbours"] = list(map(str, _neighbours(case)))
        yield Job(PEERS, SECTION, str(case), request)


def summary(results: list[Result]) -> Iterator[str]:
    for title, figure, sign in [
        ("beside PyTorch, as its time over rowjit's", "ratio", 1),
        ("beside a neighbour, as rowjit's time for an element over that there", "/ neighbour", -1),
    ]:
        yield f"\nWhere rowjit is slowest {title}:"
        found = [(values_of(result.figures[figure])[0], result) for result in results]
        for value, result in sorted(found, key=lambda pair: sign * pair[0])[:WORST]:
            notes = result.answer["notes"] if figure == "/ neighbour" else []
            yield ", ".join([f"{value:7.2f}  {result.job.name}", *notes])
