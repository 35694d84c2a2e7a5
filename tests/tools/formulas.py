"""The ops in float64 NumPy, with their default eps."""

import numpy as np

KEYED_OPS = ["unique", "segment_sum", "dedup_sum", "sparse_sgd", "sparse_adagrad", "sparse_adam"]
OPS = [
    name + suffix
    for name in ["layer_norm", "rms_norm", "softmax", "log_softmax"]
    for suffix in ["", "_backward"]
]
FUSED_OPS = [
    name + suffix
    for name in ["add_layer_norm", "add_rms_norm", "group_norm", "l2_normalize", "cross_entropy"]
    for suffix in ["", "_backward"]
] + ["top_k", "argmax", "in_top_k", "sample"]


def randn(*shape, dtype=np.float32, seed=1):
    return np.asarray(np.random.default_rng(seed).standard_normal(shape)).astype(dtype)


def log_softmax(x, axis=-1):
    shifted = x.astype(np.float64) - x.max(axis, keepdims=True)
    return shifted - np.log(np.exp(shifted).sum(axis, keepdims=True))


def softmax(x, axis=-1):
    return np.exp(log_softmax(x, axis))


def layer_norm(x, eps=1e-5, axes=-1):
    x = x.astype(np.float64)
    return (x - x.mean(axes, keepdims=True)) / np.sqrt(x.var(axes, keepdims=True) + eps)


def norm_example(op, x, dy):
    centred = op.startswith("layer_norm")
    weight, bias = (randn(x.shape[-1], dtype=x.dtype, seed=seed) for seed in (3, 4))
    wide = x.astype(np.float64)
    mean = wide.mean(-1, keepdims=True) * centred
    rstd = (((wide - mean) ** 2).mean(-1, keepdims=True) + (1e-5 if centred else 1e-6)) ** -0.5
    unit = (wide - mean) * rstd
    stats = {"mean": mean, "rstd": rstd} if centred else {"rstd": rstd}
    if not op.endswith("_backward"):
        inputs = {"x": x, "weight": weight} | ({"bias": bias} if centred else {})
        return inputs, {"y": unit * weight + bias * centred} | stats

    g = dy.astype(np.float64) * weight
    dx = g - g.mean(-1, keepdims=True) * centred - unit * (g * unit).mean(-1, keepdims=True)
    outputs = {"dx": rstd * dx, "dweight": (dy * unit).sum(0)}
    if centred:
        outputs["dbias"] = dy.sum(0, dtype=np.float64)
    saved = {name: value.astype(statistics_type(x.dtype)) for name, value in stats.items()}
    return {"dy": dy, "x": x, "weight": weight} | saved, outputs


def example(op, rows, cols, dtype=np.float32):
    """Every input of the op, and every output that they should give."""
    x, dy = (randn(rows, cols, dtype=dtype, seed=seed) for seed in (1, 2))
    if "norm" in op:
        return norm_example(op, x, dy)
    y = log_softmax(x) if op.startswith("log") else softmax(x)
    if not op.endswith("_backward"):
        return {"x": x}, {"y": y}
    inputs = {"dy": dy, "y": y.astype(dtype)}
    dy, y = (array.astype(np.float64) for array in inputs.values())
    if op.startswith("log"):
        return inputs, {"dx": dy - np.exp(y) * dy.sum(-1, keepdims=True)}
    return inputs, {"dx": y * (dy - (dy * y).sum(-1, keepdims=True))}


def statistics_type(dtype):
    return np.promote_types(dtype, np.float32)


def assert_close(actual, expected):
    """To within the rounding of the type of `actual`."""
    tolerance = {2: 1e-3, 4: 5e-6, 8: 1e-12}[actual.dtype.itemsize]
    assert actual.shape == expected.shape
    np.testing.assert_allclose(actual, expected, rtol=tolerance, atol=tolerance)
