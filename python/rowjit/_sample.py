"""The next token. docs/sampling.md has the edge cases."""

from typing import Any

from ._types import Array, bind

_sample = bind("sample")


def sample(
    logits: Array,
    uniform: Array,
    *,
    temperature: float | Array = 1.0,
    top_k: int | Array = 0,
    top_p: float | Array = 1.0,
    min_p: float | Array = 0.0,
    return_logprob: bool = False,
) -> Any:
    """Draws a token from each row of `logits`, with that row's number in [0, 1) from `uniform`.

    Each option is a number, or an array with one for each row. With `return_logprob` it gives the
    tokens, and their log-probabilities under the plain softmax.
    """
    wanted = bool(return_logprob)
    results = _sample(logits, uniform, temperature, top_k, top_p, min_p, -1, True, wanted)
    return results if wanted else results[0]
