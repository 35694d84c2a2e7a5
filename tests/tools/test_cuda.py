"""dump, run and info for GPUs, and on machines that lack the driver or NVRTC."""

import re
import shutil
from pathlib import Path

import numpy as np
import pytest
from conftest import Command
from formulas import OPS, assert_close, example, randn, softmax

RUN = ["run", "softmax", "x=x.npy", "y=y.npy"]
DUMP_PTX = ["dump", "softmax_backward cols=8", "--stage=ptx", "--target=sm_90"]


@pytest.mark.parametrize("shape", ["cols=8", "cols=100000", "cols=100 layout=strided"])
@pytest.mark.parametrize("op", OPS)
def test_source_needs_no_nvrtc_and_no_header(rowjit, hide, op, shape):
    source = rowjit.text("dump", op, shape, "--stage=cuda", "--target=sm_90", env=hide("libnvrtc"))
    assert "__global__" in source
    assert "#include" not in source


def test_stage_and_target_default_to_suit_each_other(rowjit, hide):
    def dump(*words):
        return rowjit.text("dump", "softmax cols=100", *words, env=hide("libcuda."))

    assert dump("--target=SM_90") == dump("--stage=cuda") == dump("--stage=cuda", "--target=sm_90")
    assert dump("--stage=ir", "--target=sm_80") == dump("--stage=ir", "--target=avx2")
    assert dump("--stage=plan", "--target=sm_80").splitlines()[0].endswith(" for sm_80")


@pytest.mark.usefixtures("nvrtc")
@pytest.mark.parametrize("target", ["sm_80", "sm_120"])
def test_ptx_needs_no_driver(rowjit, hide, target):
    words = ["dump", "rms_norm cols=64", "--stage=ptx", "--target", target]
    ptx = rowjit.text(*words, env=hide("libcuda."))
    assert f".target {target}\n" in ptx
    assert ".entry" in ptx
    assert "\0" not in ptx


@pytest.mark.usefixtures("stand_in")
def test_target_defaults_to_the_first_gpu(rowjit):
    assert ".target sm_86\n" in rowjit.text(*DUMP_PTX[:-1], env={"STAND_IN_ARCH": "86"})


@pytest.mark.usefixtures("nvrtc")
def test_architecture_that_nvrtc_does_not_know(rowjit):
    assert "sm_20" in rowjit.fails(*DUMP_PTX[:-1], "--target=sm_20")


@pytest.mark.usefixtures("gpu")
@pytest.mark.parametrize("op", OPS)
def test_run_on_a_gpu(rowjit, op):
    inputs, expected = example(op, 9, 77, "float16" if op.startswith("l") else "float32")
    outputs = rowjit.run(op, expected, "--device=cuda", env={"ROWJIT_VERBOSE": "1"}, **inputs)
    for name, actual in outputs.items():
        assert_close(actual, expected[name])
    assert " for sm_" in rowjit.logged("compiled")[0]


@pytest.mark.usefixtures("gpu")
def test_run_in_fortran_order_and_without_rows(rowjit):
    x = np.asfortranarray(randn(6, 10, 3))
    assert_close(rowjit.run("softmax", ["y"], "axis=1", "--device=CUDA:0", x=x)["y"], softmax(x, 1))
    assert rowjit.run("softmax", ["y"], "--device=cuda", x=randn(0, 4))["y"].shape == (0, 4)


@pytest.mark.usefixtures("stand_in")
def test_device_is_chosen_by_number(rowjit, x):
    assert "no GPU 2" in rowjit.fails(*RUN, "--device=cuda:2")
    rowjit(*RUN, "--device=cuda:1")
    assert_close(np.load("y.npy"), softmax(x))


@pytest.mark.usefixtures("stand_in")
def test_info_lists_each_gpu(rowjit):
    info = rowjit.info(env={"STAND_IN_ARCH": "86"})
    assert [label for label, value in info.items() if "sm_86" in value] == ["cuda:0", "cuda:1"]


@pytest.mark.usefixtures("gpu")
def test_float64_is_refused(rowjit):
    np.save("x.npy", randn(2, 3, dtype=np.float64))
    assert "f64" in rowjit.fails(*RUN, "--device=cuda")


@pytest.mark.usefixtures("stand_in")
@pytest.mark.parametrize(("library", "missing"), [("libcuda.", "libcuda"), ("libnvrtc", "NVRTC")])
def test_what_is_missing_is_named_and_the_cpu_still_works(rowjit, hide, x, library, missing):
    assert missing in rowjit.fails(*RUN, "--device=cuda", env=hide(library))
    assert missing in rowjit.text("info", env=hide(library))
    rowjit(*RUN, "--device=cpu", env=hide(library))
    assert_close(np.load("y.npy"), softmax(x))


@pytest.mark.usefixtures("stand_in", "x")
def test_driver_without_a_device(rowjit):
    assert "GPU" in rowjit.fails(*RUN, "--device=cuda", env={"STAND_IN_DEVICES": "0"})


@pytest.fixture
def nvrtc_files(rowjit, nvrtc):
    """NVRTC and its builtins, wherever the command finds them, by the names that it asks for."""
    log = rowjit(*DUMP_PTX, env={"LD_DEBUG": "libs"}).stderr
    files = [Path(path) for path in re.findall(r"calling init: (.*/libnvrtc.*)", log)]
    assert len(files) == 2
    return files


@pytest.mark.parametrize(
    ("variable", "folder"),
    [
        ("CUDA_HOME", "lib64"),
        ("CUDA_PATH", "lib"),
        ("CONDA_PREFIX", "lib"),
        ("CONDA_PREFIX", "lib/python3.11/site-packages/nvidia/cu13/lib"),
        ("VIRTUAL_ENV", "lib/python3.12/site-packages/nvidia/cu13/lib"),
        ("VIRTUAL_ENV", "lib/python3.10/site-packages/nvidia/cuda_nvrtc/lib"),
        (None, "lib/python3.12/site-packages/nvidia/cu13/lib"),
    ],
)
def test_nvrtc_is_found_in_each_layout(rowjit, hide, nvrtc_files, variable, folder):
    prefix = Path("prefix").resolve()
    (prefix / folder).mkdir(parents=True)
    for file in nvrtc_files:
        (prefix / folder / file.name).symlink_to(file)
    env = hide("libnvrtc") | {"HIDE_EXCEPT_IN": str(prefix)}
    assert "NVRTC" in rowjit(*DUMP_PTX, env=env, status=1).stderr

    if variable:
        env[variable] = str(prefix)
    else:
        (prefix / "bin").mkdir()
        rowjit = Command(shutil.copy(rowjit.path, prefix / "bin"))
    assert ".entry" in rowjit.text(*DUMP_PTX, env=env)
