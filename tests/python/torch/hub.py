"""Pretrained models. What is missing is a skip, but in CI a failure."""

import importlib
import os

import pytest


def unavailable(why: str) -> None:
    (pytest.fail if os.environ.get("CI") else pytest.skip)(why)


def download(name: str) -> str:
    """The folder of the model, from Hugging Face's cache if it is there."""
    hub = importlib.import_module("huggingface_hub")
    files = ["config.json", "model.safetensors", "tokenizer.json", "tokenizer_config.json"]
    try:
        return str(hub.snapshot_download(name, allow_patterns=files))
    except OSError as error:
        unavailable(f"{name} cannot be downloaded: {error}")
        raise
