"""`sample`, beside a definition in f64 that sorts."""

import math

import ml_dtypes
import numpy as np
import pytest
from kinds import assert_close, every_kind, randn

import rowjit

SETTINGS = [
    {},
    {"temperature": 0.5},
    {"top_k": 7},
    {"top_k": 10**6},
    {"top_p": 0.8},
    {"min_p": 0.1},
    {"temperature": 1.5, "top_k": 40, "top_p": 0.9, "min_p": 0.02},
]
each_setting = pytest.mark.parametrize("options", SETTINGS, ids=",".join)
LAST = math.nextafter(1, 0)


def uniforms(*shape):
    return np.random.default_rng(2).random(shape)


def probabilities(row, temperature=1.0, top_k=0, top_p=1.0, min_p=0.0):
    x = row.astype(float)
    if temperature == 0:
        return 1.0 * (np.arange(len(x)) == x.argmax())
    weights, ranked = np.exp((x - x.max()) / temperature), np.sort(x)[::-1]
    if top_k:
        weights[x < ranked[: int(top_k)][-1]] = 0
    sums = np.append(0, np.sort(weights)[::-1].cumsum())
    more_likely = sums[np.searchsorted(-ranked, -x)]
    weights[(more_likely >= top_p * sums[-1]) & (x < x.max()) & (top_p < 1)] = 0
    weights[weights < min_p] = 0
    return weights / weights.sum()


def tokens(x, uniform, **options):
    """The seeds leave every number drawn, and every threshold, clear of a boundary."""
    found = np.empty(uniform.shape, np.int64)
    for at in np.ndindex(found.shape):
        own = {name: np.broadcast_to(value, found.shape)[at] for name, value in options.items()}
        found[at] = np.searchsorted(probabilities(x[at], **own).cumsum(), uniform[at], "right")
    return found


@every_kind
@each_setting
def test_tokens_and_their_log_probabilities(kind, options):
    x, uniform = 3 * randn(2, 8, 300), uniforms(2, 8)
    wanted = tokens(x, uniform, **options)
    assert np.array_equal(kind.back(rowjit.sample(kind(x), kind(uniform), **options)), wanted)

    both = rowjit.sample(kind(x), kind(uniform), **options, return_logprob=True)
    token, logprob = map(kind.back, both)
    assert (token.dtype, logprob.dtype) == (np.int64, np.float32)
    assert np.array_equal(token, wanted)
    plain = x - np.log(np.exp(x.astype(float)).sum(-1, keepdims=True))
    assert_close(logprob, np.take_along_axis(plain, wanted[..., None], -1)[..., 0])


@pytest.mark.parametrize("dtype", [np.float16, ml_dtypes.bfloat16, np.float32, np.float64])
@pytest.mark.parametrize("drawn", [np.float32, np.float64])
def test_dtypes(dtype, drawn):
    x, uniform = (3 * randn(16, 5000)).astype(dtype), uniforms(16).astype(drawn)
    for options in SETTINGS:
        assert np.array_equal(rowjit.sample(x, uniform, **options), tokens(x, uniform, **options))


def test_layouts():
    x, uniform = 3 * randn(6, 200), uniforms(12)[::2]
    for view in (x[:, ::-1], x[:, 3::2], np.asfortranarray(x), np.broadcast_to(x[0], x.shape)):
        wanted = tokens(view, uniform, top_p=0.8)
        assert np.array_equal(rowjit.sample(view, uniform, top_p=0.8), wanted)
    assert rowjit.sample(x[0], np.array(0.3)) == tokens(x[0], np.array(0.3))
    assert rowjit.sample(x[:0], uniform[:0]).shape == (0,)


@every_kind
def test_options_for_each_row(kind):
    x, uniform = 3 * randn(5, 4, 300), uniforms(5, 4)
    options = {
        "temperature": np.float32([0, 0.5, 1, 2]),
        "top_k": np.int64([[0], [1], [9], [300], [1000]]),
        "top_p": np.linspace(0, 1, 20, dtype=np.float32).reshape(5, 4),
        "min_p": 0.01,
    }
    given = {name: kind(value) for name, value in options.items()}
    found = kind.back(rowjit.sample(kind(x), kind(uniform), **given))
    assert np.array_equal(found, tokens(x, uniform, **options))


def test_ties_masks_and_both_ends():
    def ends(row, **options):
        return rowjit.sample(np.float32([row, row]), np.array([0, LAST]), **options).tolist()

    assert ends([-np.inf, 0, 1, -np.inf]) == [1, 2]
    assert ends([-np.inf, -np.inf, 5, -np.inf], top_k=3) == [2, 2]
    assert ends([0, 2, 2, 2, 0], top_k=1) == [1, 3]
    assert ends([0, 2, 2, 2, 0], top_p=0.01) == [1, 3]
    assert ends([0, 2, 2, 2, 0], min_p=1) == [1, 3]
    assert ends([0, 2, 2, 2, 0], temperature=0) == [1, 1]
    assert ends([0, math.log(1e-9)]) == [0, 1]


@each_setting
def test_frequencies(options):
    row, draws = randn(50), 20_000
    found = rowjit.sample(np.broadcast_to(row, (draws, 50)), uniforms(draws), **options)
    counts, expected = np.bincount(found, minlength=50), draws * probabilities(row, **options)
    assert not counts[expected == 0].any()
    kept = expected > 0
    chi_squared, freedom = ((counts - expected)[kept] ** 2 / expected[kept]).sum(), kept.sum() - 1
    # The quantile of 0.999, by Wilson and Hilferty's approximation.
    spread = 2 / (9 * freedom)
    assert chi_squared < freedom * (1 - spread + 3.09 * math.sqrt(spread)) ** 3


def test_other_numbers_compile_nothing():
    x, uniform = randn(2, 777), uniforms(2)
    rowjit.sample(x, uniform)
    before = rowjit.stats()["compiles"]
    for options in [*SETTINGS, {"temperature": 0}]:
        rowjit.sample(x, uniform, **options)
    assert rowjit.stats()["compiles"] == before


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("temperature", -1),
        ("temperature", math.inf),
        ("top_k", -1),
        ("top_k", 2.5),
        ("top_p", 1.5),
        ("top_p", math.nan),
        ("min_p", -0.5),
    ],
)
def test_an_option_out_of_range(name, value):
    x, uniform = randn(2, 9), uniforms(2)
    with pytest.raises(rowjit.Error, match=f"^sample: {name}: expected"):
        rowjit.sample(x, uniform, **{name: value})
    with pytest.raises(rowjit.Error, match=f"^sample: {name}: expected") as raised:
        rowjit.sample(x, uniform, **{name: np.float32([1, value])})
    assert raised.value.code == "invalid_data"


@pytest.mark.parametrize(
    ("name", "row", "number"),
    [
        ("logits", [0, math.nan], 0.5),
        ("logits", [0, math.inf], 0.5),
        ("logits", [-math.inf, -math.inf], 0.5),
        ("uniform", [0, 0], 1),
        ("uniform", [0, 0], -0.1),
        ("uniform", [0, 0], math.nan),
    ],
)
def test_bad_data(name, row, number):
    with pytest.raises(rowjit.Error, match=f"^sample: {name}: expected") as raised:
        rowjit.sample(np.float32([[0, 0], row]), np.array([0.5, number]))
    assert raised.value.code == "invalid_data"


@pytest.mark.parametrize(
    ("name", "changes"),
    [
        ("logits", {"logits": np.zeros((2, 9), np.int32)}),
        ("logits", {"logits": randn(2, 0)}),
        ("uniform", {"uniform": uniforms(3)}),
        ("uniform", {"uniform": uniforms(2).astype(np.float16)}),
        ("uniform", {"uniform": None}),
        ("top_p", {"top_p": np.ones(3, np.float32)}),
        ("top_k", {"top_k": "5"}),
    ],
)
def test_bad_arguments(name, changes):
    with pytest.raises(rowjit.Error, match=f"^sample: {name}: "):
        rowjit.sample(**{"logits": randn(2, 9), "uniform": uniforms(2)} | changes)
