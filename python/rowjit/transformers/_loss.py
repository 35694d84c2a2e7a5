"""The loss of a language model's `labels=`, on the logits as they are.

Pickles of patched models name `causal_lm_loss` and `masked_lm_loss`.
"""

import inspect
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor
from transformers import PreTrainedModel
from transformers.loss import loss_utils

from rowjit.torch._cross_entropy import patched_loss
from rowjit.torch._routes import HALVES, is_direct, log

# With any other, transformers may heed an argument that the functions here would pass over.
_KNOWN_ARGUMENTS = {
    *("logits", "labels", "vocab_size", "num_items_in_batch", "ignore_index", "shift_labels"),
    *("source", "target", "kwargs"),
}


def take_loss(model: PreTrainedModel) -> str | None:
    """Sets the model's `loss_function`, or says why not. A model with no loss needs neither."""
    forwards = [vars(kind)["forward"] for kind in type(model).__mro__ if "forward" in vars(kind)]
    codes = [getattr(inspect.unwrap(forward), "__code__", None) for forward in forwards]
    if not any(code and "loss_function" in code.co_names for code in codes):
        has_labels = any(code and "labels" in code.co_varnames for code in codes)
        return "its forward does not call loss_function" if has_labels else None
    if type(model).loss_function is not PreTrainedModel.loss_function:
        return "it has its own loss_function"
    # As `loss_function` finds it, but with no warning about a `loss_type` of None.
    losses: dict[Any, Any] = loss_utils.LOSS_MAPPING
    theirs = losses.get(getattr(model, "loss_type", None), losses["ForCausalLM"])
    theirs = getattr(model, "_loss_function", theirs)
    if theirs in (causal_lm_loss, masked_lm_loss):
        return None
    name = getattr(theirs, "__name__", type(theirs).__name__)
    ours = {"ForCausalLMLoss": causal_lm_loss, "ForMaskedLMLoss": masked_lm_loss}.get(name)
    if ours is None or theirs.__module__ != loss_utils.__name__:
        return f"its loss_function is {name}"
    for function in (theirs, loss_utils.fixed_cross_entropy):
        if unknown := inspect.signature(function).parameters.keys() - _KNOWN_ARGUMENTS:
            return f"this version's {function.__name__} also takes {min(unknown)}"
    model.loss_function = ours
    return None


def causal_lm_loss(
    logits: Tensor,
    labels: Tensor | None,
    vocab_size: int,
    num_items_in_batch: Any = None,
    ignore_index: int = -100,
    shift_labels: Tensor | None = None,
    **kwargs: Any,
) -> Tensor:
    """As ForCausalLMLoss, in which each position predicts the next one's label."""
    target = shift_labels
    if target is None and labels is not None:
        target = F.pad(labels, (0, 1), value=ignore_index)[..., 1:]
    loss = _loss(logits, target, vocab_size, num_items_in_batch, ignore_index)
    if loss is not None:
        return loss
    theirs: Tensor = loss_utils.ForCausalLMLoss(
        logits, labels, vocab_size, num_items_in_batch, ignore_index, shift_labels, **kwargs
    )
    return theirs


def masked_lm_loss(
    logits: Tensor,
    labels: Tensor,
    vocab_size: int,
    num_items_in_batch: Any = None,
    ignore_index: int = -100,
    **kwargs: Any,
) -> Tensor:
    """As ForMaskedLMLoss."""
    loss = _loss(logits, labels, vocab_size, num_items_in_batch, ignore_index)
    if loss is not None:
        return loss
    theirs: Tensor = loss_utils.ForMaskedLMLoss(
        logits, labels, vocab_size, num_items_in_batch, ignore_index, **kwargs
    )
    return theirs


def _loss(
    logits: Tensor, target: Tensor | None, vocab_size: int, items: Any, ignore_index: int
) -> Tensor | None:
    if target is None or not is_direct(logits, target):
        why = "a call that is traced, or not on plain tensors"
    elif logits.dtype != torch.float32 and logits.dtype not in HALVES:
        why = "logits of this dtype"
    elif logits.shape[-1:] != (vocab_size,) or target.numel() != logits.shape[:-1].numel():
        why = "logits that are not a row of vocab_size for each label"
    else:
        target = target.reshape(logits.shape[:-1]).to(logits.device)
        total = patched_loss(logits, target, None, ignore_index, 0.0, "sum", target.dim())
        if total is None:
            return None
        # The kernel's own mean over no labels would be 0, where the model's is NaN.
        count = (target != ignore_index).sum() if items is None else items
        return total / (count.to(total.device) if isinstance(count, Tensor) else count)
    log(f"loss: left to transformers: {why}")
    return None
