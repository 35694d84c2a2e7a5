#!/usr/bin/env python3
"""Tests and times rowjit on this machine's GPU and CPU, and writes one report.

It takes under eight minutes, needs no network, and exits with 1 if a step fails or runs out of
time. It uses compute-sanitizer, pytest, PyTorch, CuPy and JAX where they are installed.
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
from collections import Counter
from itertools import chain, zip_longest
from pathlib import Path

from jobs import Job, Report, Runner, Status

KIT = Path(__file__).resolve().parent

# In seconds. The remaining tests have what the steps before them leave of the total.
TOTAL = 465
LIMITS = {"unpack": 30, "look": 15, "first": 100, "torch": 110, "gpu": 70, "cpu": 130}

# A sample, as the references in f64 of the whole section would take up the limit.
TIMED_ON_GPU = ["vocabularies/", "x1024 bf16", "x4096 bf16", "keys/unique", "70681x32", "store"]
REHEARSED_ON_GPU = ["softmax 1600x100", "x50257 bf16 reduction=sum", "sparse_adam 70681"]

# Steps of pytest in tests/python/: the library that each needs, and its file.
FIRST_TESTS = {
    "rowjit.torch on a GPU": ("torch", "torch/test_torch_cuda.py"),
    "CuPy": ("cupy", "gpu/test_cupy.py"),
    "JAX": ("jax", "gpu/test_jax.py"),
    "other arrays on the GPU": ("numpy", "gpu/test_dlpack.py"),
}
OTHER_TORCH_TESTS = "rowjit.torch: the rest"
# Each has its own CUDA context and tensors, so more would fill a small GPU.
MOST_SHARDS = 6

SANITIZER_TOOLS = ["memcheck", "racecheck", "initcheck", "synccheck"]
# Between them, the quick shapes of these reach every strategy and both kernels of a backward,
# and the sort and the tree of sums of the ops on keys.
SANITIZED_OPS = ["layer_norm_backward", "softmax", "sparse_adam"]
FIRST_OPS = [*SANITIZED_OPS, "cross_entropy", "top_k"]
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
        # So each kernel is compiled once.
        self.variables["TEST_GPU_STORE"] = str(folder / "test_store")
        self.no_gpu = ""
        self.simulated = False
        self.cuda_home = ""

    def runner(self, step: str) -> Runner:
        return Runner(min(self.end, time.monotonic() + LIMITS[step] * self.options.time_factor))

    def job(self, *command: str | Path, libraries: str = "") -> Job:
        """`libraries` names a folder of those carried. Programs of this machine must not get it."""
        folders = [libraries, "simulated/stand_in" if self.options.stand_in else ""]
        path = [str(self.folder / name) for name in folders if name]
        path += filter(None, [self.variables.get("LD_LIBRARY_PATH")])
        variables = self.variables | {"LD_LIBRARY_PATH": ":".join(path)}
        if self.cuda_home:
            variables["CUDA_HOME"] = self.cuda_home
        return Job([str(word) for word in command], variables)

    def python(self, library: str, *arguments: str | Path) -> Job:
        """With the package, which finds this machine's NVRTC as it would for a user."""
        # PyTorch cannot use the stand-in.
        on_stand_in = self.options.stand_in and library != "torch"
        variables = (self.job().environment if on_stand_in else self.variables) | {
            "PYTHONPATH": f"{self.folder / 'python'}:{KIT}",
            "PYTHONUNBUFFERED": "1",
            "ROWJIT_CACHE_DIR": str(self.folder / "store"),
            "TORCHINDUCTOR_CACHE_DIR": str(self.folder / "inductor"),
            "TORCHINDUCTOR_COMPILE_THREADS": "1",  # The processes already fill the cores.
            "XLA_PYTHON_CLIENT_PREALLOCATE": "false",
            "TEST_THOROUGH": "0",  # That would only add pretrained models.
            "HF_HUB_OFFLINE": "1",
        }
        if self.has_look_alike(library):
            tests = self.folder / "tests/python/gpu"
            variables["PYTHONPATH"] += f":{tests}/look_alikes:{tests}"
        return Job([sys.executable, *map(str, arguments)], variables)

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
            self.cuda_home = str(self.folder / "cuda")
            return f"the kit's, of CUDA {carried}"
        # Where rowjit looks for the one that PyTorch brings.
        self.variables.setdefault("VIRTUAL_ENV", sys.prefix)
        return f"this machine's, as the kit has none for a driver of CUDA {driver_major}"

    def has_look_alike(self, library: str) -> bool:
        """These libraries cannot use the stand-in, so a rehearsal has the tests' imitations."""
        return self.simulated and library in ("cupy", "jax")

    def why_not(self, *libraries: str) -> str:
        """The package cannot run on the GPU with these. Empty if it can."""
        if self.no_gpu:
            return self.no_gpu
        if (version := self.manifest["python"]) != "{}.{}".format(*sys.version_info):
            return f"the kit's package is for Python {version}"
        needed = [x for x in ("numpy", *libraries) if not self.has_look_alike(x)]
        missing = [name for name in needed if importlib.util.find_spec(name) is None]
        return f"{missing[0]} is not installed for {sys.executable}" if missing else ""

    def shards(self, most: int = MOST_SHARDS) -> list[str]:
        count = 1 if self.simulated else min(max(len(os.sched_getaffinity(0)) // 2, 1), most)
        return [f"{index}/{count}" for index in range(count)]

    def pytest_jobs(self, library: str, files: list[str], shards: list[str]) -> list[Job]:
        """There are none if they cannot run. A rehearsal gives PyTorch the tests on the CPU."""
        if self.why_not("pytest", library):
            return []
        marker = "not cuda" if self.simulated and library == "torch" else "cuda"
        words = ["-m", "pytest", "-q", "-ra", "--tb=short", "-p", "no:cacheprovider", "-p", "shard"]
        words += ["-m", marker, *(str(self.folder / "tests/python" / name) for name in files)]
        words += ["-k", "not traced"] if self.has_look_alike(library) else []
        return [self.python(library, *words, f"--shard={shard}") for shard in shards]

    def add_pytest(self, name: str, library: str, jobs: list[Job]) -> None:
        if not jobs:
            return self.report.skip(name, self.why_not("pytest", library))
        counts: Counter[str] = Counter()
        for job in jobs:
            last_line = job.output.rstrip().rpartition("\n")[2]
            for count, outcome in re.findall(r"(\d+) (passed|failed|skipped|error)", last_line):
                counts[outcome] += int(count)
            if job.reason == "exit status 5":  # It found no test to run.
                job.status, job.reason = Status.PASSED, ""
        remark = ", ".join(f"{count} {outcome}" for outcome, count in counts.items())
        if self.simulated:
            remark += "; on the CPU" if library == "torch" else "; simulated"
            remark += ", with a look-alike" if self.has_look_alike(library) else ""
        if counts["passed"] == 0 and all(job.status == Status.PASSED for job in jobs):
            return self.report.add(name, Status.SKIPPED, "none of its tests can run here", jobs[:1])
        self.report.add_jobs(name, jobs, f"tests: {remark}" if counts else "")

    def torch_times(self, *words: str) -> Job:
        rehearse = ["--rehearse"] if self.simulated else []
        return self.python("torch", KIT / "torch_times.py", *rehearse, *words)

    def check_first(self) -> None:
        """Whether anything works at all. Meanwhile the calls that are timed next get compiled."""
        # Without --device, a GPU that cannot be used is only left out.
        words = ["selftest", "--quick", "--device=cuda"]
        ops = SANITIZED_OPS[:1] if self.simulated else FIRST_OPS
        selftests = [] if self.no_gpu else [self.ours("rowjit", *words, f"--op={x}") for x in ops]
        tests = {
            name: self.pytest_jobs(library, [file], self.shards(3 if library == "torch" else 1))
            for name, (library, file) in FIRST_TESTS.items()
        }
        shards = [] if self.why_not("torch") else self.shards()
        compiles = [self.torch_times(f"--compile={shard}") for shard in shards]
        # What these leave undone or get wrong, the next step shows.
        self.runner("first").run_side_by_side([*selftests, *chain(*tests.values()), *compiles])
        if selftests:
            remark = "simulated" if self.simulated else ""
            self.report.add_jobs("first results on the GPU", selftests, remark, quiet=True)
        else:
            self.report.skip("first results on the GPU", self.no_gpu)
        for name, jobs in tests.items():
            self.add_pytest(name, FIRST_TESTS[name][0], jobs)

    def time_torch(self) -> None:
        if reason := self.why_not("torch"):
            return self.report.skip("times beside PyTorch", reason)
        self.add_benchmark("times beside PyTorch", self.runner("torch").run(self.torch_times()))

    def time_gpu(self) -> None:
        if self.no_gpu:
            return self.report.skip("GPU benchmark", self.no_gpu)
        names = REHEARSED_ON_GPU if self.simulated else TIMED_ON_GPU
        job = self.benchmark(self.folder, "lib", *(f"--filter={name}" for name in names))
        self.add_benchmark("GPU benchmark", self.runner("gpu").run(job))

    def time_cpu(self) -> None:
        program = self.folder / "cpu/rowjit_bench"
        if not program.exists():
            return self.report.skip("CPU benchmark", "the kit does not carry it")
        if self.end - time.monotonic() < LIMITS["cpu"] * self.options.time_factor:
            return self.report.skip("CPU benchmark", "the other steps left too little time")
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

    def check_the_rest(self) -> None:
        quick = ["--quick"] if self.simulated else []
        ops = SANITIZED_OPS[1:] if self.simulated else self.manifest["ops"]
        selftests = [self.ours("rowjit", "selftest", *quick, f"--op={op}") for op in ops]
        files = [x for x in self.manifest["torch_tests"] if "test_torch_cuda" not in x]
        files = ["torch/test_torch_modules.py"] if self.simulated else files
        of_torch = self.pytest_jobs("torch", files, self.shards())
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
        Runner(self.end).run_side_by_side(of_torch + selftests + sanitizing + tests)

        self.add_pytest(OTHER_TORCH_TESTS, "torch", of_torch)
        remark = "only a sample; the GPU is simulated" if self.simulated else ""
        self.report.add_jobs("selftest", selftests, remark, quiet=True)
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
            # The most telling first. Nothing runs beside a step that times.
            self.check_first()
            self.time_torch()
            self.time_gpu()
            self.check_the_rest()
            self.time_cpu()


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
