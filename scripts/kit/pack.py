"""Makes the hardware kit from a finished build. `./dev hardware-kit` calls this.

Usage: pack.py BUILD PACKAGE CUDA_HOME KIT
"""

import hashlib
import json
import lzma
import re
import shutil
import subprocess
import sys
import tarfile
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

SCRIPTS = Path(__file__).resolve().parent
ROOT = SCRIPTS.parents[1]
MAX_BYTES = 55_000_000
FILTERS = [{"id": lzma.FILTER_X86}, {"id": lzma.FILTER_LZMA2, "preset": 6}]
# glibc is the one thing that must come from the machine itself.
GLIBC = re.compile(r"lib(c|m|dl|rt|pthread)\.so")
# These test the emulators, not the hardware.
NOT_FOR_HARDWARE = "~[emulator]"
# A rehearsal has time for few tests. `./dev test` runs them all on the stand-in.
REHEARSED = "[prepared],[workspace],*graph*,*caller's stream*,*long strided rows*"
# The tests of the Python package, and what they read.
PYTHON_TESTS = ["pyproject.toml", "tests/python/**/*", "tests/docs/*.py", "examples/*.py", "*.md"]
PYTHON_TESTS += ["docs/*.md"]
USES_A_GPU = re.compile(r"mark\.cuda|def test_\w+\([^)]*\bdevice\b")

Files = dict[str, Path]


def libraries(folder: str, *programs: Path) -> Files:
    listing = subprocess.check_output(["ldd", *programs], text=True)
    if "not found" in listing:
        raise SystemExit(f"hardware-kit: a library is missing:\n{listing}")
    found = re.findall(r"(\S+) => (/.*) \(0x", listing)
    return {f"{folder}/{name}": Path(path) for name, path in found if not GLIBC.match(name)}


def programs(build: Path) -> Files:
    files = {name: build / name for name in ["rowjit", "rowjit_tests", "rowjit_gpu_time"]}
    files["simulated/rowjit_tests"] = build / "rowjit_tests"
    files["simulated/stand_in/libcuda.so.1"] = build / "stand_in/libcuda.so.1"
    return files | libraries("lib", *files.values())


def python_files(package: Path) -> tuple[Files, str]:
    """The package with its tests, and the version of Python that it is for."""
    [core] = package.glob("_core.cpython-3*.so")
    paths = [
        path for pattern in ["python/rowjit/**/*", *PYTHON_TESTS] for path in ROOT.glob(pattern)
    ]
    files = {
        str(path.relative_to(ROOT)): path
        for path in sorted(paths)
        if path.is_file() and "__pycache__" not in path.parts
    }
    return files | {f"python/rowjit/{core.name}": core}, f"3.{core.name.split('-')[1][1:]}"


def is_program(path: Path) -> bool:
    with path.open("rb") as file:
        return file.read(4) == b"\x7fELF"


def nvrtc(cuda_home: Path) -> tuple[Files, int]:
    """Its two libraries, and its major version."""
    [library, *_] = sorted(cuda_home.glob("lib*/libnvrtc.so.[0-9][0-9]"))
    [builtins, *_] = sorted(library.parent.glob("libnvrtc-builtins.so.*.*"))
    return {f"cuda/lib/{path.name}": path for path in (library, builtins)}, int(library.suffix[1:])


def compress(name: str, files: Files, cache: Path) -> Path:
    """Keeps the last archive of each name, since NVRTC takes two minutes."""
    stamps = [(key, path.stat().st_size, path.stat().st_mtime_ns) for key, path in files.items()]
    archive = cache / f"{name}-{hashlib.sha256(repr(stamps).encode()).hexdigest()[:16]}"
    if not archive.exists():
        print(f"hardware-kit: compressing {name}", file=sys.stderr)
        for stale in cache.glob(f"{name}-*"):
            stale.unlink()
        unfinished = archive.with_suffix(".tmp")
        with (
            lzma.open(unfinished, "w", filters=FILTERS) as stream,
            tarfile.open(fileobj=stream, mode="w", dereference=True) as tar,
            tempfile.TemporaryDirectory() as folder,
        ):
            for key, path in files.items():
                if name == "nvrtc" or not is_program(path):  # NVIDIA's files go as they are.
                    tar.add(path, key)
                else:
                    subprocess.check_call(["strip", "-o", f"{folder}/stripped", path])
                    tar.add(f"{folder}/stripped", key)
        unfinished.rename(archive)
    return archive


def list_tests(program: Path, selection: str) -> list[str]:
    # Catch2 2 exits with the number of tests, and Catch2 3 has another option.
    for options in (["--list-test-names-only"], ["--list-tests", "--verbosity=quiet"]):
        result = subprocess.run([program, selection, *options], capture_output=True, text=True)
        if result.stdout.strip() and not result.stderr:
            return result.stdout.strip().splitlines()
    raise SystemExit(f"hardware-kit: {program.name} has no test that matches {selection}")


def revision() -> str:
    try:
        command = ["git", "describe", "--always", "--dirty"]
        return subprocess.check_output(command, cwd=SCRIPTS, text=True).strip()
    except (OSError, subprocess.CalledProcessError):
        return "of an unknown revision"


def main() -> None:
    build, package, cuda_home, kit = map(Path, sys.argv[1:])
    compiler, major = nvrtc(cuda_home)
    python, version = python_files(package)
    # In the order in which they get room. Only the first is indispensable.
    parts = {"programs": programs(build) | python, "nvrtc": compiler}
    if (bench := build / "rowjit_bench").exists():
        parts["cpu_benchmark"] = {"cpu/rowjit_bench": bench} | libraries("cpu", bench)
    cache = build / "kit-archives"
    cache.mkdir(exist_ok=True)
    with ThreadPoolExecutor() as pool:
        archives = list(pool.map(lambda name: compress(name, parts[name], cache), parts))

    if (kit / "manifest.json").exists():
        shutil.rmtree(kit)
    kit.mkdir(parents=True, exist_ok=True)
    shutil.copy(SCRIPTS / "run.py", kit / "run")
    for name in ["jobs.py", "probe.py", "shard.py", "torch_cases.py", "torch_times.py"]:
        shutil.copy(SCRIPTS / name, kit)
    caches = shutil.ignore_patterns("__pycache__")
    shutil.copytree(ROOT / "bench/runner", kit / "runner", ignore=caches)
    size = 200_000  # For the scripts and the manifest.
    carried = []
    for name, archive in zip(parts, archives, strict=True):
        if size + archive.stat().st_size < MAX_BYTES:
            size += archive.stat().st_size
            carried.append(f"{name}.tar.xz")
            shutil.copy(archive, kit / carried[-1])
        elif name == "programs":
            raise SystemExit("hardware-kit: the programs are too large; use a release build")
        else:
            print(f"hardware-kit: leaving out {name}, which does not fit", file=sys.stderr)
    tests = build / "rowjit_tests"
    usage = subprocess.check_output([build / "rowjit", "--help"], text=True)
    manifest = {
        "revision": revision(),
        "archives": carried,
        "nvrtc_major": major if "nvrtc.tar.xz" in carried else None,
        "ops": re.findall(r"^  (\w+): ", usage, re.MULTILINE),
        "python": version,
        "torch_tests": [
            f"torch/{path.name}"
            for path in sorted(ROOT.glob("tests/python/torch/test_*.py"))
            if USES_A_GPU.search(path.read_text("utf-8"))
        ],
        "tests": list_tests(tests, f"~[cuda]{NOT_FOR_HARDWARE}"),
        "cuda_tests": list_tests(tests, f"[cuda]{NOT_FOR_HARDWARE}"),
        "sample": list_tests(tests, REHEARSED),
    }
    (kit / "manifest.json").write_text(json.dumps(manifest, indent=1))
    print(f"{kit} has {size / 1e6:.0f} MB. Copy it to the machine, and there start its `run`")
    print(f"with Python {version}. To rehearse here: python{version} {kit}/run --stand-in")


if __name__ == "__main__":
    main()
