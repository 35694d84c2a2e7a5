"""The whole jobs of bench/peers/workloads.py."""

from collections.abc import Iterator
from typing import Any

from . import steps
from .job import PEERS, Job, Target
from .sampling import MODELS, SETTINGS

# The model, the settings, the batch, and the least gain.
_GENERATIONS = [
    ("DistilGPT-2", "top-p", 8, 1.55),
    ("DistilGPT-2", "top-p", 1, 1.2),
    ("SmolLM2-135M", "top-p", 8, 1.3),
    ("SmolLM2-135M", "top-k 50 and top-p", 1, 1.05),
]


def _job(name: str, workload: str, gain: float = 1, *others: Target, **request: Any) -> Job:
    request = {"kind": "job", "workload": workload, "allocating": True, "rounds": 4} | request
    return Job(PEERS, "jobs", name, request, (Target("gain", least=gain), *others))


def jobs() -> Iterator[Job]:
    for table in ("large", "small"):
        problem = steps.TABLES[table] | {"optimizer": "SparseAdam"}
        name = f"EmbeddingBag {problem['entries']:,} x {problem['width']}, a step of SparseAdam"
        least = steps.RATIOS[f"{table} SparseAdam drop-in"]
        yield _job(name, "embedding bag", least, problem=problem)
    for model, setting, batch, gain in _GENERATIONS:
        name, options = f"{model}, a token with {setting}, batch {batch}", SETTINGS[setting]
        yield _job(name, "generate", gain, model=MODELS[model][0], options=options, batch=batch)
    gpt, tuning = MODELS["DistilGPT-2"][0], "DistilGPT-2, a step of fine-tuning"
    yield _job(f"{tuning}, 4 x 128", "fine-tune", 1.12, model=gpt, shape=(4, 128))
    yield _job(
        f"{tuning}, 8 x 256",
        "fine-tune",
        1,
        Target("GB", most=3),
        model=gpt,
        shape=(8, 256),
        rounds=1,
    )
    mini = "sentence-transformers/all-MiniLM-L6-v2"
    yield _job("MiniLM, embeddings of 8 x 256", "embed", model=mini, shape=(8, 256))
    yield _job("ViT-Base, 8 images", "classify", model="google/vit-base-patch16-224", batch=8)
    yield _job("Whisper tiny, 30 s to 32 tokens", "transcribe", model="openai/whisper-tiny")
