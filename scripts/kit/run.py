#!/usr/bin/env python3
"""Tests and times rowjit on this machine's GPU and CPU, and writes one report.

It takes under eight minutes, needs Python 3.10 and no network, and exits with 1 if a step fails or
runs out of time. It uses compute-sanitizer and PyTorch where they are installed.
"""

import argparse
import importlib.util
import json
import os
import re
import shutil
import signal
import sys
import tempfile
import time
from itertools import zip_longest
from pathlib import Path

from jobs import Job, Report, Runner, Status

KIT = Path(__file__).resolve().parent

# In seconds. The checks come last, and have what the other steps leave of the total.
TOTAL = 465
LIMITS = {"unpack": 40, "look": 15, "gpu": 150, "torch": 80, "cpu": 130}

# Only a sample of gpu-time/other/, as its references in f64 would take up the limit.
TIMED_ON_GPU = [f"gpu-time/{name}" for name in ["layer", "rms", "softmax", "log", "keys", "store"]]
TIMED_ON_GPU += ["other/cross_entropy 1024x32768 grad", "other/top_k 64x50257 k=50"]

SANITIZER_TOOLS = ["memcheck", "racecheck", "initcheck", "synccheck"]
# Between them, the quick shapes of these reach every strategy and both kernels of a backward,
# and the sort and the tree of sums of the ops on keys.
SANITIZED_OPS = ["layer_norm_backward", "softmax", "sparse_adam"]
VERDICTS = ["met", "MISSED"]
AVX512_FLAGS = {"avx512f", "avx512bw", "avx512dq", "avx512vl"}


def has_avx512() -> bool:
    return set(Path("/proc/cpuinfo").read_text().split()) >= AVX512_FLAGS


def find_sanitizer() -> str | None:
    homes = filter(None, [os.environ.get("CUDA_HOME"), "/usr/local/cuda"])
    folders = [os.environ.get("PATH", os.defpath), *(f"{home}/bin" for home in homes)]
    return shutil.which("compute-sanitizer", path=":".join(folders))


class Run:
    def __init__(self, options: argparse.Namespace, folder: Path, report: Report) -> None:
        self.options, self.folder, self.report = options, folder, report
        self.manifest = json.loads((KIT / "manifest.json").read_text())
        self.end = time.monotonic() + TOTAL * options.time_factor
        # CI would make the tests demand their emulators.
        self.variables = {
            name: value
            for name, value in os.environ.items()
            if name != "CI" and not name.startswith(("ROWJIT_", "STAND_IN_"))
        }
        self.variables["TEST_THOROUGH"] = "1"
        self.no_gpu = ""
        self.simulated = False

    def runner(self, step: str) -> Runner:
        return Runner(min(self.end, time.monotonic() + LIMITS[step] * self.options.time_factor))

    def job(self, *command: str | Path, libraries: str = "") -> Job:
        """`libraries` names a folder of those carried. Programs of this machine must not get it."""
        folders = [libraries, "simulated/stand_in" if self.options.stand_in else ""]
        path = [str(self.folder / name) for name in folders if name]
        path += filter(None, [self.variables.get("LD_LIBRARY_PATH")])
        variables = self.variables | {"LD_LIBRARY_PATH": ":".join(path)}
        return Job([str(word) for word in command], variables)

    def ours(self, program: str, *arguments: str | Path) -> Job:
        return self.job(self.folder / program, *arguments, libraries="lib")

    def benchmark(self, programs: Path, libraries: str, *arguments: str) -> Job:
        """The runner gives the carried libraries only to the programs in that folder."""
        words = [str(programs), f"--libraries={self.folder / libraries}", *arguments]
        job = self.job(sys.executable, "-B", "-m", "runner", *words)
        job.environment["PYTHONPATH"] = str(KIT)
        return job

    def unpack(self) -> bool:
        jobs = [
            self.job(sys.executable, "-m", "tarfile", "--extract", KIT / name, self.folder)
            for name in self.manifest["archives"]
        ]
        self.runner("unpack").run_side_by_side(jobs)
        self.report.add_jobs("unpack", jobs, quiet=True)
        return all(job.status == Status.PASSED for job in jobs)

    def look(self) -> None:
        runner = self.runner("look")
        probe = runner.run(self.job(sys.executable, KIT / "probe.py"))
        if probe.status != Status.PASSED:
            self.report.add_jobs("find a GPU", [probe])
            self.no_gpu = "the search for a GPU failed"
        else:
            driver = json.loads(probe.output.splitlines()[-1])
            self.no_gpu, self.simulated = driver.get("missing", ""), driver.get("simulated", False)
        if self.no_gpu:
            self.report.heading.append(f"GPU: NONE; {self.no_gpu}")
        else:
            kind = "SIMULATED by the stand-in driver" if self.simulated else "real hardware"
            self.report.heading += [f"GPU: {kind}", f"NVRTC: {self.choose_nvrtc(driver['major'])}"]
        self.report.add_jobs("rowjit info", [runner.run(self.ours("rowjit", "info"))])

    def choose_nvrtc(self, driver_major: int) -> str:
        carried = self.manifest["nvrtc_major"]
        if carried is not None and carried <= driver_major:
            self.variables["CUDA_HOME"] = str(self.folder / "cuda")
            return f"the kit's, of CUDA {carried}"
        # Where rowjit looks for the one that PyTorch brings.
        self.variables.setdefault("VIRTUAL_ENV", sys.prefix)
        return f"this machine's, as the kit has none for a driver of CUDA {driver_major}"

    def time_gpu(self) -> None:
        results = self.folder / "gpu_time.json"
        if self.no_gpu:
            self.report.skip("GPU benchmark", self.no_gpu)
            return self.report.skip("PyTorch", self.no_gpu)
        names = ["1600x100", "sparse_adam 70681"] if self.simulated else TIMED_ON_GPU
        words = [f"--filter={name}" for name in names]
        job = self.benchmark(self.folder, "lib", f"--json={results}", *words)
        self.add_benchmark("GPU benchmark", self.runner("gpu").run(job))
        if importlib.util.find_spec("torch") is None:
            self.report.skip("PyTorch", f"it is not installed for {sys.executable}")
        elif not results.exists() or results.stat().st_size == 0:
            self.report.skip("PyTorch", "the GPU benchmark left nothing to compare it with")
        else:
            job = self.job(sys.executable, KIT / "torch_times.py", results)
            self.add_benchmark("PyTorch", self.runner("torch").run(job))

    def time_cpu(self) -> None:
        program = self.folder / "cpu/rowjit_bench"
        if not program.exists():
            return self.report.skip("CPU benchmark", "the kit does not carry it")
        words = ["--filter=table/", "--filter=costs/", "--filter=keys/targets/"]
        if self.simulated:
            words = ["--quick", "--filter=1600x100"]
        job = self.benchmark(program.parent, "cpu", *words)
        self.add_benchmark("CPU benchmark", self.runner("cpu").run(job), on_gpu=False)

    def add_benchmark(self, name: str, job: Job, on_gpu: bool = True) -> None:
        """A missed target is a figure, not a failure."""
        met, missed = (len(re.findall(rf" {word}(  |$)", job.output, re.M)) for word in VERDICTS)
        remark = f"targets: {met} met, {missed} missed" if met + missed else ""
        self.report.add_jobs(name, [job], "simulated" if on_gpu and self.simulated else remark)

    def test_jobs(self, section: str) -> list[Job]:
        """A process for each test, so that a fault of the GPU costs only that one."""
        # The tests need some driver. The second has no stand-in beside it to take a GPU's place.
        program = "simulated/rowjit_tests" if self.no_gpu else "rowjit_tests"
        selections = [(name, ["-c", section]) for name in self.manifest["tests"]]
        if section == "cuda":
            selections += [(name, []) for name in self.manifest["cuda_tests"]]
        if self.simulated:
            selections = [pair for pair in selections if pair[0] in self.manifest["sample"]]
        return [
            self.ours(program, re.sub(r'([\\,\[\]*~"])', r"\\\1", name), "-d", "yes", *words)
            for name, words in selections
        ]

    def add_tests(self, name: str, section: str, jobs: list[Job]) -> None:
        for job in jobs:
            if "No test cases matched" in job.output:
                job.status, job.reason = Status.FAILED, "there is no such test"
        # A test without that section passes too, and shows nothing about the back end.
        timed = re.compile(rf"^[\d.]+ s: {section}$", re.M)
        idle = [job for job in jobs if job.status == Status.PASSED and not timed.search(job.output)]
        jobs = [job for job in jobs if job not in idle]
        if not jobs:
            return self.report.add(name, Status.FAILED, f"no test ran on {section}", idle[:1])
        remarks = ["only a sample"] if self.simulated else []
        remarks += ["simulated"] if self.simulated and section == "cuda" else []
        skips = {line for job in jobs for line in re.findall(r"Skipping .*", job.output)}
        self.report.add_jobs(name, jobs, "; ".join(remarks + sorted(skips)), quiet=True)

    def sanitizer_jobs(self, sanitizer: str, tool: str) -> list[Job]:
        # rowjit checks each driver call itself, and expects some of them to fail.
        options = ["--tool", tool, "--error-exitcode", "9", "--report-api-errors", "no"]
        selftest = [str(self.folder / "rowjit"), "selftest", "--quick", "--device=cuda", "--op"]
        return [
            self.job(sanitizer, *options, *selftest, op, libraries="lib") for op in SANITIZED_OPS
        ]

    def add_sanitizer(self, name: str, jobs: list[Job]) -> None:
        if all("Device not supported" in job.output for job in jobs):
            self.report.add(name, Status.SKIPPED, "it does not support this device", jobs[:1])
        else:
            self.report.add_jobs(name, jobs)

    def check(self) -> None:
        quick = ["--quick"] if self.simulated else []
        selftests = [self.ours("rowjit", "selftest", *quick)]
        if not self.no_gpu:
            # Without --device, a GPU that cannot be used is only left out.
            words = ["selftest", "--quick", "--device=cuda", f"--op={SANITIZED_OPS[0]}"]
            selftests.append(self.ours("rowjit", *words))
        sanitizer = find_sanitizer()
        no_sanitizer = self.no_gpu or ("it needs a real GPU" if self.simulated else "")
        sanitized = {}
        if sanitizer and not no_sanitizer:
            sanitized = {tool: self.sanitizer_jobs(sanitizer, tool) for tool in SANITIZER_TOOLS}
        on_gpu = [] if self.no_gpu else self.test_jobs("cuda")
        on_avx512 = self.test_jobs("avx512") if has_avx512() else []

        sanitizing = [job for jobs in sanitized.values() for job in jobs]
        # In turns, so that neither can take all the time from the other.
        tests = [job for pair in zip_longest(on_gpu, on_avx512) for job in pair if job]
        Runner(self.end).run_side_by_side(selftests + sanitizing + tests)

        self.report.add_jobs("selftest", selftests, "the GPU is simulated" if quick else "")
        if on_gpu:
            self.add_tests("tests on the GPU", "cuda", on_gpu)
        else:
            self.report.skip("tests on the GPU", self.no_gpu)
        if on_avx512:
            self.add_tests("tests on native AVX-512", "avx512", on_avx512)
        else:
            self.report.skip("tests on native AVX-512", "this CPU lacks it")
        for tool, jobs in sanitized.items():
            self.add_sanitizer(f"compute-sanitizer {tool}", jobs)
        if not sanitized:
            self.report.skip("compute-sanitizer", no_sanitizer or "it is not installed")

    def everything(self) -> None:
        self.report.heading.append(f"rowjit {self.manifest['revision']}")
        if self.unpack():
            self.look()
            # Nothing runs beside these two.
            self.time_gpu()
            self.time_cpu()
            self.check()


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--report", type=Path, default=Path("rowjit-report.txt"), metavar="FILE")
    parser.add_argument("--stand-in", action="store_true", help="rehearse on a simulated GPU")
    parser.add_argument(
        "--time-factor", type=float, default=1, metavar="X", help="multiplies every time limit"
    )
    options = parser.parse_args()
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    start = time.monotonic()
    report = Report(options.report)
    try:
        report.write("UNFINISHED")
    except OSError as error:
        parser.error(f"cannot write {options.report}: {error.strerror}")
    with tempfile.TemporaryDirectory(prefix="rowjit-kit-") as folder:
        Run(options, Path(folder), report).everything()

    failed = report.count(Status.FAILED, Status.TIMED_OUT)
    passed, skipped = report.count(Status.PASSED), report.count(Status.SKIPPED)
    verdict = (
        f"{'FAILED' if failed else 'passed'} in {time.monotonic() - start:.0f} s; "
        f"steps: {passed} passed, {failed} failed, {skipped} skipped"
    )
    report.write(verdict)
    print("", *report.heading, f"result: {verdict}", f"report: {options.report}", sep="\n")
    return 1 if failed else 0


if __name__ == "__main__":
    sys.exit(main())
