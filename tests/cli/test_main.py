import signal
import socket
from subprocess import Popen

import pytest

from resumable import __version__
from resumable.cli import COMMANDS, main
from resumable.testing import FakeModel, FeedServer
from tests.platforms import needs_sigterm, press_ctrl_c

C_LOCALE = {"LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0", "PYTHONIOENCODING": ""}


def test_help_and_version(capsys):
    for words in [["--version"], ["--help"], *([name, "--help"] for name in COMMANDS)]:
        with pytest.raises(SystemExit) as caught:
            main(words)
        assert caught.value.code == 0
    out = capsys.readouterr().out
    assert __version__ in out
    assert out.isascii()
    assert all(f"usage: resumable {name}" in out for name in COMMANDS)


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        (["events"], "required: URL"),
        (["event"], "events"),
        (["events", "x", "--checkpont=a"], "--checkpont (did you mean --checkpoint?)"),
        (["events", "127.0.0.1:1/feed"], "no scheme"),
        (["check", "127.0.0.1:1/feed"], "no scheme"),
        (["download", "127.0.0.1:1/file"], "no scheme"),
        (["proxy", "127.0.0.1:1"], "http://"),
    ],
)
def test_mistake_gets_one_line_that_names_it(cli, words, cause):
    status, out, err = cli(*words)
    assert (status, out, err.count("\n")) == (2, "", 1)
    assert cause in err


def test_no_command_lists_them(cli):
    status, out, _ = cli()
    assert status == 2
    assert all(name in out for name in COMMANDS)


def test_refusal_and_plain_json_are_status_3(cli, serve):
    server = serve(lambda exchange: exchange.respond(int(exchange.path[1:]), {"ok": 1}))
    for path, cause in [("/401", "key"), ("/200", "ignore `stream`")]:
        status, _, err = cli("events", f"{server.url}{path}?key=hunter2")
        assert (status, cause in err, "hunter2" in err) == (3, True, False)


def test_no_server_and_no_time_are_status_4(cli, serve):
    with socket.socket() as reserved:
        reserved.bind(("127.0.0.1", 0))
        url = f"http://127.0.0.1:{reserved.getsockname()[1]}"
        assert cli("events", url, "--retry", "0").status == 4
    status, _, err = cli("events", serve(lambda exchange: exchange.stall()).url, "-m", "0.05")
    assert (status, "--max-time" in err) == (4, True)


def test_non_ascii_goes_in_and_out_under_the_c_locale(spawn):
    with FakeModel("Zoë 折り鶴 🌲") as model:
        env = C_LOCALE | {"OPENAI_BASE_URL": f"{model.url}/v1"}
        process = spawn("chat", "Où? 日本", "--model", "m", env=env)
        assert process.communicate() == ("Zoë 折り鶴 🌲".encode(), b"")
    assert model.generations[0].prompt.turns == [("user", "Où? 日本")]


@pytest.mark.parametrize(
    ("stop", "extra", "status"),
    [
        (press_ctrl_c, [], 130),
        (press_ctrl_c, ["--checkpoint", "position"], 130),
        pytest.param(
            Popen.terminate, ["--checkpoint", "position"], -signal.SIGTERM, marks=needs_sigterm
        ),
    ],
)
def test_event_is_printed_at_once_and_a_signal_is_quiet(spawn, serve, stop, extra, status):
    def handler(exchange):
        exchange.start()
        exchange.send("id: 1\ndata: first\n\n")
        exchange.stall()

    process = spawn("events", serve(handler).url, *extra)
    assert process.stdout.readline() == b"first\n"
    stop(process)
    assert (*process.communicate(), process.returncode) == (b"", b"", status)


def test_closed_pipe_is_quiet(spawn):
    with FeedServer(100_000) as feed:
        process = spawn("events", feed.url)
        process.stdout.readline()
        process.stdout.close()
        assert (process.stderr.read(), process.wait()) == (b"", 141)
