"""`sample`, and whole jobs on Hugging Face's models, as bench/peers times them."""

from collections.abc import Iterator
from itertools import product
from typing import Any

from .job import PEERS, Job, Target

SETTINGS: dict[str, dict[str, float]] = {
    "no filter": {},
    "greedy": {"temperature": 0},
    "top-p": {"top_p": 0.9},
    "min-p": {"min_p": 0.05},
    "top-k 50 and top-p": {"top_k": 50, "top_p": 0.9},
    "top-k 2000 and top-p": {"top_k": 2000, "top_p": 0.9},
}
VOCABULARIES = [32_000, 151_936, 262_144]
MODELS = {
    "DistilGPT-2": ("distilbert/distilgpt2", 50_257),
    "SmolLM2-135M": ("HuggingFaceTB/SmolLM2-135M", 49_152),
}
PATTERNS = ["random", "flat", "sorted", "equal"]
USUAL_ROWS = ["random", *MODELS]
"""Hugging Face's processors, which take seconds, are timed only on these."""
LLAMA, HUGGING_FACE = "llama.cpp", "Hugging Face"
# The model, the settings, the batch, and the least ratio.
_GENERATIONS = [
    ("DistilGPT-2", "top-p", 8, 1.55),
    ("DistilGPT-2", "top-p", 1, 1.2),
    ("SmolLM2-135M", "top-p", 8, 1.3),
    ("SmolLM2-135M", "top-k 50 and top-p", 1, 1.05),
]


def _draw(source: str, vocabulary: int, rows: int, setting: str) -> Job:
    request = {
        "kind": "sample",
        "shape": (rows, vocabulary),
        "options": SETTINGS[setting],
        "baseline": f"softmax {rows}x{vocabulary}",
        "with processors": source in USUAL_ROWS,
    } | ({"model": MODELS[source][0]} if source in MODELS else {"pattern": source})
    targets = [Target("time", most=1 if "top-k" in setting else 2.5), Target(LLAMA, least=1)]
    if setting == "top-p":
        targets.append(Target(HUGGING_FACE, least=60))
    return Job(PEERS, "sample", f"{rows}x{vocabulary} {source}, {setting}", request, (*targets,))


def draws() -> Iterator[Job]:
    sources = [*product(PATTERNS, VOCABULARIES), *((name, x[1]) for name, x in MODELS.items())]
    for (source, vocabulary), rows, setting in product(sources, (1, 64), SETTINGS):
        yield _draw(source, vocabulary, rows, setting)


def generations() -> Iterator[Job]:
    for name, setting, batch, ratio in _GENERATIONS:
        request = {"model": MODELS[name][0], "options": SETTINGS[setting], "batch": batch}
        request |= {"kind": "generate", "allocating": True}
        title = f"{name}, {setting}, batch {batch}"
        yield Job(PEERS, "generate", title, request, (Target("ratio", least=ratio),))


def fine_tuning() -> Job:
    """It is timed on a batch of `shape`, and its peak memory is that of a `large` one."""
    request: dict[str, Any] = {
        "model": MODELS["DistilGPT-2"][0],
        "shape": (4, 128),
        "large": (8, 256),
    }
    request |= {"kind": "fine-tune", "allocating": True}
    targets = Target("ratio", least=1.12), Target("GB", most=3.0)
    return Job(PEERS, "fine-tune", "DistilGPT-2", request, targets)
