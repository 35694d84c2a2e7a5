"""What Python may do within a trace: which code is not watched, and which has a side effect."""

import contextlib
import enum
import os
import types
import typing
from typing import Any

import numpy as np
import torch
import typing_extensions

from rowjit.torch import _routes

TORCH = os.path.dirname(torch.__file__) + os.sep
MODULES = TORCH + "nn" + os.sep
MODULE_BASE = os.path.join(MODULES, "modules", "module.py")
FUSE = os.path.dirname(__file__) + os.sep
CALLING = {"_wrapped_call_impl", "_call_impl", "__getattr__"}
UNWATCHED = (
    MODULES + "functional.py",
    MODULE_BASE,
    FUSE,
    _routes.__file__,
    contextlib.__file__,
    typing.__file__,
    typing_extensions.__file__,
    "<frozen abc>",
)
VALUES = (
    int, float, str, bytes, type(None), type(...), range, torch.dtype, torch.device,
    torch.memory_format, torch.layout, enum.Enum, np.number, np.bool_,
)  # fmt: skip
PURE_BUILTINS = {
    "abs", "all", "any", "bool", "callable", "dict", "divmod", "enumerate", "float", "getattr",
    "hasattr", "int", "isinstance", "issubclass", "iter", "len", "list", "map", "max", "min",
    "object", "pow", "range", "reversed", "round", "set", "slice", "sorted", "str", "sum", "super",
    "tuple", "type", "zip",
}  # fmt: skip
WRITES = {
    "STORE_ATTR", "STORE_GLOBAL", "STORE_SUBSCR", "STORE_SLICE", "DELETE_ATTR", "DELETE_GLOBAL",
    "DELETE_SUBSCR",
}  # fmt: skip
CHANGES = {
    "append", "extend", "insert", "pop", "remove", "clear", "update", "setdefault",
    "register_buffer", "register_parameter", "add_module", "train", "eval", "manual_seed",
    "seed", "initial_seed", "save", "load",
}  # fmt: skip
# These read attributes by names that are data.
INDIRECT = {"getattr", "hasattr", "attrgetter", "methodcaller", "format", "__getattribute__"}
# PyTorch's functions that read or set its own state start so. A trace depends on the known ones.
_SETTINGS = ("get_", "set_", "is_", "are_", "use_", "current_", "_get", "_set", "_is")
_KNOWN_SETTINGS = {
    "is_floating_point", "is_complex", "is_tensor", "is_grad_enabled", "is_inference_mode_enabled",
    "is_autocast_enabled", "get_autocast_dtype", "get_default_dtype", "is_compiling",
    "is_dynamo_compiling", "is_exporting", "is_scripting", "is_tracing", "is_available",
}  # fmt: skip
DESCRIPTORS = (
    property,
    types.GetSetDescriptorType,
    types.MethodDescriptorType,
    types.ClassMethodDescriptorType,
    types.WrapperDescriptorType,
)
HOOKS = ("_forward_hooks", "_forward_pre_hooks", "_backward_hooks", "_backward_pre_hooks")


def is_pytorchs(thing: Any) -> bool:
    # With functools.wraps, a function has the module of another.
    if isinstance(thing, types.FunctionType) and not thing.__code__.co_filename.startswith(TORCH):
        return False
    return str(getattr(thing, "__module__", "")).partition(".")[0] == "torch"


def is_setting(thing: Any) -> bool:
    if isinstance(thing, types.ModuleType):
        return thing.__name__.startswith(("torch.backends", "torch.distributed"))
    if isinstance(thing, types.FunctionType) and "." in thing.__qualname__:
        return False  # A method, or the getter of a parametrized weight.
    if isinstance(thing, types.FunctionType | types.BuiltinFunctionType) and is_pytorchs(thing):
        return thing.__name__.startswith(_SETTINGS) and thing.__name__ not in _KNOWN_SETTINGS
    return False


def is_plain(thing: Any) -> bool:
    """Whether all of its state is in attributes."""
    return type(thing) is types.SimpleNamespace or all(
        one is object
        or "__dict__" in vars(one)
        or "__slots__" in vars(one)
        or hasattr(one.__base__, "__weakref__")
        for one in type(thing).__mro__
    )
