"""The cases of gpu-code/, which needs no GPU, and their targets."""

import math
from collections.abc import Iterator
from dataclasses import replace
from itertools import product
from typing import Any

from .cases import VOCABULARIES, Jobs
from .job import GPU_CODE, Case, Job, Target

ARCHS = [80, 90, 120]

LEGEND = """\
A figure is for sm_80/sm_90/sm_120, or for all if they agree. The call runs on the kernels of its
size class, on one multiprocessor, with that one's share of 2^27 elements and at least 8 rows.
  instructions  of machine code for each element, in the kernels that move elements
  spills        instructions that reach local memory, in any kernel of the call's Plans
  registers     of a thread, and 'threads' on the multiprocessor, in the kernel that loads the most
  KB in flight  the elements that those threads have asked for and not yet used
  16-byte %     of the bytes of the float tensors that have a value for each element
  reads         the bytes loaded of the inputs that have one, over their size
  traffic       with the workspace, over one read or write of each tensor but those of a column
  launches      of a warm call, with its memsets
  calls         of the driver for its first launch; 'prepared' is the same for a prepared call
A miss of one of these targets fails the run:
  everywhere    no spills; prepared <= 5; reads <= 2, and a target's logit or a norm's first 64
                columns; 16-byte accesses but for a target's logit, a ragged row's ends, and 16
                bytes in each 2 KB that it writes
  a row that fits a block's shared memory, with an f32 for each column of dweight and dbias:
                reads <= 1.05 and a target's logit; traffic <= 1.05, unless the op has targets or
                lengths and the row is under 1,024. Group norm reads twice. Strided rows fit by
                128 bytes a column.
  models/       in bf16 from 1,024 columns: instructions <= 30 if the op writes a value for each
                element, and otherwise <= 16
  launches      <= 3 for cross-entropy and group norm, each way; <= 1 for a causal softmax
Two known misses are shown, and fail only if they grow: the instructions of a ragged softmax's
backward, and the reads of l2_normalize_backward.
The aim of 32 KB in flight, or 16 in rows of up to 64 columns, is only shown.
"""

SHARE, LEAST_ROWS = 1 << 20, 8
# Little's law: 3.35 TB/s for some 650 ns, over an H100's 132 multiprocessors, is 16 KB on each.
# They do not load while they reduce and store, so twice that is asked for. In a row of up to 64
# columns a thread has too little to load, and next to nothing to wait for between rows.
KB_IN_FLIGHT, LONGEST_SHORT_ROW = 32, 64
LONG_ROW = 1024
WARP_BYTES = 2048  # Of a row. Where those of two warps meet, a ragged row has narrow stores.
PIVOT_COLUMNS = 64  # A norm that subtracts the mean reads these once more, for its first guess.

WITH_TARGETS = {"cross_entropy", "cross_entropy_backward", "in_top_k"}
ONLY_READ = {"cross_entropy", "in_top_k", "top_k", "argmax"}
CENTERED = {"layer_norm", "add_layer_norm", "group_norm"}
ONLY_CONTIGUOUS = {"l2_normalize", "l2_normalize_backward", "in_top_k"}
ON_KEYS = {"unique", "segment_sum", "dedup_sum", "sparse_sgd", "sparse_adagrad", "sparse_adam"}


def _targets(case: Case, real: bool) -> Iterator[Target]:
    def at_most(figure: str, most: float, where: str = "") -> Target:
        return Target(figure, most=most, fatal=True, where=where)

    def known_to_miss(figure: str, most: float, held_to: float | None) -> Iterator[Target]:
        """Where a miss is known, it is shown, and only a worse one fails the run."""
        yield Target(figure, most=most, fatal=held_to is None)
        if held_to is not None:
            yield at_most(figure, held_to)

    op, words = case.op, case.words
    is_group_norm = op.startswith("group_norm")
    cols = case.shape[-1 if is_group_norm or "causal" in words else min(len(case.shape) - 1, 1)]
    size = 2 if {"bf16", "f16"} & set(words) else 4
    dense_bytes = size * case.shape[1 if "channels-last" in words else -1]
    is_ragged = dense_bytes % 16 != 0 or bool({"unaligned", "causal", "+lengths"} & set(words))
    narrow_bytes = 32 * is_ragged + dense_bytes / cols * (op in WITH_TARGETS | {"sample"})
    narrow_bytes += 64 * (op == "sample")  # The last 16 tokens of a draw, one by one.
    if dense_bytes % 16 != 0 or "unaligned" in words:
        narrow_bytes += 16 * (dense_bytes // WARP_BYTES) * (op not in ONLY_READ or "grad" in words)
    wide = math.floor(1e4 * (1 - narrow_bytes / dense_bytes)) / 100
    yield Target("16-byte %", least=wide, fatal=True)
    yield at_most("spills", 0)
    yield at_most("prepared", 5)
    if op in ON_KEYS:
        return
    if op == "sample":
        yield at_most("reads", 3 + 1 / cols)  # And the token's logit.
        return
    again = ((op in WITH_TARGETS) + PIVOT_COLUMNS * (op in CENTERED)) / cols
    # Its second reduction needs the first, so it reads `x` three times.
    yield from known_to_miss("reads", 2 + again, 2.5 if op == "l2_normalize_backward" else None)
    if not is_group_norm:
        yield at_most("reads", 1.05 + (op in WITH_TARGETS) / cols, "fits")
        # A short row's own values, which pass between kernels, are as large as the row.
        if cols >= LONG_ROW or not (op in WITH_TARGETS or "+lengths" in words):
            yield at_most("traffic", 1.05, "fits")
    if real and "bf16" in words and cols >= LONG_ROW:
        most = 16 if op in ONLY_READ and "grad" not in words else 30
        # It realigns two inputs and an output.
        is_dear = dense_bytes % 16 != 0 and op.endswith("softmax_backward")
        yield from known_to_miss("instructions", most, 38 if is_dear else None)
    if is_group_norm or op.startswith("cross_entropy"):
        yield at_most("launches", 3)
    if "causal" in words:
        yield at_most("launches", 1)
    yield Target("KB in flight", least=KB_IN_FLIGHT / (1 if cols > LONGEST_SHORT_ROW else 2))


def job(section: str, case: Case, real: bool = False) -> Job:
    """A `real` one is held to a number of instructions, and is also prepared."""
    request = {"case": str(case), "archs": ARCHS, "prepared": real}
    return Job(GPU_CODE, f"gpu-code/{section}", str(case), request, tuple(_targets(case, real)))


def only_on(arch: int, any_job: Job) -> Job:
    if any_job.program != GPU_CODE:
        return any_job
    return replace(any_job, request=any_job.request | {"archs": [arch]})


def share_of(op: str, *sizes: int, words: str = "bf16") -> Case:
    """With the rows that one multiprocessor gets of a large tensor."""
    least = 1 if len(sizes) > 1 else LEAST_ROWS
    return Case(op, (max(SHARE // math.prod(sizes), least), *sizes), tuple(words.split()))


# An op with the words of its cases, and the sizes of one row in each.
MODELS: dict[str, list[tuple[int, ...]]] = {
    **{
        text: [(cols,) for cols in (32000, *VOCABULARIES)]
        for text in (
            "cross_entropy bf16",
            "cross_entropy bf16 grad",
            "cross_entropy_backward bf16",
            "argmax bf16",
            "top_k bf16 k=50",
            "softmax bf16",
            "log_softmax bf16",
            "log_softmax_backward bf16",
        )
    },
    **{
        f"{add}{op}_norm{way} bf16 half-weights": [(1024,), (4096,), (8192,)]
        for add in ("", "add_")
        for op in ("layer", "rms")
        for way in ("", "_backward")
    },
    **{f"softmax{way} bf16 scale=0.125": [(197,), (1024,), (4096,)] for way in ("", "_backward")},
    **{f"softmax{way} bf16 causal": [(1024, 1024)] for way in ("", "_backward")},
    **{
        f"group_norm{way} bf16{order}": [(256, 4096)]
        for way in ("", "_backward")
        for order in ("", " channels-last")
    },
}


def models_of(text: str) -> list[Job]:
    op, words = text.split(" ", 1)
    return [job("models", share_of(op, *sizes, words=words), real=True) for sizes in MODELS[text]]


# What a case needs to have all that its op can do. Weights in f32 take the most registers.
EVERYTHING = {
    "layer_norm": "=mean =rstd",
    "add_layer_norm": "=mean =rstd",
    "group_norm": "=mean =rstd",
    "rms_norm": "=rstd",
    "add_rms_norm": "=rstd",
    "cross_entropy": "grad hits label_smoothing=0.1",
    "cross_entropy_backward": "label_smoothing=0.1",
    "top_k": "k=5",
    "in_top_k": "k=5",
}
# One for each op in turn. Between them they have each way to hold a row.
QUICK_LENGTHS = [1024, 32768, 16384, 4096, 65536, 128, 16, 2048]
STRIDED_ROWS = 128


def _classes(number: int, op: dict[str, Any], quick: bool) -> Jobs:
    """Each at its longest row. The last class has no end, and gets twice that of the one before."""
    name, layouts = op["name"], op["layouts"]
    forms = [("contiguous", "")]
    if "strided" in layouts and name not in ONLY_CONTIGUOUS:
        forms.append(("strided", "axis=1"))
    if "mask" in op["optional"]:
        masks = [f"+{x}" for x in ("bias", "mask", "lengths") if x in op["optional"]]
        forms.append(("contiguous", " ".join(masks)))
    for layout, words in forms:
        for cols in [*layouts[layout], 2 * layouts[layout][-1]]:
            sizes: tuple[int, ...] = (cols,)
            if name.startswith("group_norm"):  # Its rows are the channels of each sample.
                sizes = (STRIDED_ROWS if layout == "strided" else 32, cols)
                words = "channels-last" * (layout == "strided")
            elif layout == "strided":
                sizes = (cols, STRIDED_ROWS)
            if layout == "strided":
                is_quick = (name, cols) == ("softmax", 256)
            else:
                is_quick = cols == QUICK_LENGTHS[number % len(QUICK_LENGTHS)]
            for dtype in ["f32", "bf16"] if not quick else ["f32"] * is_quick:
                text = f"{dtype} {words} {EVERYTHING.get(name, '')}"
                yield job("classes", share_of(name, *sizes, words=text))


def _keys(quick: bool) -> Jobs:
    """bf16 takes the most registers, since a thread then has eight columns."""
    texts = ["unique 8192 zipf sorted=1", "unique 8192 of 30000 zipf"]
    forms = ["8192x128 bf16", "8192x32 f32"][: 1 if quick else None]
    texts += [f"{op} {x} of 30000 zipf" for op in sorted(ON_KEYS - {"unique"}) for x in forms]
    bags = ["dedup_sum {} sorted=1", "sparse_sgd {} mean=1", "sparse_adam {} +weights"]
    bags += ["sparse_adagrad {} state[30000]"]
    texts += [text.format(f"{x} of 30000 zipf offsets[401]") for text in bags for x in forms]
    return (job("keys", Case.parse(text)) for text in texts)


def _sampling(quick: bool) -> Jobs:
    """One kernel serves every length and all settings."""
    settings = ["top_k=50 top_p=0.9", "top_p=0.9", "min_p=0.05"][: 1 if quick else None]
    for text, dtype in product(settings, ("bf16", "f32")):
        yield job("sample", Case.parse(f"sample 2x32000 {dtype} {text}"), real=True)


def jobs(ops: list[dict[str, Any]], quick: bool) -> Jobs:
    """`ops` is what the program says of each op on rows, and of its size classes."""
    for text in MODELS:
        yield from models_of(text)
    for number, op in enumerate(ops):
        yield from _classes(number, op, quick)
    yield from _sampling(quick)
    yield from _keys(quick)
