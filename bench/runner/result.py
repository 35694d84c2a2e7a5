"""A program's answer to a job, the figures that follow from it, and its verdict."""

import math
from dataclasses import dataclass
from functools import cached_property
from itertools import compress
from typing import Any

from .job import Job, Target

ROWJIT, CLASS, BASELINE, COPY = "rowjit", "class", "baseline", "copy"
# The peers on keys in C++ are this benchmark's own code, so they must be right too.
MUST_BE_RIGHT = {ROWJIT, CLASS, BASELINE, "Abseil", "Boost", "direct", "loop", "sort"}

Figure = float | list[float]
"""A list has a value for each GPU architecture."""


def values_of(figure: Figure) -> list[float]:
    return figure if isinstance(figure, list) else [figure]


@dataclass
class Result:
    job: Job
    answer: dict[str, Any]

    @property
    def contenders(self) -> dict[str, dict[str, Any]]:
        found: dict[str, dict[str, Any]] = self.answer.get("contenders", {})
        return found

    def error(self, name: str) -> float:
        """JSON has no infinity."""
        error = self.contenders[name]["error"]
        return math.inf if error is None else float(error)

    @cached_property
    def wrong(self) -> list[str]:
        checked = [name for name in self.contenders if name != COPY]
        return [name for name in checked if not self.contenders[name]["right"]]

    @cached_property
    def seconds(self) -> dict[str, float]:
        """For a call. A simulated GPU has none."""
        return {
            name: each["seconds"] for name, each in self.contenders.items() if "seconds" in each
        }

    def ns_per_element(self, name: str) -> float:
        return self.seconds[name] * 1e9 / int(self.answer["elements"])

    @cached_property
    def peers(self) -> list[str]:
        """The fastest first, but those that are wrong last."""
        names = self.seconds.keys() - {ROWJIT, CLASS, BASELINE, COPY}
        return sorted(names, key=lambda name: (name in self.wrong, self.seconds[name]))

    @cached_property
    def figures(self) -> dict[str, Figure]:
        seconds = self.seconds
        figures: dict[str, Figure] = {}
        if "elements" in self.answer:
            figures["ns"] = self.ns_per_element(ROWJIT)
        for name in (CLASS, COPY):
            if name in seconds:
                figures[f"/ {name}"] = seconds[ROWJIT] / seconds[name]
        if self.peers:
            figures["ratio"] = seconds[self.peers[0]] / seconds[ROWJIT]
        if BASELINE in seconds:
            figures["time"] = seconds[ROWJIT] / seconds[BASELINE]
        figures |= self.answer.get("figures", {})
        if ours := self.contenders.keys() & {ROWJIT, CLASS}:
            figures["error"] = max(map(self.error, ours))
        return figures

    def held_to(self, target: Target) -> list[float]:
        values = values_of(self.figures.get(target.figure, []))
        return list(compress(values, self.answer.get(target.where, []))) if target.where else values

    @property
    def targets(self) -> list[Target]:
        """Those whose figure was measured."""
        return [target for target in self.job.targets if self.held_to(target)]

    def meets(self, target: Target) -> bool:
        if all(map(target.is_met_by, self.held_to(target))):
            return True
        return target.is_excused(lambda name: max(values_of(self.figures[name])))

    @property
    def missed(self) -> list[Target]:
        return [target for target in self.targets if self.is_wrong or not self.meets(target)]

    @property
    def is_wrong(self) -> bool:
        return "failure" in self.answer or not MUST_BE_RIGHT.isdisjoint(self.wrong)

    @property
    def fails(self) -> bool:
        return self.is_wrong or any(target.fatal for target in self.missed)

    def as_json(self) -> dict[str, Any]:
        job = self.job
        finite = {name: None if x == math.inf else x for name, x in self.figures.items()}
        return (
            {"section": job.section, "name": job.name, "request": job.request}
            | self.answer
            | {"figures": finite, "right": not self.is_wrong}
            | {"targets": list(map(str, self.targets)), "missed": list(map(str, self.missed))}
        )
