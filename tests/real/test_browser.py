"""The example chats in headless Chromium, under gunicorn with three workers."""

import os
import shutil

import pytest
from playwright.sync_api import expect, sync_playwright

from resumable.testing import Cut, End, FakeModel, FlakyProxy
from tests.server.support import gunicorn

TEXT = " ".join(f"w{n}é" for n in range(50)) + '\n\n<img src=x> <b>bold</b> & "the end"'

both_examples = pytest.mark.parametrize("site", ["flask_chat", "django_chat"], indirect=True)
expect.set_options(timeout=30_000)


@pytest.fixture(scope="module")
def browser():
    if not (chromium := shutil.which("chromium")):
        pytest.skip("chromium is not on PATH")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium, args=["--disable-quic"])


@pytest.fixture
def page(browser):
    with browser.new_context() as context:
        yield context.new_page()


@pytest.fixture
def model():
    with FakeModel(TEXT, delay=0.05) as model:
        yield model


@pytest.fixture
def site(request, model, tmp_path):
    env = {
        **os.environ,
        "MODEL_URL": f"{model.url}/v1/chat/completions",
        "MODEL_KEY": "unused",
        "STORE_URL": f"sqlite:///{tmp_path}/streams.db",
    }
    options = ["--chdir=docs/examples", "--preload", "--workers=3", "--threads=8"]
    with gunicorn(f"{request.param}:app", *options, env=env) as url:
        yield url


def send(page, url, prompt="Hello"):
    page.goto(url)
    page.get_by_label("Message").fill(prompt)
    page.get_by_role("button", name="Send").click()


def final_text(page):
    expect(page.locator(".reply")).to_have_attribute("aria-busy", "false")
    return page.locator(".reply").text_content()


@pytest.mark.parametrize("site", ["flask_chat"], indirect=True)
def test_event_source_reads_across_cuts_with_nothing_lost_or_repeated(page, site, model):
    cuts = [Cut(events=3), End(events=2), Cut(body_bytes=170), Cut(events=0), Cut(events=4)] * 2
    # The page and the POST pass whole.
    with FlakyProxy(site, [None, None, *cuts]) as proxy:
        send(page, proxy.url)
        assert final_text(page) == TEXT
    assert len(proxy.faults) == 10
    assert any("Last-Event-ID" in request.headers for request in proxy.requests)
    assert len(model.generations) == 1


@both_examples
def test_reply_survives_a_reload_and_all_text_stays_text(page, site, model):
    send(page, site, "<i>Hello</i>")
    expect(page.locator(".reply")).to_contain_text("w3é")
    page.reload()
    expect(page.get_by_role("button", name="Stop")).to_be_visible()
    assert final_text(page) == TEXT
    page.reload()
    assert final_text(page) == TEXT
    assert page.locator(".prompt").text_content() == "<i>Hello</i>"
    assert page.locator("#log p *").count() == 0
    assert len(model.generations) == 1


@both_examples
def test_stop_button_ends_the_reply(page, site):
    send(page, site)
    expect(page.locator(".reply")).to_contain_text("w3é")
    page.get_by_role("button", name="Stop").click()
    text = final_text(page)
    assert TEXT.startswith(text)
    assert text != TEXT
    expect(page.locator(".note")).to_have_text("Stopped.")
    expect(page.get_by_role("button", name="Send")).to_be_visible()
