"""The manual's samples. `make manual` runs these.

A page's Python blocks run in order, as one program. To exempt a block, put a comment with the
reason on the line before it: `<!-- not run: needs Isaac Lab -->`.
"""

import re
from pathlib import Path

import pytest
from ruamel.yaml import YAML

import purerl

DOCS = Path(__file__).parents[2] / "docs"
MAX_TIMESTEPS = 20_000
# These need extras or several devices, so tests/extras and tests/devices run them.
RUN_ELSEWHERE = {"export", "scaling"}


def samples(text, language):
    """The blocks that are not exempt, each padded so that errors name the page's own lines."""
    pattern = rf"^(<!-- not run: .+ -->\n+)?```{language}\n((?s:.*?))^```"
    return [
        "\n" * text.count("\n", 0, block.start(2)) + block[2]
        for block in re.finditer(pattern, text, re.MULTILINE)
        if not block[1]
    ]


def pages_with(language):
    pages = [page for page in sorted(DOCS.glob("*.md")) if samples(page.read_text(), language)]
    pages = [page for page in pages if page.stem not in RUN_ELSEWHERE]
    return pytest.mark.parametrize("page", pages, ids=lambda page: page.stem)


def shortened(code):
    pattern = r"(?<=total_timesteps=)[\d_]+\b(?!\.)"
    return re.sub(pattern, lambda steps: str(min(int(steps[0]), MAX_TIMESTEPS)), code)


@pages_with("python")
def test_a_pages_python_runs(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    names = {"__name__": "manual"}
    for code in samples(page.read_text(), "python"):
        exec(compile(shortened(code), page, "exec"), names)


@pages_with("yaml")
def test_a_pages_config_files_load(page):
    for text in samples(page.read_text(), "yaml"):
        settings = YAML(typ="safe").load(text)
        # A sweep's file stands for each value of its grid.
        grid = settings.pop("grid", {})
        settings |= {name: values[0] for name, values in grid.items()}
        changes = [{name: x} for name, values in grid.items() for x in values]
        settings.pop("seeds", None)
        for change in changes or [{}]:
            assert isinstance(purerl.load_config(settings | change), purerl.Config)


def test_a_block_is_exempt_only_with_a_reason():
    blocks = [("<!-- not run: needs a GPU -->", "a"), ("<!-- not run -->", "b"), ("", "c")]
    text = "".join(f"{comment}\n```python\n{code}\n```\n" for comment, code in blocks)
    assert [code.strip() for code in samples(text, "python")] == ["b", "c"]


def test_the_reference_has_every_public_name():
    listed = re.findall(r"^::: purerl\.(\w+)$", (DOCS / "api.md").read_text(), re.MULTILINE)
    assert sorted([*listed, "parts"]) == sorted(purerl.__all__)
    text = (DOCS / "parts.md").read_text()
    assert [x for x in purerl.parts.__all__ if f"`{x}`" not in text and f".{x}\n" not in text] == []


def test_no_sample_starts_onnxruntime_with_its_telemetry_on():
    blocks = [x for page in DOCS.glob("*.md") for x in samples(page.read_text(), "python")]
    before = [x.partition("import onnxruntime")[0] for x in blocks if "import onnxruntime" in x]
    assert before
    assert all('os.environ["ORT_DISABLE_TELEMETRY"] = "1"' in text for text in before)
