"""rowjit.transformers.patch, beside the unpatched model."""

import contextlib
import copy
import gc
import importlib
import inspect
import io
import math
import pickle
import weakref
from unittest import mock

import pytest
import torch
from hub import download
from torch_support import Watcher

import rowjit

VOCABULARY, PAD, EOS = 96, 0, 1
PROMPTS = torch.tensor([[PAD, PAD, 7, 9], [5, 11, 7, 30], [PAD, 60, 61, 62]])
TOKENS = {"vocab_size": VOCABULARY, "pad_token_id": PAD, "eos_token_id": EOS, "bos_token_id": 2}
FILTERS = {"temperature": 0.8, "top_k": 20, "top_p": 0.9, "min_p": 0.05}


@pytest.fixture
def patch(transformers):
    return importlib.import_module("rowjit.transformers").patch


def tiny(transformers, family="llama", **changes):
    """Its weights are large enough for the filters to matter."""
    if family == "t5":
        sizes = {"d_model": 16, "d_kv": 8, "d_ff": 16, "num_layers": 1, "num_heads": 2}
        config = transformers.T5Config(**sizes, **TOKENS, decoder_start_token_id=PAD)
        return transformers.T5ForConditionalGeneration(config).eval()
    sizes = {"hidden_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2}
    sizes |= {"intermediate_size": 16, "initializer_range": 0.4}
    config = transformers.AutoConfig.for_model(family, **sizes | TOKENS | changes)
    return transformers.AutoModelForCausalLM.from_config(config).eval()


@pytest.fixture
def plain(transformers):
    return tiny(transformers)


@pytest.fixture
def model(plain, patch):
    return patch(copy.deepcopy(plain))


def generate(model, seed=1, prompts=PROMPTS, **settings):
    torch.manual_seed(seed)
    if "generation_config" not in settings:
        settings = {"do_sample": True, "max_new_tokens": 12} | settings
    prompts = prompts.to(model.device)
    return model.generate(prompts, attention_mask=(prompts != PAD).long(), **settings)


@contextlib.contextmanager
def drawing_in_order():
    """torch.multinomial then turns random numbers into tokens as `sample` is defined to."""

    def draw(probabilities, num_samples):
        sums = probabilities.double().cumsum(-1)
        uniform = torch.rand(len(sums), dtype=torch.float64, device=sums.device)
        return (sums <= uniform[:, None] * sums[:, -1:]).sum(-1, keepdim=True)

    with mock.patch("torch.multinomial", draw):
        yield


def assert_agree(model, plain, **settings):
    """Gives the patched model's output and the plain one's."""
    with mock.patch("torch.multinomial", side_effect=AssertionError):
        ours = generate(model, **settings)
    with drawing_in_order():
        theirs = generate(plain, **settings)
    assert type(ours) is type(theirs)
    assert (
        getattr(ours, "sequences", ours).tolist() == getattr(theirs, "sequences", theirs).tolist()
    )
    return ours, theirs


@pytest.mark.parametrize(
    "settings",
    [
        {},  # transformers has a top-k of 50 by default.
        {"top_k": 0},
        {"top_k": 10**12},
        {"top_k": 0, "top_p": 0.6},
        {"top_p": 0.0},
        {"top_k": 0, "min_p": 0.3},
        {"temperature": 3.0, "top_k": 5},
        FILTERS,
        FILTERS | {"renormalize_logits": True},
        FILTERS | {"repetition_penalty": 3.0, "no_repeat_ngram_size": 2},
        FILTERS | {"bad_words_ids": [[token] for token in range(40, 90)]},
        FILTERS | {"eos_token_id": list(range(1, 50)), "min_new_tokens": 6},
        FILTERS | {"forced_eos_token_id": 3},
        FILTERS | {"prefix_allowed_tokens_fn": lambda row, ids: [10 + row, 20, 95]},
        FILTERS | {"num_return_sequences": 3},
        FILTERS | {"use_cache": False},
        FILTERS | {"cache_implementation": "static", "disable_compile": True},
    ],
    ids=lambda settings: ",".join(x for x in settings if len(settings) < 4 or x not in FILTERS),
)
def test_tokens_are_those_of_the_models_own_probabilities(model, plain, device, settings):
    assert_agree(model.to(device), plain.to(device), **settings)


@pytest.mark.parametrize("family", ["gpt2", "t5"])
def test_other_families(transformers, patch, family, device):
    plain = tiny(transformers, family).to(device)
    assert_agree(patch(copy.deepcopy(plain)), plain, num_return_sequences=2, **FILTERS)


def test_a_seed_repeats_a_run(model, device):
    first, again, other = (generate(model.to(device), seed).tolist() for seed in (1, 1, 2))
    assert first == again != other


def test_settings_at_their_limits(model, plain):
    for settings in ({"temperature": math.inf, "top_k": 0}, {"top_p": 1e-50}, {"min_p": 1e-40}):
        assert_agree(model, plain, **settings)


def test_an_unknown_argument_is_refused_as_before(model):
    with pytest.raises(ValueError, match="not used by the model"):
        model.generate(PROMPTS, do_sample=True, max_new_tokens=1, model=1)


def test_a_transformers_without_our_hooks_is_left_alone(
    transformers, plain, patch, logged, monkeypatch
):
    monkeypatch.delattr(transformers.GenerationMixin, "_prepare_generation_config")
    assert type(patch(plain)) is transformers.LlamaForCausalLM
    assert "has no _prepare_generation_config" in logged()


def test_no_sort_softmax_or_multinomial_is_left(model, plain):
    def ops_on_the_vocabulary(model):
        with torch.profiler.profile(record_shapes=True) as profile:
            generate(model, **FILTERS)
        shape = [len(PROMPTS), VOCABULARY]
        return {event.name for event in profile.events() if shape in event.input_shapes}

    slow = {f"aten::{name}" for name in ("sort", "topk", "softmax", "multinomial", "div")}
    assert slow <= ops_on_the_vocabulary(plain)
    assert not slow & ops_on_the_vocabulary(model)


def test_settings_come_from_either_configuration(transformers, model, plain):
    for each in (model, plain):
        each.generation_config.update(do_sample=True, top_p=0.5, min_p=0.2)
    config = transformers.GenerationConfig(do_sample=True, temperature=2.0, max_new_tokens=9)
    before = config.to_dict(), model.generation_config.to_dict()
    ours, _ = assert_agree(model, plain, generation_config=config)
    assert (config.to_dict(), model.generation_config.to_dict()) == before

    torch.manual_seed(1)
    assert model.generate(PROMPTS, config, attention_mask=PROMPTS != PAD).tolist() == ours.tolist()
    with pytest.raises(TypeError, match="multiple values"):
        model.generate(PROMPTS, inputs=PROMPTS)
    with pytest.raises(ValueError, match="top_q"):
        generate(model, top_q=0.5)
    with pytest.raises(ValueError, match="strictly positive"):
        generate(model, temperature=0.0)


def test_the_callers_processors_apply_first(transformers, model, plain):
    constant = torch.linspace(0, 5, VOCABULARY).expand(len(PROMPTS), -1)
    for processors in (
        [lambda ids, scores: -scores],
        [lambda ids, scores: constant],
        [transformers.TopPLogitsWarper(0.5), transformers.TemperatureLogitsWarper(4.0)],
        [transformers.TopPLogitsWarper(0.1, min_tokens_to_keep=9)],
        [transformers.TopKLogitsWarper(1, filter_value=1.0)],
    ):
        given = transformers.LogitsProcessorList(processors)
        assert_agree(model, plain, logits_processor=given, top_k=0)
        assert_agree(model, plain, logits_processor=given, temperature=0.8, min_p=0.05)
        assert given == processors


def test_finished_rows_are_padded(model, plain):
    tokens, _ = assert_agree(model, plain, eos_token_id=list(range(1, 20)), max_new_tokens=40)
    new = tokens[:, PROMPTS.shape[1] :]
    ends = ((new >= 1) & (new < 20)).int().argmax(1).tolist()
    assert min(ends) < max(ends) == new.shape[1] - 1
    assert all((row[end + 1 :] == PAD).all() for row, end in zip(new, ends, strict=True))


def test_a_streamer_gets_every_token(model):
    streamer = mock.Mock(["put", "end"])
    tokens = generate(model, streamer=streamer, **FILTERS)
    parts = [call.args[0].reshape(len(PROMPTS), -1) for call in streamer.put.call_args_list]
    assert torch.cat(parts, 1).tolist() == tokens.tolist()
    streamer.end.assert_called_once()


@pytest.mark.parametrize("renormalize", [False, True])
def test_scores_and_other_outputs(model, plain, device, renormalize):
    model, plain, seen = model.to(device), plain.to(device), []

    def criterion(ids, scores):
        seen.append(scores[-1].clone())
        return torch.full((len(ids),), len(scores) == 5, device=ids.device)

    wanted = dict.fromkeys(("output_scores", "output_logits", "output_hidden_states"), True)
    settings = FILTERS | wanted | {"renormalize_logits": renormalize}
    ours, theirs = assert_agree(
        model, plain, return_dict_in_generate=True, stopping_criteria=[criterion], **settings
    )
    assert list(ours) == list(theirs)
    assert len(ours.scores) == 5
    for name in ("scores", "logits", "hidden_states"):
        torch.testing.assert_close(ours[name], theirs[name], atol=1e-4, rtol=1e-4)
    torch.testing.assert_close(seen[:5], list(ours.scores), atol=0, rtol=0)
    assert generate(model, max_new_tokens=5, **FILTERS).tolist() == ours.sequences.tolist()


def test_no_token_drawn_has_a_score_of_minus_infinity(model):
    """Hugging Face's top-p splits ties, where `sample` would keep them all."""
    flat = [lambda ids, scores: torch.zeros_like(scores)]
    wanted = {"output_scores": True, "return_dict_in_generate": True, "eos_token_id": None}
    output = generate(model, logits_processor=flat, top_p=0.1, **wanted)
    assert model.compute_transition_scores(output.sequences, output.scores).isfinite().all()


def test_bad_logits_are_an_error(model, device):
    broken = [lambda ids, scores: scores * math.nan]
    with pytest.raises(rowjit.Error, match="sample: logits"):
        generate(model.to(device), logits_processor=broken, max_new_tokens=1)


@pytest.mark.parametrize(
    ("settings", "why"),
    [
        ({"do_sample": False}, "greedy search"),
        ({"num_beams": 2}, "beam sample"),
        ({"typical_p": 0.5}, "typical_p is set"),
        ({"top_h": 0.5}, "top_h is set"),
        ({"epsilon_cutoff": 0.01}, "epsilon_cutoff is set"),
        ({"eta_cutoff": 0.01}, "eta_cutoff is set"),
        ({"watermarking_config": {"bias": 3.0}}, "watermarking_config is set"),
        ({"prompt_lookup_num_tokens": 2, "prompts": PROMPTS[1:2]}, "assisted generation"),
        ({"custom_generate": lambda model, ids, **_: ids}, "the call has its own custom_generate"),
    ],
)
def test_what_is_left_to_transformers(transformers, model, plain, logged, settings, why):
    if marks := settings.get("watermarking_config"):
        settings = {"watermarking_config": transformers.WatermarkingConfig(**marks)}
    assert generate(model, **settings).tolist() == generate(plain, **settings).tolist()
    assert logged() == f"rowjit: generate: left to transformers: {why}\n"


def test_an_assistant_drafts_with_its_own_code(model, plain, logged):
    helped = {"prompts": PROMPTS[1:2], **FILTERS}
    ours = generate(plain, assistant_model=model, **helped)
    assert ours.tolist() == generate(plain, assistant_model=copy.deepcopy(plain), **helped).tolist()
    assert "drafting for assisted generation" in logged()


def test_under_a_mode_pytorch_draws(model, plain, logged):
    with Watcher():
        tokens = generate(model, **FILTERS)
    assert tokens.tolist() == generate(plain, **FILTERS).tolist()
    assert "rowjit: generate: left to transformers: PyTorch is tracing the call\n" in logged()


@pytest.mark.parametrize("method", ["generate", "_sample"])
def test_a_model_with_its_own_way_is_left_alone(plain, patch, logged, method):
    base = type(plain)
    own = type("Own", (base,), {method: lambda *args, **kwargs: None})
    plain.__class__ = own
    assert type(patch(plain)) is own
    assert "left the sampling of the model (Own) alone: it has its own" in logged()


def test_only_that_model_changes(plain, patch, logged):
    before, base = generate(plain).tolist(), type(plain)
    members = [dict(vars(each)) for each in base.__mro__]
    wrapper = torch.nn.ModuleDict({"inner": copy.deepcopy(plain)})
    assert patch(wrapper) is wrapper
    patched = type(wrapper.inner)
    assert type(patch(wrapper).inner) is patched
    assert_agree(wrapper.inner, plain)
    assert "left to" not in logged()

    assert generate(plain).tolist() == before
    assert [dict(vars(each)) for each in base.__mro__] == members
    assert isinstance(wrapper.inner, base)
    assert wrapper.inner.can_generate()
    assert inspect.signature(wrapper.inner.generate) == inspect.signature(plain.generate)
    assert repr(wrapper.inner.model.norm).startswith("rowjit.")


def test_copies_stay_patched(model, plain):
    saved = io.BytesIO()
    torch.save(model, saved)
    saved.seek(0)
    copies = [copy.copy(model), copy.deepcopy(model), pickle.loads(pickle.dumps(model))]
    for each in [*copies, torch.load(saved, weights_only=False)]:
        assert_agree(each, plain, **FILTERS)


def test_save_pretrained_writes_the_plain_model(transformers, model, plain, tmp_path):
    def files(model, folder):
        model.save_pretrained(folder)
        return {path.name: path.read_bytes() for path in folder.iterdir()}

    assert files(model, tmp_path / "ours") == files(plain, tmp_path / "theirs")
    assert type(transformers.AutoModelForCausalLM.from_pretrained(tmp_path / "ours")) is type(plain)


def test_a_model_is_freed_without_the_collector(plain, patch):
    gc.disable()
    try:
        model = patch(copy.deepcopy(plain))
        generate(model)
        alive = [weakref.ref(one) for one in (*model.modules(), *model.parameters())]
        del model
        assert [one() for one in alive if one() is not None] == []
    finally:
        gc.enable()


@pytest.fixture(scope="module")
def tokenizer(transformers):
    return transformers.AutoTokenizer.from_pretrained(download("distilbert/distilgpt2"))


def test_stop_strings(transformers, patch, tokenizer):
    plain = tiny(transformers, vocab_size=len(tokenizer))
    model = patch(copy.deepcopy(plain))
    settings = {"do_sample": True, "max_new_tokens": 60, "stop_strings": ["e", "a"]}
    config = transformers.GenerationConfig(**settings)
    for given in (settings, {"generation_config": config}):
        tokens, _ = assert_agree(model, plain, tokenizer=tokenizer, **given)
        assert tokens.shape[1] < 60
    assert config.stop_strings == ["e", "a"]
    with pytest.raises(ValueError, match="could not locate a tokenizer"):
        generate(model, **settings)
    for each in (model, plain):
        each.generation_config.stop_strings = ["e", "a"]
    assert assert_agree(model, plain, tokenizer=tokenizer, max_new_tokens=60)[0].equal(tokens)


def test_a_pipeline_on_a_pretrained_model(transformers, patch, tokenizer):
    model = transformers.AutoModelForCausalLM.from_pretrained(download("distilbert/distilgpt2"))
    pipeline = transformers.pipeline("text-generation", model, tokenizer=tokenizer, device="cpu")

    def text():
        torch.manual_seed(3)
        return pipeline("Once upon a time", do_sample=True, top_k=0, top_p=0.9, max_new_tokens=8)

    with drawing_in_order():
        theirs = text()
    patch(model)
    with mock.patch("torch.multinomial", side_effect=AssertionError):
        assert text() == theirs
