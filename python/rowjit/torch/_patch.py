"""patch(model).

A module is not replaced, but given another class. So whatever refers to it or its parameters
still does, and its hooks and mode stay as they are.
"""

import copyreg
import functools
import sys
import types
from collections.abc import Callable, Hashable
from typing import Any, SupportsIndex, TypeVar

from torch import nn
from torch.nn.utils.parametrize import is_parametrized

from rowjit.torch._drop_ins import CrossEntropyLoss, LogSoftmax, Softmax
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
from rowjit.torch._rms_styles import (
    BOOKKEEPING,
    STYLES,
    Finding,
    eps_name_of,
    examine,
    has_settings,
    styled_rms_norm,
)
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
    """Makes the norms, embeddings, softmaxes and losses of `model` run on rowjit, and returns it.

    Those are PyTorch's LayerNorm, RMSNorm, GroupNorm, Embedding, EmbeddingBag, Softmax, LogSoftmax
    and CrossEntropyLoss, and RMS norms of the model's own that compute what Llama's, T5's, Gemma's
    or Olmo's does. It changes them in place. ROWJIT_VERBOSE names any that it leaves.
    """
    findings: dict[Hashable, Finding | str] = {}
    for name, module in model.named_modules():
        if isinstance(module, Marked) or not _is_candidate(module):
            continue
        found = _class_for(module, findings)
        if isinstance(found, str):
            log(f"patch: left {name or 'the model'} ({type(module).__name__}) alone: {found}")
        else:
            object.__setattr__(module, "__class__", found)
    return model


def _is_candidate(module: nn.Module) -> bool:
    if isinstance(module, tuple(_OURS)):
        return True
    return "norm" in type(module).__name__.lower() and not module._modules


def _class_for(module: nn.Module, findings: dict[Hashable, Finding | str]) -> type[nn.Module] | str:
    """The module's new class, or why it gets none."""
    base: Any = type(module)
    if (
        issubclass(_OURS.get(base, object), Quantizable)
        and getattr(module, "qconfig", None) is not None
    ):
        return "it is being quantized"
    if base in _OURS and "forward" not in vars(module):
        return _OURS[base]
    if "forward" in vars(module):
        return "its forward has been replaced"
    if is_parametrized(module):
        return "it is parametrized"
    for theirs in _OURS:
        if isinstance(module, theirs):
            return (
                _subclass(base, None)
                if base.forward is theirs.forward
                else "it has its own forward"
            )
    eps_name = eps_name_of(module)
    if eps_name is None:
        return "it is of no kind that rowjit has"
    key = _behaviour(module)
    if key not in findings:
        findings[key] = examine(module, eps_name)
    found = findings[key]
    # As a plain tuple, it adds no name to pickles.
    return found if isinstance(found, str) else _subclass(base, tuple(found))


def _behaviour(module: nn.Module) -> Hashable:
    """Equal for modules that differ only in their weights, so that one trial serves them all."""
    settings = [
        (name, repr(value) if isinstance(value, int | float | str | tuple | None) else id(value))
        for name, value in vars(module).items()
        if name not in BOOKKEEPING
    ]
    return type(module), module.get_parameter("weight").shape, *settings


@functools.cache
def _subclass(base: Any, rms: tuple[Any, ...] | None) -> type[nn.Module]:
    """A class of the same name, which the model's own `isinstance` still finds.

    `rms` has the fields of a Finding. Without it, `base` has the forward of PyTorch's module.
    """

    def reduce(self: nn.Module, protocol: SupportsIndex) -> tuple[Any, ...]:
        """No module has this class by name, so a pickle makes a `base` and then patches it."""
        make, arguments, *state = base.__reduce_ex__(self, 2)
        if type(self) is not patched:
            return (make, arguments, *state)
        recipe = [base if part is patched else part for part in (make, *arguments)]
        is_usual = make is vars(copyreg)["__newobj__"] and len(arguments) == 1
        return (_new_module, (base, rms, *([] if is_usual else recipe)), *state)

    members: dict[str, Any] = {"__module__": "rowjit.torch", "__reduce_ex__": reduce}
    if rms is None:
        ours = next(ours for theirs, ours in _OURS.items() if issubclass(base, theirs))
        patched = quiet_subclass(base, {**members, "forward": ours.forward}, after=(ours,))
    else:
        members["forward"] = _styled_forward(base, *rms)
        patched = quiet_subclass(base, members, before=(Marked,))
    return patched


def _styled_forward(
    base: Any, style_name: str, eps_name: str, settings: tuple[tuple[str, object], ...]
) -> Callable[..., Any]:
    """It passes for that of `base` with `inspect`, torch.fx and torch.jit.script."""
    style = STYLES[style_name]

    def on_rowjit(self: Any, args: tuple[Any, ...]) -> Any:
        if len(args) != 1 or (settings and not has_settings(self, settings)):
            return None
        return styled_rms_norm(style, args[0], self.weight, getattr(self, eps_name))

    def forward(self: Any, *args: Any, **kwargs: Any) -> Any:
        y = None if kwargs else on_rowjit(self, args)
        return base.forward(self, *args, **kwargs) if y is None else y

    # TorchScript reads the source of the wrapped function, but the globals of the wrapper.
    scope = getattr(base.forward, "__globals__", {})
    return functools.wraps(base.forward)(
        types.FunctionType(forward.__code__, scope, closure=forward.__closure__)
    )


def _new_module(base: Any, rms: tuple[Any, ...] | None, *recipe: Any) -> nn.Module:
    """Pickles of patched models name this function.

    `recipe` is a function and its arguments, if the class has a way of its own to be pickled.
    """
    patched = _subclass(base, rms)
    module: nn.Module = recipe[0](*recipe[1:]) if recipe else object.__new__(base)
    if type(module) is base:
        object.__setattr__(module, "__class__", patched)
    return module
