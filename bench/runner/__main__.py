import argparse
import json
import sys
from collections.abc import Iterable, Iterator
from itertools import groupby
from pathlib import Path
from typing import Any

from . import cases, gpu_code, models, page, report, search, steps
from .job import CPU, GPU_CODE, GPU_TIME, PEERS, Case, Job
from .programs import Programs
from .result import Result

DESCRIPTION = """\
From Python, beside oneDNN, PyTorch eager and compiled, ONNX Runtime, NumPy, faiss and pandas, and
for keys beside the hash maps of Abseil and Boost, a direct table and a plain loop:
  peers/     the main table: 100 calls of real models. --quick leaves out torch.compile.
             peers-on-two/ has it on two threads.
  sweep/     row lengths from 1 to 262,144: in cache, from memory, and one row alone.
  cold/      softmaxes of random shapes, compiles included. warm/ leaves those out.
  python/    a call on one row of 8, which counts as one element.
From Python, beside the same call with its tensors elsewhere in their pages:
  placement/ where PyTorch and NumPy put large tensors.
From Python, beside PyTorch eager and compiled:
  cookbook/  the recipes of docs/cookbook.md in f32 and bf16, alone and with their backward.
From Python, beside those recipes as the baseline:
  fuse/      the same formulas in PyTorch, under `fuse`. 'ms' is what its first call takes more.
A whole training step of an EmbeddingBag, with `patch` and by the fused route:
  steps/     beside PyTorch's own.
  fbgemm/    beside fbgemm-gpu-cpu's fused tables, whose environment takes 6 GB under build/.
Pretrained models, which are downloaded:
  sample/    the op, beside rowjit's softmax, llama.cpp's samplers and Hugging Face's processors.
  jobs/      whole jobs with `patch`, without it and under torch.compile: time, peak memory and
             the seconds to the first result. A 'gain' is the unpatched time over that one's.
From C++, beside oneDNN, or for keys beside the same peers in C++ and a sort:
  table/, neighbours/, two-threads/, keys/targets/, keys/updates/
  usual/     the cases that each op brings with its tests.
From C++, beside a simpler call of rowjit's, the baseline:
  norms/, losses/, ranks/, masks/. --quick has fewer rows.
  keys/bags/, keys/large-table/, keys/patterns/, keys/scaling/, keys/two-threads/.
  --quick has fewer keys.
Apart from the kernels:
  costs/     compiles, small calls, and the cache under sizes that vary.
For a GPU:
  gpu-code/  what decides a GPU's speed; it needs no GPU. models/ has the row lengths of real
             models, classes/ each op and size class, and keys/ the ops on keys.
  gpu-time/  rowjit beside a copy on the first GPU, if there is one, in graphs and plain calls.

The columns:
  ns         rowjit's median time for an element. A peer's follows its name, with its error.
  / class    that over the time without exact kernels; and '/ copy' over that of a copy.
             From Python, the copy moves as many bytes as the op has to.
  ratio      the fastest peer's time over rowjit's.
  time       rowjit's time for a call over that on the baseline.
  ms, MB     a step's time and peak memory; and 'memory' that peak over the peer's.
  error      the largest against f64, relative to the right value or to the typical one.

It fails if a result is wrong, or if gpu-code/ misses a target of its legend.
"""


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        "./dev bench", description=DESCRIPTION, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("build", type=Path, help=argparse.SUPPRESS)
    parser.add_argument("--libraries", default="", help=argparse.SUPPRESS)
    for name, metavar, text in [
        ("--filter", "SUBSTRING", "run what has any of these in its name"),
        (
            "--case",
            "CASE",
            "time 'op rows cols [inner] [f32|f16|bf16]\n"
            "[masked|underflowing|sorted|descending|equal] [unaligned] [half-weights]',\n"
            "or any other case in the words of --list",
        ),
        (
            "--peers",
            "CASE",
            "time a case on rows as peers/ does, in the words of that or of --search,\n"
            "such as 'softmax 512x1000 bf16 transposed'",
        ),
        ("--code", "CASE", "show gpu-code/ for a case with the rows of one multiprocessor"),
    ]:
        parser.add_argument(
            name, action="extend", nargs="+", default=[], metavar=metavar, help=text
        )
    parser.add_argument(
        "--search",
        type=int,
        default=0,
        metavar="COUNT",
        help="time so many random cases, and show where rowjit is slowest\n"
        "beside PyTorch and beside its own neighbouring cases",
    )
    parser.add_argument("--seed", type=int, default=0, help="of --search")
    parser.add_argument(
        "--threads", type=int, default=1, help="the CPU's threads for --case, --peers and --search"
    )
    parser.add_argument(
        "--arch", type=int, choices=gpu_code.ARCHS, help="the only one for gpu-code/"
    )
    parser.add_argument("--quick", action="store_true", help="fewer rounds, and few size classes")
    parser.add_argument("--list", action="store_true", help="print the names, and run nothing")
    parser.add_argument("--runs", type=int, default=1, help="do it all so many times")
    parser.add_argument("--json", type=Path, metavar="FILE", help="write the results here")
    parser.add_argument("--charts", type=Path, metavar="FOLDER", help="draw peers/ and sweep/ here")
    parser.add_argument(
        "--record",
        metavar="CPU",
        help="keep the medians of the runs in bench/results/, under this name,\n"
        "and write the manual's tables again",
    )
    parser.add_argument(
        "--stand-in", action="store_true", help="check gpu-time/ on the tests' simulated GPU"
    )
    options = parser.parse_args()
    if not (1 <= options.threads <= 1024 and options.runs >= 1):
        parser.error("expected 1 to 1024 threads, and at least one run")
    if options.search < 0:
        parser.error("--search: expected a positive count")
    if options.record and (options.quick or options.arch):
        parser.error("--quick and --arch measure too little for --record")
    return options


def all_jobs(programs: Programs, quick: bool) -> Iterator[Job]:
    """Those of the programs that were built."""
    if programs.has(PEERS):
        yield from cases.from_python()
        yield from steps.jobs("fbgemm")
    if programs.has(CPU):
        yield from cases.on_cpu(programs.about(CPU)["usual"], quick)
    if programs.has(GPU_CODE):
        yield from gpu_code.jobs(programs.about(GPU_CODE)["ops"], quick)
    if programs.has(GPU_TIME):
        yield from cases.gpu_time(programs.about(GPU_TIME).get("simulated", False))


def select(listed: list[Job], programs: Programs, options: argparse.Namespace) -> list[Job]:
    if not (options.filter or options.case or options.peers or options.code or options.search):
        slow = ["sweep", "peers-on-two", "usual", "cookbook", "steps", "fbgemm"]
        slow += ["sample", "jobs", "fuse"]
        return [job for job in listed if not (options.quick and job.section in slow)]
    if unmatched := [x for x in options.filter if not any(x in job.label for job in listed)]:
        raise ValueError(f"nothing that was built matches {repr(unmatched)[1:-1]}; see --list")
    jobs = [job for job in listed if any(x in job.label for x in options.filter)]
    if programs.has(PEERS):
        jobs += [models.on_rows("case", text, text, options.threads) for text in options.peers]
        jobs += search.jobs(options.search, options.seed, options.threads)
    texts = [str(Case.parse(text)) for text in options.case]
    if programs.has(CPU):
        for text in texts:
            on_one = {"baseline": text} if options.threads > 1 else {}
            jobs.append(cases.beside_peers("case", text, None, threads=options.threads, **on_one))
    if texts and programs.has(GPU_TIME):
        simulated = programs.about(GPU_TIME).get("simulated", False)
        jobs += [cases.plain_on_gpu(text, simulated) for text in texts]
    if programs.has(GPU_CODE):
        jobs += [gpu_code.job("case", Case.parse(text), real=True) for text in options.code]
    return jobs


def run(
    jobs: list[Job], programs: Programs, quick: bool, about: dict[str, Any]
) -> Iterator[Result]:
    """Adds to `about` what each program says of itself."""

    def process_of(job: Job) -> tuple[str, int]:
        return job.program, job.request.get("threads", 1) if job.program == PEERS else 1

    def results_of(program: str, threads: int, jobs: Iterable[Job]) -> Iterator[Result]:
        kinds = groupby(jobs, lambda job: job.request.get("allocating", False))
        for index, (allocating, group) in enumerate(kinds):
            own = list(group)
            requests = [cases.request_of(job, quick) for job in own]
            answers = programs.ask(program, requests, threads, allocating)
            about[program] = next(answers)
            if index == 0:
                print(f"\n{about[program]['summary']}", flush=True)
            if program == GPU_CODE:
                print(gpu_code.LEGEND, end="", flush=True)
            yield from (Result(own[place], answer) for place, answer in enumerate(answers))

    for (program, threads), group in groupby(jobs, process_of):
        yield from report.show(results_of(program, threads, group))


def main() -> int:
    options = parse_options()
    programs = Programs(options.build.resolve(), options.stand_in, options.libraries)
    listed = list(all_jobs(programs, options.quick))
    jobs = select(listed, programs, options)
    if not jobs:
        raise ValueError("nothing that was built matches; see --list")
    if options.arch:
        jobs = [gpu_code.only_on(options.arch, job) for job in jobs]
    if options.list:
        print(*(job.label for job in jobs), sep="\n")
        return 0

    about: dict[str, Any] = {}
    # Opened first, so that a bad path does not cost a whole run.
    with open(options.json or options.build / "bench.json", "w") as output:
        results: list[Result] = []
        try:
            for _ in range(options.runs):
                for result in run(jobs, programs, options.quick, about):
                    results.append(result)  # One by one, so that a run cut short leaves its part.
        finally:
            records = [result.as_json() for result in results]
            print(json.dumps({"about": about, "results": records}, indent=1), file=output)
    if found := [result for result in results if result.job.section == search.SECTION]:
        print(*search.summary(found), sep="\n")
    if options.charts:
        from . import plot

        plot.draw(results, options.charts)
    if any(result.fails for result in results):
        return 1
    if options.record:
        page.record(options.record, listed, results)
    return 0


if __name__ == "__main__":
    try:
        sys.exit(main())
    except (OSError, ValueError) as error:
        sys.exit(f"bench: {error}")
