"""The manual's examples run, and its links lead somewhere.

An example names the addresses that a user would. They are replaced by those of local servers before
it runs, and one that has no stand-in fails the test.
"""

import json
import os
import re
import shlex
import shutil
import sqlite3
import subprocess
import sys
import types
from contextlib import ExitStack, closing
from pathlib import Path

import pytest

import resumable
from resumable.integrations.sdk import uninstall
from resumable.testing import Cut, FakeModel, FeedServer, FileServer, FlakyProxy, LoopbackServer
from tests.events.support import cluster
from tests.files.support import register_protocols

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]
BLOCK = re.compile(r"^```(\w*)\n(.*?)^```", re.MULTILINE | re.DOTALL)
ADDRESS = re.compile(r"https?://[\w.:-]+")


def name(page):
    return page.relative_to(ROOT).as_posix()


def blocks(page, language):
    """Each is padded, so that a traceback names the page's line."""
    text = page.read_text("utf-8")
    found = [block for block in BLOCK.finditer(text) if block[1] == language]
    return ["\n" * text.count("\n", 0, block.start(2)) + block[2] for block in found]


def pages_with(language):
    return pytest.mark.parametrize("page", [p for p in PAGES if blocks(p, language)], ids=name)


def orders(exchange):
    """A live feed that closes after each order. A 204 ends it after the third."""
    number = int(exchange.request.headers.get("Last-Event-ID", 0)) + 1
    if number > 3:
        return exchange.respond(204)
    exchange.start()
    return exchange.send(f'id: {number}\ndata: {{"order": {number}}}\n\n')


class Reader:
    """Someone who follows a page, in an empty folder and with local servers."""

    def __init__(self, stack, monkeypatch):
        self.start, self.module = stack.enter_context, types.ModuleType("manual")
        self.model = self.start(FakeModel(diverge=False))
        self.spare = self.start(FakeModel())
        feed = self.start(FeedServer(10))
        files = self.start(FileServer(b"city,people\nOslo,717710\nLima,10151000\n"))
        self.stand_ins = {
            "https://api.openai.com": self.model.url,
            '"api.openai.com"': f'"{self.model.url.removeprefix("http://")}"',
            "https://api.mistral.ai": self.spare.url,
            "http://localhost:11434": self.spare.url,
            "http://localhost:8000": feed.url,
            "http://localhost:8001": self.start(LoopbackServer(cluster)).url,
            "https://example.com/feed": feed.url,
            "https://example.com/orders": self.start(LoopbackServer(orders)).url,
            "https://example.com/cities.csv": f"{files.url}/cities.csv",
            '"bedrock-runtime"': f'"bedrock-runtime", "us-east-1", endpoint_url="{self.model.url}",'
            ' aws_access_key_id="sample", aws_secret_access_key="sample"',
            "--port 8787": "--port 0",
        }
        monkeypatch.setitem(sys.modules, "manual", self.module)
        monkeypatch.setenv("OPENAI_BASE_URL", f"{self.model.url}/v1")
        monkeypatch.setenv("ANTHROPIC_BASE_URL", self.model.url)
        monkeypatch.setenv("OPENAI_API_KEY", "sk-sample")
        monkeypatch.setenv("ANTHROPIC_API_KEY", "sk-sample")
        monkeypatch.setenv("MISTRAL_API_KEY", "sk-spare")
        stack.callback(self._close)
        stack.callback(uninstall)

    def localize(self, code):
        known = re.compile("|".join(map(re.escape, self.stand_ins)))
        assert ADDRESS.findall(known.sub("", code)) == []
        return known.sub(lambda match: self.stand_ins[match[0]], code)

    def run(self, page, containing=""):
        for code in blocks(page, "python"):
            if containing in code:
                exec(compile(self.localize(code), str(page), "exec"), vars(self.module))
        return self.module

    def _close(self):
        for variable in ("db", "relay", "session", "client", "claude", "app"):
            # Flask's `session` is a proxy that cannot be touched outside a request.
            if hasattr(type(value := getattr(self.module, variable, None)), "close"):
                value.close()


@pytest.fixture
def reader(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    register_protocols()
    with ExitStack() as stack:
        yield Reader(stack, monkeypatch)


def test_every_block_is_of_a_kind_that_is_checked_here():
    kinds = {block[1] for page in PAGES for block in BLOCK.finditer(page.read_text("utf-8"))}
    assert kinds <= {"python", "sh", "js", "text"}


@pages_with("python")
def test_the_python_blocks_of_a_page_run_in_order(page, reader):
    reader.run(page)


@pages_with("sh")
def test_the_commands_of_a_page_run(page, reader):
    for line in filter(None, "".join(blocks(page, "sh")).splitlines()):
        program, *arguments = shlex.split(reader.localize(line), comments=True)
        if program == "make":
            assert f"\n{arguments[0]}:" in (ROOT / "Makefile").read_text("utf-8")
        elif program == "pip":
            extra = re.fullmatch(r"\.\[(\w+)\]", arguments[1])[1]
            assert f"\n{extra} =\n" in (ROOT / "setup.cfg").read_text("utf-8")
        else:
            assert program == "resumable"
            run_command(arguments)


def run_command(arguments):
    """A command that serves must give its address, and any other must succeed."""
    command = [sys.executable, "-m", "resumable", *arguments]
    environment = os.environ | {"PYTHONPATH": str(ROOT)}
    with subprocess.Popen(command, env=environment, stdout=subprocess.PIPE, text=True) as process:
        try:
            if arguments[0] in ("gateway", "proxy"):
                assert "http://127.0.0.1:" in process.stdout.readline()
            else:
                process.communicate()
                assert process.returncode == 0
        finally:
            process.kill()


@pytest.mark.skipif(not shutil.which("node"), reason="needs Node.js")
@pages_with("js")
def test_the_scripts_of_a_page_parse(page):
    subprocess.run(["node", "--check"], input="".join(blocks(page, "js")), text=True, check=True)


def test_the_readmes_answer_survives_its_provider(reader, monkeypatch, capsys):
    faults = [Cut(events=8), *[Cut(bytes=0)] * 9]
    claude = reader.start(FlakyProxy(reader.spare.url, faults))
    monkeypatch.setenv("ANTHROPIC_BASE_URL", claude.url)
    reader.run(ROOT / "README.md", "fallbacks=")
    assert capsys.readouterr().out == reader.model.text
    [rest] = reader.model.generations
    assert (rest.prompt.model, rest.mode) == ("gpt-5", "prefill")


@pytest.mark.parametrize("streamed", [False, True])
def test_the_langchain_app_fails_over_and_its_tokens_are_counted(reader, monkeypatch, streamed):
    down = reader.start(LoopbackServer(lambda exchange: exchange.respond(503)))
    reader.spare.diverge = False
    monkeypatch.setenv("OPENAI_BASE_URL", f"{down.url}/v1")
    reader.stand_ins['"api.openai.com"'] = f'"{down.url.removeprefix("http://")}"'
    page, counted = reader.run(ROOT / "docs/failover.md"), []
    page.tokens = types.SimpleNamespace(add=lambda count, labels: counted.append(labels))

    model = page.ChatOpenAI(model="gpt-5", streaming=streamed, stream_usage=True)
    assert model.invoke("Hello").text == reader.spare.text
    assert {"url": page.url, "model": page.spare.model, "kind": "completion_tokens"} in counted


def test_the_readmes_feed_reaches_the_database(reader):
    reader.run(ROOT / "README.md", "batches()")
    with closing(sqlite3.connect("orders.db")) as db:
        assert db.execute("select id from orders").fetchall() == [("1",), ("2",), ("3",)]


def test_the_readmes_view_resumes(reader):
    client = reader.run(ROOT / "README.md", "Relay(").app.test_client()
    first_id = re.search("id: (.*)", client.get("/count").text)[1]
    rest = client.get("/count", headers={"Last-Event-ID": first_id}).text
    assert re.findall(r'"n": ?(\d+)', rest) == list("123456789")


def test_the_views_of_the_serving_page_answer(reader):
    page = reader.run(ROOT / "docs/serving.md")
    page.app.secret_key, client = "sample", page.app.test_client()
    with client.session_transaction() as session:
        session["user"] = 7
    plain = client.post("/chat", json={"messages": [{"role": "user", "content": "Hello"}]})
    assert "event: end" in plain.text
    message = {"id": "m", "role": "user", "parts": [{"type": "text", "text": "Hello"}]}
    sent = client.post("/api/chat", json={"id": "c", "messages": [message]}).text
    assert '"finish"' in sent
    assert '"finish"' in client.get("/api/chat/c/stream").text
    assert client.post("/api/chat/c/stop").json == {"stopped": False}


def test_the_dialect_and_strategy_of_the_extending_page_recover_a_reply(reader):
    def tokens(exchange):
        exchange.start()
        for token in ["One", " two", " three", ""]:
            exchange.send(f"data: {json.dumps({'token': token, 'last': not token})}\n\n")

    page = reader.run(ROOT / "docs/extending.md")
    proxy = reader.start(FlakyProxy(reader.start(LoopbackServer(tokens)).url, [Cut(events=2)]))
    reply = resumable.generate(
        proxy.url, json={}, dialect=page.Tokens(), strategy=page.ThreeRestarts()
    )
    assert list(reply) == ["One", " two", " three"]
    assert [recovery.strategy for recovery in reply.recoveries] == ["Again"]


def test_the_mcp_recipe_resumes_by_get(reader):
    def mcp(exchange):
        exchange.start(headers={"MCP-Session-Id": "s"})
        if exchange.request.method == "POST":
            exchange.send('id: 1\ndata:\n\nid: 2\ndata: {"method": "progress"}\n\n')
        else:
            exchange.send('id: 9\ndata: {"result": 3}\n\n')

    call = reader.run(ROOT / "docs/events.md").call_mcp
    url = reader.start(LoopbackServer(mcp)).url
    assert call(url, {}, {"jsonrpc": "2.0"}) == ([{"method": "progress"}], {"result": 3})


def test_the_durable_streams_recipe_waits_for_the_position(reader):
    def streams(exchange):
        exchange.start()
        exchange.send("event: data\ndata: [1]\n\n")
        if exchange.number:
            exchange.send('event: control\ndata: {"streamNextOffset": "2", "streamClosed": 1}\n\n')

    durable = reader.run(ROOT / "docs/feeds.md").durable
    url = f"{reader.start(LoopbackServer(streams)).url}/demo?offset=-1"
    assert [event.json() for event in resumable.events(url, feed=durable)] == [[1]]


def test_the_example_test_passes(reader, resumable_fake_model, resumable_flaky_proxy):
    page = reader.run(ROOT / "docs/testing.md")
    page.test_survives_a_cut(resumable_fake_model, resumable_flaky_proxy, page.no_wait())


def test_links_lead_to_files_and_headings_that_exist():
    broken = []
    for page in [*PAGES, ROOT / "CHANGELOG.md"]:
        prose = re.sub(r"```.*?```|`[^`\n]*`", "", page.read_text("utf-8"), flags=re.DOTALL)
        for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", prose):
            target = page.parent / path if path else page
            if not target.exists() or (anchor and anchor not in anchors(target)):
                broken.append(f"{name(page)}: {path}#{anchor}")
    assert broken == []


def anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text("utf-8"), re.MULTILINE)
    return {re.sub(r"[^\w\- ]", "", heading).lower().replace(" ", "-") for heading in headings}


def test_the_readme_lists_every_page():
    readme = (ROOT / "README.md").read_text("utf-8")
    assert [name(page) for page in PAGES[1:] if f"]({name(page)})" not in readme] == []


def test_the_reference_names_every_public_name_and_option():
    from resumable import server, testing
    from resumable._core import options

    declared = [value for value in vars(options).values() if hasattr(value, "__optional_keys__")]
    names = {*resumable.__all__, *server.__all__, *testing.__all__}
    names |= {option for group in declared for option in group.__annotations__}
    words = set(re.findall(r"\w+", (ROOT / "docs/reference.md").read_text("utf-8")))
    assert names - words == set()
