"""Subclasses that a model's own classes are not told of.

An `__init_subclass__` or a metaclass may register each subclass by name, ask for arguments, or
forbid subclasses. The model did not make these, so neither runs.
"""

import abc
from typing import Any

from torch import nn


class _Quiet:
    """First among the bases, it is asked before any other `__init_subclass__`."""

    def __init_subclass__(cls, **options: Any) -> None:
        if _Quiet not in cls.__bases__:
            super().__init_subclass__(**options)


def quiet_subclass(
    base: type[nn.Module],
    members: dict[str, Any],
    *,
    before: tuple[type, ...] = (),
    after: tuple[type, ...] = (),
) -> type[nn.Module]:
    """It has the name of `base`, and further bases `before` and `after` that one."""
    members = {"__qualname__": base.__qualname__, "__doc__": base.__doc__, **members}
    bases = (*before, base, *after)
    bases = (*bases, _Quiet) if issubclass(base, _Quiet) else (_Quiet, *bases)
    made: type[nn.Module] = type.__new__(type(base), base.__name__, bases, members)
    if isinstance(made, abc.ABCMeta):
        # Or it would share the answers of `isinstance` that its base has cached.
        vars(abc)["_abc_init"](made)
    return made


def blank_of(base: type[nn.Module]) -> nn.Module:
    """A module with the code of `base` and no attribute of its own. Its end releases nothing."""
    blank = object.__new__(quiet_subclass(base, {"__del__": lambda self: None}))
    nn.Module.__init__(blank)
    return blank
