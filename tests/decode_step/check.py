"""Shows that the steps of examples/decode_step.cpp run on its pool, and take nothing of their own.

Usage: check.py EXAMPLE SHIM
"""

import os
import subprocess
import sys
from pathlib import Path

SKIP = 77


def run(steps):
    """Gives the line of results, and the counts."""
    example, shim = sys.argv[1:]
    output = subprocess.check_output(
        [example, str(steps)], env=os.environ | {"LD_PRELOAD": shim}, text=True
    )
    print(output)
    results, *lines = output.splitlines()
    return results, {name: int(count) for name, count in (line.split(": ") for line in lines)}


if " avx2" not in Path("/proc/cpuinfo").read_text():
    print("Without AVX2 the interpreter runs, and it allocates.")
    sys.exit(SKIP)

_, prepared = run(0)
results, stepped = run(64)
assert results == "normed 2.000, attention 0.0156, token 6300"
assert stepped["allocations"] == prepared["allocations"] > 0
assert stepped["threads"] == 3, "only the pool's own"
assert stepped["tasks on the pool's workers"] >= prepared["tasks on the pool's workers"] + 64
