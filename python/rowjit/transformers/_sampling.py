"""The model's own decoding loop, with `rowjit.sample` in place of its filters and its draw.

The loop runs greedily. Its last processor draws the tokens, and gives scores whose argmax they are.
So caches, padding, streamers and outputs all remain the work of transformers.
"""

import copy
import math
from typing import Any

import torch
from torch import Tensor
from transformers import (
    LogitNormalization,
    LogitsProcessorList,
    MinPLogitsWarper,
    StoppingCriteriaList,
    TemperatureLogitsWarper,
    TopKLogitsWarper,
    TopPLogitsWarper,
)

import rowjit
from rowjit.torch._routes import is_direct, log, why_not

# In the order in which `sample` applies them. Each option has the name of the filter's attribute.
_FILTERS = {
    "temperature": TemperatureLogitsWarper,
    "top_k": TopKLogitsWarper,
    "top_p": TopPLogitsWarper,
    "min_p": MinPLogitsWarper,
}
_HOTTEST = 1e30  # The highest temperature that `sample` takes.


def decode(
    self: Any,
    input_ids: Tensor,
    logits_processor: list[Any],
    stopping_criteria: list[Any],
    generation_config: Any,
    **model_kwargs: Any,
) -> Any:
    """A decoding method, as `custom_generate` takes one.

    Its parameters have the names of `_sample`'s, since `generate` would accept any other.
    """
    count, options = _last_filters(logits_processor)
    earlier, filters = logits_processor[:count], LogitsProcessorList(logits_processor[count:])
    draw: _Draw
    if generation_config.return_dict_in_generate and generation_config.output_scores:
        draw = _DrawWithScores(filters)
        stopping_criteria = StoppingCriteriaList([draw.restore, *stopping_criteria])
    else:
        draw = _Draw(filters, options)
    greedy = copy.copy(generation_config)
    greedy.do_sample = False
    output = self._sample(
        input_ids,
        logits_processor=LogitsProcessorList([*earlier, draw]),
        stopping_criteria=stopping_criteria,
        generation_config=greedy,
        **model_kwargs,
    )
    if input_ids.is_cuda:
        with torch.cuda.device(input_ids.device):
            rowjit.check()  # No later call would report a NaN in the last step.
    return output


def _last_filters(processors: list[Any]) -> tuple[int, dict[str, Any]]:
    """How many processors must still run, and the options of `sample` that stand for the rest."""
    count, options = len(processors), {}
    if count and type(processors[-1]) is LogitNormalization:
        count -= 1  # It changes no probability.
    for name, kind in reversed(_FILTERS.items()):
        last = processors[count - 1] if count else None
        if (
            type(last) is kind
            and getattr(last, "filter_value", -math.inf) == -math.inf
            and getattr(last, "min_tokens_to_keep", 1) == 1
            and getattr(last, "temperature", 1) <= _HOTTEST
        ):
            options[name] = getattr(last, name)
            count -= 1
    return count, options


class _Draw:
    """The last processor. `options` of `sample` do what `filters` would."""

    def __init__(self, filters: Any, options: dict[str, Any]) -> None:
        self._filters, self._options = filters, options
        self._has_logged = False

    def __call__(self, input_ids: Tensor, scores: Tensor) -> Tensor:
        tokens = self._tokens(input_ids, scores)
        # PyTorch's argmax on a CPU takes longer than the draw, so it gets no column to spare.
        columns = int(tokens.max()) + 1 if scores.is_cpu else scores.shape[1]
        return scores.new_zeros(len(scores), columns).scatter_(1, tokens, 1)

    def _tokens(self, input_ids: Tensor, scores: Tensor) -> Tensor:
        """As a column."""
        if why := why_not(scores) or (not is_direct(scores) and "PyTorch is tracing the call"):
            if not self._has_logged:
                log(f"generate: left to transformers: {why}")
            self._has_logged = True
            return torch.multinomial(self._filters(input_ids, scores).softmax(-1), 1)
        # In f32, a token with less than 2^-24 of the probability might never be drawn.
        uniform = torch.rand(len(scores), dtype=torch.float64, device=scores.device)
        tokens: Tensor = rowjit.sample(scores, uniform, **self._options)
        # On a GPU a bad row gives -1, and the error comes with rowjit's next call.
        return (tokens if scores.is_cpu else tokens.clamp_(min=0))[:, None]


class _DrawWithScores(_Draw):
    """For `output_scores`, where the loop keeps what the last processor gives it.

    The filters run, and the draw is from their scores, so that no token drawn has a score of -inf.
    A token's score is +inf only until `restore`, which is the first of the stopping criteria.
    """

    def __init__(self, filters: Any) -> None:
        super().__init__(LogitsProcessorList(), {})
        self._scores_of = filters

    def __call__(self, input_ids: Tensor, scores: Tensor) -> Tensor:
        filtered: Tensor = self._scores_of(input_ids, scores)
        tokens = self._tokens(input_ids, filtered)
        marked = filtered.scatter(1, tokens, math.inf)
        self._last_step = marked, tokens, filtered.gather(1, tokens)
        return marked

    def restore(self, input_ids: Tensor, scores: object, **others: object) -> Tensor:
        marked, tokens, true_scores = self._last_step
        marked.scatter_(1, tokens, true_scores)
        return input_ids.new_zeros(len(input_ids), dtype=torch.bool)
