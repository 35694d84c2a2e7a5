"""Runs the benchmark's programs in turn, and joins their results. `./dev bench` calls this."""

import argparse
import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

PEERS = "bench/librowjit_peers.so"
CPU, GPU_CODE, GPU_TIME = "rowjit_bench", "rowjit_gpu_code", "rowjit_gpu_time"

DESCRIPTION = """\
peers/     times the main cases beside oneDNN, PyTorch eager and compiled, ONNX Runtime, pandas,
           Abseil and a copy. 'ratio' is the fastest one's time over rowjit's. --quick leaves out
           torch.compile. all-threads/ has the same on every CPU, and python/ small calls.
sweep/     does so for row lengths from 1 to 262,144: in cache, from memory, and one row alone.
cold/      times softmaxes of random shapes beside PyTorch and ONNX Runtime, compiles included.
table/, neighbours/, two-threads/, costs/
           time rowjit beside oneDNN and memcpy, on the same buffers. 'class' is rowjit
           without exact kernels; 'ratio' is oneDNN's time over rowjit's.
keys/targets/, keys/updates/
           time the ops on keys beside Abseil's flat_hash_map and a sort. 'ratio' is the
           faster one's time over rowjit's.
keys/large-table/, keys/patterns/, keys/scaling/, keys/two-threads/
           give the 'time' of a call over that of a baseline: a table of 300,000 rows, uniform
           keys, a tenth of the keys, or one thread. --quick stops at a million keys.
family/    gives the 'time' of each fused, masked, loss and top-k op over that of oneDNN or of a
           simpler call of rowjit's. --quick has fewer rows.
gpu-code/  shows what decides a GPU's speed, for each op and size class. It needs no GPU.
gpu-time/  times rowjit beside a copy on the first GPU, if there is one.

It fails if a result is wrong, or if a GPU kernel lacks 128-bit accesses or spills. The known
spills of losses and group norms are only shown.
"""


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        "./dev bench", description=DESCRIPTION, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("build", type=Path, help=argparse.SUPPRESS)
    for name, metavar, text in [
        ("--filter", "SUBSTRING", "run what has any of these in its name"),
        (
            "--case",
            "CASE",
            "time 'op rows cols [inner] [f32|f16|bf16]\n"
            "[masked|underflowing|sorted|descending|equal] [unaligned] [half-weights]'",
        ),
    ]:
        parser.add_argument(
            name, action="extend", nargs="+", default=[], metavar=metavar, help=text
        )
    parser.add_argument("python", help=argparse.SUPPRESS)
    parser.add_argument("--charts", metavar="FOLDER", help="draw peers/ and sweep/ here")
    parser.add_argument("--threads", default="1", help="the CPU's threads for --case")
    parser.add_argument("--json", type=Path, metavar="FILE", help="write the results here")
    parser.add_argument("--quick", action="store_true", help="fewer rounds, and few size classes")
    parser.add_argument("--list", action="store_true", help="print the names, and run nothing")
    parser.add_argument(
        "--stand-in", action="store_true", help="check gpu-time/ on the tests' simulated GPU"
    )
    return parser.parse_args()


def select(program: str, options: argparse.Namespace) -> list[str] | None:
    """The program's command, or None if nothing is asked of it."""
    command = [str(options.build / program)]
    if program == PEERS:
        command = [options.python, "-m", "peers"]
        command += [f"--charts={options.charts}"] if options.charts else []
    command += ["--quick"] if options.quick else []
    if not options.filter and not options.case:
        return command
    # All that a filter can choose from, which may be more than what runs without one.
    listing = [*command, "--list", "--filter", ""]
    names = []
    if options.filter:
        names = subprocess.check_output(listing, env=environment(program, options)).splitlines()
    words = [f"--filter={x}" for x in options.filter if any(x.encode() in name for name in names)]
    if program in (CPU, GPU_TIME):
        words += [f"--case={text}" for text in options.case]
    if not words:
        return None
    return command + words + ([f"--threads={options.threads}"] if program == CPU else [])


def environment(program: str, options: argparse.Namespace) -> dict[str, str]:
    variables = dict(os.environ)
    if program == GPU_TIME and options.stand_in:
        folders = [str(options.build / "stand_in"), variables.get("LD_LIBRARY_PATH")]
        variables["LD_LIBRARY_PATH"] = ":".join(filter(None, folders))
    if program == PEERS:
        variables |= {
            "PEERS_LIBRARY": str(options.build / PEERS),
            "PYTHONPATH": f"{options.build / 'python'}:{Path(__file__).parents[1] / 'bench'}",
            "PYTHONDONTWRITEBYTECODE": "",
            "PYTHONPYCACHEPREFIX": str(options.build / "pycache"),
            "TORCHINDUCTOR_CACHE_DIR": str(options.build / "inductor"),
            # Or page faults would make a peer that allocates its results several times slower.
            "GLIBC_TUNABLES": f"glibc.malloc.mmap_max=0:glibc.malloc.trim_threshold={1 << 34}",
        }
    return variables


def main() -> int:
    options = parse_options()
    programs = [
        name for name in (PEERS, CPU, GPU_CODE, GPU_TIME) if (options.build / name).exists()
    ]
    commands = {name: select(name, options) for name in programs}
    chosen = {name: command for name, command in commands.items() if command}
    taken = {word for command in chosen.values() for word in command}
    if unmatched := [repr(x) for x in options.filter if f"--filter={x}" not in taken]:
        raise SystemExit(
            f"bench: nothing that was built matches {', '.join(unmatched)}; see --list"
        )
    if not chosen:
        raise SystemExit("bench: nothing that was built matches; see --list")
    if options.list:
        return max(
            subprocess.call([*command, "--list"], env=environment(name, options)) != 0
            for name, command in chosen.items()
        )

    failed = False
    results: dict[str, object] = {}
    # Opened first, so that a bad path does not cost a whole run.
    with open(options.json or options.build / "bench.json", "w") as output:
        for name, command in chosen.items():
            if results:
                print(flush=True)
            with tempfile.NamedTemporaryFile("r") as part:
                status = subprocess.call(
                    [*command, f"--json={part.name}"], env=environment(name, options)
                )
                failed |= status != 0
                results |= json.loads(part.read() or "{}")
        print(json.dumps(results, indent=1), file=output)
    return int(failed)


if __name__ == "__main__":
    try:
        sys.exit(main())
    except OSError as error:
        sys.exit(f"bench: {error}")
