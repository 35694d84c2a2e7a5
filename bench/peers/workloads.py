"""Whole jobs, written as a user of each model would write them."""

from collections.abc import Callable
from typing import Any, Protocol

import torch
from torch import Tensor, nn

from . import steps
from .contest import ROWJIT
from .sampling import TEXT, pretrained, verdict

UNPATCHED, COMPILED = "unpatched", "torch.compile"
PROMPT, NEW_TOKENS, QUICK_TOKENS = 8, 32, 2
BOUND = 1e-3
"""On a result's error, as one vector, over its size. Tokens are judged on logits that differ."""


class Workload(Protocol):
    units: int
    """The steps of one run, by which its time is divided."""

    def start(self, contender: str) -> None:
        """Patches or compiles the model, which is already loaded."""

    def run(self) -> None: ...

    def evidence(self) -> Any:
        """Of the last run, or of one made for the purpose."""

    def judge(self, evidence: Any, contender: str) -> dict[str, Any]:
        """The unpatched workload is asked."""


def _prepared(model: nn.Module, contender: str) -> Any:
    if contender == ROWJIT:
        import rowjit.transformers  # It takes seconds, which the other contests need not wait.

        rowjit.transformers.patch(model)
    elif contender == COMPILED:
        model.forward = torch.compile(model.forward)
    return model


def _near(got: Any, wanted: Any, bound: float = BOUND) -> dict[str, Any]:
    got, wanted = torch.as_tensor(got), torch.as_tensor(wanted)
    error = float((got - wanted).norm() / wanted.norm())
    return {"error": error, "right": error <= bound}


def _tokens(text: Tensor, shape: tuple[int, int]) -> Tensor:
    return text[torch.arange(shape[0] * shape[1]) % len(text)].view(shape)


class Generation:
    def __init__(self, request: dict[str, Any]) -> None:
        self.model, text = pretrained(request["model"])
        self.prompts, self.options = _tokens(text, (request["batch"], PROMPT)), request["options"]
        self.units = QUICK_TOKENS if request["quick"] else NEW_TOKENS

    def start(self, contender: str) -> None:
        _prepared(self.model, contender)

    def run(self) -> None:
        torch.manual_seed(0)
        # Without an end of text, every call makes the same number of tokens.
        settings = {"do_sample": True, "top_k": 0, "eos_token_id": None} | self.options
        mask = torch.ones_like(self.prompts)
        self.output = self.model.generate(
            self.prompts, attention_mask=mask, max_new_tokens=self.units, **settings
        )

    def evidence(self) -> Any:
        return self.output.tolist()

    def judge(self, evidence: Any, contender: str) -> dict[str, Any]:
        output = torch.tensor(evidence)
        with torch.no_grad():
            logits = self.model(output[:, :-1]).logits[:, PROMPT - 1 :].flatten(0, 1).numpy()
        torch.manual_seed(0)
        drawn = [torch.rand(len(output), dtype=torch.float64) for _ in range(self.units)]
        uniform = torch.stack(drawn, 1).flatten().numpy() if contender == ROWJIT else None
        return verdict(logits, self.options, output[:, PROMPT:].flatten().tolist(), uniform, BOUND)


class FineTuning:
    units = 1

    def __init__(self, request: dict[str, Any]) -> None:
        self.model, text = pretrained(request["model"])
        self.tokens = _tokens(text, (1, 16) if request["quick"] else request["shape"])
        # A rate of 0 takes as long as any, and keeps every contender's weights the same.
        self.optimizer = torch.optim.AdamW(self.model.train().parameters(), lr=0, fused=True)

    def start(self, contender: str) -> None:
        _prepared(self.model, contender)

    def _loss(self) -> Tensor:
        torch.manual_seed(0)
        loss: Tensor = self.model(self.tokens, labels=self.tokens, use_cache=False).loss
        loss.backward()  # type: ignore[no-untyped-call]
        return loss.detach()

    def run(self) -> None:
        self._loss()
        self.optimizer.step()
        self.optimizer.zero_grad()

    def evidence(self) -> Any:
        """The loss, and every 101st element of the gradients."""
        loss, some = self._loss(), [x.grad.flatten()[::101] for x in self.model.parameters()]
        self.optimizer.zero_grad()
        self.last = float(loss), torch.cat(some).numpy()
        return self.last

    def judge(self, evidence: Any, contender: str) -> dict[str, Any]:
        if contender == COMPILED:  # Inductor's dropout draws other numbers.
            return _near(evidence[0], self.last[0], 0.05)
        return max(map(_near, evidence, self.last), key=lambda one: one["error"])


class _Inference:
    """One call with no gradient, whose result is compared with the unpatched model's."""

    units = 1
    model: Any
    call: Callable[[], Tensor]

    def start(self, contender: str) -> None:
        _prepared(self.model, contender)

    def run(self) -> None:
        with torch.no_grad():
            self.result = self.call()

    def evidence(self) -> Any:
        return self.result.numpy()

    def judge(self, evidence: Any, contender: str) -> dict[str, Any]:
        return _near(evidence, self.result)


def _loaded(kind: str, name: str) -> Any:
    import transformers

    return getattr(transformers, kind).from_pretrained(name, dtype=torch.float32)


class SentenceEmbeddings(_Inference):
    def __init__(self, request: dict[str, Any]) -> None:
        import transformers

        self.model = _loaded("AutoModel", request["model"])
        text = transformers.AutoTokenizer.from_pretrained(request["model"])(TEXT).input_ids
        tokens = _tokens(torch.tensor(text), request["shape"])
        self.call = lambda: self.model(tokens).last_hidden_state.mean(1)


class ImageClassification(_Inference):
    def __init__(self, request: dict[str, Any]) -> None:
        self.model = _loaded("AutoModelForImageClassification", request["model"])
        noise = torch.Generator().manual_seed(0)
        images = torch.rand(request["batch"], 3, 224, 224, generator=noise) * 2 - 1
        self.call = lambda: self.model(images).logits


class Transcription(_Inference):
    """Greedy, of 30 seconds of a made-up spectrogram."""

    def __init__(self, request: dict[str, Any]) -> None:
        self.model = _loaded("WhisperForConditionalGeneration", request["model"])
        audio = torch.rand(1, 80, 3000, generator=torch.Generator().manual_seed(0)) - 0.5
        lengths = dict.fromkeys(("min_new_tokens", "max_new_tokens"), NEW_TOKENS)
        self.call = lambda: self.model.generate(audio, language="en", **lengths).float()

    def start(self, contender: str) -> None:
        super().start(contender)
        if contender == COMPILED:  # `generate` calls it apart from the model's forward.
            _prepared(self.model.get_encoder(), contender)


class EmbeddingTraining:
    """With `patch`, it also has rowjit's optimizer."""

    units = steps.BATCHES

    def __init__(self, request: dict[str, Any]) -> None:
        self.problem = steps.Problem(**request["problem"])
        self.batches = [self.problem.batch(seed) for seed in range(self.units)]
        self.model = steps.bag_of(self.problem)

    def start(self, contender: str) -> None:
        self.contender = contender
        self.trainer = self._trainer(self.model)

    def _trainer(self, model: nn.EmbeddingBag) -> steps.Trainer:
        if self.contender == COMPILED:
            _prepared(model, COMPILED)
        return steps.with_modules(self.problem, model, patched=self.contender == ROWJIT)

    def run(self) -> None:
        for batch in self.batches:
            self.trainer.step(batch)

    def evidence(self) -> Any:
        return steps.verdict(self.problem, self._trainer(steps.bag_of(self.problem)))

    def judge(self, evidence: Any, contender: str) -> dict[str, Any]:
        return dict(evidence)


WORKLOADS: dict[str, Callable[[dict[str, Any]], Workload]] = {
    "embedding bag": EmbeddingTraining,
    "generate": Generation,
    "fine-tune": FineTuning,
    "embed": SentenceEmbeddings,
    "classify": ImageClassification,
    "transcribe": Transcription,
}
