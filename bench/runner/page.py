"""Keeps each machine's figures in bench/results/, and writes the manual's tables of them.

A file there has a name, and for each key of tables.py the number of runs and their median. Where
only the range of the runs is known, it has that. A case of the main table also has the name of its
fastest peer, and its time over that of the copy.
"""

import json
import re
import statistics
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from . import cases, gpu_code, models, steps
from .job import GPU_CODE, Job, Target
from .programs import ROOT
from .result import Result, values_of
from .tables import REDUCTIONS, TABLES, Rows, Value

RESULTS = Path("bench/results")
PAGES = {
    "docs/cookbook.md": ["Speed"],
    "docs/embedding_tables.md": ["Beside PyTorch", "Beside FBGEMM"],
    "docs/fuse.md": ["Speed of fuse"],
    "docs/generate.md": ["Speed of sample"],
    "docs/jobs.md": ["Time", "Peak memory", "The first result"],
    "docs/models.md": list(models.FAMILIES),
    "docs/gpu_code.md": ["Instructions", "Reads", "Launches and driver calls"],
}
PAGES["docs/performance.md"] = [x for x in TABLES if not any(x in own for own in PAGES.values())]
"""The headings of the tables that each has."""
SIMULATED = "Simulated GPUs"
"""The machine of gpu-code/, whose figures depend on no CPU."""

Machine = dict[str, Any]


def _measured(value: Value, listed: list[Job], results: list[Result]) -> Iterator[float]:
    """One for each run that had all the jobs which it covers."""
    by_job: dict[str, list[float]] = {job.label: [] for job in listed if value.covers(job)}
    for result in results:
        if result.job.label in by_job and value.figure in result.figures:
            values = values_of(result.figures[value.figure])
            own = values[gpu_code.ARCHS.index(value.arch)] if value.arch else max(values)
            by_job[result.job.label].append(own)
    for run in zip(*by_job.values(), strict=False):
        yield REDUCTIONS[value.reduction](list(run)) if value.reduction else run[0]


def _kept(value: Value, runs: list[float], results: list[Result]) -> dict[str, Any]:
    def median(numbers: list[float]) -> float:
        return float(f"{statistics.median(numbers):.4g}")

    kept: dict[str, Any] = {"runs": len(runs), "median": median(runs)}
    own = [x for x in results if x.job.section in models.SECTIONS and x.job.label == value.pattern]
    if own:
        kept["peer"] = statistics.mode(result.peers[0] for result in own)
        kept["/ copy"] = median([values_of(result.figures["/ copy"])[0] for result in own])
    return kept


def _update(path: Path, name: str, figures: dict[str, Any]) -> None:
    before = json.loads(path.read_text("utf-8"))["figures"] if path.exists() else {}
    lines = [f"{json.dumps(key)}: {json.dumps(x)}" for key, x in sorted((before | figures).items())]
    text = f'{{"name": {json.dumps(name)}, "figures": {{\n' + ",\n".join(lines) + "\n}}\n"
    path.write_text(text, "utf-8")


def record(cpu: str, listed: list[Job], results: list[Result], root: Path = ROOT) -> None:
    """Figures that these results lack stay as they are."""
    values = [value for rows in TABLES.values() for row in rows.values() for value in row]
    for name in (cpu, SIMULATED):
        own = [x for x in results if (x.job.program == GPU_CODE) == (name == SIMULATED)]
        figures = {
            value.key: _kept(value, runs, own)
            for value in values
            if (runs := list(_measured(value, listed, own)))
        }
        if figures:
            file_name = re.sub(r"\W+", "-", name.lower()).strip("-")
            _update(root / RESULTS / f"{file_name}.json", name, figures)
    for name in PAGES:
        (root / name).write_text(with_current_tables(name, root), "utf-8")


def _target(value: Value, jobs: list[Job]) -> Target | None:
    """The one that its jobs share. A mean has one only if it is of a whole section."""
    if value.reduction == "mean":
        return cases.MEAN_TARGETS.get(value.pattern.removesuffix("/.*"))
    if value.reduction == "behind":
        return Target(value.figure, most=0)
    if value.reduction == "least" and value.pattern.removesuffix("/.*") in models.SECTIONS:
        return models.LEVEL
    found = {
        next((target for target in job.targets if target.figure == value.figure), None)
        for job in jobs
        if value.covers(job)
    }
    return found.pop() if len(found) == 1 else None


def _number(number: float, value: Value) -> str:
    if value.reduction == "mean":
        return f"{number:.1f}"
    return f"{number:.0f}" if number >= 100 else f"{number:.3g}"


def _figure(machine: Machine, value: Value, target: Target | None) -> str:
    if not (kept := machine["figures"].get(value.key)):
        return "-"
    numbers = kept.get("range") or [kept["median"]]
    text = " to ".join(_number(number, value) for number in numbers)
    is_met = target is None or all(map(target.is_met_by, numbers))
    if target and not is_met:
        is_met = target.is_excused((kept | {value.figure: min(numbers)}).__getitem__)
    text = text if is_met else f"**{text}**"
    return f"{text} {kept['peer']} ({kept['/ copy']:.2f})" if "peer" in kept else text


def _joined(parts: list[str]) -> str:
    return "" if set(parts) == {"-"} else "; ".join(parts)


def _runs(machine: Machine, values: list[Value]) -> str:
    """The commonest number of runs behind these values, if the machine has any of them."""
    kept = [machine["figures"][x.key]["runs"] for x in values if x.key in machine["figures"]]
    return f"({statistics.mode(kept)} run{'s' * (statistics.mode(kept) > 1)})" if kept else ""


def _table(rows: Rows, machines: list[Machine], jobs: list[Job]) -> str:
    """It leaves out the rows and the machines that have no figure."""
    values = [value for row in rows.values() for value in row]
    columns = [(machine, runs) for machine in machines if (runs := _runs(machine, values))]
    lines = [["Case", "Target", *(f"{machine['name']} {runs}" for machine, runs in columns)]]
    for title, row in rows.items():
        targets = [_target(value, jobs) for value in row]
        bounds = [x.bound.replace(">=", "≥").replace("<=", "≤") if x else "-" for x in targets]
        line = [title, _joined(bounds if len(set(bounds)) > 1 else bounds[:1])]
        for machine, usual_runs in columns:
            cell = _joined([_figure(machine, *pair) for pair in zip(row, targets, strict=True)])
            runs = _runs(machine, row)
            line.append(cell if runs in ("", usual_runs) else f"{cell} {runs}")
        if any(line[2:]):
            lines.append(line)
    text = [f"| {' | '.join(line)} |\n" for line in lines]
    return "".join([text[0], "|---" * len(lines[0]) + "|\n", *text[1:]])


def jobs_with_targets() -> list[Job]:
    """The list, without the programs, which alone know a GPU's size classes."""
    from_python = [*cases.from_python(), *steps.jobs("fbgemm")]
    return [*from_python, *cases.on_cpu([], False), *gpu_code.jobs([], False)]


def with_current_tables(name: str, root: Path = ROOT) -> str:
    """The page, with the first table under each of its headings written from the results."""
    machines = [json.loads(x.read_text("utf-8")) for x in sorted((root / RESULTS).glob("*.json"))]
    machines.sort(key=lambda machine: -len(machine["figures"]))
    jobs = jobs_with_targets()
    page = (root / name).read_text("utf-8")
    for heading in PAGES[name]:
        found = re.search(
            rf"^## {re.escape(heading)}\n(?:[^|#\n].*\n|\n)*((?:\|.*\n)+)", page, re.M
        )
        if not found:
            raise ValueError(f"{name} has no table under '{heading}'")
        page = (
            page[: found.start(1)] + _table(TABLES[heading], machines, jobs) + page[found.end(1) :]
        )
    return page
