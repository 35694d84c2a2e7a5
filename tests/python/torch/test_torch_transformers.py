"""patch, on Hugging Face's own norms and on pretrained models."""

import copy
import importlib
from collections.abc import Callable
from typing import Any

import pytest
import torch
from hub import download
from torch_support import FLOATS, on_pytorch, on_rowjit, thorough, with_gradients

import rowjit.torch as R

Logged = Callable[[], str]
TEXT = "The quick brown fox jumps over the lazy dog, and then it runs to the"


@pytest.mark.usefixtures("transformers")
@pytest.mark.parametrize(
    ("family", "name"),
    [
        ("llama", "LlamaRMSNorm"),
        ("t5", "T5LayerNorm"),
        ("gemma", "GemmaRMSNorm"),
        ("olmo2", "Olmo2RMSNorm"),
    ],
)
def test_rms_norms_round_as_they_did(family: str, name: str, device: str) -> None:
    module = importlib.import_module(f"transformers.models.{family}.modeling_{family}")
    original = getattr(module, name)(256, eps=1e-2).to(device)
    torch.nn.init.normal_(original.weight)
    patched = R.patch(copy.deepcopy(original))
    x = torch.randn(32, 256, device=device)

    for dtype in FLOATS:
        for weight_dtype in {dtype, torch.float32}:
            ours, theirs = (copy.deepcopy(one).to(weight_dtype) for one in (patched, original))
            with on_rowjit():
                y = ours(x.to(dtype))
            wanted = theirs(x.to(dtype))
            torch.testing.assert_close(
                y, wanted, rtol=max(2 * torch.finfo(dtype).eps, 1e-6), atol=1e-7
            )
            # To round at another step would change a quarter of them.
            assert (~y.isclose(wanted, rtol=1e-6, atol=0)).float().mean() < 0.002

    def gradients(norm: torch.nn.Module) -> Any:
        call: Any = torch.func.functional_call
        return with_gradients(lambda x, w: call(norm, {"weight": w}, (x,)), x, original.weight)

    torch.testing.assert_close(gradients(patched), gradients(original))


@pytest.mark.parametrize(
    ("name", "kind", "leaves"),
    [
        ("distilbert/distilgpt2", "CausalLM", 19),
        pytest.param("openai-community/gpt2", "CausalLM", 37, marks=thorough),
        pytest.param("google-bert/bert-base-uncased", "MaskedLM", 39, marks=thorough),
        pytest.param("HuggingFaceTB/SmolLM2-135M", "CausalLM", 91, marks=thorough),
        pytest.param("google-t5/t5-small", "Seq2SeqLM", 32, marks=thorough),
    ],
)
def test_a_pretrained_model(
    transformers: Any, name: str, kind: str, leaves: int, device: str
) -> None:
    folder = download(name)
    load = getattr(transformers, f"AutoModelFor{kind}").from_pretrained
    model = load(folder, dtype=torch.float32).to(device).eval()
    inputs = dict(
        transformers.AutoTokenizer.from_pretrained(folder)(TEXT, return_tensors="pt").to(device)
    )
    if kind == "Seq2SeqLM":
        inputs["decoder_input_ids"] = inputs["input_ids"]

    def greedy() -> Any:
        if kind != "CausalLM":
            return None
        return model.generate(**inputs, max_new_tokens=12, do_sample=False, pad_token_id=0).tolist()

    with torch.no_grad():
        with on_pytorch():
            exact = copy.deepcopy(model).double()(**inputs).logits
            before, text = model(**inputs).logits, greedy()
        R.patch(model)
        patched = [module for module in model.modules() if repr(module).startswith("rowjit.")]
        assert sum(not isinstance(module, R.Embedding) for module in patched) == leaves
        assert isinstance(model.get_input_embeddings(), R.Embedding)
        with on_rowjit(sum("Norm" in type(module).__name__ for module in patched)):
            after = model(**inputs).logits
        assert greedy() == text

    # Rounding is what parts PyTorch's own f32 logits from those of f64.
    error, rounding = (float((logits - exact).abs().max()) for logits in (after, before))
    print(f"{name}: {error:.2e} from f64; without rowjit {rounding:.2e}")
    assert error <= 3 * rounding < 1e-4 * float(exact.abs().max())
