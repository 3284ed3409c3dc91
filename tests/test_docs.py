"""Every Python block in the manual runs, and every link in it leads somewhere."""

import re
import sys
import types
from pathlib import Path

import pytest

import resumable
from resumable.testing import FakeModel, FeedServer, FileServer, LoopbackServer
from tests.events.support import cluster

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]
BLOCK = re.compile(r"^```python\n(.*?)^```", re.MULTILINE | re.DOTALL)


def name(page):
    return str(page.relative_to(ROOT))


@pytest.mark.parametrize("page", [p for p in PAGES if BLOCK.search(p.read_text("utf-8"))], ids=name)
def test_the_python_blocks_of_a_page_run_in_order(page, tmp_path, monkeypatch):
    text, module = page.read_text("utf-8"), types.ModuleType("manual")
    monkeypatch.setitem(sys.modules, "manual", module)
    monkeypatch.chdir(tmp_path)
    with (
        FeedServer(10) as feed,
        LoopbackServer(cluster) as kubernetes,
        FakeModel(diverge=False) as model,
        FileServer(b"city,people\nOslo,717710\nLima,10151000\n") as files,
    ):
        monkeypatch.setenv("OPENAI_BASE_URL", f"{model.url}/v1")
        monkeypatch.setenv("ANTHROPIC_BASE_URL", model.url)
        monkeypatch.setenv("OPENAI_API_KEY", "sk-sample")
        monkeypatch.setenv("ANTHROPIC_API_KEY", "sk-sample")
        vars(module).update(url=feed.url, base=model.url, file_url=f"{files.url}/cities.csv")
        vars(module).update(key="sk-sample", handle=lambda item: None, cluster=kubernetes.url)
        for block in BLOCK.finditer(text):
            padding = "\n" * text.count("\n", 0, block.start(1))  # Tracebacks name the page's line.
            exec(compile(padding + block[1], str(page), "exec"), vars(module))


def test_links_lead_to_files_and_headings_that_exist():
    broken = []
    for page in PAGES:
        prose = re.sub(r"```.*?```|`[^`\n]*`", "", page.read_text("utf-8"), flags=re.DOTALL)
        for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", prose):
            target = page.parent / path if path else page
            if not target.exists() or (anchor and anchor not in anchors(target)):
                broken.append(f"{name(page)}: {path}#{anchor}")
    assert broken == []


def anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text("utf-8"), re.MULTILINE)
    return {re.sub(r"[^\w\- ]", "", heading).lower().replace(" ", "-") for heading in headings}


def test_the_reference_names_every_public_name_and_option():
    from resumable import server, testing
    from resumable._core import options

    declared = [value for value in vars(options).values() if hasattr(value, "__optional_keys__")]
    names = {*resumable.__all__, *server.__all__, *testing.__all__}
    names |= {option for group in declared for option in group.__annotations__}
    words = set(re.findall(r"\w+", (ROOT / "docs/reference.md").read_text("utf-8")))
    assert names - words == set()
