"""Runs the Python examples of each page, in order."""

import pytest
from manual import PAGES, blocks


def examples(page):
    return [text for _, language, text in blocks(page) if language == "python"]


@pytest.mark.parametrize("page", [page for page in PAGES if examples(page)])
def test_examples_run(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    names = {"__name__": "example"}
    for text in examples(page):
        exec(compile(text, str(PAGES[page]), "exec"), names)
