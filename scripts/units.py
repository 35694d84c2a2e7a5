"""Sorts C++ files into units that compile as one, and prints each on a line, joined by commas.

The files of a unit are of one folder and language, and none changes what another means: by a macro,
a `using`, an `operator new` or a private name.
"""

import re
import sys
from pathlib import Path

UNNAMED_NAMESPACE = re.compile(r"^namespace \{$(.*?)^\}  // namespace$", re.MULTILINE | re.DOTALL)
# clang-format indents all but definitions. The name is what a bracket, base or value follows.
DEFINITION = re.compile(
    r"^(?![A-Z_]+\(|static_assert|template <.*>$)"
    r"(?:template <.*?> )?[\w\[].*?\b(\w+)(?: final)?(?:[(\[{;]| [:={]).*",
    re.MULTILINE,
)
LEAKS = re.compile(r"^(#define|using namespace|void\* operator new)", re.MULTILINE)


def hides(one: str, other: str) -> bool:
    """Whether a using-declaration of one source would change what a name means in the other."""
    return any(
        match[0] not in other and re.search(rf"(?<!::)\b{match[1]}\b", other)
        for match in re.finditer(r"^using \w+::(\w+);$", one, re.MULTILINE)
    )


def private_names(file: Path) -> dict[str, str]:
    """What each means. Only an alias may be repeated, word for word."""
    text = file.read_text()
    names = {"main": str(file)} if "\nint main(" in text else {}
    for match in DEFINITION.finditer("".join(UNNAMED_NAMESPACE.findall(text))):
        names[match[1]] = match[0] if match[0].startswith("using ") else str(file)
    return names


def form_units(files: list[Path]) -> list[list[Path]]:
    names = {file: private_names(file) for file in files}
    texts = {file: file.read_text() for file in files}
    alone = {file for file in files if LEAKS.search(texts[file])}

    def agree(one: Path, other: Path) -> bool:
        if (one.parent, one.suffix) != (other.parent, other.suffix) or alone & {one, other}:
            return False
        if hides(texts[one], texts[other]) or hides(texts[other], texts[one]):
            return False
        return all(names[other].get(name, sense) == sense for name, sense in names[one].items())

    units: list[list[Path]] = []
    for file in names:
        unit = next((unit for unit in units if all(agree(file, other) for other in unit)), [])
        if not unit:
            units.append(unit)
        unit.append(file)
    return units


if __name__ == "__main__":
    for unit in form_units([Path(word) for word in sys.argv[1:]]):
        print(*unit, sep=",")
