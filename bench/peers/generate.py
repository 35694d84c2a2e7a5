"""A pretrained model's `generate`, with and without rowjit.transformers.patch."""

import copy
import functools
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor

from .contest import ROWJIT, Call, Contest, Effort, answer, time_in_turns
from .sampling import HUGGING_FACE, pretrained, verdict

PROMPT, NEW_TOKENS, QUICK_TOKENS = 8, 32, 2
BOUND = 1e-3
"""The tokens are checked on the logits of one pass over the whole text, which round otherwise."""


def hold(request: dict[str, Any], effort: Effort) -> dict[str, Any]:
    import rowjit.transformers  # It takes seconds, which the other contests need not wait.

    (plain, text), batch, options = (
        pretrained(request["model"]),
        request["batch"],
        request["options"],
    )
    same_weights = {id(weight): weight for weight in plain.parameters()}
    patched = rowjit.transformers.patch(copy.deepcopy(plain, same_weights))
    prompts = text[: batch * PROMPT].view(batch, PROMPT)
    steps = QUICK_TOKENS if request["quick"] else NEW_TOKENS
    # Without an end of text, every call makes the same number of tokens.
    settings = {"do_sample": True, "top_k": 0, "max_new_tokens": steps, "eos_token_id": None}
    outputs: dict[str, Tensor] = {}

    def generate(name: str, model: Any) -> None:
        torch.manual_seed(0)
        mask = torch.ones_like(prompts)
        outputs[name] = model.generate(prompts, attention_mask=mask, **settings | options)

    def judge(name: str) -> dict[str, Any]:
        with torch.no_grad():
            logits = plain(outputs[name][:, :-1]).logits[:, PROMPT - 1 :].flatten(0, 1).numpy()
        torch.manual_seed(0)
        drawn = torch.stack([torch.rand(batch, dtype=torch.float64) for _ in range(steps)], 1)
        uniform = drawn.flatten().numpy() if name == ROWJIT else None
        return verdict(
            logits, options, outputs[name][:, PROMPT:].flatten().tolist(), uniform, BOUND
        )

    models = {ROWJIT: patched, HUGGING_FACE: plain}
    calls: dict[str, Call] = {x: functools.partial(generate, x, models[x]) for x in models}
    seconds = time_in_turns(calls, replace(effort, rounds=min(effort.rounds, 5)))
    figures = {"ms": 1e3 * seconds[ROWJIT] / steps}
    return answer(Contest(batch * steps, judge, calls), seconds) | {"figures": figures}
