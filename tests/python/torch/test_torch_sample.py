"""`rowjit.sample` on PyTorch's tensors, beside Hugging Face's processors in f64."""

import math

import pytest
import torch
from hub import download
from torch_support import FLOATS

import rowjit

SETTINGS = [
    {"temperature": 0.7},
    {"top_k": 50},
    {"top_p": 0.9},
    {"min_p": 0.05},
    {"temperature": 1.3, "top_k": 200, "top_p": 0.8, "min_p": 0.01},
]
each_setting = pytest.mark.parametrize("options", SETTINGS, ids=",".join)


def filtered(transformers, logits, options):
    kinds = {"temperature": "Temperature", "top_k": "TopK", "top_p": "TopP", "min_p": "MinP"}
    scores = logits.cpu().double()
    for name, value in options.items():
        scores = getattr(transformers, f"{kinds[name]}LogitsWarper")(value)(None, scores)
    return scores


def with_ties(logits, scores):
    """Those scores, with each token put back whose logit equals that of one which was kept."""
    values = logits.cpu().double()
    least, at = values.masked_fill(scores == -math.inf, math.inf).min(-1, keepdim=True)
    return torch.where(values == least, scores.gather(-1, at), scores)


def assert_draws(row, scores, options, most=1000):
    """Aims at the middle of each token's share of [0, 1), or of a sample of them, and at both ends.

    A token more or less in the kept set would move the shares by at least the smallest one.
    """
    shares = scores.softmax(-1)
    kept = shares.nonzero()[:, 0]
    # Beside the sum of f32 weights, a smaller share is within rounding.
    aims = (shares > 1e-6).nonzero()[:, 0]
    aims = aims[shares[aims].argsort()[:: math.ceil(len(aims) / most)]]
    middles = (shares.cumsum(-1) - shares / 2)[aims]
    uniform = torch.cat([middles, middles.new_tensor([0, math.nextafter(1, 0)])])
    tokens = rowjit.sample(row.expand(len(uniform), -1), uniform.to(row.device), **options)
    assert (tokens.dtype, tokens.device) == (torch.int64, row.device)
    assert tokens[:-2].tolist() == aims.tolist()
    if len(kept) < len(row):
        assert tokens[-2:].tolist() == kept[[0, -1]].tolist()


@each_setting
@pytest.mark.parametrize("dtype", FLOATS, ids=str)
def test_the_kept_set_is_hugging_faces(transformers, options, dtype, device):
    logits = (2 * torch.randn(3, 1000)).to(device, dtype)
    scores = filtered(transformers, logits, options)
    if "top_p" in options and dtype != torch.float32:
        scores = with_ties(logits, scores)
    for row, own in zip(logits, scores, strict=True):
        assert_draws(row, own, options)


def test_ties_at_the_boundary_of_top_p_are_kept_together(transformers, device):
    logits, options = torch.tensor([[1.0, 0, 1, 3, 1]], device=device), {"top_p": 0.75}
    scores = filtered(transformers, logits, options)
    assert scores.isfinite().sum() == 2
    assert with_ties(logits, scores).isfinite().sum() == 4
    assert_draws(logits[0], with_ties(logits, scores)[0], options)


@pytest.fixture(scope="module")
def real_logits(transformers):
    folder = download("distilbert/distilgpt2")
    ids = transformers.AutoTokenizer.from_pretrained(folder)("The capital of the United")
    with torch.no_grad():
        model = transformers.AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32)
        return model(torch.tensor([ids.input_ids])).logits[0]


@each_setting
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16], ids=str)
def test_a_real_models_logits(transformers, real_logits, options, dtype, device):
    logits = real_logits.to(device, dtype)
    scores = with_ties(logits, filtered(transformers, logits, options))
    for row, own in zip(logits, scores, strict=True):
        assert_draws(row, own, options, most=50)


def test_options_as_tensors(device):
    logits, uniform = torch.randn(4, 500, device=device), torch.rand(4, device=device)
    options = {"temperature": [0, 0.5, 1, 2], "top_k": [5, 0, 50, 9], "top_p": [1, 0.5, 0.75, 1]}
    tensors = {name: torch.tensor(values, device=device) for name, values in options.items()}
    tokens, logprobs = rowjit.sample(logits, uniform, **tensors, return_logprob=True)
    for row in range(4):
        own = {name: values[row] for name, values in options.items()}
        assert tokens[row] == rowjit.sample(logits[row], uniform[row], **own)
    torch.testing.assert_close(logprobs, logits.log_softmax(-1)[range(4), tokens])


@pytest.mark.cuda
def test_a_bad_row_on_a_gpu_gives_minus_one():
    logits = torch.tensor([[0, -math.inf], [0, math.nan]], device="cuda")
    assert rowjit.sample(logits, torch.rand(2, device="cuda")).tolist() == [0, -1]
    with pytest.raises(rowjit.Error, match="sample: logits"):
        rowjit.check()


@pytest.mark.cuda
def test_a_captured_call_reads_new_numbers_and_options():
    logits = torch.randn(4, 50257, device="cuda")
    uniform, top_p = torch.rand(2, 4, device="cuda")
    rowjit.sample(logits, uniform, top_p=top_p)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        tokens = rowjit.sample(logits, uniform, top_p=top_p)
    for _ in range(3):
        for tensor in (logits, uniform, top_p):
            tensor.uniform_()
        graph.replay()
        assert tokens.equal(rowjit.sample(logits, uniform, top_p=top_p))
