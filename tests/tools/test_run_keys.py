"""`rowjit run` for the ops on keys, against NumPy."""

import io
import os
from pathlib import Path

import numpy as np
import pytest
from formulas import KEYED_OPS

UNIQUE_OUTPUTS = ["values", "inverse", "counts", "first", "count"]
STATE = {"sparse_sgd": [], "sparse_adagrad": ["state"], "sparse_adam": ["m", "v"]}
ADAM = "run sparse_adam table=table.npy m=m.npy v=v.npy keys=keys.npy grads=grads.npy"


def draw(shape, low=-2, high=20, dtype=np.int64):
    return np.random.default_rng(1).integers(low, high, shape).astype(dtype)


def floats(shape, seed=2, dtype=np.float32):
    return np.random.default_rng(seed).uniform(0.1, 2, shape).astype(dtype)


def unique(keys, ascending=False):
    values, first, inverse, counts = np.unique(
        keys.ravel(), return_index=True, return_inverse=True, return_counts=True
    )
    order = np.arange(len(values)) if ascending else np.argsort(first)
    return {
        "values": values[order].astype(keys.dtype.newbyteorder("=")),
        "inverse": np.argsort(order)[inverse].reshape(keys.shape),
        "counts": counts[order],
        "first": first[order],
        "count": np.array(len(values)),
    }


def segment_sum(rows, ids, segments, padding=-1):
    sums = np.zeros((segments, rows.shape[-1]))
    kept = (ids >= 0) & (ids != padding)
    np.add.at(sums, ids[kept], rows[kept])
    return sums


def optimize(op, arrays, lr, step=3, padding=-1):
    """With the default betas and eps."""
    g = segment_sum(arrays["grads"], arrays["keys"], len(arrays["table"]), padding)
    new = {}
    if op == "sparse_sgd":
        direction = g
    elif op == "sparse_adagrad":
        new["state"] = arrays["state"] + g * g
        direction = g / (np.sqrt(new["state"]) + 1e-10)
    else:
        new = {"m": 0.9 * arrays["m"] + 0.1 * g, "v": 0.999 * arrays["v"] + 0.001 * g * g}
        unbiasing = np.sqrt(1 - 0.999**step) / (1 - 0.9**step)
        direction = unbiasing * new["m"] / (np.sqrt(new["v"]) + 1e-8)
    new["table"] = arrays["table"] - lr * direction
    # Every gradient is positive, so only the rows that no key names have a sum of 0.
    return {name: np.where(g > 0, array, arrays[name]) for name, array in new.items()}


def optimizer_inputs(op, dtype=np.float32):
    arrays = {name: floats((30, 5), seed) for seed, name in enumerate(STATE[op])}
    arrays |= {"table": floats((30, 5), 7, dtype), "grads": floats((6, 9, 5), 8, dtype)}
    return arrays | {"keys": draw((6, 9), low=-1)}


def assert_same(actual, expected):
    for name, array in expected.items():
        np.testing.assert_array_equal(actual[name], array, name, strict=True)


def assert_updated(expected, tolerance=2e-6):
    for name, array in expected.items():
        np.testing.assert_allclose(
            np.load(f"{name}.npy"), array, tolerance, tolerance, err_msg=name
        )


@pytest.fixture(params=["cpu", "cuda"])
def device(request):
    if request.param == "cuda":
        request.getfixturevalue("gpu")
    return f"--device={request.param}"


@pytest.fixture
def adam(rowjit):
    arrays = optimizer_inputs("sparse_adam")
    for name, array in arrays.items():
        np.save(f"{name}.npy", array)
    return arrays


@pytest.mark.parametrize(
    "keys",
    [
        draw(100),
        draw((4, 5, 6), dtype=np.int32),
        draw(100, dtype=">i8"),
        draw(100, dtype=">i4"),
        np.asfortranarray(draw((7, 9))),
        np.array(7),
        draw((3, 0)),
        np.array([7, -1, 7, 2**63 - 1, 0, -(2**63), -1, -2]),
    ],
    ids=lambda keys: f"{keys.dtype.str}{keys.shape}",
)
@pytest.mark.parametrize("flag", ["0", "1"])
def test_unique(rowjit, keys, flag):
    results = rowjit.run("unique", UNIQUE_OUTPUTS, f"sorted={flag}", keys=keys)
    assert_same(results, unique(keys, flag == "1"))


@pytest.mark.parametrize("version", [(2, 0), (3, 0)])
def test_keys_from_a_pipe_in_later_formats(rowjit, version):
    keys, file = draw(50), io.BytesIO()
    np.lib.format.write_array(file, keys, version)
    result = rowjit("run", "unique", "keys=-", "values=-", "sorted=true", feed=file.getvalue())
    np.testing.assert_array_equal(np.load(io.BytesIO(result.stdout)), np.unique(keys))


def test_outputs_are_cut_to_a_count_that_was_not_asked_for(rowjit, device):
    keys = draw(100)
    results = rowjit.run("unique", ["values"], device, keys=keys)
    assert_same(results, {"values": unique(keys)["values"]})
    assert sorted(os.listdir()) == ["keys.npy", "values.npy"]


def test_weighted_bags(rowjit, device):
    keys, rows, weights = draw(40, low=-1), floats((3, 5)), floats(40, dtype=np.float64)
    bags = {"offsets": np.array([0, 9, 9, 40], np.int32), "weights": weights}
    results = rowjit.run(
        "dedup_sum", ["unique_keys", "sums"], "sorted=1", device, keys=keys, rows=rows, **bags
    )
    sums = segment_sum(np.repeat(rows, [9, 0, 31], 0) * weights[:, None], keys, 20)
    np.testing.assert_array_equal(results["unique_keys"], np.unique(keys[keys >= 0]))
    np.testing.assert_allclose(results["sums"], sums[results["unique_keys"]], 2e-6)


@pytest.mark.usefixtures("jit")
def test_a_rowwise_step_on_bags_is_recorded_warmed_and_explained(rowjit):
    arrays = {"table": floats((30, 5)), "state": floats(30), "grads": floats((2, 5), 3)}
    arrays |= {"keys": draw(40, low=-1), "offsets": np.array([0, 9, 40])}

    def step(**env):
        rowjit.run("sparse_adagrad", [], "lr=0.5", "mean=1", env=env, **arrays)
        return {name: np.load(f"{name}.npy") for name in ("table", "state")}

    expected = step(ROWJIT_RECORD="run.txt", ROWJIT_VERIFY="1")
    assert "offsets mean rowwise" in Path("run.txt").read_text()
    rowjit("warm", "run.txt", "--dir=store")
    deployed = {"ROWJIT_JIT": "cache-only", "ROWJIT_CACHE_DIR": "store"}
    assert_same(step(**deployed), expected)
    descriptor = "sparse_adagrad cols=5 offsets mean"
    assert "nowhere" not in rowjit.text("explain", descriptor, "rowwise", env=deployed)
    assert "nowhere" in rowjit.text("explain", descriptor, env=deployed)


def test_padded(rowjit):
    keys = np.array([5, 3, 5, 5])
    results = rowjit.run("unique", UNIQUE_OUTPUTS, "padded=true", "sorted=false", keys=keys)
    padded = {"values": [5, 3, -1, -1], "counts": [3, 1, 0, 0], "first": [0, 1, -1, -1], "count": 2}
    assert_same(results, padded)
    results = rowjit.run("dedup_sum", ["sums"], "padded=1", keys=keys, rows=np.ones((4, 1)))
    assert_same(results, {"sums": [[3.0], [1.0], [0.0], [0.0]]})


def test_integers_are_exact_where_float64_is_not(rowjit):
    keys, rows = np.array([2**62, 2**62 + 1]), floats((2, 3))
    words = [f"padding_idx={2**62 + 1}", f"key_bound=+{2**62 + 1}"]
    results = rowjit.run("dedup_sum", ["unique_keys", "sums"], *words, keys=keys, rows=rows)
    assert_same(results, {"unique_keys": keys[:1], "sums": rows[:1]})


def test_dedup_sum_takes_a_negative_padding_idx(rowjit, device):
    keys, rows = np.array([-100, -7, -1, 5]), floats((4, 3))
    words = ["padding_idx=-100", "key_bound=6", device]
    results = rowjit.run("dedup_sum", ["unique_keys", "sums"], *words, keys=keys, rows=rows)
    assert_same(results, {"unique_keys": keys[1::2], "sums": rows[1::2]})


def test_segment_sum(rowjit, device):
    ids, rows = draw((8, 10), dtype=np.int32), floats((8, 10, 7))
    sums = rowjit.run("segment_sum", ["sums"], "segments=25", device, ids=ids, rows=rows)["sums"]
    assert sums.dtype == np.float32
    np.testing.assert_allclose(sums, segment_sum(rows, ids, 25), rtol=1e-6)


@pytest.mark.parametrize("dtype", [np.float16, np.float32, np.float64])
def test_dedup_sum(rowjit, dtype):
    keys, rows = draw(80), np.asfortranarray(floats((80, 7), dtype=dtype))
    results = rowjit.run("dedup_sum", ["unique_keys", "sums", "count"], keys=keys, rows=rows)
    kept = unique(keys[keys != -1])
    assert -2 in kept["values"]
    assert_same(results, {"unique_keys": kept["values"], "count": kept["count"]})
    assert results["sums"].dtype == dtype
    expected = segment_sum(rows, keys + 2, 22)[kept["values"] + 2]
    np.testing.assert_allclose(results["sums"], expected, rtol=4 * np.finfo(dtype).eps)


@pytest.mark.parametrize("op", STATE)
def test_optimizers_rewrite_their_files(rowjit, op, device):
    arrays = optimizer_inputs(op)
    step = ["step=3"] if op == "sparse_adam" else []
    rowjit.run(op, [], "lr=0.1", "padding_idx=4", *step, device, **arrays)
    assert_updated(optimize(op, arrays, 0.1, padding=4))
    untouched = np.r_[4, 20:30]
    np.testing.assert_array_equal(np.load("table.npy")[untouched], arrays["table"][untouched])


@pytest.mark.parametrize(
    ("lr", "step"), [(np.float32(0.25), np.int64(3)), (np.array([0.25]), np.array([3], ">i4"))]
)
def test_options_from_files(rowjit, lr, step):
    arrays = optimizer_inputs("sparse_adam")
    rowjit.run("sparse_adam", [], **arrays, lr=lr, step=step)
    assert_updated(optimize("sparse_adam", arrays, 0.25))


def test_table_keeps_its_dtype_and_order(rowjit):
    arrays = optimizer_inputs("sparse_adagrad", np.float16)
    arrays["table"] = np.asfortranarray(arrays["table"].astype(">f2"))
    rowjit.run("sparse_adagrad", [], "lr=0.5", **arrays)
    assert_updated(optimize("sparse_adagrad", arrays, 0.5), 1e-3)
    table = np.load("table.npy")
    assert (table.dtype, table.flags.f_contiguous) == (np.float16, True)


def test_table_through_a_pipe(rowjit, adam):
    words = ["run", "sparse_sgd", "keys=keys.npy", "grads=grads.npy", "lr=1"]
    table = Path("table.npy").read_bytes()
    Path("table.npy").write_bytes(rowjit(*words, "table=-", feed=table).stdout)
    assert_updated(optimize("sparse_sgd", adam, 1))
    assert "updated in place" in rowjit.fails(*words, "table=/dev/stdin", feed=table)


@pytest.mark.parametrize("key", [30, -2])
def test_bad_key_changes_no_file(rowjit, adam, device, key):
    adam["keys"][1, 2] = key
    np.save("keys.npy", adam["keys"])
    message = rowjit.fails(*ADAM.split(), "step=1", "lr=0.1", device)
    assert "sparse_adam: keys: expected -1, padding_idx, or keys of at least 0 " in message
    assert f"and below 30, got {key} at position 11" in message


@pytest.mark.usefixtures("stand_in")
def test_bad_key_on_the_second_gpu(rowjit, adam):
    words = ["run", "unique", "keys=keys.npy", "values=values.npy", "key_bound=3"]
    assert "expected keys below 3" in rowjit.fails(*words, "--device=cuda:1")


def test_file_that_cannot_be_written_leaves_the_others(rowjit, adam):
    words = ADAM.replace("v=v.npy", "v=-").split()
    before = {name: np.load(f"{name}.npy") for name in adam}
    with open("/dev/full", "wb") as full:
        rowjit(*words, "step=1", "lr=1", feed=Path("v.npy").read_bytes(), stdout=full, status=1)
    assert_same({name: np.load(f"{name}.npy") for name in adam}, before)


@pytest.mark.parametrize("dtype", ["i1", "u1", "<i2", ">u2", "<u4", ">u8"])
def test_keys_of_any_integer_dtype(rowjit, dtype):
    limits = np.iinfo(dtype)
    keys = np.array([7, limits.max, 7, limits.min], dtype)
    np.save("keys.npy", keys)
    rowjit("run", "unique", "keys=keys.npy", "values=values.npy", "sorted=1")
    values = np.load("values.npy")
    assert values.tolist() == [limits.min, 7, limits.max]
    narrow_unsigned = limits.kind == "u" and limits.bits < 64
    assert values.dtype == (np.int64 if narrow_unsigned else keys.dtype.newbyteorder("="))


@pytest.mark.parametrize(
    ("dtype", "cause"),
    [
        (np.float32, "floats ('<f4'); keys are integers only"),
        (bool, "booleans"),
    ],
)
def test_keys_of_another_dtype(rowjit, dtype, cause):
    np.save("keys.npy", np.zeros(3, dtype))
    message = rowjit.fails("run", "unique", "keys=keys.npy", "values=values.npy")
    assert "keys=keys.npy: expected integers, got " in message
    assert cause in message
    assert "astype(np.int64)" in message


@pytest.mark.parametrize(
    ("words", "parts"),
    [
        ("run unique keys=keys.npy", ["no output", "values inverse counts first count"]),
        ("run unique keys=keys.npy count=c.npy key_bound=1e3", ["key_bound=1e3", "whole number"]),
        (f"run unique keys=keys.npy count=c.npy key_bound={2**63}", ["range of int64"]),
        ("run unique keys=keys.npy count=c.npy key_bound=-1", ["key_bound", "0 or more"]),
        ("run unique keys=keys.npy count=c.npy sorted=2", ["sorted=2", "0, 1, false or true"]),
        ("run unique keys=keys.npy count=c.npy axis=0", ["unknown argument 'axis'"]),
        ("run segment_sum ids=keys.npy rows=grads.npy sums=s.npy", ["segments"]),
        ("run segment_sum ids=keys.npy rows=keys.npy sums=s.npy", ["rows=keys.npy", "integers"]),
        (f"run segment_sum ids=keys.npy rows=grads.npy sums=s.npy segments={2**50}", ["large"]),
        (f"{ADAM} step=1", ["lr", "none"]),
        (f"{ADAM} lr=1", ["step", "none"]),
        (f"{ADAM} step=0 lr=1", ["step", "0"]),
        (f"{ADAM} step=1 lr=0,1", ["lr=0,1", "expected a number", "or a .npy file"]),
        (f"{ADAM} step=1 lr=rate.npy", ["lr=rate.npy", "No such file"]),
        (f"{ADAM} step=1 lr=m.npy", ["lr", "shape"]),
        (f"{ADAM} step=1 lr=1 padded=1", ["unknown argument 'padded'"]),
        (ADAM.replace("v=v", "v=m") + " step=1 lr=1", ["same file"]),
        (ADAM.replace("m=m.npy", "") + " step=1 lr=1", ["missing m=", "updated in place"]),
    ],
)
def test_bad_arguments(rowjit, adam, words, parts):
    message = rowjit.fails(*words.split())
    for part in parts:
        assert part in message


@pytest.mark.parametrize("op", KEYED_OPS)
def test_help_and_dump(rowjit, op):
    assert f"\n  {op}: " in rowjit.text("run", "--help")
    descriptor = "unique inverse" if op == "unique" else f"{op} cols=32"
    assert " = group " in rowjit.text("dump", descriptor, "--stage=ir")
    for target in ["avx2", "avx512"]:
        code = rowjit.text("dump", descriptor, "--target", target)
        assert ("vaddps" in code) == (op != "unique")


@pytest.mark.usefixtures("nvrtc")
def test_dump_for_a_gpu(rowjit):
    ptx = rowjit.text("dump", "sparse_adam cols=128 keys=i32", "--stage=ptx", "--target=sm_90")
    assert ".entry rowjit_keys" in ptx
    assert ".entry rowjit_rows_aligned" in ptx
