"""ROWJIT_RECORD, manifests and `rowjit warm`."""

import os
import pty
import re
import shutil
from pathlib import Path

import numpy as np
import pytest
from conftest import snapshot
from formulas import assert_close, randn, softmax

HERE = Path(__file__).resolve().parent
DOUBLE = """\
rowjit-ir 1
op double
row_axis row
column_axis col
input x float [row col]
output y float [row col]
%x = load x
%y = add %x %x
%done = store y %y
"""
PLAIN = "layer_norm dtype=bf16 cols=768 weight bias\nsoftmax dtype=f32,f16 cols=1..512\n"


def kernels_of(rowjit, text, *words, target="avx2"):
    """What a manifest asks for."""
    Path("m.txt").write_bytes(text if isinstance(text, bytes) else text.encode())
    words = ["warm", "m.txt", "--check", "--dir=none", f"--target={target}", *words]
    return [line.split("  #")[0] for line in rowjit.text(*words, status=1).splitlines()]


def deploy(rowjit, hide, *targets):
    """Warms on a machine that has only the recording, and gives the settings of production."""
    Path("double.rjir").rename("kept.rjir")
    words = [f"--target={target}" for target in targets]
    rowjit("warm", "run.txt", "--any-cols", "--dir=store", *words, env=hide("libcuda."))
    Path("kept.rjir").rename("double.rjir")
    for path in [*Path("store").iterdir(), Path("store")]:
        path.chmod(0o555)
    settings = {"ROWJIT_JIT": "cache-only", "ROWJIT_CACHE_DIR": "store", "ROWJIT_VERBOSE": "1"}
    return settings | hide("libnvrtc")


def stamps():
    return {path: path.stat().st_mtime_ns for path in [Path("store"), *Path("store").iterdir()]}


def test_journey_on_the_cpu(rowjit, jit, hide):
    Path("double.rjir").write_text(DOUBLE)
    for op in ["softmax", "@double.rjir", "softmax"]:
        rowjit.run(op, ["y"], x=randn(3, 10), env={"ROWJIT_RECORD": "run.txt"})
    assert Path("run.txt").read_text().count("softmax") == 1
    env = deploy(rowjit, hide, "avx2", "avx512")
    before = stamps()
    for x in [randn(4, 1), randn(5, 77), randn(40, 900).T, randn(1, 300_000)]:
        assert_close(rowjit.run("softmax", ["y"], x=x, env=env)["y"], softmax(x))
        assert [line.split()[1] for line in rowjit.log] == ["loaded"]
        assert np.array_equal(rowjit.run("@double.rjir", ["y"], x=x, env=env)["y"], 2 * x)
        assert [line.split()[1] for line in rowjit.log] == ["loaded"]
    assert stamps() == before

    message = rowjit.fails("run", "rms_norm", "x=x.npy", "y=y.npy", env=env)
    missing = re.search(f"no kernel '(.*)' for {jit}", message)[1]
    assert missing in kernels_of(rowjit, missing, target=jit)


@pytest.mark.usefixtures("stand_in")
def test_journey_on_a_gpu(rowjit, hide):
    Path("double.rjir").write_text(DOUBLE)
    env = {"ROWJIT_RECORD": "run.txt"}
    rowjit.run("@double.rjir", ["y"], "--device=cuda", x=randn(3, 10), env=env)
    rowjit.run("argmax", ["indices"], "--device=cuda", x=randn(3, 10), env=env)
    env = deploy(rowjit, hide, "sm_90")
    for x in [randn(5, 77), randn(40, 90).T, randn(1, 140_000)]:
        y = rowjit.run("@double.rjir", ["y"], "--device=cuda", x=x, env=env)["y"]
        assert np.array_equal(y, 2 * x)
        assert [line.split()[1] for line in rowjit.log] == ["loaded"]
    assert rowjit.run("argmax", ["indices"], "--device=cuda", x=x, env=env)["indices"] == x.argmax()
    assert "not loaded" in rowjit.info(env=env)["nvrtc"]
    assert "the store" in rowjit.text("explain", "argmax cols=5", "--device=cuda", env=env)

    words = ["run", "argmax", "x=x.npy", "indices=i.npy", "--device=cuda"]
    assert "for sm_80" in rowjit.fails(*words, env=env | {"STAND_IN_ARCH": "80"})
    if not rowjit.info()["nvrtc"].startswith("12."):
        old = env | {"STAND_IN_DRIVER_VERSION": "12040"}
        assert "the driver is for CUDA 12.4" in rowjit.fails(*words, env=old)
        assert "the driver is for CUDA 12.4" in rowjit.text("cache", "verify", env=old, status=1)


def test_lists_and_ranges(rowjit):
    assert kernels_of(rowjit, "softmax dtype=f32,f16 cols=20..30") == [
        f"softmax dtype={dtype} cols={cols}"
        for dtype in ["f16", "f32"]
        for cols in ["17..24", "25..32"]
    ]
    assert kernels_of(rowjit, "rms_norm cols=100,101 weight") == [
        f"rms_norm dtype=f32 cols={cols} weight" for cols in ["100", "101", "97..104"]
    ]
    every = kernels_of(rowjit, "softmax cols=any")
    assert every == kernels_of(rowjit, "softmax cols=17..24", "--any-cols")
    assert {"softmax dtype=f32 cols=1", "softmax dtype=f32 cols=1048577.. layout=split"} < {*every}
    assert kernels_of(rowjit, "softmax cols=2 scale") == [
        "softmax dtype=f32 cols=2",
        "softmax dtype=f32 cols=2 scale",
    ]
    assert kernels_of(rowjit, "unique cols=any") == ["unique dtype=i64"]


@pytest.mark.parametrize(
    ("old", "new"),
    [("\n", "\r\n"), ("\n", "\r"), ("\n", "\n\ufeff"), (" ", "\t"), (" ", "\u00a0")],
)
def test_manifests_and_ir_text_as_editors_save_them(rowjit, old, new):
    def saved(text):
        return ("\ufeff" + text.replace(old, new)).encode()

    text = f"{PLAIN}# A comment\ndefine @f\n{DOUBLE}end\n@f cols=2\n"
    assert kernels_of(rowjit, saved(text)) == kernels_of(rowjit, text)
    dumps = []
    for contents in [DOUBLE.encode(), saved("# A comment\n" + DOUBLE)]:
        Path("f.rjir").write_bytes(contents)
        dumps.append(rowjit.text("dump", "@f.rjir cols=2", "--stage=ir"))
    assert dumps[0] == dumps[1]

    for fault, hint in [("lod", "expected an opcode"), ("\0", "expected text in UTF-8")]:
        Path("f.rjir").write_bytes(saved(DOUBLE.replace("load", fault)))
        assert f"line 7: {hint}" in rowjit.fails("dump", "@f.rjir cols=2")
    Path("m.txt").write_bytes(saved(PLAIN + "\0"))
    assert "m.txt:3: expected text in UTF-8" in rowjit.fails("warm", "m.txt")


@pytest.mark.parametrize(
    "text",
    [
        "\n  \n# caf\u00e9\n" + PLAIN.replace("\n", " # softmax cols=9000\n\n"),
        PLAIN.upper().strip(),
        PLAIN.replace("f32", "float32").replace("bf16", "bfloat16"),
        PLAIN.replace("=", " = ").replace(",", ", ").replace("..", " .. "),
        2 * ("rowjit-manifest 1\n" + PLAIN),
    ],
)
def test_manifests_as_people_type_them(rowjit, text):
    assert kernels_of(rowjit, text) == kernels_of(rowjit, PLAIN)


@pytest.mark.parametrize(
    ("line", "hint"),
    [
        ("layernorm cols=8", "did you mean 'layer_norm'?"),
        ("layer_norm cols=8 wieght", "did you mean 'weight'?"),
        ("softmax col=8", "did you mean 'cols'?"),
        ("softmax cols=8 rows=64", "any number of rows"),
        ("layer_norm cols=8 weight,bias", "not commas"),
        ("softmax cols=8\0", "a binary file"),
        ("softmax 768", "did you mean 'cols=768'?"),
        ("softmax cols=8 bf16", "did you mean 'dtype=bf16'?"),
        ("softmax cols=8 dtype=f32,fp17", "got 'fp17'"),
        ("softmax cols=8 layout=stride", "did you mean 'strided'?"),
        ("softmax cols=8 scale=0.5", "did you mean 'scale' alone?"),
        ("softmax cols=1-512", "such as 129..512"),
        ("softmax cols=1,024", "got '024'"),
        ("softmax cols=1..9000000000000000", "from 1 to 2^52"),
        ("softmax cols=8 y=none", "output"),
        ("cross_entropy cols=8 topk_hits", "top_k"),
        ("softmax" + "".join(f" {n}={'f32,' * 99}f32" for n in "abc"), "at most 100000"),
        ("@missing.rjir cols=8", "missing.rjir"),
        ("define @f", "'end'"),
        ("define @f\nrowjit-ir 1\n%0 = lod x\nend", "line 5: expected an opcode"),
        ("rowjit-manifest 2", "a later release"),
    ],
)
def test_wrong_line_is_named_before_anything_is_compiled(rowjit, line, hint):
    Path("m.txt").write_text(f"softmax cols=8\r\n\r\n{line}\n")
    message = rowjit.fails("warm", "m.txt", "--dir=store", "--target=avx2")
    assert message.startswith("rowjit: error: m.txt:3: ")
    assert hint in message


def test_what_is_no_manifest(rowjit):
    Path("wide.txt").write_text(PLAIN, "utf-16")
    Path("empty.txt").write_text("# nothing\n")
    Path("folder").mkdir()
    for name, hint in [
        ("wide.txt", "UTF-16"),
        ("empty.txt", "got none"),
        ("folder", "no kernels"),
        ("missing.txt", "No such file"),
        ("/dev/zero", "larger than 16 MiB"),
    ]:
        assert hint in rowjit.fails("warm", name, "--dir=store", "--target=avx2")


def test_own_op_is_found_beside_the_manifest(rowjit):
    Path("Model").mkdir()
    Path("Model/My.rjir").write_text(DOUBLE)
    Path("Model/m.txt").write_text("@My.rjir cols=2\n")
    assert "1 kernel compiled" in rowjit.text("warm", "--target", "avx2", "Model/m.txt")


def test_defined_op_may_be_called_as_errors_call_it(rowjit):
    text = f"define @f\n{DOUBLE}end\n@double.rjir cols=2\n"
    assert kernels_of(rowjit, text) == ["@double.rjir dtype=f32 cols=2"]


def test_check_passes_once_all_is_there(rowjit):
    count = len(kernels_of(rowjit, PLAIN)) + len(kernels_of(rowjit, PLAIN, target="avx512"))
    words = ["warm", "m.txt", "--dir=a/b", "--target=avx2,AVX512"]
    assert rowjit.text(*words) == f"a/b: {count} kernels compiled, 0 already there\n"
    before = snapshot()
    for more in [[], ["--check"]]:
        assert rowjit.text(*words, *more) == f"a/b: 0 kernels compiled, {count} already there\n"
    assert snapshot() == before
    next(Path("a/b").iterdir()).unlink()
    result = rowjit(*words, "--check", status=1)
    assert f"lacks 1 of {count}" in result.stderr
    assert result.stdout.count(b"\n") == 1


def test_progress_bar_is_only_for_a_terminal(rowjit):
    Path("m.txt").write_text("softmax cols=20..30")
    assert not rowjit("warm", "m.txt", "--target=avx2").stderr
    ours, theirs = pty.openpty()
    redirect = ("bash", "-c", f'"$@" 2>&{theirs}', "bash")
    rowjit("warm", "m.txt", "--target=avx512", prefix=redirect, pass_fds=[theirs])
    assert f"[{'#' * 40}] 1/1".encode() in os.read(ours, 1000)
    os.close(ours)
    os.close(theirs)


@pytest.mark.usefixtures("jit")
def test_recording_keeps_what_the_file_had(rowjit, x):
    Path("run.txt").write_text("rms_norm cols=1  # mine")
    rowjit.run("softmax", ["y"], x=randn(2, 2), env={"ROWJIT_RECORD": "run.txt"})
    assert Path("run.txt").read_text() == "rms_norm cols=1  # mine\nsoftmax dtype=f32 cols=2\n"
    y = rowjit.run("softmax", ["y"], x=x, env={"ROWJIT_RECORD": "no/run.txt"})["y"]
    assert_close(y, softmax(x))
    [warning] = rowjit.log
    assert "no/run.txt: No such file" in warning


@pytest.mark.usefixtures("jit")
def test_recording_leaves_other_files_alone(rowjit, x):
    Path("notes.txt").write_text("Dear diary\n")
    rowjit.run("softmax", ["y"], x=x, env={"ROWJIT_RECORD": "notes.txt"})
    [warning] = rowjit.log
    assert "not a manifest" in warning
    assert Path("notes.txt").read_text() == "Dear diary\n"


def test_manifest_of_version_1_keeps_its_meaning(rowjit):
    kernels = kernels_of(rowjit, (HERE / "version1.manifest").read_bytes())
    assert {
        "@double.rjir dtype=f16 cols=100",
        "cross_entropy dtype=bf16 cols=50257 target=i32 label_smoothing reduction=sum top_k"
        " topk_hits grad",
        "layer_norm dtype=f32 cols=768 weight bias",
        "softmax dtype=f32 cols=12 layout=strided scale mask causal",
        "sparse_adam dtype=f32 cols=128 keys=i32 lr",
        "top_k dtype=f32 cols=8 largest=false",
        "unique dtype=i64 key_bound sorted inverse",
    } <= {*kernels}


@pytest.mark.parametrize(
    ("setting", "filled"), [("off", "store"), (" ", "store"), ("on", "store"), ("new", "new")]
)
def test_store_is_rebuilt_in_place_unless_another_is_named(rowjit, setting, filled):
    Path("store").mkdir(0o755)
    for path in (HERE / "version1.store").iterdir():
        Path(shutil.copy(path, "store")).chmod(0o644)
    rowjit("warm", "store", env={"ROWJIT_CACHE_DIR": setting})
    assert "0 kernels of this build" not in rowjit.text("cache", "list", f"--dir={filled}")
    assert not os.listdir(os.environ["XDG_CACHE_HOME"])


def test_store_of_version_1_is_rebuilt(rowjit, jit, x):
    Path("store").mkdir(0o755)
    for path in (HERE / "version1.store").iterdir():
        Path(shutil.copy(path, "store")).chmod(0o644)
    Path("double.rjir").write_text(DOUBLE)
    env = {"ROWJIT_JIT": "cache-only", "ROWJIT_CACHE_DIR": "store"}
    assert "this build" in rowjit.fails("run", "softmax", "x=x.npy", "y=y.npy", env=env)
    assert "0 kernels of this build, 4 of others" in rowjit.text("cache", "list", env=env)
    advice = f"run rowjit warm {Path('store').resolve()}"
    assert advice in rowjit("cache", "verify", env=env, status=1).stderr

    rowjit("warm", "store", "--dir=other")
    rowjit("warm", "store")
    assert {path.name for path in Path("other").iterdir()} < set(os.listdir("store"))
    assert_close(rowjit.run("softmax", ["y"], x=x, env=env)["y"], softmax(x))
    assert np.array_equal(rowjit.run("@double.rjir", ["y"], x=x, env=env)["y"], 2 * x)
    assert "removed 0 of" in rowjit.text("cache", "prune", env=env)
    assert "removed 4 of" in rowjit.text("cache", "prune", "--other-builds", env=env)
