"""The cases of the benchmark, with their targets. The main table is in models.py.

A target bounds a figure of the report. "ratio" is the fastest peer's time over rowjit's, and "time"
is that of a call over that of its baseline, which is another call of rowjit's. A case is in the
words of tests/support/cases/case.hpp, shortened as `in_full` says.
"""

import math
import re
from collections.abc import Iterator
from dataclasses import replace
from itertools import product
from typing import Any

from . import models, sampling, search, steps, whole_jobs
from .job import CPU, GPU_TIME, PEERS, Case, Job, Target

Jobs = Iterator[Job]

PLAIN_OPS = [
    op + way
    for op in ("layer_norm", "rms_norm", "softmax", "log_softmax")
    for way in ("", "_backward")
]
NORM_SHAPES = ["64x768", "4096x512", "4096x1024", "1024x32768", "1600x100", "65536x16"]
# A recommender's two largest batches of keys, and their tables.
FEW_KEYS, MANY_KEYS = "70681x32 of 100000", "315805x128 of 300000"

# The plain ops from C++, and on a GPU.
PLAIN_CASES = [
    *(f"{op} {shape}" for op in ("layer_norm", "layer_norm_backward") for shape in NORM_SHAPES),
    "rms_norm 4096x1024",
    *(f"softmax {x}" for x in ("1600x100", "16x100x100", "65536x8", "4096x1024", "64x32768")),
    "softmax_backward 1600x100",
    "softmax_backward 4096x1024",
    "layer_norm 4096x1024 bf16",
    "softmax 4096x1024 bf16",
    *(
        f"{op} {shape}"
        for op in ("rms_norm_backward", "log_softmax", "log_softmax_backward")
        for shape in ("1600x100", "4096x1024")
    ),
]
# The ops on keys from C++.
KEY_CASES = [f"unique {keys} of 300000" for keys in (1033, 10266, 70681, 315805)]
KEY_CASES += [
    "unique 315805",
    "unique 100000 of 1000 unbounded",
    "unique 100000 of 30000 unbounded",
]
KEY_CASES += [f"dedup_sum {MANY_KEYS}", f"dedup_sum {FEW_KEYS}"]
UPDATES = ["segment_sum", "sparse_sgd", "sparse_adagrad", "sparse_adam"]
# Keys, the width, the table's rows and the bags, of two EmbeddingBags.
BAGS = [(20480, 32, 100000, 1024), (307200, 128, 300000, 4096)]
RANDOM_SHAPES = "softmax of 5000 random shapes"

# The recipes of docs/cookbook.md, at the sizes of real models.
COOKBOOK = [
    "swiglu 512x11008",
    "gelu 1024x3072",
    "gelu_tanh 1024x3072",
    "softcap 128x32000",
    "ada_ln 4x1024x1152",
    "head_rms_norm 1x1024x32x128",
    "rope 1x1024x32x128",
    "quantize 1024x4096",
    "kl 128x32000",
    "entropy 128x32000",
    "log_prob 128x32000",
    "route 16384x128",
]
# Those that need no cat, gather or topk.
FUSED = [text for text in COOKBOOK if text.split()[0] not in ("rope", "log_prob", "route")]
COOKBOOK_FORMS = ["f32", "f32 backward", "bf16", "bf16 backward"]
# Of the geometric mean over a whole section.
MEAN_TARGETS = {"cookbook": Target("ratio", least=2)} | dict.fromkeys(models.SECTIONS, models.MEAN)

# Bytes into a page: as PyTorch and NumPy place large tensors, and with the results further on.
PLACEMENTS = ["inputs@64 results@64", "inputs@16 results@16", "inputs@64 results@320"]
PLACED_CASES = ["add_rms_norm 2048x4096", "softmax 2048x4096", "layer_norm_backward 4096x1024"]
PLACED_CASES += ["softmax 2x19x256x512 axis=1", "layer_norm 65536x128", "layer_norm 64x1024"]

SWEEP_LENGTHS = [1, 2, 3, 5, 8, 13, 16, 31, 32, 49, 64, 100, 129, 256, 511, 768, 1025, 2048, 4099]
SWEEP_LENGTHS += [8192, 16385, 32768, 50257, 131071, 262144]
SWEEP_ELEMENTS = {"one row": 1, "in cache": 1 << 16, "from memory": 1 << 23}
SMALL_CALLS = [f"NumPy {op}" for op in ("softmax", "layer_norm", "top_k", "unique")]
SMALL_CALLS += [
    f"PyTorch {op}" for op in ("softmax", "layer_norm", "cross_entropy", "rowjit.torch.layer_norm")
]


# What a case of each op has, unless it says otherwise. A forward norm saves no statistics.
_WEIGHT, _BIAS = "eps=1e-05 weight:f32", "eps=1e-05 weight:f32 bias:f32"
IMPLIED = {
    "layer_norm": f"{_BIAS} =y",
    "add_layer_norm": f"{_BIAS} =y =sum",
    "group_norm": f"{_BIAS} =y groups=32",
    "group_norm_backward": "weight:f32 groups=32",
    "rms_norm": f"{_WEIGHT} =y",
    "add_rms_norm": f"{_WEIGHT} =y =sum",
    **{f"{add}{op}_norm_backward": "weight:f32" for add in ("", "add_") for op in ("layer", "rms")},
    **dict.fromkeys(PLAIN_OPS[4:], "axis=1"),
    "cross_entropy": "-weight =loss",
    "cross_entropy_backward": "-weight",
    "unique": "-counts -first",
    "sparse_adam": "step=10",
}
BOUNDED_BY_OPTION = {"unique", "dedup_sum"}


def in_full(text: str) -> str:
    """Adds what is implied, and spells out the words that only the benchmark has."""
    case = Case.parse(text)
    words = " ".join([IMPLIED.get(case.op, ""), *case.words])
    if "half-weights" in case.words:
        words = re.sub(r"\w+:f32|half-weights", "", words)
    if case.op in BOUNDED_BY_OPTION and "unbounded" not in case.words:
        words = re.sub(r"\bof (\d+)", r"of \1 key_bound=\1", words)
    for short, long in {
        "shared-mask": f"+mask mask[{case.shape[-1]}]",
        "causal": f"causal=1 axis={len(case.shape) - 1}",
        "hits": "=top1_hits =topk_hits top_k=5",
        "grad": "=grad",
        "uniform": "",
        "unbounded": "",
    }.items():
        words = re.sub(rf"(?<!\S){short}(?!\S)", long, words)
    return str(Case(case.op, case.shape, tuple(words.split())))


def request_of(job: Job, quick: bool) -> dict[str, Any]:
    """What its program is sent."""
    request: dict[str, Any] = job.request | {"quick": quick}
    if job.section != "usual":
        request |= {key: in_full(request[key]) for key in ("case", "baseline") if key in request}
    return request


def at_least(figure: str, bound: float | None) -> tuple[Target, ...]:
    return () if bound is None else (Target(figure, least=bound),)


def at_most(figure: str, bound: float | None) -> tuple[Target, ...]:
    return () if bound is None else (Target(figure, most=bound),)


def from_python() -> Jobs:
    yield from models.jobs("peers")
    yield Job(PEERS, "cold", RANDOM_SHAPES, {"kind": "cold"}, at_least("ratio", 3))
    yield Job(PEERS, "warm", RANDOM_SHAPES, {"kind": "random shapes"})
    for call in SMALL_CALLS:
        yield Job(PEERS, "python", call, {"kind": "small", "call": call}, at_least("ratio", 1))
    for words in product(PLACED_CASES, PLACEMENTS):
        text = " ".join(words)
        others = [str(search.elsewhere(Case.parse(text)))]
        placed = {"kind": "placement", "text": text, "neighbours": others}
        yield Job(PEERS, "placement", text, placed, at_most("/ neighbour", 1.15))
    for text, form in product(COOKBOOK, COOKBOOK_FORMS):
        recipe = Case.parse(f"{text} {form}")
        asked = {"kind": "recipe", "recipe": recipe.op, "shape": recipe.shape, "form": recipe.words}
        yield Job(PEERS, "cookbook", str(recipe), asked, at_least("ratio", 1))
    for text, form in product(FUSED, COOKBOOK_FORMS):
        recipe = Case.parse(f"{text} {form}")
        asked = {"kind": "fused", "recipe": recipe.op, "shape": recipe.shape, "form": recipe.words}
        targets = at_most("time", 1.1) + at_most("ms", 50)
        yield Job(PEERS, "fuse", str(recipe), asked | {"baseline": text}, targets)
    for op in ("layer_norm", "layer_norm_backward", "softmax"):
        for (size, elements), cols in product(SWEEP_ELEMENTS.items(), SWEEP_LENGTHS):
            case = f"{op} {max(elements // cols, 1)}x{cols}"
            request = {"kind": "brief", "text": case}
            yield Job(PEERS, "sweep", f"{size}/{case}", request, at_least("ratio", 1))
    yield from steps.jobs("steps")
    yield from sampling.draws()
    yield from whole_jobs.jobs()
    yield from models.jobs("peers-on-two")


def beside_peers(section: str, case: str, target: float | None = None, **more: Any) -> Job:
    """From C++, beside oneDNN, or for keys beside the peers of bench/cpu/keyed_peers.hpp."""
    request = {"case": case, "peers": True, **more}
    return Job(CPU, section, case, request, at_least("ratio", target))


def beside(section: str, case: str, baseline: str, target: float | None = None, **more: Any) -> Job:
    """From C++, beside rowjit on the baseline, which always has one thread."""
    request = {"case": case, "baseline": baseline, **more}
    return Job(CPU, section, case, request, at_most("time", target))


def plain_ops() -> Jobs:
    yield from (beside_peers("table", case) for case in PLAIN_CASES)

    # Each awkward case follows the ordinary one that it should be about as fast as.
    shapes = ["64x768", "64x767", "64x769", "64x768 unaligned", "64x768 sorted", "64x768 equal"]
    shapes += ["1x768", "4096x1024", "4096x1025", "4096x1024 unaligned", "64x50257", "1x50257"]
    cases = [f"{op} {shape}" for op in ("layer_norm", "softmax") for shape in shapes]
    cases += [f"softmax 1600x100{data}" for data in ("", " masked", " underflowing")]
    for op, cols in product(("layer_norm", "layer_norm_backward", "rms_norm"), (1024, 8192)):
        cases += [f"{op} 256x{cols} bf16", f"{op} 256x{cols} bf16 half-weights"]
    yield from (beside_peers("neighbours", case) for case in cases)

    cases = [f"layer_norm {x}" for x in ("64x768", "256x1024", "4096x512", "4096x1024 bf16")]
    cases += ["layer_norm_backward 4096x512"]
    shapes = ["256x1024", "65536x8", "4096x1024", "4096x1024 bf16", "1x1048576"]
    for case in cases + [f"softmax {shape}" for shape in shapes]:
        yield beside_peers("two-threads", case, baseline=case, threads=2)


def other_ops() -> Jobs:
    """The target of a fused add or mask is the bytes that it moves over those of the plain op."""

    def near(section: str, case: str, op: str, target: float | None = None) -> Job:
        return beside(section, case, str(Case(op, Case.parse(case).shape)), target)

    for shape in ("64x768", "4096x1024", "32768x1024"):  # No cache helps the plain op in the last.
        yield near("norms", f"add_layer_norm {shape}", "layer_norm", 4 / 2)
    yield near("norms", "add_layer_norm_backward 4096x1024", "layer_norm_backward", 4 / 3)
    yield near("norms", "add_rms_norm 4096x1024", "rms_norm", 4 / 2)
    yield near("norms", "add_rms_norm_backward 4096x1024", "rms_norm_backward", 4 / 3)
    yield near("norms", "l2_normalize 4096x1024", "rms_norm")
    yield near("norms", "l2_normalize_backward 4096x1024", "rms_norm_backward")
    for way, shape in product(("saved", "from x"), ("64x768", "1600x100", "4096x1024")):
        case = f"layer_norm_backward {shape}"
        yield replace(beside("norms", case, case, 1.3, derived=way), name=f"derived {case} {way}")
    for op, layout in product(("group_norm", "group_norm_backward"), ("", " channels-last")):
        for shape in ("2x320x4096", "8x2048x49"):  # Of a diffusion model, and of a ResNet's end.
            yield beside_peers("norms", f"{op} {shape}{layout}")

    with_gradient = "cross_entropy 1024x32768 grad"
    yield near("losses", "cross_entropy 1024x32768", "softmax")
    yield near("losses", with_gradient, "softmax")
    yield beside("losses", f"{with_gradient} hits", with_gradient, 1.1)
    yield near("losses", "cross_entropy_backward 1024x32768", "softmax")
    yield near("losses", "cross_entropy 65536x10 grad", "softmax")

    for drawn in ("top_k 1024x32768 k=5", "top_k 64x50257 k=50"):
        yield near("ranks", drawn, "argmax")
        for data in ("sorted", "descending", "equal"):
            yield beside("ranks", f"{drawn} {data}", drawn, 2)
    for case in ("top_k 65536x8 k=2", "top_k 1x256000 k=50", "argmax 1024x32768", "argmax 65536x8"):
        yield near("ranks", case, "softmax")
    yield beside("ranks", "in_top_k 1024x32768 k=5", "top_k 1024x32768 k=5")

    yield near("masks", "softmax 4096x1024 +bias", "softmax", 12 / 8)
    yield near("masks", "softmax 32768x1024 +bias", "softmax", 12 / 8)
    yield near("masks", "softmax 4096x1024 +mask", "softmax", 9 / 8)
    yield near("masks", "softmax 4096x1024 shared-mask", "softmax", 1)
    yield near("masks", "log_softmax 4096x1024 +mask", "log_softmax", 9 / 8)
    yield near("masks", "softmax_backward 4096x1024 +mask", "softmax_backward", 13 / 12)
    for op in ("softmax", "softmax_backward"):
        yield beside("masks", f"{op} 4x1024x1024 causal", f"{op} 4096x1024", 1)
        yield near("masks", f"{op} 4096x1024 +lengths", op, 1)


def in_bags(keys: int, width: int, entries: int, bags: int) -> Iterator[tuple[str, str]]:
    """Each op with a gradient for each bag, and the same with one for each key."""
    forms = [("dedup_sum", words, "") for words in ("", "sorted=1")]
    forms += [("sparse_sgd", "", factor) for factor in ("", "+weights", "mean=1")]
    forms += [("sparse_adagrad", f"state[{entries}]", ""), ("sparse_adam", "", "")]
    for op, words, factor in forms:
        plain = f"{op} {keys}x{width} of {entries} {words}".strip()
        yield f"{plain} offsets[{bags + 1}] {factor}".strip(), plain


def ops_on_keys() -> Jobs:
    for case, ids in product(KEY_CASES, ("zipf", "uniform")):
        yield beside_peers("keys/targets", f"{case} {ids}", 1)
    for op, size, ids in product(UPDATES, (FEW_KEYS, MANY_KEYS), ("zipf", "uniform")):
        yield beside_peers("keys/updates", f"{op} {size} {ids}")

    for sizes, ids in product(BAGS, ("zipf", "uniform")):
        for case, plain in in_bags(*sizes):
            yield beside("keys/bags", f"{case} {ids}", f"{plain} {ids}", 1.1)

    for case in ("unique 1000", "dedup_sum 1000x32", "sparse_sgd 1000x32", "sparse_adam 1000x32"):
        yield beside("keys/large-table", f"{case} of 100000000", f"{case} of 300000")

    multiples, uneven = ["i*2^16", "i*2^32"], ["equal", "sorted", "half"]
    # Each of the three sizes has a hash loop of its own.
    patterns = {f"unique {keys}": multiples + uneven for keys in (1033, 315805, 3000000)}
    patterns |= {"unique 315805 of 300000": uneven, "dedup_sum 70681x32": multiples}
    for uniform, kinds in (patterns | {f"sparse_adam {FEW_KEYS}": uneven}).items():
        yield from (beside("keys/patterns", f"{uniform} {ids}", uniform, 2) for ids in kinds)

    forms = ["unique {}", "unique {} zipf", "unique {} of 300000"]
    for form in [*forms, "sparse_adam {}x8 of 300000 zipf"]:
        for tenth in (3000, 30_000, 300_000, 3_000_000):
            yield beside("keys/scaling", form.format(10 * tenth), form.format(tenth), 15)

    cases = ["unique 315805 of 300000 zipf", "unique 315805", "unique 3000000"]
    cases += [f"dedup_sum {MANY_KEYS} zipf", f"sparse_adam {FEW_KEYS} zipf"]
    cases += [f"{case} zipf" for case, _ in in_bags(*BAGS[-1]) if "adagrad" in case]
    for case in cases + [f"sparse_adam {MANY_KEYS} {ids}" for ids in ("zipf", "half")]:
        yield beside("keys/two-threads", case, case, threads=2)


def costs() -> Jobs:
    def cost(name: str, *targets: Target, **request: Any) -> Job:
        return Job(CPU, "costs", name, {"kind": name.split("/")[0], **request}, targets)

    lengths = (3, 8, 16, 33, 64, 100, 256, 768, 1025, 4096, 32768, 50257)
    cases = [in_full(f"{op} 2x{cols}") for op in PLAIN_OPS for cols in lengths]
    yield cost("compile", Target("median us", most=100), cases=cases)
    prepared = [Target(figure, most=40) for figure in ("prepared ns", "with arguments ns")]
    for op in ("softmax", "layer_norm"):
        yield cost(f"call/{op}", Target("cached ns", most=150), *prepared, case=f"{op} 1x8")
    targets = Target("cold / warm", most=1.25), Target("ratio", least=30)
    yield cost("stream/5000 random shapes to 128x128", *targets, shapes="random")
    yield cost("stream/5000 Zipf lengths to 128x2048", shapes="zipf")
    yield cost("stream/8 rows that grow to 8192", shapes="growing")
    size_classes = Target("compiles", most=24)
    yield cost("stream/causal, 32 heads, to 4096 keys", size_classes, shapes="causal")
    yield cost("scan/10000 lengths, a cache of 64", Target("hot compiled again", most=0))
    yield cost("threads/two call one kernel", Target("one / two", most=1.1))


def on_cpu(usual: list[str], quick: bool) -> Jobs:
    """`usual` has each op's own rows of cases, so that every op is timed without a line here.

    `quick` gives the other ops fewer rows, and stops at a million keys.
    """
    yield from (beside_peers("usual", case) for case in usual)
    yield from plain_ops()
    for job in other_ops():
        request: dict[str, Any] = job.request | {"exact": True}
        for key in {"case", "baseline"} & request.keys() if quick else ():
            request[key] = str(Case.parse(request[key]).within(1 << 20))
        yield replace(
            job, name=job.name.replace(job.request["case"], request["case"]), request=request
        )
    yield from (job for job in ops_on_keys() if not quick or Case.parse(job.name).shape[0] <= 10**6)
    yield from costs()


LARGE = 1 << 27  # 256 MB in bf16. The largest L2 caches hold about 100 MB.
TILE = 1 << 21
BANDWIDTH = Target("of copy", least=0.9)
VOCABULARIES = [50257, 128256, 262144]
# The gradient of a mean would depend on how many copies of a tile there are.
AT_VOCABULARIES = [
    "cross_entropy {} bf16 reduction=sum",
    "cross_entropy {} bf16 reduction=sum grad",
    "cross_entropy_backward {} bf16 reduction=sum",
    "softmax {} bf16",
    "log_softmax {} bf16",
    "argmax {} bf16",
    "top_k {} bf16 k=50",
]


def plain_on_gpu(text: str, simulated: bool, *targets: Target) -> Job:
    """The GPU holds a tile of the rows several times over, so the host fills and checks little."""
    whole = Case.parse(text)
    if simulated:
        rows, cols, *inner = whole.shape
        whole = Case(whole.op, (min(rows, 2), cols, *(min(x, 40) for x in inner)), whole.words)
    tile = whole
    while tile.shape[0] % 2 == 0 and (simulated or math.prod(tile.shape) > TILE):
        tile = tile.with_rows(tile.shape[0] // 2)
    request = {"case": str(tile), "copies": whole.shape[0] // tile.shape[0]}
    return Job(GPU_TIME, "gpu-time", text, request, targets)


def gpu_time(simulated: bool) -> Jobs:
    """A simulated GPU gets only a small part of each case."""
    for cols, form in product(VOCABULARIES, AT_VOCABULARIES):
        rows = 1 << ((LARGE // cols).bit_length() - 1)
        job = plain_on_gpu(form.format(f"{rows}x{cols}"), simulated, BANDWIDTH)
        yield replace(job, section="gpu-time/vocabularies")
    for op, dtype in product(PLAIN_OPS, ("", " bf16")):
        shapes = [f"{LARGE // cols}x{cols}" for cols in (128, 1024, 4096, 16384, 32768)]
        shapes += ["2048x50257"] if op in ("layer_norm", "softmax") else []
        shapes += [f"{LARGE // 128 // 1024}x128x1024"] if op in PLAIN_OPS[4:] else []
        yield from (plain_on_gpu(f"{op} {shape}{dtype}", simulated, BANDWIDTH) for shape in shapes)
    # Most of these fit a GPU's L2, and the smallest show the cost of a launch.
    small = [case for case in [*PLAIN_CASES, "rms_norm 1600x100"] if not Case.parse(case).words]
    yield from (plain_on_gpu(case + dtype, simulated) for case in small for dtype in ("", " bf16"))

    cases = [f"unique {keys} of 300000 zipf" for keys in (1033, 10266, 70681, 315805)]
    cases += [f"unique 315805 {ids}" for ids in ("uniform", "half", "i*2^32")]
    cases += [f"{op} {x} zipf" for op in ["dedup_sum", *UPDATES] for x in (FEW_KEYS, MANY_KEYS)]
    for text in cases + [f"sparse_adam {MANY_KEYS} {ids}" for ids in ("uniform", "half")]:
        few = str(Case.parse(re.sub(r"of \d+", "of 400", text)).with_rows(500))
        yield Job(GPU_TIME, "gpu-time/keys", text, {"case": few if simulated else text})
    for sizes, ids in product(BAGS, ("zipf", "uniform")):
        smaller = in_bags(500, sizes[1], 400, 25) if simulated else in_bags(*sizes)
        for (text, _), (run, _) in zip(in_bags(*sizes), smaller, strict=True):
            yield Job(GPU_TIME, "gpu-time/keys", f"{text} {ids}", {"case": f"{run} {ids}"})
    for job in other_ops():
        request = {key: x for key, x in job.request.items() if key in ("case", "derived")}
        if simulated:
            case = Case.parse(request["case"])
            request["case"] = str(replace(case, shape=tuple(min(x, 64) for x in case.shape)))
        yield Job(GPU_TIME, "gpu-time/other", job.name, request)
    targets = at_most("store ms", None if simulated else 2)
    yield Job(GPU_TIME, "gpu-time", "store", {"kind": "store"}, targets)
