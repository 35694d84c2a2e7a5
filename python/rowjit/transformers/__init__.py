"""Hugging Face's models on rowjit's kernels. docs/generate.md says what is covered."""

from rowjit.transformers._patch import patch

__all__ = ["patch"]
