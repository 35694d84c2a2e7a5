"""On a CPU that lacks something, the right result comes from a lower tier. qemu plays the CPU."""

import platform
import re
import shutil
import subprocess

import pytest
from conftest import give_up
from formulas import OPS, assert_close, example

QEMU = "qemu-x86_64"

CPUS = [
    pytest.param("Haswell", "avx2", id="AVX2 only"),
    pytest.param("qemu64", "portable", id="SSE2 only"),
    pytest.param("Nehalem", "portable", id="no AVX"),
    pytest.param("Haswell,-avx2", "portable", id="no AVX2"),
    pytest.param("Haswell,-xsave", "portable", id="AVX state not enabled"),
    pytest.param("Haswell,-fma", "portable", id="no FMA"),
    pytest.param("Haswell,-f16c", "portable", id="no F16C"),
]


@pytest.fixture(scope="module", autouse=True)
def _qemu():
    if platform.machine() != "x86_64":
        pytest.skip(f"{QEMU} cannot run this machine's build")
    if not shutil.which(QEMU):
        give_up(f"{QEMU} is missing: install qemu-user")
    banner = subprocess.check_output([QEMU, "--version"], text=True)
    if tuple(map(int, re.search(r"(\d+)\.(\d+)", banner).groups())) < (7, 2):
        give_up(f"{QEMU} emulates AVX only from version 7.2")


@pytest.mark.parametrize(("cpu", "tier"), CPUS)
def test_info_names_the_tier(rowjit, cpu, tier):
    assert rowjit.info(prefix=[QEMU, "-cpu", cpu])["back end"].startswith(tier)


@pytest.mark.parametrize("dtype", ["float16", "float32"])
@pytest.mark.parametrize(("cpu", "tier"), CPUS)
def test_every_op_is_right(rowjit, cpu, tier, dtype):
    for op in OPS:
        inputs, expected = example(op, 9, 77, dtype)
        env = {"ROWJIT_VERBOSE": "1", "ROWJIT_MAX_ISA": "avx512"}
        outputs = rowjit.run(op, expected, env=env, prefix=[QEMU, "-cpu", cpu], **inputs)
        for name, actual in outputs.items():
            assert_close(actual, expected[name])
        assert bool(rowjit.logged("compiled")) == (tier != "portable")
