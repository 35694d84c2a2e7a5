"""`sample`, beside rowjit's softmax, llama.cpp's samplers and Hugging Face's processors."""

import functools
import statistics
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

import rowjit

from . import llama_cpp
from .contest import ROWJIT, Call, Contest, Effort, answer, time_in_turns

BASELINE, LLAMA, HUGGING_FACE = "baseline", "llama.cpp", "Hugging Face"
ROWS, SOME = 64, 8
"""A case of one row takes SOME of the ROWS in turn. The peers always get only those."""
TEXT = (
    "The ferry left the harbour an hour late, because the wind had turned in the night and the "
    "captain wanted to see the forecast first. Most of the passengers had gone below to drink "
    "coffee, but an old woman stayed on deck with her dog. She had made the crossing every spring "
    "for forty years, and she knew each of the islands by its shape long before the map named it."
)


@functools.lru_cache(maxsize=1)
def pretrained(name: str) -> tuple[Any, Tensor]:
    """The model in f32, and the tokens of TEXT."""
    import transformers  # It takes seconds, which the other contests need not wait.

    transformers.logging.disable_progress_bar()
    model = transformers.AutoModelForCausalLM.from_pretrained(name, dtype=torch.float32)
    return model, torch.tensor(transformers.AutoTokenizer.from_pretrained(name)(TEXT).input_ids)


@functools.lru_cache(maxsize=1)
def _logits(model: str | None, pattern: str | None, vocabulary: int) -> Tensor:
    if model:
        module, tokens = pretrained(model)
        with torch.no_grad():
            logits: Tensor = module(tokens[None]).logits[0, -ROWS:].clone()
        assert logits.shape == (ROWS, vocabulary)
        return logits
    deviation = {"random": 3, "sorted": 3, "flat": 0.01, "equal": 0}[str(pattern)]
    logits = deviation * torch.randn(ROWS, vocabulary, generator=torch.Generator().manual_seed(0))
    return torch.from_numpy(np.sort(logits.numpy())) if pattern == "sorted" else logits


def _probabilities(row: Any, options: dict[str, Any], slack: float = 0) -> Any:
    """By the definition, in f64. `slack` widens top-p and min-p."""
    x = row.astype(np.float64)
    if options.get("temperature") == 0:
        return 1.0 * (np.arange(len(x)) == x.argmax())
    x = (x - x.max()) / options.get("temperature", 1)
    ranked = np.sort(row)[::-1].astype(np.float64)
    ranked = (ranked - ranked[0]) / options.get("temperature", 1)
    ranked = ranked[ranked >= ranked[: options.get("top_k")][-1]]
    sums = np.exp(ranked).cumsum()
    least = ranked[np.searchsorted(sums[:-1], (options.get("top_p", 1) + slack) * sums[-1])]
    weights = np.exp(x)
    weights[(x < least) | (weights < options.get("min_p", 0) * (1 - slack))] = 0
    return weights / weights.sum()


def verdict(
    rows: Any, options: dict[str, Any], tokens: Sequence[int], uniform: Any, bound: float
) -> dict[str, Any]:
    """Each token must be kept. The error is how far its share of [0, 1) is from the number drawn.

    A peer draws numbers of its own, and has no `uniform`.
    """
    pairs = list(zip(rows, tokens, strict=True))
    are_kept = all(_probabilities(row, options, bound)[token] > 0 for row, token in pairs)
    error = 0.0
    for (row, token), number in zip(pairs, [] if uniform is None else uniform, strict=False):
        shares = _probabilities(row, options)[: token + 1]
        error = max(error, float(number - shares.sum()), float(shares[:-1].sum() - number))
    return {"error": error, "right": are_kept and error <= bound}


def _processors(logits: Tensor, options: dict[str, Any]) -> Callable[[], Tensor]:
    """What `generate` runs for these options."""
    import transformers

    if options.get("temperature") == 0:
        return lambda: logits.argmax(-1)
    kinds = {"temperature": "Temperature", "top_k": "TopK", "top_p": "TopP", "min_p": "MinP"}
    filters = transformers.LogitsProcessorList(
        getattr(transformers, f"{kind}LogitsWarper")(options[name])
        for name, kind in kinds.items()
        if name in options
    )
    return lambda: torch.multinomial(filters(None, logits).softmax(-1), 1)[:, 0]


def hold(request: dict[str, Any], effort: Effort) -> dict[str, Any]:
    (rows, vocabulary), options = request["shape"], request["options"]
    logits = _logits(request.get("model"), request.get("pattern"), vocabulary).numpy()
    uniform = np.random.default_rng(0).random(ROWS)
    some = slice(None, None, ROWS // SOME)
    parts = [slice(i, i + 1) for i in range(ROWS)[some]] if rows == 1 else [slice(None)]
    batches, y = [(logits[part], uniform[part]) for part in parts], np.empty_like(logits[:rows])
    calls: dict[str, Call] = {
        ROWJIT: lambda: [rowjit.sample(x, numbers, **options) for x, numbers in batches],
        BASELINE: lambda: [rowjit.softmax(x, out=y) for x, _ in batches],
    }
    if llama_cpp.is_installed():
        calls[LLAMA] = chain = llama_cpp.Chain(logits[some], options)
    if request["with processors"]:
        calls[HUGGING_FACE] = _processors(torch.tensor(logits[some]), options)

    def judge(name: str) -> dict[str, Any]:
        results = calls[name]()
        if name == BASELINE:
            exact = torch.tensor(batches[-1][0][-1]).double().softmax(-1).numpy()
            error = float(np.abs(y[-1] / exact - 1).max())
            return {"error": error, "right": error < 1e-4}
        if name == ROWJIT:
            tokens = np.concatenate(results)[slice(None) if rows == 1 else some]
            return verdict(logits[some], options, tokens.tolist(), uniform[some], 1e-5)
        return verdict(logits[some], options, list(map(int, results)), None, 1e-2)

    seconds = time_in_turns(calls, effort)
    if LLAMA in seconds:
        seconds[LLAMA] = statistics.median(chain.seconds)
    peers = [name for name in (LLAMA, HUGGING_FACE) if name in seconds]
    seconds = {
        name: time * rows / SOME if name in peers else time / len(batches)
        for name, time in seconds.items()
    }
    figures = {"us": 1e6 * seconds[ROWJIT]} | {x: seconds[x] / seconds[ROWJIT] for x in peers}
    return answer(Contest(rows * vocabulary, judge, calls), seconds) | {"figures": figures}
