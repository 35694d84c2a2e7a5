"""Checks that each C++ file compiles alone, as it must for users. `./dev lint` calls this.

CI builds and lints in units of many files, where one file can lean on the includes of another.
"""

import argparse
import json
import shlex
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path


def compiles(entry: dict[str, str]) -> bool:
    words = shlex.split(entry["command"])
    command = [*words[: words.index("-o")], "-fsyntax-only", entry["file"]]
    return subprocess.run(command, cwd=entry["directory"]).returncode == 0


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--jobs", type=int, default=1)
    parser.add_argument("build", type=Path, help="the folder of compile_commands.json")
    parser.add_argument("files", type=Path, nargs="*")
    options = parser.parse_args()
    commands = json.loads((options.build / "compile_commands.json").read_text())
    entries = {Path(entry["file"]).resolve(): entry for entry in commands}
    with ThreadPoolExecutor(options.jobs) as pool:
        results = list(pool.map(compiles, [entries[file.resolve()] for file in options.files]))
    return int(not all(results))


if __name__ == "__main__":
    sys.exit(main())
