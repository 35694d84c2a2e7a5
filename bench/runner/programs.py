"""Runs the programs that measure.

Each writes a line of JSON about itself, reads a JSON array of requests from its standard input, and
writes a line of JSON for each, in order. bench/serve.hpp says what an answer holds.
"""

import json
import os
import subprocess
import sys
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from .job import FBGEMM, GPU_TIME, PEERS

ROOT = Path(__file__).parents[2]
PEERS_LIBRARY = "bench/librowjit_peers.so"
PYTHONS = {PEERS: sys.executable, FBGEMM: str(ROOT / "build/fbgemm-venv/bin/python")}
"""Of the programs that are modules."""
REUSE_MEMORY = f"glibc.malloc.mmap_max=0:glibc.malloc.trim_threshold={1 << 34}"


@dataclass(frozen=True)
class Programs:
    folder: Path
    """Where they were built."""
    stand_in: bool = False
    libraries: str = ""
    """A folder of shared libraries for them, which the hardware kit carries."""

    def has(self, program: str) -> bool:
        return (self.folder / (PEERS_LIBRARY if program in PYTHONS else program)).exists()

    def environment(self, program: str, threads: int, allocating: bool) -> dict[str, str]:
        variables = dict(os.environ)
        folders = [self.libraries, variables.get("LD_LIBRARY_PATH")]
        if program == GPU_TIME and self.stand_in:
            folders.insert(0, str(self.folder / "stand_in"))
        if any(folders):
            variables["LD_LIBRARY_PATH"] = ":".join(filter(None, folders))
        if program in PYTHONS:
            variables |= {
                "PEERS_LIBRARY": str(self.folder / PEERS_LIBRARY),
                "ROWJIT_NUM_THREADS": str(threads),
                "PYTHONPATH": f"{self.folder / 'python'}:{ROOT / 'bench'}:{ROOT / 'tests/docs'}",
                "PYTHONDONTWRITEBYTECODE": "",
                "PYTHONPYCACHEPREFIX": str(self.folder / "pycache"),
                "TORCHINDUCTOR_CACHE_DIR": str(self.folder / "inductor"),
            }
            variables.pop("GLIBC_TUNABLES", None)
            if not allocating:
                # Freed memory is reused, so a peer that has no `out` pays for no page fault either.
                variables["GLIBC_TUNABLES"] = REUSE_MEMORY
        return variables

    def ask(
        self,
        program: str,
        requests: Sequence[dict[str, Any]],
        threads: int = 1,
        allocating: bool = False,
    ) -> Iterator[dict[str, Any]]:
        """What it says of itself, then its answers.

        Python's rowjit reads `threads` only once. With `allocating`, glibc has its defaults.
        """
        command = (
            [PYTHONS[program], "-m", program]
            if program in PYTHONS
            else [f"{self.folder}/{program}"]
        )
        with subprocess.Popen(
            command,
            env=self.environment(program, threads, allocating),
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
        ) as process:
            assert process.stdin
            assert process.stdout
            if about := process.stdout.readline():
                with process.stdin:
                    json.dump(requests, process.stdin)
                yield json.loads(about)
                yield from map(json.loads, process.stdout)
        if (code := process.returncode) != 0:
            ending = f"exit status {code}" if code > 0 else f"signal {-code}"
            raise ChildProcessError(f"{program} ended with {ending}")

    def about(self, program: str) -> dict[str, Any]:
        [about] = self.ask(program, [])
        return about
