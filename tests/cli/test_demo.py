import re

import resumable
from resumable.cli import _demo as demo
from resumable.strategies.base import Regeneration


def rows(out, label):
    return re.findall(rf"^ ([✓✗]) {label} +(.*)$", out, re.MULTILINE)


def test_each_strategy_recovers_what_a_naive_retry_garbles(cli):
    status, out, err = cli("demo")
    assert (status, err) == (0, "")
    assert re.findall(r"^(\w+):", out, re.MULTILINE) == [
        "LastEventId",
        "Restart",
        "Continuation",
        "Failover",
        "Plain",
    ]
    assert rows(out, "resumable") == [
        *[("✓", "The last boat sails✂ at nine.")] * 4,
        ("✓", demo.TEXT),
    ]
    assert rows(out, "naive retry") == [
        ("✗", "The last boat sails✂The last boat sails at nine."),
        ("✗", "The last boat sails✂The last boat sails at nine."),
        *[("✗", "The last boat sails✂The last boat, as it happens, sails at nine.")] * 2,
        ("✗", "(503) (503) (503)"),
    ]
    assert max(map(len, out.splitlines())) <= 80


def test_log_stays_out_of_the_story(spawn):
    process = spawn("demo")  # In this process, pytest would catch the log.
    assert (process.communicate(timeout=60)[1], process.returncode) == (b"", 0)


def test_proxy_variables_are_ignored(cli, serve, monkeypatch):
    proxy = serve(lambda exchange: exchange.respond(403))
    for name in ("http_proxy", "HTTP_PROXY", "all_proxy"):
        monkeypatch.setenv(name, proxy.url)
    assert cli("demo").status == 0
    assert proxy.requests == []


def test_wrong_text_fails_the_demo(cli, monkeypatch):
    class Restart(resumable.Restart):
        def regenerate(self, draft):
            return Regeneration("Restart", draft.request, lambda *texts: 0)

    monkeypatch.setattr(demo, "SCENES", [demo.Scene(Restart(), "skips nothing", "", 0)])
    status, out, err = cli("demo")
    assert status == 1
    assert rows(out, "resumable")[0] == ("✗", "The last boat sails✂The last boat sails at nine.")
    assert "The demo failed" in err


def test_stream_that_was_never_cut_fails_the_demo(cli, monkeypatch):
    monkeypatch.setattr(demo, "_WORDS_BEFORE_CUT", 100)
    assert cli("demo").status == 1
