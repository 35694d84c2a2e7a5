"""Each recipe of the cookbook, taken from its page, against PyTorch in f64."""

import pytest
import torch
from recipes import RECIPES, cookbook, error_of, in_f64, seed_for, with_gradients

from rowjit.torch._wrap import Wrapped

# For bf16 it is that of one rounding.
BOUNDS = {torch.float64: 1e-12, torch.float32: 1e-5, torch.bfloat16: 2**-8 + 1e-5}


def test_every_recipe_has_a_formula_to_compare_with() -> None:
    assert {name for name, x in cookbook().items() if isinstance(x, Wrapped)} == set(RECIPES)


@pytest.mark.parametrize("shape", [(2, 5, 3, 22), (1, 2, 2, 600)], ids=str)
@pytest.mark.parametrize("dtype", BOUNDS, ids=str)
@pytest.mark.parametrize("name", RECIPES)
def test_results_and_gradients(
    name: str, dtype: torch.dtype, shape: tuple[int, ...], device: str
) -> None:
    if (device, dtype) == ("cuda", torch.float64):
        pytest.skip("a GPU has no f64 kernels")
    recipe = RECIPES[name]
    inputs = [x.requires_grad_(x.is_floating_point()) for x in recipe.inputs(shape, dtype)]
    seed = seed_for(recipe, inputs)
    exact = with_gradients(recipe.pytorch, in_f64(inputs), seed)
    results = with_gradients(cookbook()[name], [x.to(device) for x in inputs], seed.to(device))
    for got, wanted in zip(results, exact, strict=True):
        assert error_of(got.cpu(), wanted) <= BOUNDS[dtype]


def test_quantize_is_exact_in_f64_and_takes_a_row_of_zeros() -> None:
    x = torch.randn(4, 300, dtype=torch.float64)
    assert torch.equal(cookbook()["quantize"](x)[0], RECIPES["quantize"].pytorch(x)[0])
    q, scale = cookbook()["quantize"](torch.zeros(1, 5))
    assert (q.dtype, q.tolist(), scale.tolist()) == (torch.int8, [[0] * 5], [[0]])


@pytest.mark.parametrize("name", RECIPES)
def test_a_recipe_compiles_into_one_graph(name: str) -> None:
    recipe, function = RECIPES[name], cookbook()[name]
    inputs = recipe.inputs((2, 5, 3, 22), torch.float32)
    inputs = [x.requires_grad_(x.is_floating_point()) for x in inputs]
    seed = seed_for(recipe, inputs)
    torch.compiler.reset()
    compiled = torch.compile(lambda *xs: function(*xs), backend="aot_eager", fullgraph=True)
    wanted = with_gradients(function, inputs, seed)
    torch.testing.assert_close(with_gradients(compiled, inputs, seed), wanted, rtol=0, atol=0)
