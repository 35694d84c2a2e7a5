"""The manual's commands, formulas, files and messages, each taken from its page."""

import os
import re
import subprocess
from pathlib import Path

import numpy as np
import pytest
from manual import PAGES, assert_shows, block

AVX2 = {"ROWJIT_MAX_ISA": "avx2"}
RANDOM = np.random.default_rng(0)


def floats(*shape):
    return RANDOM.standard_normal(shape, np.float32)


def save(**arrays):
    for name, array in arrays.items():
        np.save(f"{name}.npy", array)


@pytest.fixture
def shell(rowjit, monkeypatch):
    """Runs lines of the manual, and gives what they print."""
    monkeypatch.setenv("PATH", str(rowjit.path.parent), prepend=os.pathsep)

    def run(lines):
        result = subprocess.run(["bash", "-euo", "pipefail", "-c", lines], capture_output=True)
        assert result.returncode == 0, result.stderr
        return result.stdout.decode()

    return run


def message_of(rowjit, *words, **options):
    return rowjit.fails(*words, **options).removeprefix("rowjit: error: ")


@pytest.fixture
def own_op(rowjit):
    """The text of an op with an input x and an output y."""
    return block("own_ops.md", "rowjit-ir 1")


@pytest.mark.usefixtures("quick_compiles")
@pytest.mark.parametrize("line", block("command.md", "rowjit run softmax").splitlines())
def test_run(request, shell, line):
    if "--device cuda" in line:
        request.getfixturevalue("gpu")
    x, ids = floats(6, 8), np.array([3, 1, 3, 0, 1, 3])
    save(x=x, dy=x, scores=x, z=x, rows=x, g=x, w=x[0], keep=x > 0, ids=ids)
    save(m=x.mean(1), r=1 / x.std(1), t=ids)
    if "table=" in line:
        save(t=x, m=0 * x, v=0 * x)
    shell("gzip -k x.npy")
    before = {path: path.read_bytes() for path in Path().iterdir()}
    shell(line)
    written = [path for path in Path().iterdir() if path.read_bytes() != before.get(path)]
    assert written
    assert all(np.isfinite(np.load(path)).all() for path in written)


@pytest.mark.parametrize("line", block("command.md", "rowjit dump layer_norm").splitlines())
def test_dump(shell, line):
    stage = re.search(r"--stage (\w+)|$", line)[1] or "asm"
    assert {"ir": "rowjit-ir 1", "plan": "stage", "asm": "zmm", "cuda": "__global__"}[
        stage
    ] in shell(line)


def test_the_ir_of_softmax(rowjit):
    dumped = rowjit.text("dump", "softmax cols=100", "--stage=ir")
    assert_shows(block("architecture.md", "rowjit-ir 1"), dumped)


@pytest.mark.usefixtures("jit")
def test_an_op_in_a_file(shell, own_op, x):
    Path("rms.rjir").write_text(own_op)
    assert "bf16" in shell(block("own_ops.md", "rowjit run @"))
    expected = x / np.sqrt((x * x).mean(-1, keepdims=True) + 1e-6)
    np.testing.assert_allclose(np.load("y.npy"), expected, rtol=1e-5)


def formulas(text):
    """The statements of each op in Python, by the op's name."""
    lines = re.sub(r"\n +", "; ", text).replace("^", "**").splitlines()
    return {name: rest for name, *rest in (re.split(r" {2,}|; +", line) for line in lines)}


def along_rows(function):
    return lambda values: function(values, -1, keepdims=True)


def test_the_formulas_of_the_norms(rowjit, x):
    ops = formulas(block("ops.md", "rstd = 1 / sqrt"))
    assert list(ops) == ["layer_norm", "rms_norm", "l2_normalize"]
    for op, statements in ops.items():
        text = " ".join(statements)
        tensors = {name: floats(37) for name in ("weight", "bias") if name in text}
        options = {name: 6 for name in ("eps", "weight_offset") if name in text}
        words = [f"{name}={value}" for name, value in options.items()]
        names = {"x": x, "sqrt": np.sqrt, "max": np.maximum, "sum": along_rows(np.sum)}
        names |= {"mean": along_rows(np.mean)} | tensors | options
        if "variance" in text:
            names |= {"mean": along_rows(np.mean)(x), "variance": along_rows(np.var)(x)}
        exec("\n".join(reversed(statements)), names)
        y = rowjit.run(op, ["y"], *words, x=x, **tensors)["y"]
        np.testing.assert_allclose(y, names["y"], atol=1e-5)


def test_the_formulas_of_the_optimizers(rowjit):
    ops = formulas(block("dedup.md", "table -= lr * g"))
    assert list(ops) == ["sparse_sgd", "sparse_adagrad", "sparse_adam"]
    for op, statements in ops.items():
        used = re.findall(r"\w+", " ".join(statements))
        tables = {name: abs(floats(1, 8)) for name in ("table", "state", "m", "v") if name in used}
        options = {"lr": 0.5, "eps": 0.25, "step": 3, "beta1": 0.8, "beta2": 0.6}
        grads = floats(2, 8)
        words = [f"{name}={value}" for name, value in options.items() if name in used]
        rowjit.run(op, [], *words, keys=np.array([0, 0]), grads=grads, **tables)
        names = {"g": grads.sum(0), "sqrt": np.sqrt} | tables | options
        exec("\n".join(statements), names)
        for name in tables:
            np.testing.assert_allclose(np.load(f"{name}.npy"), names[name], atol=1e-5)


def test_the_messages_of_run(rowjit):
    save(x=floats(64, 768), w=floats(512), ids=np.array([0, 1, 9]), t=floats(5, 2), g=floats(3, 2))
    assert_shows(
        block("ops.md", "expected shape"),
        message_of(rowjit, "run", "layer_norm", "x=x.npy", "weight=w.npy", "y=y.npy"),
    )
    sgd = ["run", "sparse_sgd", "table=t.npy", "keys=ids.npy", "grads=g.npy", "lr=1"]
    assert_shows(block("dedup.md", "keys: expected"), message_of(rowjit, *sgd))
    assert_shows(
        block("command.md", "x=ids.npy: expected"),
        rowjit.fails("run", "softmax", "x=ids.npy", "y=y.npy"),
    )


@pytest.mark.usefixtures("jit")
def test_what_selftest_prints(rowjit, hide):
    printed = rowjit.text("selftest", "--op", "layer_norm", "rms_norm", env=hide("libcuda"))
    printed = re.sub("left out: avx512.*\n", "", printed)
    varying = r"\d+%|\d+ checks|cuda: .*"
    assert_shows(block("command.md", "checks passed"), printed, varying)


@pytest.mark.usefixtures("jit", "nvrtc")
def test_a_run_that_never_compiles(shell, rowjit, x):
    # An op with one kernel for all lengths on a GPU, as NVRTC is slow.
    Path("my_program").write_text(
        "#!/bin/sh\nrowjit run argmax x=x.npy indices=- | tee i.npy | wc -c"
    )
    Path("my_program").chmod(0o755)
    first, *_, last = shell(block("caching.md", "./my_program")).splitlines()
    assert first == last
    np.testing.assert_array_equal(np.load("i.npy"), x.argmax(-1))
    assert "sm_90" in rowjit.text("cache", "list", "--dir=store")


def test_a_manifest(rowjit, own_op):
    Path("my_norm.rjir").write_text(own_op)
    Path("run.txt").write_text(block("caching.md", "rowjit-manifest 1"))
    rowjit("warm", "run.txt", "--target=avx2")
    listed = rowjit.text("cache", "list")
    for kernel in ["layer_norm dtype=bf16 cols=768", "softmax dtype=f16", "causal", "@rms"]:
        assert kernel in listed


def test_a_wrong_manifest(rowjit):
    Path("run.txt").write_text("rowjit-manifest 1\nsoftmax cols=8\nlayer_norm cols=8 wieght\n")
    assert_shows(block("caching.md", "wieght"), message_of(rowjit, "warm", "run.txt"))


def test_an_entry_of_the_store(rowjit, own_op):
    Path("rms.rjir").write_text(own_op)
    Path("run.txt").write_text("@rms.rjir cols=33..48")
    rowjit("warm", "run.txt", "--target=avx512", "--dir=store")
    entries = [path.read_bytes().decode("latin-1") for path in Path("store").glob("*.rjk")]
    assert_shows(block("caching.md", "rowjit-kernel 1"), entries[0], r"[0-9a-f]{16}")


@pytest.mark.usefixtures("jit")
def test_a_missing_kernel(rowjit):
    save(x=np.zeros((2, 100), np.float16))
    env = AVX2 | {"ROWJIT_JIT": "cache-only"}
    message = message_of(rowjit, "run", "softmax", "x=x.npy", "y=y.npy", env=env)
    assert_shows(block("caching.md", "there is no kernel"), message)


@pytest.mark.usefixtures("jit")
def test_what_explain_prints(rowjit):
    Path("run.txt").write_text("softmax cols=97..104")
    env = AVX2 | {"ROWJIT_CACHE_DIR": str(Path("store").resolve())}
    rowjit("warm", "run.txt", env=env)
    printed = rowjit.text("explain", "softmax cols=100", env=env)
    assert_shows(block("caching.md", "back end  avx2"), printed, r"\(.*\)|/.*")


def quoted_in(*pages):
    return set(re.findall(r"`(\w+)`", "".join(PAGES[page].read_text("utf-8") for page in pages)))


def test_every_setting_and_op_is_described(rowjit):
    settings = {name for name in rowjit.info() if name.startswith("ROWJIT_")}
    assert settings == {name for name in quoted_in("settings.md") if re.match(r"ROWJIT_\w", name)}
    ops = re.findall(r"^  (\w+?)(?:_backward)?: .* -> ", rowjit.text("--help"), re.MULTILINE)
    assert ops
    assert set(ops) <= quoted_in("ops.md", "dedup.md") & quoted_in("python.md")
