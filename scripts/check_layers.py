"""Checks that no #include runs against the layers, and that the code of jit/ names no op.

Usage: check_layers.py [ROOT]
"""

import posixpath
import re
import sys
from collections.abc import Iterator
from pathlib import Path

# What each folder may include, apart from itself and the public headers.
MAY_INCLUDE: dict[str, set[str]] = {
    "include": set(),
    "base": set(),
    "ir": {"base"},
    "jit": {"base", "ir"},
    "cache": {"base"},
    "runtime": {"base", "ir", "jit", "cache"},
    "tools": {"base", "ir", "runtime"},
    "examples": set(),
    "python": {"base", "ir", "runtime"},
    "bench": {"base", "ir", "runtime"},
}

# The runtime implements these, so the layers below it get only the other public headers: the types.
RUNTIME_HEADERS = {
    "include/rowjit/rowjit.h",
    "include/rowjit/rowjit.hpp",
    "include/rowjit/ir.hpp",
    "include/rowjit/prepared.hpp",
    "include/rowjit/warm.hpp",
}

# The folders that may use each library, by the start of its headers' names.
LIBRARY_USERS = {
    "xbyak/": {"jit/cpu/x86", "runtime/cpu"},
    "xxhash.h": {"cache"},
    "CLI/": {"tools"},
    "nlohmann/": {"bench"},
    "Zydis/": {"tools"},
    "cuda.h": {"runtime", "bench"},
    "cudaTypedefs.h": {"runtime"},
    "nvrtc.h": {"runtime"},
    "cuda_runtime": set(),
}

# The benchmark times the tests' cases, and has their driver count what kernels move.
SHARED_WITH_BENCH = (
    "tests/support/cases/",
    "tests/support/stand_in/control.hpp",
    "tests/support/stand_in/profile.hpp",
)

STANDARD_HEADER = re.compile(r"[a-z_]+|std(def|int|bool)\.h")
INCLUDE = re.compile(r'\s*#\s*include\s*([<"])([^>"]+)[>"]')
LITERAL_OR_COMMENT = re.compile(r""""(?:\\.|[^"\\\n])*"|'\\?.'|//[^\n]*|/\*.*?\*/""", re.DOTALL)
# Such as std::unique_ptr.
STANDARD = re.compile(r"\bstd::(ranges::)?\w+")
SUFFIXES = {".cpp", ".hpp", ".c", ".h", ".cu", ".cuh", ".inc"}


def code_lines(path: Path) -> list[str]:
    """Without comments, which may well say on which op a constant was measured."""

    def blank(match: re.Match[str]) -> str:
        text = match.group()
        return "\n" * text.count("\n") if text.startswith("/") else text

    return LITERAL_OR_COMMENT.sub(blank, path.read_text(encoding="utf-8")).split("\n")


def resolve(root: Path, source: str, quote: str, name: str) -> str | None:
    """The header's path from the root, or None if it is not one of ours."""
    folders = [posixpath.dirname(source)] if quote == '"' else []
    for folder in [*folders, "", "include"]:
        header = posixpath.normpath(posixpath.join(folder, name))
        if (root / header).is_file():
            return header
    return None


def include_fault(source: str, name: str, header: str | None) -> str | None:
    layer = source.split("/")[0]
    if header is None:
        if layer == "include" and not STANDARD_HEADER.fullmatch(name):
            return f"a public header may include only public and standard headers, not {name}"
        for prefix, users in LIBRARY_USERS.items():
            if name.startswith(prefix) and not any(source.startswith(f"{u}/") for u in users):
                return f"{posixpath.dirname(source)}/ may not include {name}"
        return None
    allowed = header.split("/")[0] in {layer, "include", *MAY_INCLUDE[layer]}
    allowed |= layer == "bench" and header.startswith(SHARED_WITH_BENCH)
    if layer in {"base", "ir", "jit", "cache"} and header in RUNTIME_HEADERS:
        allowed = False
    if layer == "jit" and header.startswith(("ir/ops/", "include/rowjit/ops.hpp")):
        allowed = False
    return None if allowed else f"{layer}/ may not include {header}"


def opcode_names(root: Path) -> set[str]:
    return set(re.findall(r'\{O::k\w+, "(\w+)"', (root / "ir/opcode.hpp").read_text("utf-8")))


def op_pattern(root: Path) -> re.Pattern[str]:
    """Matches a public op's name as whole words of a snake_case name, joined or not."""
    declarations = (root / "include/rowjit/ops.hpp").read_text(encoding="utf-8")
    names = re.findall(r"(\w+)\(const \w+Args&", declarations)
    if not names:
        raise SystemExit("include/rowjit/ops.hpp: found no op to look for")
    opcodes = opcode_names(root)
    spellings = "|".join(name.replace("_", "[_ ]?") for name in names if name not in opcodes)
    # Nothing but the op's own symbols tells an op from the opcode of the same name.
    symbols = "".join(f"|(?<!opcode::)k_{name}|{name}_args" for name in names if name in opcodes)
    return re.compile(f"(?<![a-z])({spellings}{symbols})(?![a-z])")


def snake_case(text: str) -> str:
    return re.sub(r"(?<=[a-z])(?=[A-Z])", "_", text).lower()


def faults(root: Path) -> Iterator[str]:
    ops = op_pattern(root)
    for layer in MAY_INCLUDE:
        for path in sorted((root / layer).rglob("*")):
            if path.suffix not in SUFFIXES:
                continue
            source = path.relative_to(root).as_posix()
            for number, line in enumerate(code_lines(path), start=1):
                if include := INCLUDE.match(line):
                    quote, name = include.groups()
                    if fault := include_fault(source, name, resolve(root, source, quote, name)):
                        yield f"{source}:{number}: {fault}"
                elif layer == "jit" and (op := ops.search(snake_case(STANDARD.sub("", line)))):
                    yield f"{source}:{number}: jit/ may know IR nodes, but not the op {op.group()}"


def main() -> int:
    root = Path(sys.argv[1]) if len(sys.argv) > 1 else Path(__file__).resolve().parent.parent
    found = list(faults(root))
    for fault in found:
        print(fault, file=sys.stderr)
    return 1 if found else 0


if __name__ == "__main__":
    sys.exit(main())
