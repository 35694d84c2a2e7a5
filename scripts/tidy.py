"""Runs clang-tidy on C++ files, those of a folder as one unit. `./dev lint` calls this.

Four fifths of the time for one file go into the standard library's headers, which a unit has once.
The files of a unit that fails are checked again one by one, and that decides. So a clash between
their private names costs time, and is no error.
"""

import argparse
import json
import shlex
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from units import form_units

CONFIG = Path(__file__).parents[1] / ".clang-tidy"
GCC_ONLY = {"-fno-gnu-unique"}
# A macro makes readability-duplicate-include forget what the file before has included.
SEPARATOR = "\n#undef NEXT_FILE\n"


def read_flags(build: Path) -> dict[Path, tuple[str, ...]]:
    flags = {}
    for entry in json.loads((build / "compile_commands.json").read_text()):
        words = shlex.split(entry["command"])
        flags[Path(entry["file"]).resolve()] = tuple(
            word for word in words[1 : words.index("-o")] if word not in GCC_ONLY
        )
    return flags


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tool", default="clang-tidy")
    parser.add_argument("--jobs", type=int, default=1)
    parser.add_argument("build", type=Path, help="the folder of compile_commands.json")
    parser.add_argument("files", type=Path, nargs="*")
    options = parser.parse_args()
    flags = read_flags(options.build)
    files = [file.resolve() for file in options.files]
    if unknown := [str(file) for file in files if file not in flags]:
        sys.exit(f"tidy: no target builds {', '.join(unknown)}")

    def findings(source: Path, parts: list[Path]) -> str:
        command = [options.tool, f"--config-file={CONFIG}", "--quiet", str(source)]
        command += ["--extra-arg=-fno-caret-diagnostics", "--"]
        for words in dict.fromkeys(flags[part] for part in parts):
            command += words
        command += [f"-iquote{parts[0].parent}", "-Wno-error"]
        result = subprocess.run(command, capture_output=True, text=True)
        if result.returncode == 0:
            return ""
        return result.stdout + result.stderr or f"{source}: exit status {result.returncode}\n"

    def check(number: int, unit: list[Path]) -> bool:
        together = ""
        if len(unit) > 1:
            # Joined, not included, since some checks look only at the main file.
            joined = options.build / f"unit_{number}{unit[0].suffix}"
            joined.write_text(SEPARATOR.join(file.read_text() for file in unit))
            together = findings(joined, unit)
            if not together:
                return True
        alone = "".join(findings(file, [file]) for file in unit)
        if together and not alone:
            cause = together.splitlines()[0]
            print(f"tidy: {unit[0].parent} passes only file by file, which is slow: {cause}")
        print(alone, end="", flush=True)
        return not alone

    units = sorted(form_units(files), key=len, reverse=True)
    with ThreadPoolExecutor(options.jobs) as pool:
        return int(not all(list(pool.map(check, range(len(units)), units))))


if __name__ == "__main__":
    sys.exit(main())
