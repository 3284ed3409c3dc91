"""A reply's HTML, and the example notebook in a real kernel."""

from html.parser import HTMLParser
from pathlib import Path

import nbformat
import pytest
from nbclient import NotebookClient

from resumable import DivergedError, UsageError
from resumable.testing._model.behaviour import TEXT
from tests.replies.support import (
    OTHER,
    REST,
    START,
    TAIL,
    WHOLE,
    ask,
    call,
    chunks,
    finishes,
    numbered,
    says,
    stream,
    until_error,
)

EXAMPLE = Path(__file__).parents[2] / "docs/examples/notebook.ipynb"
INTERRUPTED = """
import select, signal, threading
from resumable.testing import LoopbackServer

released = threading.Event()

def answer(exchange):
    exchange.start()
    exchange.send('data: {"choices": [{"delta": {"content": "So far"}}]}\\n\\n')
    try:  # A signal that comes just before a read blocks is seen only when that read returns.
        while not select.select([exchange], [], [], 0.1)[0]:
            exchange.send(":\\n\\n")
    finally:
        released.set()

def interrupt():
    while not reply.text:
        released.wait(0.005)
    signal.raise_signal(signal.SIGINT)

server = LoopbackServer(answer)
reply = resumable.generate(server.url + "/v1/chat/completions", json={"messages": []})
threading.Thread(target=interrupt).start()
reply.display()
"""


class Page(HTMLParser):
    """What a browser would show, with each mark in square brackets."""

    def __init__(self, html):
        super().__init__()
        self.text, self.tags = "", set()
        self.feed(html)

    def handle_starttag(self, tag, attrs):
        self.tags.add(tag)
        self.text += "[" * (tag == "sup")

    def handle_endtag(self, tag):
        self.text += {"sup": "]", "div": "\n"}.get(tag, "")

    def handle_data(self, data):
        self.text += data


def shown(reply):
    return Page(reply._repr_html_()).text


def test_unread_reply_says_so_and_sends_nothing(script):
    server = script()
    assert "Not read yet" in shown(ask(server))
    assert server.requests == []


def test_recovery_is_marked_where_it_happened_and_explained(script):
    reply = ask(script(says(START), finishes(TAIL + REST)))
    list(reply)
    text, note, state = shown(reply).strip().splitlines()
    assert text == f"{START}[1]{REST}"
    assert note.startswith("[1] ") and "Continuation" in note
    assert state == "Finished (stop). The text joins two generations."


def test_mark_in_held_text_moves_to_the_start_when_that_is_replaced(script):
    events = numbered(chunks(WHOLE, finish="stop"))
    resumed = ask(script(stream(events[:9]), stream(events[9:])))
    resumed.read()
    assert shown(resumed).startswith(f"{START}[1]{REST}\n")
    replaced = ask(
        script(stream(events[:9]), stream(numbered(chunks(OTHER, finish="stop", name="b"))))
    )
    replaced.read()
    assert shown(replaced).startswith(f"[1][2]{OTHER}\n")


def test_failed_reply_does_not_look_whole(always):
    reply = ask(always(says(START), finishes(OTHER)))
    until_error(reply, DivergedError)
    assert "Unfinished: failed with DivergedError." in shown(reply)


@pytest.mark.parametrize("has_call", [False, True])
def test_all_that_a_server_says_stays_text(always, has_call):
    markup = '<img src=x onload="alert(1)"> &amp;'
    failure = stream([{"error": {"type": "server_error", "message": markup}}])
    before, after = [{"reasoning": markup}], [{"refusal": markup}, call(markup)]
    reason = "tool_calls" if has_call else markup  # An unknown reason withholds such a call.
    reply = ask(always(failure, finishes(markup, reason, before=before, after=after)))
    reply.read()
    page = Page(reply._repr_html_())
    assert ("img" in page.tags, page.text.count(markup)) == (False, 5)


def test_display_outside_a_notebook_says_what_to_do(script):
    with pytest.raises(UsageError, match="needs a notebook"):
        ask(script()).display()


def test_example_runs_and_an_interrupted_cell_keeps_its_text(tmp_path, monkeypatch):
    for name in ("IPYTHONDIR", "JUPYTER_DATA_DIR", "JUPYTER_RUNTIME_DIR"):
        monkeypatch.setenv(name, str(tmp_path))
    notebook = nbformat.read(EXAMPLE, as_version=4)
    interrupted = nbformat.v4.new_code_cell(INTERRUPTED, metadata={"tags": ["raises-exception"]})
    afterwards = nbformat.v4.new_code_cell("print(reply.text, released.wait(10))")
    notebook.cells += [interrupted, afterwards]
    NotebookClient(notebook, timeout=60, shutdown_kernel="immediate").execute()

    outputs = [output for cell in notebook.cells for output in cell.get("outputs", ())]
    pages = [Page(o.data["text/html"]).text for o in outputs if "text/html" in o.get("data", ())]
    streamed, iterated, stopped = pages
    assert streamed.startswith(f"[1]{TEXT}\n") and "Finished (stop)" in streamed
    assert iterated.startswith(TEXT.replace("nine,", "nine,[1]"))
    assert stopped.strip() == "So far\nUnfinished: stopped."
    assert interrupted.outputs[-1].ename == "KeyboardInterrupt"
    assert afterwards.outputs[0].text == "So far True\n"
