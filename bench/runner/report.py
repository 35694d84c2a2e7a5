"""Prints a line for each result as it arrives, and a summary of each section."""

import statistics
from collections.abc import Iterable, Iterator
from itertools import groupby

from . import models
from .cases import MEAN_TARGETS, from_python
from .result import BASELINE, MUST_BE_RIGHT, Figure, Result, values_of

NAME_WIDTH = 56
"""At least. The main table, which names a model after each case, has more."""


def number(value: float) -> str:
    if value >= 100 or float(value).is_integer():
        return f"{value:.0f}"
    return f"{value:.0e}" if value < 0.005 else f"{value:.3f}" if value < 2 else f"{value:.2f}"


def _cell(figure: Figure) -> str:
    if not isinstance(figure, list):
        return number(figure)
    return "/".join(f"{value:g}" for value in (figure if len(set(figure)) > 1 else figure[:1]))


def _widths(result: Result) -> dict[str, int]:
    return {
        name: max(len(name), 7, 6 * len(values_of(figure)) - 1) + 2
        for name, figure in result.figures.items()
    }


def _remarks(result: Result) -> list[str]:
    if "failure" in result.answer:
        return [f"FAILED: {result.answer['failure']}"]
    remarks = [f"{target} MISSED" for target in result.missed]
    if result.targets and not remarks:
        is_short = len(result.targets) == 1 and not result.targets[0].or_else
        remarks = [f"{result.targets[0] if is_short else 'all'} met"]
    for name in result.wrong:
        difference = result.contenders[name].get("difference") if name in MUST_BE_RIGHT else None
        remarks.append(f"{name} is WRONG" + (f": {difference}" if difference else ""))
    if BASELINE in result.contenders:
        remarks.append(f"beside {result.job.request[BASELINE]}")
    peers = [
        f"{name} {number(result.ns_per_element(name))} ({result.error(name):.0e})"
        for name in result.peers
    ]
    return [*remarks, *filter(None, [", ".join(peers)]), *result.answer.get("notes", [])]


def _summary(results: list[Result]) -> Iterator[str]:
    ratios = [values_of(result.figures["ratio"])[0] for result in results if result.peers]
    if len(ratios) == len(results):
        mean, section = statistics.geometric_mean(ratios), results[0].job.section
        is_whole = len(results) == sum(job.section == section for job in from_python())
        target = MEAN_TARGETS.get(section) if is_whole else None
        verdict = f", {target} {'met' if target.is_met_by(mean) else 'MISSED'}" if target else ""
        yield f"geometric mean {mean:.2f}{verdict}"
        yield f"behind a peer in {sum(ratio < 1 for ratio in ratios)} of {len(ratios)}"
        yield f"at worst {min(ratios):.2f}, in {results[ratios.index(min(ratios))].job.name}"
    if targets := sum(len(result.targets) for result in results):
        yield f"{sum(len(result.missed) for result in results)} of {targets} targets missed"


def show(results: Iterable[Result]) -> Iterator[Result]:
    """Passes each on once it is printed."""
    for section, own in groupby(results, lambda result: result.job.section):
        shown: list[Result] = []
        columns, name_width = None, NAME_WIDTH + 24 * (section in models.SECTIONS)
        for result in own:
            widths = _widths(result)
            if widths != columns:
                columns = widths
                heading = "".join(name.rjust(width) for name, width in widths.items())
                print(f"\n{section + '/':<{name_width}}{heading}")
            cells = "".join(_cell(result.figures[name]).rjust(x) for name, x in widths.items())
            print(
                f"{result.job.name:<{name_width}}{cells}", *_remarks(result), sep="  ", flush=True
            )
            shown.append(result)
            yield result
        if len(shown) > 1 and (summary := "; ".join(_summary(shown))):
            print(f"{section}/: {summary}", flush=True)
