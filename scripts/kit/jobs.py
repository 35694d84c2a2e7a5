"""Commands with a deadline, and the report of how they ended."""

import contextlib
import os
import shlex
import signal
import subprocess
import tempfile
import time
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from enum import Enum
from pathlib import Path

POLL_SECONDS = 0.02
MAX_LOG_LINES = 400


class Status(Enum):
    PASSED = "passed"
    SKIPPED = "skipped"
    TIMED_OUT = "TIMED OUT"
    FAILED = "FAILED"


@dataclass
class Job:
    command: list[str]
    environment: dict[str, str]
    status: Status = Status.TIMED_OUT
    reason: str = "not started"
    output: str = ""
    seconds: float = 0

    def log(self) -> str:
        lines = self.output.splitlines()
        if len(lines) > MAX_LOG_LINES:
            half = MAX_LOG_LINES // 2
            lines[half:-half] = [f"[{len(lines) - MAX_LOG_LINES} lines left out]"]
        words = [Path(word).name if word.startswith("/") else word for word in self.command]
        ending = [f"[{self.status.value}: {self.reason}]"] if self.reason else []
        return "\n".join([f"$ {shlex.join(words)}", *lines, *ending]) + "\n"


class Runner:
    """Ends each job, with its children, at the deadline."""

    def __init__(self, deadline: float) -> None:
        self.deadline = deadline

    def run(self, job: Job) -> Job:
        start = time.monotonic()
        if start >= self.deadline:
            return job
        # A file, since a pipe stays open for as long as any child of the job lives.
        with tempfile.TemporaryFile() as output:
            try:
                process = subprocess.Popen(
                    job.command,
                    env=job.environment,
                    stdin=subprocess.DEVNULL,
                    stdout=output,
                    stderr=subprocess.STDOUT,
                    start_new_session=True,
                )
            except OSError as error:
                job.status, job.reason = Status.FAILED, f"cannot start: {error.strerror}"
                return job
            code = self.wait(process)
            output.seek(0)
            job.output = output.read().decode(errors="replace")
        job.seconds = time.monotonic() - start
        if code is None:
            job.reason = f"stopped after {job.seconds:.0f} s"
        elif code == 0:
            job.status, job.reason = Status.PASSED, ""
        else:
            job.status = Status.FAILED
            job.reason = f"exit status {code}" if code > 0 else f"ended by signal {-code}"
        return job

    def wait(self, process: "subprocess.Popen[bytes]") -> int | None:
        try:
            while process.poll() is None and time.monotonic() < self.deadline:
                time.sleep(POLL_SECONDS)
            return process.returncode
        finally:
            if process.returncode is None:
                os.killpg(process.pid, signal.SIGKILL)
                # A process that is stuck in the driver does not die at once.
                with contextlib.suppress(subprocess.TimeoutExpired):
                    process.wait(1)

    def run_side_by_side(self, jobs: Iterable[Job]) -> None:
        with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
            try:
                list(pool.map(self.run, jobs))
            except KeyboardInterrupt:
                self.deadline = 0
                raise


@dataclass
class Report:
    """Rewritten after each step, so that a run which is cut short still leaves one."""

    path: Path
    heading: list[str] = field(default_factory=list)
    steps: list[tuple[str, Status, str]] = field(default_factory=list)
    logs: list[str] = field(default_factory=list)

    def skip(self, name: str, reason: str) -> None:
        self.add(name, Status.SKIPPED, reason, [])

    def add(self, name: str, status: Status, remark: str, shown: list[Job]) -> None:
        self.steps.append((name, status, remark))
        if shown:
            self.logs.append(f"==== {name}\n" + "\n".join(job.log() for job in shown))
        print(self.summary()[-1], flush=True)
        self.write("UNFINISHED")

    def add_jobs(self, name: str, jobs: list[Job], remark: str = "", quiet: bool = False) -> None:
        """A step has the worst status of its jobs. A quiet one shows only those that went wrong."""
        status = max((job.status for job in jobs), key=list(Status).index)
        wrong = [job for job in jobs if job.status != Status.PASSED]
        if len(jobs) == 1:
            ending = jobs[0].reason or f"{jobs[0].seconds:.0f} s"
        else:
            counts = {kind: sum(job.status == kind for job in jobs) for kind in Status}
            ending = ", ".join(f"{n} {kind.value.lower()}" for kind, n in counts.items() if n)
        self.add(name, status, "; ".join(filter(None, [ending, remark])), wrong if quiet else jobs)

    def count(self, *statuses: Status) -> int:
        return sum(status in statuses for _, status, _ in self.steps)

    def summary(self) -> list[str]:
        return [f"{status.value:<11}{name:<30}{remark}" for name, status, remark in self.steps]

    def write(self, verdict: str) -> None:
        top = "\n".join([*self.heading, f"result: {verdict}", "", *self.summary(), ""])
        self.path.write_text("\n".join([top, *self.logs]))
