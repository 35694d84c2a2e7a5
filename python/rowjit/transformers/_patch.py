"""patch(model).

A model that generates is given a subclass, as its norms are. A `generate` set on the instance would
refer to the model in a cycle, so that `del model` would no longer free its weights.
"""

import functools
from typing import Any, SupportsIndex

import transformers
from torch import nn
from transformers import GenerationMixin, PreTrainedModel

from rowjit.torch._patch import ModuleT, patch_modules, warn_of_nothing
from rowjit.torch._quiet_class import quiet_subclass
from rowjit.torch._routes import log
from rowjit.transformers._generate import arguments_for_rowjit
from rowjit.transformers._loss import causal_lm_loss, masked_lm_loss, take_loss


class _Patched:
    """Marks the classes of `_subclass`."""


def patch(model: ModuleT) -> ModuleT:
    """Does what `rowjit.torch.patch` does, and takes the `labels=` loss and `generate`'s sampling.

    It changes `model` and the models within it in place, and returns it. ROWJIT_VERBOSE names any
    model or call that it leaves to transformers.
    """
    has_changed = patch_modules(model)
    for name, module in model.named_modules():
        whose = f"{name or 'the model'} ({type(module).__name__})"
        if isinstance(module, PreTrainedModel) and (why := take_loss(module)):
            log(f"patch: left the loss of {whose} alone: {why}")
        if isinstance(module, _Patched) or not isinstance(module, GenerationMixin):
            continue
        if why := _why_not(module):
            log(f"patch: left the sampling of {whose} alone: {why}")
        else:
            base: Any = type(module)
            object.__setattr__(module, "__class__", _subclass(base))
    if not has_changed and not any(map(_is_taken, model.modules())):
        warn_of_nothing("rowjit.transformers.patch", model)
    return model


def _is_taken(module: nn.Module) -> bool:
    loss = vars(module).get("_loss_function")
    return isinstance(module, _Patched) or loss in (causal_lm_loss, masked_lm_loss)


def _why_not(model: Any) -> str | None:
    if int(transformers.__version__.partition(".")[0]) < 5:
        return "it needs transformers 5 or later"
    for name in ("_prepare_generation_config", "_sample"):
        if not hasattr(GenerationMixin, name):
            return f"transformers {transformers.__version__} has no {name}"
    if "generate" in vars(model) or type(model).generate is not GenerationMixin.generate:
        return "it has its own generate"
    if type(model)._sample is not GenerationMixin._sample:
        return "it has its own decoding loop"
    return None


@functools.cache
def _subclass(base: Any) -> type[nn.Module]:
    """It has the name and the module of `base`, by which transformers looks up a model's traits."""

    @functools.wraps(base.generate)
    def generate(self: nn.Module, *args: Any, **kwargs: Any) -> Any:
        if arguments := arguments_for_rowjit(self, args, kwargs):
            return base.generate(self, **arguments)
        return base.generate(self, *args, **kwargs)

    def reduce(self: nn.Module, protocol: SupportsIndex) -> tuple[Any, ...]:
        """The name of this class leads to `base`, so a pickle asks `_new_model` for it."""
        make, arguments, *state = base.__reduce_ex__(self, 2)
        if type(self) is patched and arguments == (patched,):
            return (_new_model, (base,), *state)
        return (make, arguments, *state)

    members = {"__module__": base.__module__, "__reduce_ex__": reduce, "generate": generate}
    if hasattr(base, "can_generate"):
        members["can_generate"] = base.can_generate  # It goes by the names of a class's bases.
    patched = quiet_subclass(base, members, after=(_Patched,))
    return patched


def _new_model(base: Any) -> nn.Module:
    """Pickles of patched models name this function."""
    return object.__new__(_subclass(base))
