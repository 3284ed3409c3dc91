"""The example chats in headless Chromium, under gunicorn with three workers."""

import json
import os
import shutil
import subprocess
import sys
import time
from contextlib import closing
from urllib.parse import urlsplit

import pytest
from playwright.sync_api import expect, sync_playwright

from resumable.testing import Cut, End, FakeModel, FlakyProxy, LoopbackServer, Stall
from tests.server.support import ROOT, eventually, gunicorn, running

TEXT = " ".join(f"w{n}é" for n in range(50)) + '\n\n<img src=x> <b>bold</b> & "the end"'
EXAMPLES = ROOT / "docs/examples"

both_examples = pytest.mark.parametrize("example", ["flask_chat", "django_chat"])
expect.set_options(timeout=30_000)


@pytest.fixture(scope="module")
def browser():
    if not (chromium := shutil.which("chromium")):
        pytest.skip("chromium is not on PATH")
    with sync_playwright() as playwright:
        launch = playwright.chromium.launch
        with closing(launch(executable_path=chromium, args=["--disable-quic"])) as browser:
            yield browser


@pytest.fixture
def page(browser):
    errors = []
    with browser.new_context() as context:
        page = context.new_page()
        page.on("pageerror", lambda error: errors.append(error))
        yield page
    assert errors == []


@pytest.fixture
def model():
    with FakeModel(TEXT, delay=0.05, diverge=False) as model:
        yield model


@pytest.fixture
def example():
    return "flask_chat"


@pytest.fixture
def env(model, tmp_path):
    return {
        **os.environ,
        "MODEL_URL": f"{model.url}/v1/chat/completions",
        "MODEL_KEY": "unused",
        "STORE_URL": f"sqlite:///{tmp_path}/streams.db",
    }


def serving(example, env, folder, port=0):
    options = [f"--chdir={folder}", f"--pythonpath={EXAMPLES}", "--workers=3", "--threads=8"]
    return gunicorn(f"{example}:app", "--preload", *options, env=env, port=port)


@pytest.fixture
def site(example, env, tmp_path):
    with serving(example, env, tmp_path) as url:
        yield url


def box(page):
    return page.get_by_label("Message")


def click(page, name):
    page.get_by_role("button", name=name).click()


def send(page, url=None, prompt="Hello"):
    if url:
        page.goto(url)
    box(page).fill(prompt)
    click(page, "Send")


def wait_for_text(page, text="w3é"):
    expect(page.locator(".reply").last).to_contain_text(text)


def note(page):
    return page.locator(".note").last


def final_text(page):
    expect(page.locator(".reply").last).to_have_attribute("aria-busy", "false")
    return page.locator(".reply").last.text_content()


def assert_whole(page, model):
    assert (final_text(page), note(page).text_content()) == (TEXT, "")
    assert len(model.generations) == page.locator(".prompt").count()


def assert_not_sent(page, why):
    expect(page.get_by_role("alert")).to_contain_text(f"Not sent: {why}")
    assert (box(page).input_value(), page.locator("#log p").count()) == ("Hello", 0)


def asked(model):
    return [(m["role"], m["content"]) for m in json.loads(model.requests[-1].body)["messages"]]


def test_the_page_and_an_event_source_read_across_cuts(page, site, model):
    cuts = [Cut(events=3), End(events=2), Cut(body_bytes=170), Cut(events=0), Cut(events=4)]
    with FlakyProxy(site, [None, *cuts, None, *cuts], streams_only=True) as proxy:
        send(page, proxy.url)
        assert_whole(page, model)
        text = page.evaluate("""() => new Promise((resolve) => {
            const source = new EventSource(`/replies/${JSON.parse(sessionStorage.turns)[0].id}`);
            let text = "";
            source.onmessage = (event) => (text += event.data);
            source.addEventListener("end", () => { source.close(); resolve(text); });
        })""")
    assert (text, len(proxy.faults)) == (TEXT, 10)


@both_examples
def test_reply_survives_a_reload_and_all_text_stays_text(page, site, model):
    send(page, site, "<i>Hello</i>")
    wait_for_text(page)
    box(page).fill("A draft")
    page.reload()
    expect(page.get_by_role("button", name="Stop")).to_be_visible()
    assert_whole(page, model)
    page.reload()
    assert_whole(page, model)
    assert page.locator(".prompt").text_content() == "<i>Hello</i>"
    assert (page.locator("#log p *").count(), box(page).input_value()) == (0, "A draft")


@both_examples
def test_lines_are_kept_and_a_follow_up_has_the_earlier_turns(page, site, model):
    model.delay = 0
    page.goto(site)
    box(page).focus()
    page.keyboard.insert_text("one\n  two")
    page.keyboard.press("Shift+Enter")
    page.keyboard.type("three\n")
    assert_whole(page, model)
    page.keyboard.type("And?\n")
    assert_whole(page, model)
    assert asked(model) == [("user", "one\n  two\nthree"), ("assistant", TEXT), ("user", "And?")]


def test_the_fake_model_shows_that_it_got_the_earlier_turns(page, env, request):
    del env["MODEL_URL"]
    send(page, request.getfixturevalue("site"), "First")
    wait_for_text(page, "This reply")
    click(page, "Stop")
    send(page, prompt="Second")
    wait_for_text(page, "I was sent 3 messages, of which the first began “First”.")


def test_a_message_sent_offline_is_kept_and_can_be_sent_again(page, site, model):
    page.goto(site)
    page.context.set_offline(True)
    send(page)
    assert_not_sent(page, "you are offline")
    page.context.set_offline(False)
    click(page, "Send")
    assert_whole(page, model)
    expect(page.get_by_role("alert")).to_be_empty()


def test_a_message_whose_answer_was_lost_is_not_answered_twice(page, site, model):
    with FlakyProxy(site, [Cut(bytes=0)], repeat=True, streams_only=True) as proxy:
        send(page, proxy.url)
        assert_not_sent(page, "the server cannot be reached")
    with FlakyProxy(site, port=proxy.port):
        click(page, "Send")
        assert_whole(page, model)


@pytest.mark.parametrize("example", ["django_chat"])
def test_a_forbidden_message_is_kept(page, site):
    page.goto(site)
    page.context.clear_cookies()
    send(page)
    assert_not_sent(page, "the server refused (403)")


@both_examples
def test_a_message_that_is_too_long_is_kept(page, site):
    # The body is padded on its way, since laying out a megabyte of text takes the browser long.
    page.route("**/replies", lambda r: r.continue_(post_data=r.request.post_data + " " * 2**20))
    send(page, site)
    assert_not_sent(page, "the message, with the chat so far, is too long")


def test_spaces_are_not_sent_and_a_double_click_gives_one_whole_reply(page, site, model):
    send(page, site, " \n ")
    assert page.locator("#log p").count() == 0
    box(page).fill("Hello")
    page.get_by_role("button", name="Send").dblclick()
    expect(box(page)).to_be_focused()
    assert_whole(page, model)


@both_examples
def test_stop_button_ends_the_reply(page, site):
    send(page, site)
    wait_for_text(page)
    click(page, "Stop")
    text = final_text(page)
    assert TEXT.startswith(text)
    assert text != TEXT
    expect(note(page)).to_have_text("Stopped.")
    expect(page.get_by_role("button", name="Send")).to_be_visible()
    expect(box(page)).to_be_focused()


@both_examples
def test_a_stop_that_overtakes_its_message_keeps_the_model_from_running(page, site, model):
    held = []
    page.route("**/replies", lambda route: held.append(route.request))
    send(page, site)
    click(page, "Stop")
    expect(note(page)).to_have_text("Stopped.")
    late = page.request.fetch(held[0])
    assert (late.status, "cancelled" in late.text(), model.generations) == (200, True, [])


@pytest.mark.parametrize("why", ["you are offline", "the server cannot be reached"])
def test_a_stop_that_cannot_be_sent_says_why_and_is_sent_later(page, site, model, why):
    model.delay = 0.4
    with FlakyProxy(site) as proxy:
        send(page, proxy.url)
        wait_for_text(page, "w0é")
    page.context.set_offline("offline" in why)
    click(page, "Stop")
    expect(note(page)).to_contain_text(f"Not stopped: {why}")
    page.context.set_offline(False)
    with FlakyProxy(site, port=proxy.port):
        expect(note(page)).to_have_text("Stopped.")


def test_stop_works_at_once_when_the_page_is_behind_a_finished_reply(page, site, model):
    model.delay = 0
    with FlakyProxy(site, [None, *[Stall(events=4)] * 9], streams_only=True) as proxy:
        send(page, proxy.url)
        wait_for_text(page)
        expect(note(page)).to_have_text("Waiting for the server…")
        with page.expect_response("**/stop") as answer:
            click(page, "Stop")
        assert answer.value.json() == {"stopped": False}
        expect(note(page)).to_have_text("Stopped.", timeout=3000)


def test_a_click_on_stop_that_comes_too_late_does_not_send_the_draft(page, site, model):
    send(page, site)
    box(page).fill("A draft")
    page.get_by_role("button", name="Stop").hover()
    assert_whole(page, model)
    page.mouse.down()
    page.mouse.up()
    assert (box(page).input_value(), page.locator(".prompt").count()) == ("A draft", 1)


@pytest.mark.parametrize(
    ("delta", "reason", "expected"),
    [
        ({"refusal": "<b>No.</b>"}, "stop", "The model refused: <b>No.</b>"),
        ({"content": ""}, "stop", "The model's answer was empty."),
        ({"content": "Half"}, "length", "The reply was cut short by the token limit."),
        ({"content": "Half"}, "content_filter", "The reply was ended by a content filter."),
    ],
)
def test_a_reply_that_is_no_whole_answer_says_so(page, env, request, delta, reason, expected):
    def answer(exchange):
        exchange.start()
        for choice in ({"delta": delta}, {"delta": {}, "finish_reason": reason}):
            exchange.send(f"data: {json.dumps({'choices': [choice]})}\n\n")
        exchange.send("data: [DONE]\n\n")

    with LoopbackServer(answer) as upstream:
        env["MODEL_URL"] = f"{upstream.url}/v1/chat/completions"
        send(page, request.getfixturevalue("site"))
        assert final_text(page) == delta.get("content", "")
    page.reload()
    expect(note(page)).to_have_text(expected)


@both_examples
def test_a_wrong_key_shows_on_the_servers_console(page, example, env, request, capfd):
    with LoopbackServer(lambda exchange: exchange.respond(401, "Wrong key")) as upstream:
        env["MODEL_URL"] = f"{upstream.url}/v1/chat/completions"
        send(page, request.getfixturevalue("site"))
        expect(note(page)).to_have_text("The model failed before the reply was complete.")
    eventually(lambda: "Wrong key" in capfd.readouterr().err)


def test_a_new_chat_stops_the_reply_and_forgets_all_but_the_draft(page, site, model):
    send(page, site)
    wait_for_text(page)
    box(page).fill("A draft")
    with page.expect_response("**/stop") as answer:
        click(page, "New chat")
    assert answer.value.json() == {"stopped": True}
    page.reload()
    assert page.locator("#log p").count() == 0
    click(page, "Send")
    assert (final_text(page), asked(model)) == (TEXT, [("user", "A draft")])


def test_it_reconnects_after_a_stall_and_a_502(page, site, model):
    page.clock.install()
    with FlakyProxy(site, [None, Stall(events=4)], streams_only=True) as proxy:
        send(page, proxy.url)
        wait_for_text(page)
        page.route("**/replies/*", lambda route: route.fulfill(status=502), times=2)
        with page.expect_response(lambda response: response.status == 502):
            page.clock.fast_forward(11_000)
        assert_whole(page, model)


@pytest.mark.parametrize("arrived", [False, True])
def test_a_reload_right_after_send_gives_one_whole_reply(page, site, model, arrived):
    page.route("**/replies", lambda route: arrived and route.fetch(), times=1)
    with page.expect_request("**/replies"):
        send(page, site)
    page.reload()
    assert_whole(page, model)


@both_examples
def test_the_text_stays_across_a_restart(page, example, env, model, tmp_path):
    model.delay = 0.3
    with serving(example, env, tmp_path) as url:
        send(page, url)
        wait_for_text(page)
    expect(note(page)).to_have_text("Reconnecting…")
    shown = page.locator(".reply").text_content()
    with serving(example, env, tmp_path, port=urlsplit(url).port):
        expect(note(page)).to_have_text("Waiting for the server…")
        page.reload()
        assert page.locator(".reply").text_content().startswith(shown)
        began = time.monotonic()
        assert TEXT.startswith(final_text(page))
        assert time.monotonic() - began < 8
        expect(note(page)).to_have_text("The server went down before the reply was complete.")


def test_the_text_stays_when_the_server_has_forgotten_the_reply(page, site):
    send(page, site)
    wait_for_text(page)
    page.context.clear_cookies()
    page.reload()
    assert final_text(page).startswith("w0é w1é w2é w3é")
    expect(note(page)).to_have_text("The server no longer has the rest of this reply.")


def test_the_log_follows_the_reply_unless_it_was_scrolled_up(page, site, model):
    model.text = "\n".join(f"line{n}" for n in range(100))
    from_end = "log.scrollHeight - log.scrollTop - log.clientHeight"
    send(page, site)
    wait_for_text(page, "line25")
    box(page).fill("A draft\nthat makes\nthe box grow")
    wait_for_text(page, "line35")
    assert page.evaluate(f"log.scrollTop > 0 && {from_end} < 2")
    page.evaluate("log.scrollTop = 0")
    wait_for_text(page, "line50")
    assert page.evaluate("log.scrollTop") == 0
    page.evaluate("log.scrollTop = log.scrollHeight")
    final_text(page)
    assert page.evaluate(from_end) < 2


@both_examples
def test_the_page_works_through_the_proxy_command(page, site, model):
    model.delay = 0
    command = [sys.executable, "-m", "resumable", "proxy", site]
    with running(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True) as proxy:
        send(page, proxy.stdout.readline().strip())
        assert_whole(page, model)
        proxy.terminate()
        assert proxy.stderr.read().count("Cut(events=3)") > 10
