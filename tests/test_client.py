"""One client for many callers, and the mistakes that a newcomer makes."""

import copy
import os
import re
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from modulefinder import ModuleFinder

import pytest
import tenacity

import resumable
from resumable import ByteRange, Client, ContentTypeError, HTTPStatusError, Restart, UsageError
from resumable._core import options
from resumable.dialects import DIALECTS
from resumable.testing import FakeModel, FeedServer, FileServer
from tests.platforms import needs_fork

BODY = {"model": "m", "messages": [{"role": "user", "content": "Hi"}]}
CHAT = "/v1/chat/completions"


def echo(exchange):
    """Send the caller's name twice, with a cut between."""
    name = exchange.request.headers["X-Name"]
    exchange.start()
    if "Last-Event-ID" in exchange.request.headers:
        exchange.send(f"id: 2\ndata: {name}\n\nevent: end\ndata:\n\n")
    else:
        exchange.send(f"id: 1\ndata: {name}\n\n")
        exchange.cut()


def hears_itself(client, url, name):
    return [event.data for event in client.events(url, headers={"X-Name": name})] == [name] * 2


@pytest.fixture
def client(transport):
    return Client(transport=transport, retry=tenacity.Retrying(sleep=lambda seconds: None))


@pytest.fixture
def calls(tmp_path):
    """Each entry point, run to its end."""
    return [
        lambda url, **options: list(resumable.events(url, **options)),
        lambda url, **options: resumable.generate(url, json=BODY, **options).read(),
        lambda url, **options: resumable.download(url, tmp_path / "file", **options),
        lambda url, **options: resumable.open_url(url, **options),
    ]


def test_one_client_serves_many_threads(serve, client):
    url = serve(echo).url
    with ThreadPoolExecutor(8) as pool:
        assert all(pool.map(lambda n: hears_itself(client, url, str(n)), range(32)))


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
@needs_fork
def test_forked_child_does_not_share_its_parents_connection(serve, client):
    server = serve(lambda exchange: exchange.respond(200, str(exchange.fileno())))

    def connection():
        with client.open_url(server.url) as file:
            return file.read()

    parents = connection()
    if not (pid := os.fork()):
        try:
            os._exit(connection() == parents)
        finally:
            os._exit(2)
    assert os.waitpid(pid, 0)[1] == 0
    assert connection() == parents


def test_strategy_of_a_client_applies_to_the_calls_that_it_is_for(tmp_path):
    with FeedServer(2) as feed, FileServer(b"hello") as files:
        for strategy in (Restart(), ByteRange()):
            with Client(strategy=strategy) as client:
                assert len(list(client.events(feed.url))) == 2
                assert client.download(files.url, tmp_path / "file").read_bytes() == b"hello"
        with pytest.raises(UsageError, match=r"ByteRange\(\) is for download"):
            list(resumable.events(feed.url, strategy=ByteRange()))


def test_body_of_a_reply_is_not_changed():
    body = copy.deepcopy(BODY)
    with FakeModel() as model:
        assert resumable.generate(f"http://127.0.0.1:{model.port}{CHAT}", json=body).read()
    assert body == BODY


def test_import_leaves_slow_libraries_for_later():
    slow = {"filelock", "requests", "tqdm", "urllib3", "resumable.dialects.anthropic"}
    code = (
        "import sys, resumable; print('asyncio' in sys.modules); "
        f"resumable.Client; print(*{slow} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", code]).strip() == b"False"


_TWO_FIRST_USES = """
import sys, time, resumable
from concurrent.futures import ThreadPoolExecutor

class StartsTheOther:
    def find_spec(self, name, *rest):
        if name == "resumable.dialects" and not other:
            other.append(ThreadPoolExecutor().submit(lambda: resumable.Dialect))
            time.sleep(0.1)

other = []
sys.meta_path.insert(0, StartsTheOther())
resumable.Endpoint, other[0].result()
"""


def test_two_threads_may_make_the_first_use_of_different_names():
    assert subprocess.run([sys.executable, "-c", _TWO_FIRST_USES]).returncode == 0


def test_a_bundler_finds_every_dialect():
    finder = ModuleFinder(path=[os.path.dirname(resumable.__path__[0])])
    finder.import_hook("resumable.dialects")
    modules = {f"resumable.dialects.{place.partition('.')[0]}" for place in DIALECTS.values()}
    assert modules <= finder.modules.keys()


def test_every_public_name_exists():
    assert all(getattr(resumable, name) for name in resumable.__all__)


@pytest.mark.parametrize("url", ["127.0.0.1:1/feed?key=secret", "localhost:1", "/v1/messages"])
def test_url_without_a_scheme(url, calls):
    for call in calls:
        with pytest.raises(UsageError, match=r"has no scheme\. Start it with https://") as caught:
            call(url)
        assert "secret" not in str(caught.value)


def test_base_url_without_its_path(serve):
    server = serve(lambda exchange: exchange.respond(404))
    with pytest.raises(UsageError, match="If it is a base URL, add the path"):
        resumable.generate(f"{server.url}/v1", json=BODY)
    with pytest.raises(HTTPStatusError, match=r"404\. Check the URL's path"):
        list(resumable.events(server.url))


def test_wrong_key(serve, calls):
    def refuse(exchange):
        key = exchange.request.headers["Authorization"].removeprefix("Bearer ")
        exchange.respond(401, {"error": {"message": f"Incorrect API key provided: {key}"}})

    server = serve(refuse)
    for call in calls:
        with pytest.raises(HTTPStatusError, match=r"401\. Check the key.*Incorrect") as caught:
            call(server.url + CHAT, headers={"Authorization": "Bearer sk-wrong-key"})
        assert "sk-wrong-key" not in str(caught.value) + caught.value.body
    assert len(server.requests) == len(calls)


def test_server_that_answers_with_plain_json(serve, calls):
    answer = {"object": "chat.completion", "choices": [{"message": {"content": "Hello"}}]}
    server = serve(lambda exchange: exchange.respond(200, answer))
    for call in calls[:2]:
        with pytest.raises(ContentTypeError, match=r"(?i)json.*stream"):
            call(server.url + CHAT)
    assert len(server.requests) == 2


def test_iterating_twice():
    with FeedServer(2) as feed, FakeModel() as model:
        reply = resumable.generate(f"http://127.0.0.1:{model.port}{CHAT}", json=BODY)
        for stream in (resumable.events(feed.url), reply):
            assert list(stream)
            with pytest.raises(UsageError, match="only once"):
                list(stream)


@pytest.mark.parametrize(
    ("option", "hint"),
    [
        ("header", "Did you mean headers="),
        ("verify", r"RequestsTransport\(session\)"),
        ("stream", "Every response is streamed"),
        ("api_key", "key in headers="),
        ("zzz", "It takes headers, auth"),
    ],
)
def test_unknown_option(option, hint, calls):
    for call in [*calls, lambda url, **options: Client(**options)]:
        with pytest.raises(UsageError, match=rf"\(\) has no option {option}=\..*{hint}"):
            call(f"http://127.0.0.1:1{CHAT}", **{option: True})


@pytest.mark.parametrize("name", ["events", "generate", "download", "open_url", "Client"])
def test_help_describes_every_option_once(name):
    target = getattr(resumable, name)
    function = target.__init__ if name == "Client" else target
    declared = re.fullmatch(r"Unpack\[(\w+)\]", function.__annotations__["options"])[1]
    for documented in (target, getattr(resumable.Client, name, target)):
        described = re.findall(r"^    (\w+):", documented.__doc__.partition("Options:")[2], re.M)
        assert sorted(described) == sorted(getattr(options, declared).__annotations__)
