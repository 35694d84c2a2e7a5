"""No block of the manual is left without a test, and excerpts are those of the source."""

import json
import re

import pytest
from manual import CLAIM, PAGES, ROOT, block, blocks

# The commands that no test runs, and why.
NOT_RUN = {
    "./dev demo": "it would build everything again; bench.demo runs its program",
    "./dev test": "it would recurse, and CI runs it",
    "./dev bench": "CI runs it",
    "cmake --preset": "it would build everything again; install.package runs one",
    "cmake --build --preset": "likewise",
    "ctest --preset": "it would recurse",
    "hardware-kit/run": "it would recurse; tools.kit runs its script",
}
DIAGRAMS = [block("architecture.md", "formula -> Program")]

EXCERPTS = [
    ("examples/c_api.c", block("embedding.md", "rowjit_op_create")),
    ("examples/decode_step.cpp", block("embedding.md", ".executor")),
    ("examples/decode_step.cpp", block("embedding.md", "workspace_bytes")),
    ("tests/support/cases/ops/norms.cpp", block("CONTRIBUTING.md", "public_function")),
    ("ir/ops/softmax.cpp", block("architecture.md", "void softmax")),
    ("ir/ops/dedup.cpp", block("architecture.md", "void sgd")),
    ("ir/ops/top_k.cpp", block("architecture.md", "kTopKTable")),
    ("ir/ops/sample.cpp", block("architecture.md", "mass_threshold")),
]


def commands_of(text):
    return [command.strip() for command in re.split("&&|\n", re.sub("#.*", "", text).strip())]


def is_not_run(text):
    return all(command.startswith(tuple(NOT_RUN)) for command in commands_of(text))


@pytest.fixture(scope="module")
def claimed():
    tests = [path for path in (ROOT / "tests").rglob("*") if path.suffix in (".py", ".in")]
    claims = [claim for path in tests for claim in CLAIM.findall(path.read_text("utf-8"))]
    return {(page, block(page, words)) for page, words in claims}


@pytest.mark.parametrize("page", PAGES)
def test_every_block_has_a_test(page, claimed):
    assert PAGES[page].read_text("utf-8").count("```") == 2 * len(blocks(page))
    for _, language, text in blocks(page):
        # tests/python/test_docs.py runs all that are Python.
        has_test = language == "python" or (page, text) in claimed
        assert has_test or is_not_run(text), f"no test calls block({page!r}, ...) for:\n{text}"


def test_commands_that_are_not_run_name_real_presets_and_options():
    presets = json.loads((ROOT / "CMakePresets.json").read_text())
    paths = [*(ROOT / "scripts").rglob("*.py"), ROOT / "bench/runner/__main__.py"]
    scripts = "".join(path.read_text() for path in paths)
    texts = [each.text for page in PAGES for each in blocks(page) if is_not_run(each.text)]
    for command in [command for text in texts for command in commands_of(text)]:
        if preset := re.search(r"--preset (\S+)", command):
            kind = (
                "test" if "ctest" in command else "build" if "--build" in command else "configure"
            )
            assert preset[1] in [each["name"] for each in presets[f"{kind}Presets"]], command
        else:
            for option in re.findall(r" (--[\w-]+)", command):
                assert f'"{option}"' in scripts, command


@pytest.mark.parametrize(("name", "excerpt"), EXCERPTS, ids=[name for name, _ in EXCERPTS])
def test_an_excerpt_is_that_of_the_source(name, excerpt):
    source = " ".join((ROOT / name).read_text().split())
    for paragraph in excerpt.split("\n\n"):
        assert " ".join(paragraph.split()) in source


def anchors_of(page):
    headings = re.findall(r"^#+ (.*)", page.read_text("utf-8"), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", PAGES.values(), ids=PAGES)
def test_links_lead_somewhere(page):
    for name, anchor in re.findall(r"\]\(([\w./-]*)(?:#([\w-]+))?\)", page.read_text("utf-8")):
        target = page.parent / name if name else page
        assert target.exists(), name
        assert not anchor or anchor in anchors_of(target), f"{name}#{anchor}"
