"""embedding and embedding_bag, whose backward sums the gradient of each id.

The lookup is PyTorch's, and its node stays in the graph, behind one of ours. Ours gives the table
its gradient and passes nothing on, or else passes dy on and so leaves the backward to PyTorch.
"""

from typing import Any, NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, is_grad_enabled
from torch._C import _from_dlpack, _to_dlpack

import rowjit
from rowjit._core import on_huge_pages
from rowjit.torch._operator import Context, Gradients, savable
from rowjit.torch._routes import (
    is_direct,
    is_plain_backward,
    log_fallback,
    log_refusal,
    scripted_as,
)


class _Lookup(NamedTuple):
    name: str
    entries: int
    padding_idx: int | None
    sparse: bool
    mean: bool = False


@scripted_as(F.embedding)
def embedding(
    input: Tensor,
    weight: Tensor,
    padding_idx: int | None,
    max_norm: float | None,
    norm_type: float,
    scale_grad_by_freq: bool,
    sparse: bool,
) -> Tensor:
    """As torch.nn.functional.embedding."""
    y = F.embedding(input, weight, padding_idx, max_norm, norm_type, scale_grad_by_freq, sparse)
    if not _takes_backward("embedding", input, weight, None, sparse, scale_grad_by_freq):
        return y
    lookup = _describe("embedding", weight, padding_idx, sparse)
    return _with_summed_gradient(y, weight, None, input, None, lookup)


@scripted_as(F.embedding_bag)
def embedding_bag(
    input: Tensor,
    weight: Tensor,
    offsets: Tensor | None,
    max_norm: float | None,
    norm_type: float,
    scale_grad_by_freq: bool,
    mode: str,
    sparse: bool,
    per_sample_weights: Tensor | None,
    include_last_offset: bool,
    padding_idx: int | None,
) -> Tensor:
    """As torch.nn.functional.embedding_bag."""
    y = F.embedding_bag(
        input,
        weight,
        offsets,
        max_norm,
        norm_type,
        scale_grad_by_freq,
        mode,
        sparse,
        per_sample_weights,
        include_last_offset,
        padding_idx,
    )
    name = "embedding_bag"
    if not _takes_backward(name, input, weight, per_sample_weights, sparse, scale_grad_by_freq):
        return y
    if mode == "max":
        log_fallback(name, "the mode is max")
        return y
    bounds = _bounds_of_bags(input, offsets, include_last_offset)
    if bounds is None:
        log_fallback(name, "ids after the last bag")
        return y
    lookup = _describe(name, weight, padding_idx, sparse, mean=mode == "mean")
    id_weights = None if per_sample_weights is None else per_sample_weights.flatten()
    return _with_summed_gradient(y, weight, id_weights, input.flatten(), bounds, lookup)


def _bounds_of_bags(ids: Tensor, offsets: Tensor | None, has_last: bool) -> Tensor | None:
    """Offsets as rowjit takes them, from 0 to the number of ids, if the bags hold all the ids."""
    count = ids.numel()
    if offsets is None:
        return torch.arange(0, count + 1, ids.shape[1], device=ids.device)
    if offsets.numel() <= has_last:
        return None
    if has_last and offsets.is_cpu:
        return offsets if offsets[-1].item() == count else None
    # On a GPU, PyTorch's last bag ends with the ids, whatever the last offset is.
    return torch.constant_pad_nd(offsets[:-1] if has_last else offsets, (0, 1), count)


def _describe(
    name: str, table: Tensor, padding_idx: int | None, sparse: bool, mean: bool = False
) -> _Lookup:
    entries = table.shape[0]
    return _Lookup(name, entries, padding_idx and int(padding_idx) % entries, sparse, mean)


def _takes_backward(
    name: str, ids: Tensor, table: Tensor, id_weights: Tensor | None, sparse: bool, by_freq: bool
) -> bool:
    if not is_grad_enabled():
        return False
    if not is_direct(ids, table, id_weights):
        log_fallback(name, "the call is traced or transformed, or its tensors are not plain")
        return False
    if not table.requires_grad or torch.is_inference_mode_enabled():
        return False
    if by_freq:
        log_fallback(name, "scale_grad_by_freq")
    elif not sparse and not table.is_cpu:
        log_fallback(name, "a dense gradient that is not on the CPU")
    elif not ids.numel() or not table.numel():
        log_fallback(name, "an empty tensor")
    else:
        return True
    return False


class RowjitEmbedding(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Context,
        y: Tensor,
        table: Tensor,
        id_weights: Tensor | None,
        ids: Tensor,
        offsets: Tensor | None,
        lookup: _Lookup,
    ) -> Tensor:
        # Otherwise the result would be a view of y, which autograd forbids to change in place.
        ctx.mark_dirty(y)
        ctx.set_materialize_grads(False)
        # As in PyTorch, the table may change before the backward unless the ids' weights need it.
        ctx.save_for_backward(table if ctx.needs_input_grad[2] else None, id_weights, ids, offsets)
        ctx.lookup = lookup
        return y

    @staticmethod
    def backward(ctx: Context, dy: Tensor | None) -> Gradients:
        lookup: _Lookup = ctx.lookup
        left_to_pytorch = (dy, None, None, None, None, None)
        if dy is None:
            return left_to_pytorch
        if not is_plain_backward(lookup.name, dy):
            return left_to_pytorch
        table, id_weights, ids, offsets = ctx.saved_tensors
        try:
            gradient = _sparse_gradient if lookup.sparse else _dense_gradient
            dtable = gradient(dy, id_weights, ids, offsets, lookup)
        except rowjit.Error as error:
            log_refusal(lookup.name, error, patched=True)
            return left_to_pytorch
        dweights = None if table is None else _weights_gradient(dy, table, ids, offsets, lookup)
        return None, dtable, dweights, None, None, None


def _with_summed_gradient(*inputs: Any) -> Tensor:
    apply: Any = RowjitEmbedding.apply
    y: Tensor = apply(*savable(inputs))
    return y


def _dense_gradient(
    dy: Tensor, id_weights: Tensor | None, ids: Tensor, offsets: Tensor | None, lookup: _Lookup
) -> Tensor:
    if offsets is None:
        if lookup.padding_idx is not None:
            ids = ids.masked_fill(ids == lookup.padding_idx, -1)
        return rowjit.segment_sum(dy, ids, lookup.entries)
    # segment_sum takes no bags, but a step of SGD from 0 against the gradient gives the same sums.
    sums = on_huge_pages(dy.new_empty(lookup.entries, dy.shape[1])).zero_()
    rowjit.sparse_sgd(
        sums,
        ids,
        -dy.contiguous(),
        lr=1.0,
        padding_idx=lookup.padding_idx,
        offsets=offsets,
        weights=id_weights,
        mean=lookup.mean,
    )
    return sums


def _sparse_gradient(
    dy: Tensor, id_weights: Tensor | None, ids: Tensor, offsets: Tensor | None, lookup: _Lookup
) -> Tensor:
    keys, sums, count = rowjit.dedup_sum(
        ids,
        dy if offsets is None else dy.contiguous(),  # A bag's row is read once for each id.
        key_bound=lookup.entries,
        padding_idx=lookup.padding_idx,
        padded=True,
        # In order, PyTorch merges the gradients that it accumulates, and they stay summed.
        sorted=dy.is_cpu,
        offsets=offsets,
        weights=id_weights,
        mean=lookup.mean,
    )
    if dy.is_cpu:
        distinct = int(count)
        keys, sums = _alone(keys[:distinct]), _alone(sums[:distinct])
    else:
        keys, sums = _with_harmless_tail(keys, sums, count, lookup)
    # torch.sparse_coo_tensor would flip a global setting of its checks, and on 2.11 warn about it.
    gradient: Tensor = torch.ops.aten._sparse_coo_tensor_with_dims_and_tensors.default(
        1,
        1,
        (lookup.entries, dy.shape[-1]),
        keys.long().unsqueeze(0),
        sums,
        dtype=sums.dtype,
        layout=torch.sparse_coo,
        device=sums.device,
        is_coalesced=dy.is_cpu,
    )
    return gradient


def _alone(rows: Tensor) -> Tensor:
    """With no copy, and a storage that ends with them, so that `torch.save` writes no more.

    dedup_sum's own cut has to copy them before PyTorch 2.16, which takes longer than the sums.
    """
    alone = _from_dlpack(_to_dlpack(rows))
    # PyTorch 2.7 gives a single row a stride of 1, which its sparse ops take for the row's length.
    return alone.as_strided_(rows.shape, rows.stride())


def _with_harmless_tail(
    keys: Tensor, sums: Tensor, count: Tensor, lookup: _Lookup
) -> tuple[Tensor, Tensor]:
    """Padded results of dedup_sum as a valid sparse tensor's, without waiting to learn `count`.

    The tail adds zeros to keys that are there already, since a lazy optimizer would step any other
    row that is named. They take turns, because `coalesce` adds the rows of one key serially.
    """
    if lookup.entries < len(keys):
        sums = sums[: lookup.entries].clone()  # A view would keep a row for each id alive.
    positions = torch.arange(len(sums), device=keys.device)
    sums.masked_fill_((positions >= count)[:, None], 0)
    # If every id is padding, every key is -1.
    keys = keys[positions % count.clamp(min=1)]
    return keys.masked_fill_(keys < 0, lookup.padding_idx or 0), sums


def _weights_gradient(
    dy: Tensor, table: Tensor, ids: Tensor, offsets: Tensor, lookup: _Lookup
) -> Tensor:
    """That of per_sample_weights, by PyTorch's kernel."""
    offsets = offsets.long()
    bag_of_id = torch.repeat_interleave(offsets.diff(), output_size=len(ids))
    padding_idx = -1 if lookup.padding_idx is None else lookup.padding_idx
    gradient: Tensor = torch.ops.aten._embedding_bag_per_sample_weights_backward(
        dy, table, ids.long().contiguous(), offsets, bag_of_id, 0, padding_idx
    )
    return gradient
