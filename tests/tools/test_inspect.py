"""--help, --version, info and dump."""

import re

import pytest
from formulas import OPS, example


def test_version(rowjit):
    assert re.fullmatch(r"rowjit \d+\.\d+\.\d+\n", rowjit.text("--version"))


@pytest.mark.parametrize("words", ["--help", "run --help"])
def test_help_lists_each_op_with_its_arguments(rowjit, words):
    entries = re.findall(r"^  \w+: .*\n.*", rowjit.text(*words.split()), re.MULTILINE)
    rows = [re.findall(r"\w+", entry) for entry in entries]
    for op in OPS:
        inputs, outputs = example(op, 1, 2)
        [row] = [row for row in rows if row[:1] == [op]]
        assert {*inputs, *outputs, "axis"} <= set(row)


@pytest.mark.parametrize(
    ("words", "hint"),
    [
        ("", "Usage"),
        ("frobnicate", "frobnicate"),
        ("run", "OP"),
        ("dump", "DESCRIPTOR"),
        ("dump softmax cols=8 --stage binary", "ir,plan,asm"),
        ("dump softmax cols=8 --target neon", "avx2,avx512"),
        ("dump softmax cols=8 --target sm_", "sm_NN"),
        ("dump softmax cols=8 --target sm_90x", "sm_NN"),
        ("run softmax --device gpu", "cpu,cuda,cuda:N"),
        ("run softmax --device cuda:-1", "cpu,cuda,cuda:N"),
        ("selftest --device cpu:1", "cpu,cuda,cuda:N"),
    ],
)
def test_bad_usage(rowjit, words, hint):
    result = rowjit(*words.split(), status=2)
    assert hint in result.stderr
    assert not result.stdout


def test_info_gives_the_back_end_and_a_reason(rowjit):
    assert re.fullmatch(r"(portable|avx2|avx512) \(.+\)", rowjit.info()["back end"])


def test_full_standard_output_is_an_error(rowjit):
    with open("/dev/full", "wb") as full:
        assert "No space left" in rowjit.fails("info", stdout=full)


def test_ir_is_the_formula(rowjit):
    assert "exp_sum" in rowjit.text("dump", "softmax", "cols=8", "--stage", "ir")
    assert "moments" in rowjit.text("dump", "layer_norm", "cols=8", "--stage", "ir")


def test_descriptor_as_one_argument_or_several(rowjit):
    descriptor = "layer_norm dtype=bf16 cols=768 weight bias"
    plan = rowjit.text("dump", descriptor, "--stage", "plan", "--target", "avx2")
    assert plan.startswith(descriptor)
    assert plan == rowjit.text("dump", "--stage", "PLAN", "--target", "AVX2", *descriptor.split())


def test_logged_descriptor_can_be_dumped(rowjit):
    inputs, _ = example("rms_norm_backward", 3, 50, "float16")
    rowjit.run("rms_norm_backward", ["dweight"], env={"ROWJIT_VERBOSE": "1"}, **inputs)
    if rowjit.info()["back end"].startswith("portable"):
        pytest.skip("this CPU runs no generated code")
    kernel = re.fullmatch(r"rowjit: compiled (.+) for (\w+) in .*", rowjit.logged("compiled")[0])
    plan = rowjit.text("dump", kernel[1], "--stage", "plan")
    assert plan.splitlines()[0] == f"{kernel[1]} for {kernel[2]}"


@pytest.mark.parametrize("target", ["avx2", "avx512"])
@pytest.mark.parametrize(
    "shape", ["cols=8", "cols=9", "cols=769", "cols=100000", "cols=100 layout=strided"]
)
@pytest.mark.parametrize("op", OPS)
def test_asm_is_whole_and_labelled(rowjit, op, shape, target):
    listing = rowjit.text("dump", op, shape, "--stage", "asm", "--target", target)
    # Rows that fill at most half of a zmm register get AVX2's code.
    assert ("zmm" in listing) == (target == "avx512" and shape != "cols=8")
    assert ".loop" in listing
    for function in listing.split("\n\n"):
        assert re.search(r"  ret$", function, re.MULTILINE)
        jumps = re.findall(r"^  \w+  j\w+ (.*)$", function, re.MULTILINE)
        assert set(jumps) == set(re.findall(r"^(\.\w+):$", function, re.MULTILINE))


def test_asm_shows_the_values_of_constants(rowjit):
    listing = rowjit.text("dump", "softmax cols=100", "--target", "avx2")
    assert re.search(r"\[constants\+0x\w+\].*; 1\.442695$", listing, re.MULTILINE)  # log2(e)


@pytest.mark.parametrize(
    ("stage", "target", "hint"),
    [("asm", "sm_90", "cuda, ptx"), ("cuda", "avx2", "sm_90"), ("ptx", "avx512", "sm_90")],
)
def test_stage_of_another_kind_of_target(rowjit, stage, target, hint):
    assert hint in rowjit.fails("dump", "softmax cols=8", "--stage", stage, "--target", target)


def test_dump_without_generated_code_asks_for_a_target(rowjit):
    env = {"ROWJIT_JIT": "off"}
    assert "--target" in rowjit.fails("dump", "softmax cols=8", env=env)
    assert "ymm" in rowjit.text("dump", "softmax cols=8", "--target", "avx2", env=env)


@pytest.mark.parametrize(
    ("descriptor", "culprit"),
    [
        ("sofmax cols=8", "sofmax"),
        ("softmax cols=many", "many"),
        ("softmax cols=8 dtype=i8", "i8"),
        ("softmax cols=8 weight", "weight"),
    ],
)
def test_bad_descriptor(rowjit, descriptor, culprit):
    assert culprit in rowjit.fails("dump", descriptor, "--target", "avx2")
