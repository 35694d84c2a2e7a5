"""Which figures the manual shows. Each table stands under the heading that is its key."""

import re
import statistics
from collections.abc import Callable, Iterable
from dataclasses import dataclass

from . import cases, gpu_code, models, sampling, steps, whole_jobs
from .job import Job

REDUCTIONS: dict[str, Callable[[list[float]], float]] = {
    "mean": statistics.geometric_mean,
    "least": min,
    "largest": max,
    "behind": lambda ratios: sum(ratio < 1 for ratio in ratios),
}


@dataclass(frozen=True)
class Value:
    """A figure of one job, or a reduction of it over the jobs whose labels match a regex."""

    pattern: str
    figure: str
    reduction: str = ""
    with_target: bool = False
    """Leaves out the jobs that have no target for the figure."""
    arch: int | None = None
    """Of a GPU. Without one, a figure is the largest of all."""

    @property
    def key(self) -> str:
        """In the files of bench/results/."""
        words = [self.reduction, self.figure, "with a target" * self.with_target]
        words += [f"on sm_{self.arch}"] if self.arch else []
        return f"{self.pattern}: {' '.join(filter(None, words))}"

    def covers(self, job: Job) -> bool:
        if self.with_target and all(target.figure != self.figure for target in job.targets):
            return False
        if self.reduction:
            return re.fullmatch(self.pattern, job.label) is not None
        return job.label == self.pattern


Rows = dict[str, list[Value]]


def each(form: str, figure: str, parts: Iterable[str]) -> list[Value]:
    return [Value(form.format(part), figure) for part in parts]


def row(section: str, figure: str, start: str, *ends: str) -> Rows:
    """Of the cases whose names have one start."""
    return {f"{start} {'; '.join(ends)}": each(f"{section}/{start} {{}}", figure, ends)}


def titled(form: str, rows: Rows) -> Rows:
    return {form.format(title): values for title, values in rows.items()}


def _peers() -> Rows:
    def on_each(reduction: str, family: dict[str, str] | None = None) -> list[Value]:
        ops = "|".join(dict.fromkeys(text.split()[0] for text in family or {}))
        names = f"({ops}) .*" if ops else ".*"
        return [Value(f"{section}/{names}", "ratio", reduction) for section in models.SECTIONS]

    return {
        "**The geometric mean**": on_each("mean"),
        "The worst case": on_each("least"),
        "Cases that are behind a peer": on_each("behind"),
        **{
            f"The mean of the {len(family)} {title.lower()}": on_each("mean", family)
            for title, family in models.FAMILIES.items()
        },
    }


def _family(family: dict[str, str]) -> Rows:
    """On one thread and on two."""
    jobs = [[models.job_of(x, *entry) for x in models.SECTIONS] for entry in family.items()]
    return {own[0].name: [Value(job.label, "ratio") for job in own] for own in jobs}


def _any_shape() -> Rows:
    return {
        "The sweep's mean; its least": [Value("sweep/.*", "ratio", x) for x in ("mean", "least")],
        "The random shapes, from a warm cache": [Value(f"warm/{cases.RANDOM_SHAPES}", "ratio")],
        "The same from a cold cache": [Value(f"cold/{cases.RANDOM_SHAPES}", "ratio")],
    }


def _cookbook() -> Rows:
    forms = cases.COOKBOOK_FORMS
    return {text: each(f"cookbook/{text} {{}}", "ratio", forms) for text in cases.COOKBOOK} | {
        "**The geometric mean of these**": [Value("cookbook/.*", "ratio", "mean")]
    }


def _steps(section: str) -> Rows:
    return {
        job.name: [Value(job.label, figure) for figure in ("ratio", "memory", "ms")]
        for job in steps.jobs(section)
    }


def _sampling() -> Rows:
    def worst(figure: str, reduction: str, setting: str, *sources: str) -> Value:
        return Value(f"sample/[0-9x]+ ({'|'.join(sources)}), {setting}", figure, reduction)

    kinds = [["random"], list(sampling.MODELS), ["flat"], ["sorted"], ["equal"]]
    rows: Rows = {}
    for x in sampling.SETTINGS:
        rows[f"Time over softmax: {x}"] = [worst("time", "largest", x, *kind) for kind in kinds]
    for x in sampling.SETTINGS:
        rows[f"Ratio to llama.cpp: {x}"] = [worst(sampling.LLAMA, "least", x, *k) for k in kinds]
    for x in sampling.SETTINGS:
        rows[f"Ratio to Hugging Face: {x}"] = [
            worst(sampling.HUGGING_FACE, "least", x, *kind) for kind in kinds[:2]
        ]
    return rows | {
        "One random row of 151,936, in µs: each setting in that order": each(
            "sample/1x151936 random, {}", "us", sampling.SETTINGS
        )
    }


def _other_shapes() -> Rows:
    rows: Rows = {}
    for op in ("rms_norm_backward", "log_softmax", "log_softmax_backward"):
        rows |= row("table", "ratio", op, "1600x100", "4096x1024")
    rows |= row("neighbours", "ratio", "layer_norm", "64x768", "64x767", "64x769", "1x768")
    rows |= row("neighbours", "ratio", "layer_norm 64x768", "unaligned", "sorted", "equal")
    for op in ("layer_norm", "softmax"):
        rows |= row("neighbours", "ratio", op, "4096x1025", "64x50257")
    rows |= row("neighbours", "ratio", "softmax 1600x100", "masked", "underflowing")
    rows |= row("norms", "ratio", "group_norm", "2x320x4096", "8x2048x49")
    last = [f"{shape} channels-last" for shape in ("2x320x4096", "8x2048x49")]
    rows["The same with channels last"] = each("norms/group_norm {}", "ratio", last)
    threaded = row("two-threads", "ratio", "layer_norm", "256x1024", "4096x512")
    threaded |= row("two-threads", "ratio", "softmax", "256x1024", "4096x1024")
    return rows | titled("On two threads: {}", threaded)


def _beside_a_baseline() -> Rows:
    def one(title: str, section: str, *names: str) -> Rows:
        return {title: each(section + "/{}", "time", names)}

    derived = "norms/derived .* "
    loss = "cross_entropy 1024x32768 grad"
    return (
        row("norms", "time", "add_layer_norm", "64x768", "4096x1024", "32768x1024")
        | row("norms", "time", "add_rms_norm", "4096x1024")
        | row("norms", "time", "add_layer_norm_backward", "4096x1024")
        | {
            "A derived layer norm backward at worst: with saved statistics; without": [
                Value(derived + end, "time", "largest") for end in ("saved", "from x")
            ]
        }
        | row("masks", "time", "softmax 4096x1024", "+bias", "+mask", "shared-mask", "+lengths")
        | row("masks", "time", "softmax_backward 4096x1024", "+mask", "+lengths")
        | one(
            "Causal softmax; its backward",
            "masks",
            *(f"{op} 4x1024x1024 causal" for op in ("softmax", "softmax_backward")),
        )
        | titled(
            "{}, over softmax",
            row("losses", "time", "cross_entropy", "1024x32768 grad", "65536x10 grad"),
        )
        | one(
            "The first with top-1 and top-5 hits, over none",
            "losses",
            f"{loss} hits",
        )
        | titled(
            "{}, over argmax", row("ranks", "time", "top_k", "1024x32768 k=5", "64x50257 k=50")
        )
        | titled("{}, over softmax", row("ranks", "time", "top_k", "65536x8 k=2", "1x256000 k=50"))
        | {
            "top_k of sorted or equal rows at worst, over random ones": [
                Value("ranks/top_k .*", "time", "largest", with_target=True)
            ]
        }
    )


def _keys() -> Rows:
    sizes = [f"{size} zipf" for size in (cases.FEW_KEYS, cases.MANY_KEYS)]
    large = "keys/large-table/{} 1000x32 of 100000000"
    threaded = [f"dedup_sum {sizes[1]}", f"sparse_adam {sizes[1]}", "unique 315805"]
    return {
        "Time of patterned ids at worst, over random ones": [
            Value("keys/patterns/.*", "time", "largest")
        ],
        "Time of ten times the keys at worst, up to 30 million": [
            Value("keys/scaling/.*", "time", "largest")
        ],
        "Time of a table of 100 million rows over one of 300,000: SGD; Adam": each(
            large, "time", ("sparse_sgd", "sparse_adam")
        ),
        "Time on two threads over one: dedup_sum; sparse_adam; unique": each(
            "keys/two-threads/{}", "time", threaded
        ),
    }


def _costs() -> Rows:
    def calls(figure: str) -> list[Value]:
        return each("costs/call/{}", figure, ("softmax", "layer_norm"))

    streams = [job.label for job in cases.costs() if job.request["kind"] == "stream"]
    return {
        "A compile, in µs": [Value("costs/compile", "median us")],
        "A cached call, in ns: softmax; layer_norm": calls("cached ns"),
        "A prepared call, in ns": calls("prepared ns"),
        "A prepared call that is given its arguments again, in ns": calls("with arguments ns"),
        "Calls from two threads on one context, over a context each": [
            Value("costs/threads/two call one kernel", "one / two")
        ],
        "Ratio to oneDNN on streams: random; Zipf; growing": each("{}", "ratio", streams[:3]),
        "Their time from a cold cache, over a warm one": each("{}", "cold / warm", streams[:3]),
        "The kernels that they compile": each("{}", "compiles", streams[:3]),
    }


def _on_gpus(figure: str, arch: int | None = None) -> Rows:
    def title(text: str) -> str:
        lengths = ("x".join(map(str, sizes)) for sizes in gpu_code.MODELS[text])
        return f"{text.replace(' bf16', '')}: {'; '.join(lengths)}"

    return {
        title(text): [Value(job.label, figure, arch=arch) for job in gpu_code.models_of(text)]
        for text in gpu_code.MODELS
    }


def _gpu_hosts() -> Rows:
    return {
        text.replace(" bf16", ""): [
            Value("gpu-code/models/" + text.replace(" ", " [0-9x]+ ", 1), figure, "largest")
            for figure in ("launches", "calls", "prepared")
        ]
        for text in gpu_code.MODELS
    }


def _whole_jobs(*figures: str) -> Rows:
    return {job.name: [Value(job.label, figure) for figure in figures] for job in whole_jobs.jobs()}


TABLES: dict[str, Rows] = {
    "Against every peer": _peers(),
    **{title: _family(family) for title, family in models.FAMILIES.items()},
    "Any shape": _any_shape(),
    "Any placement": {
        text: each(f"placement/{text} {{}}", "/ neighbour", cases.PLACEMENTS)
        for text in cases.PLACED_CASES
    },
    "Python": {
        call: [Value(f"python/{call}", figure) for figure in ("ns", "ratio")]
        for call in cases.SMALL_CALLS
    },
    "Speed": _cookbook(),
    "Speed of fuse": {
        text: each(f"fuse/{text} {{}}", "time", cases.COOKBOOK_FORMS) for text in cases.FUSED
    }
    | {"The longest trace, check and compile, in ms": [Value("fuse/.*", "ms", "largest")]},
    "Beside PyTorch": _steps("steps"),
    "Beside FBGEMM": _steps("fbgemm"),
    "Speed of sample": _sampling(),
    "Time": _whole_jobs("gain", "compiled gain", "unpatched ms"),
    "Peak memory": _whole_jobs("unpatched GB", "GB", "compiled GB"),
    "The first result": _whole_jobs("unpatched first s", "first s", "compiled first s"),
    "Other shapes, against oneDNN": _other_shapes(),
    "Fused ops, losses and top-k": _beside_a_baseline(),
    "Keys": _keys(),
    "Compiles and calls": _costs(),
    "Instructions": _on_gpus("instructions"),
    "Reads": _on_gpus("reads", arch=90),
    "Launches and driver calls": _gpu_hosts(),
}
