import shutil
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]


def check(root):
    script = ROOT / "scripts/check_layers.py"
    return subprocess.run([sys.executable, script, root], capture_output=True, text=True)


def check_with(root, source, line):
    """Checks a small tree in which the second line of `source` is `line`."""
    headers = ["ir/a.hpp", "ir/ops/a.hpp", "jit/a.hpp", "cache/a.hpp", "runtime/a.hpp"]
    shutil.copytree(ROOT / "include", root / "include")
    files = dict.fromkeys([*headers, "tests/a.hpp"], "")
    files["ir/opcode.hpp"] = (ROOT / "ir/opcode.hpp").read_text()
    files[source] = f"// First line.\n{line}\n"
    for name, text in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(text)
    return check(root)


def test_this_repository_passes():
    result = check(ROOT)
    assert (result.returncode, result.stderr) == (0, "")


@pytest.mark.parametrize(
    ("source", "line"),
    [
        ("ir/b.cpp", '#include "jit/a.hpp"'),
        ("ir/b.cpp", "#include <rowjit/prepared.hpp>"),
        ("jit/b.cpp", "#include <rowjit/ops.hpp>"),
        ("ir/b.cpp", "#include <xbyak/xbyak.h>"),
        ("jit/cpu/b.cpp", "#include <xbyak/xbyak.h>"),
        ("cache/b.hpp", "#  include <ir/a.hpp>"),
        ("jit/x86/b.cpp", '#include "../../runtime/a.hpp"'),
        ("jit/b.cpp", '#include "ir/ops/a.hpp"'),
        ("runtime/b.cpp", '#include "tests/a.hpp"'),
        ("tools/b.cpp", '#include "jit/a.hpp"'),
        ("examples/b.cpp", '#include "../jit/a.hpp"'),
        ("include/rowjit/b.hpp", "#include <fmt/format.h>"),
        ("include/rowjit/b.hpp", "#include <xxhash.h>"),
        ("include/rowjit/b.hpp", '#include "ir/a.hpp"'),
        ("jit/b.cpp", 'if (name == "softmax") tile = 8;'),
        ("jit/b.cpp", "void emit_rms_norm_row();"),
        ("jit/b.cpp", "case Kind::kLayerNorm:"),
        ("jit/b.cpp", "bool is_layernorm;"),
        ("jit/b.cpp", 'if (std::string_view(name) == "unique") return;'),
        ("jit/b.cpp", "std::unique_ptr<Stage> emit_unique();"),
        ("jit/b.cpp", "void emit_sparse_adam();"),
        ("jit/b.cpp", "if (&op == &ir::kSegmentSum) return;"),
        ("jit/b.cpp", "void emit(const SegmentSumArgs& args);"),
        ("jit/cuda/b.cuh", "__device__ void softmax();"),
        ("jit/cuda/b.cpp", "#include <nvrtc.h>"),
        ("base/b.cpp", '#include "ir/a.hpp"'),
        ("tools/b.cpp", "#include <cuda.h>"),
        ("cache/b.cpp", "#include <cudaTypedefs.h>"),
        ("runtime/b.cpp", "#include <cuda_runtime.h>"),
        ("bench/b.cpp", '#include "tests/a.hpp"'),
    ],
)
def test_fault_is_reported_with_its_line(tmp_path, source, line):
    result = check_with(tmp_path, source, line)
    assert result.returncode == 1
    assert result.stderr.startswith(f"{source}:2: ")


@pytest.mark.parametrize(
    ("source", "line"),
    [
        ("jit/b.cpp", '#include "ir/a.hpp"'),
        ("jit/b.cpp", "int unroll = 4;  // Measured on softmax."),
        ("jit/b.cpp", "std::unique_ptr<int> one = std::make_unique<int>(1);"),
        ("jit/b.cpp", 'if (opcode == Opcode::kSegmentSum) refuse("a second segment_sum");'),
        ("cache/b.hpp", "#include <rowjit/tensor.hpp>"),
        ("runtime/b.cpp", '#include "jit/a.hpp"'),
        ("tools/b.cpp", "#include <rowjit/ops.hpp>"),
        ("tools/b.cpp", '#include "runtime/a.hpp"'),
        ("runtime/cuda/b.cpp", "#include <cuda.h>"),
        ("include/rowjit/b.hpp", "#include <string_view>"),
    ],
)
def test_allowed(tmp_path, source, line):
    result = check_with(tmp_path, source, line)
    assert (result.returncode, result.stderr) == (0, "")
