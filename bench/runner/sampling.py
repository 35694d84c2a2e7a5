"""`sample`, as bench/peers times it."""

from collections.abc import Iterator
from itertools import product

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
