"""The tables."""

import statistics
from collections.abc import Sequence

from .cases import Case
from .contest import COPY, ROWJIT, Result

COLUMNS = "{:<44}{:>9}{:>9}{:>9}{:>8} {:<7}{:>9}  {}"


def heading(section: str) -> str:
    unit = "ns a call" if section == "python" else "ns an element"
    names = ("rowjit", "/ copy", "ratio", "target", "", "error", "peers, fastest first (error)")
    return "\n" + COLUMNS.format(f"{section}/, in {unit}", *names)


def _time(ns: float) -> str:
    return f"{ns:.0f}" if ns >= 100 else f"{ns:.3g}"


def line(case: Case, result: Result, judged: bool) -> str:
    times = result.ns_per_element
    peers = [
        f"{name} {_time(times[name])} ({result.errors[name]:.0e})"
        + " WRONG" * (name in result.wrong)
        for name in sorted(set(times) - {ROWJIT, COPY}, key=times.__getitem__)
    ]
    target = case.target if judged else None
    verdict = "" if target is None else "met" if result.ratio >= target else "MISSED"
    return COLUMNS.format(
        case.name,
        _time(times[ROWJIT]),
        f"{times[ROWJIT] / times[COPY]:.2f}" if COPY in times else "-",
        f"{result.ratio:.2f}x",
        "-" if target is None else f"{target:g}x",
        "WRONG" if ROWJIT in result.wrong else verdict,
        f"{result.errors[ROWJIT]:.0e}",
        ", ".join(peers),
    )


def summary(results: Sequence[tuple[Case, Result]], judged: bool) -> str:
    ratios = [result.ratio for _, result in results]
    text = f"Geometric mean {statistics.geometric_mean(ratios):.2f}x; "
    text += f"behind a peer in {sum(ratio < 1 for ratio in ratios)} of {len(ratios)}"
    missed = sum(result.ratio < (case.target or 0) for case, result in results)
    return text + (f"; {missed} below target." if judged else ".")
