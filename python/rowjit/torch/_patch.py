"""patch(model).

A module is not replaced, but given another class. So whatever refers to it or its parameters
still does, and its hooks and mode stay as they are.
"""

import copyreg
import functools
import inspect
import sys
import warnings
from typing import Any, SupportsIndex, TypeVar

from torch import nn
from torch.nn.utils.parametrize import is_parametrized

from rowjit import Error
from rowjit.torch._drop_ins import CrossEntropyLoss, LogSoftmax, Softmax
from rowjit.torch._fuse._leaf import Leaf
from rowjit.torch._fuse._probe import Finding, behaviour_of, probe
from rowjit.torch._modules import (
    Embedding,
    EmbeddingBag,
    GroupNorm,
    LayerNorm,
    Marked,
    Quantizable,
    RMSNorm,
)
from rowjit.torch._quiet_class import quiet_subclass
from rowjit.torch._routes import log

ModuleT = TypeVar("ModuleT", bound=nn.Module)

_OURS: dict[type[nn.Module], type[nn.Module]] = {
    nn.LayerNorm: LayerNorm,
    nn.RMSNorm: RMSNorm,
    nn.GroupNorm: GroupNorm,
    nn.Embedding: Embedding,
    nn.EmbeddingBag: EmbeddingBag,
    nn.Softmax: Softmax,
    nn.LogSoftmax: LogSoftmax,
    nn.CrossEntropyLoss: CrossEntropyLoss,
}


def _share_quantized_classes() -> None:
    """Eager quantization finds a norm's quantized class by the module's exact type.

    `import torch` loads that table, in every version that still has it.
    """
    mappings = sys.modules.get("torch.ao.quantization.quantization_mappings")
    quantized = getattr(mappings, "DEFAULT_STATIC_QUANT_MODULE_MAPPINGS", {})
    for theirs in (nn.LayerNorm, nn.RMSNorm, nn.GroupNorm):
        if theirs in quantized:
            quantized[_OURS[theirs]] = quantized[theirs]


_share_quantized_classes()


def patch(model: ModuleT) -> ModuleT:
    """Makes the modules of `model` that gain by it run on rowjit, and returns it.

    Those are PyTorch's LayerNorm, RMSNorm, GroupNorm, Embedding, EmbeddingBag, Softmax, LogSoftmax
    and CrossEntropyLoss, and the leaves that `fuse` can take, such as a model's own norms and
    activations. It changes them in place. ROWJIT_VERBOSE says why it leaves any other leaf.
    """
    if not patch_modules(model):
        warn_of_nothing("rowjit.torch.patch", model)
    return model


def patch_modules(model: nn.Module) -> bool:
    """Whether any module is now rowjit's."""
    if not isinstance(model, nn.Module):
        raise Error(f"patch: expected a torch.nn.Module, got {type(model).__name__}")
    findings: dict[str, Finding] = {}
    # A child comes first: if it gets a built-in op, its parent can no longer be traced.
    for name, module in reversed(list(model.named_modules())):
        if isinstance(module, Marked) or not _is_candidate(module):
            continue
        found = _class_for(module, findings)
        if isinstance(found, str):
            log(f"patch: left {name or 'the model'} ({type(module).__name__}) alone: {found}")
        else:
            object.__setattr__(module, "__class__", found)
    return any(isinstance(module, Marked) for module in model.modules())


def warn_of_nothing(function: str, model: nn.Module) -> None:
    warnings.warn(
        f"{function} changed nothing: no module of this {type(model).__name__} gains by rowjit. "
        "Set ROWJIT_VERBOSE=1 to see why.",
        stacklevel=3,
    )


def _is_candidate(module: nn.Module) -> bool:
    """A leaf may have children such as an activation or a dropout, which hold no weights."""
    if isinstance(module, tuple(_OURS)):
        return True
    if isinstance(module, nn.Sequential) or _forward_of(type(module)) is nn.Module.forward:
        return False
    return not any(
        child._modules or any(weight is not None for weight in child._parameters.values())
        for child in module.children()
    )


def _is_quantizable(base: Any) -> bool:
    """Whether quantization may look for this very class, and know none of ours in its place."""
    if base in _OURS:
        return issubclass(_OURS[base], Quantizable)
    return bool(base.__module__.startswith("torch.nn."))


def _forward_of(kind: type[nn.Module]) -> object:
    return inspect.getattr_static(kind, "forward")


def _class_for(module: nn.Module, findings: dict[str, Finding]) -> type[nn.Module] | str:
    """The module's new class, or why it gets none."""
    base: Any = type(module)
    if _is_quantizable(base) and getattr(module, "qconfig", None) is not None:
        return "it is being quantized"
    if "forward" in vars(module):
        return "its forward has been replaced"
    if base in _OURS:
        return _OURS[base]
    if is_parametrized(module):
        return "it is parametrized"
    if any(issubclass(base, one) and _forward_of(base) is one.forward for one in _OURS):
        return _subclass(base, None)
    if issubclass(base, (nn.Embedding, nn.EmbeddingBag)):
        return "it has its own forward"
    if not inspect.isfunction(_forward_of(base)):
        return "its forward is not a plain method"
    if (key := behaviour_of(module)) not in findings:
        findings[key] = probe(module)
    why_not, only_large = findings[key]
    if why_not is None:
        _leaf(base, only_large).make_room()
    return why_not or _subclass(base, only_large)


_leaf = functools.cache(Leaf)


@functools.cache
def _subclass(base: Any, only_large: bool | None) -> type[nn.Module]:
    """A class of the same name, which the model's own `isinstance` still finds.

    `only_large` is that of a Leaf. Without it, `base` has the forward of PyTorch's module.
    """

    def reduce(self: nn.Module, protocol: SupportsIndex) -> tuple[Any, ...]:
        """No module has this class by name, so a pickle makes a `base` and then patches it."""
        make, arguments, *state = base.__reduce_ex__(self, 2)
        if type(self) is not patched:
            return (make, arguments, *state)
        recipe = [base if part is patched else part for part in (make, *arguments)]
        is_usual = make is vars(copyreg)["__newobj__"] and len(arguments) == 1
        return (_new_module, (base, only_large, *([] if is_usual else recipe)), *state)

    members: dict[str, Any] = {"__module__": "rowjit.torch", "__reduce_ex__": reduce}
    if only_large is None:
        ours = next(ours for theirs, ours in _OURS.items() if issubclass(base, theirs))
        patched = quiet_subclass(base, {**members, "forward": ours.forward}, after=(ours,))
    else:
        members["forward"] = _leaf(base, only_large).forward()
        mark = Quantizable if _is_quantizable(base) else Marked
        patched = quiet_subclass(base, members, before=(mark,))
    return patched


def _new_module(base: Any, only_large: object, *recipe: Any) -> nn.Module:
    """Pickles of patched models name this function.

    In those of version 1, a model's own norm has a tuple in the place of `only_large`. `recipe` is
    a function and its arguments, if the class has a way of its own to be pickled.
    """
    patched = _subclass(base, None if only_large is None else only_large is True)
    module: nn.Module = recipe[0](*recipe[1:]) if recipe else object.__new__(base)
    if type(module) is base:
        object.__setattr__(module, "__class__", patched)
    return module
