"""A case beside eager PyTorch, and beside rowjit on cases that differ a little."""

from typing import Any

from . import rows
from .contest import ROWJIT, Effort, answer, time_in_turns, warm_up


def hold(text: str, neighbours: list[str], effort: Effort) -> dict[str, Any]:
    """Its figure is rowjit's time for an element over that in the fastest neighbour."""
    contest = rows.contest(text, compiles=False, every_peer=False)
    others = {other: rows.contest(other, compiles=False, every_peer=False) for other in neighbours}
    for each in (contest, *others.values()):
        warm_up(each, effort)
    calls = contest.calls | {name: other.calls[ROWJIT] for name, other in others.items()}
    seconds = time_in_turns(calls, effort)
    paces = {name: seconds.pop(name) / other.elements for name, other in others.items()}
    fastest = min(paces, key=paces.__getitem__)
    figures = {"/ neighbour": seconds[ROWJIT] / contest.elements / paces[fastest]}
    return answer(contest, seconds) | {"figures": figures, "notes": [f"beside {fastest}"]}
