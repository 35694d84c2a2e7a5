"""Which calls of `generate` sample on rowjit, and the arguments that make them do so.

`generate` prepares its inputs, processors and stopping criteria, and gives them to the function in
`custom_generate`. It does not give that function the streamer or `synced_gpus`, and it drops the
tokenizer that stop strings need, so those three are dealt with here.
"""

import copy
import functools
import inspect
from typing import Any

import torch.distributed
from transformers import GenerationMixin, StoppingCriteriaList, StopStringCriteria
from transformers.integrations import is_deepspeed_zero3_enabled, is_fsdp_managed_module

from rowjit.torch._routes import log
from rowjit.transformers._sampling import decode

_SIGNATURE = inspect.signature(GenerationMixin.generate)
# Settings that `sample` cannot follow, with the values at which each does nothing.
_OTHER_SETTINGS: dict[str, tuple[object, ...]] = {
    "typical_p": (None, 1),
    "top_h": (None,),
    "epsilon_cutoff": (None, 0),
    "eta_cutoff": (None, 0),
    "watermarking_config": (None,),
    "token_healing": (None, False),
}


def arguments_for_rowjit(
    model: Any, args: tuple[Any, ...], kwargs: dict[str, Any]
) -> dict[str, Any] | None:
    """Those for the model's own `generate`, or None if the call is to stay as it is."""
    named = dict(_SIGNATURE.bind(model, *args, **kwargs).arguments)
    del named["self"]
    settings: dict[str, Any] = named.pop("kwargs", {})
    arguments = named | settings
    if arguments.get("custom_generate") is not None:
        log("generate: left to transformers: the call has its own custom_generate")
        return None
    config, _ = model._prepare_generation_config(named.get("generation_config"), **settings)
    if why := _why_not(config, arguments):
        log(f"generate: left to transformers: {why}")
        return None
    if config.stop_strings is not None:
        _give_stop_strings_as_a_criterion(model, config.stop_strings, arguments)
    synced = arguments.get("synced_gpus")
    arguments["custom_generate"] = functools.partial(
        decode,
        streamer=arguments.get("streamer"),
        synced_gpus=_is_sharded(model) if synced is None else synced,
    )
    return arguments


def _why_not(config: Any, arguments: dict[str, Any]) -> str | None:
    mode = config.get_generation_mode(arguments.get("assistant_model"))
    if mode != "sample":
        return str(mode.value).replace("_", " ")
    if config.is_assistant:
        return "the model is drafting for assisted generation"
    if config.cache_implementation == "paged":
        return "continuous batching"
    if config.stop_strings is not None and arguments.get("tokenizer") is None:
        return "stop_strings without a tokenizer"
    for name, idle in _OTHER_SETTINGS.items():
        if getattr(config, name, None) not in idle:
            return f"{name} is set"
    return None


def _give_stop_strings_as_a_criterion(model: Any, strings: Any, arguments: dict[str, Any]) -> None:
    criteria = StoppingCriteriaList(arguments.get("stopping_criteria") or [])
    # As in transformers, the caller's own criterion of this class takes the place of the strings.
    if all(type(criterion) is not StopStringCriteria for criterion in criteria):
        criteria.append(StopStringCriteria(arguments["tokenizer"], strings))
    arguments["stopping_criteria"] = criteria
    given = arguments.get("generation_config")
    if given is not None:
        arguments["generation_config"] = copy.copy(given)
        arguments["generation_config"].stop_strings = None
    # transformers warns of a setting beside a configuration, so it is given only where needed.
    if "stop_strings" in arguments or model.generation_config.stop_strings is not None:
        arguments["stop_strings"] = None


def _is_sharded(model: Any) -> bool:
    """Whether every rank must take each step, which is the default of `synced_gpus`."""
    return (
        torch.distributed.is_available()
        and torch.distributed.is_initialized()
        and torch.distributed.get_world_size() > 1
        and bool(is_deepspeed_zero3_enabled() or is_fsdp_managed_module(model))
    )
