"""Start each real server, as a context manager. Nothing here needs pytest."""

import json
import os
import socket
import subprocess
from contextlib import ExitStack, contextmanager

from tests.real.support.process import SUPPORT, Server, installed, place

MODEL = "smol"
S3_KEY, S3_SECRET = "test-key", "test-secret"

NGINX_CONF = """
load_module /usr/lib/nginx/modules/ngx_nchan_module.so;
daemon off;
pid nginx.pid;
error_log stderr;
events {{ worker_connections 1024; }}
http {{
    access_log off;
    default_type application/octet-stream;
    client_body_temp_path spool;
    fastcgi_temp_path spool;
    proxy_temp_path spool;
    scgi_temp_path spool;
    uwsgi_temp_path spool;
    {upstreams}
    server {{
        listen 127.0.0.1:{port};
        {locations}
    }}
}}
"""

NGINX_SITE = r"""
location ~ ^/pub/(\w+)$ { nchan_publisher; nchan_channel_id $1; nchan_message_buffer_length 5000; }
location ~ ^/pub-short/(\w+)$ {
    nchan_publisher; nchan_channel_id $1; nchan_message_buffer_length 5;
}
location ~ ^/sub/(\w+)$ { nchan_subscriber eventsource; nchan_channel_id $1; }
location /files/ { alias www/; }
location /gzip/ { alias www/; gzip on; gzip_types *; }
"""

MODELFILE = '''FROM {weights}
PARAMETER num_ctx 2048
PARAMETER num_thread 1
PARAMETER stop <|im_end|>
TEMPLATE """{template}"""
'''
HOW_TO_CALL = (
    "<|im_start|>system\nAnswer in words, unless a function is needed. Call one like this: "
    '<tool_call>{"name": "...", "arguments": {...}}</tool_call>\nFunctions: '
)
_TURNS = (
    "{{ if .Tools }}"
    + HOW_TO_CALL
    + "{{ range .Tools }}{{ .Function }}{{ end }}<|im_end|>\n{{ end }}"
    "{{ range $i, $turn := .Messages }}"
    "{{ if $i }}<|im_end|>\n{{ end }}"
    "<|im_start|>{{ .Role }}\n{{ .Content }}"
    '{{ if .ToolCalls }}<tool_call>{{ range .ToolCalls }}{"name": "{{ .Function.Name }}", '
    '"arguments": {{ .Function.Arguments }}}{{ end }}</tool_call>{{ end }}'
)
_NEW_TURN = "<|im_end|>\n<|im_start|>assistant\n"
OPEN_TURN_TEMPLATE = (
    _TURNS
    + '{{ if and (eq (len (slice $.Messages $i)) 1) (ne .Role "assistant") }}'
    + _NEW_TURN
    + "{{ end }}{{ end }}"
)
CLOSED_TURN_TEMPLATE = _TURNS + "{{ end }}" + _NEW_TURN
"""Like the one that Ollama picks by itself, it closes the model's turn and so defeats a prefill."""
JINJA_WITH_TOOLS = (
    "{% if tools %}" + HOW_TO_CALL + "{% for t in tools %}{{ t.function | tojson }}{% endfor %}"
    "<|im_end|>\n{% endif %}{% for m in messages %}<|im_start|>{{ m.role }}\n{{ m.content or '' }}"
    '{% for c in m.tool_calls or [] %}<tool_call>{"name": "{{ c.function.name }}", "arguments": '
    "{{ c.function.arguments | tojson }}}</tool_call>{% endfor %}<|im_end|>\n{% endfor %}"
    "{% if add_generation_prompt %}<|im_start|>assistant\n{% endif %}"
)


class Nginx(Server):
    """`/sub/CHANNEL` is an nchan feed. `/files/NAME` and `/gzip/NAME` serve `www / NAME`."""

    @property
    def www(self):
        return self.folder / "www"

    def publish(self, channel, data, short=False):
        """A channel keeps its last 5,000 messages, or only 5 if it is `short`."""
        status = self.call("POST", f"/{'pub-short' if short else 'pub'}/{channel}", data.encode())
        if status not in (201, 202):
            raise RuntimeError(f"nchan answered {status}.")


def nginx():
    return _nginx(NGINX_SITE)


def throttling_nginx(connections):
    """`/NAME` is served at 2 MiB/s a connection, to this many at once. Others get a 503."""
    location = f"location / {{ root www; limit_rate 2m; limit_conn everyone {connections}; }}"
    return _nginx(location, "limit_conn_zone $server_port zone=everyone:1m;")


def reverse_proxy(port, directives=""):
    """nginx in front of a loopback port, with its defaults but for `directives`."""
    return _nginx(f"location / {{ proxy_pass http://127.0.0.1:{port}; {directives} }}")


def load_balancer(ports):
    """nginx in front of several loopback ports, which it takes in turn."""
    members = "".join(f"server 127.0.0.1:{port} max_fails=0; " for port in ports)
    location = "location / { proxy_pass http://members; proxy_http_version 1.1; }"
    return _nginx(location, f"upstream members {{ {members}}}")


@contextmanager
def _nginx(locations, upstreams=""):
    with place(Nginx) as server:
        server.www.mkdir()
        for folder in (server.folder, server.www):
            folder.chmod(0o755)  # Started by root, the worker runs as nobody.
        conf = NGINX_CONF.format(port=server.port, locations=locations, upstreams=upstreams)
        (server.folder / "nginx.conf").write_text(conf)
        command = ["/usr/sbin/nginx", "-p", server.folder, "-c", "nginx.conf", "-e", "stderr"]
        with server.running(command):
            yield server


@contextmanager
def ollama(template=OPEN_TURN_TEMPLATE, weights="smol.gguf", slots=1):
    """Ollama with these weights, by default SmolLM2-135M-Instruct, as the model `smol`."""
    program = installed("ollama/bin/ollama")
    with place() as server:
        env = {
            "PATH": os.environ["PATH"],
            "HOME": str(server.folder),
            "OLLAMA_HOST": f"127.0.0.1:{server.port}",
            "OLLAMA_KEEP_ALIVE": "-1",
            "OLLAMA_NO_CLOUD": "1",
            "OLLAMA_NUM_PARALLEL": str(slots),
        }
        modelfile = MODELFILE.format(weights=installed(weights), template=template)
        (server.folder / "Modelfile").write_text(modelfile)
        with server.running([program, "serve"], env, health="/api/version"):
            create = [program, "create", MODEL]
            subprocess.run(create, cwd=server.folder, env=env, check=True, capture_output=True)
            yield server


@contextmanager
def llamacpp(*arguments, weights="smol.gguf"):
    """llama.cpp's server with the same model, one thread and one slot."""
    with place() as server:
        command = [
            installed("llama.cpp/bin/llama-server"),
            *("--model", installed(weights), "--alias", MODEL, "--offline"),
            *("--host", "127.0.0.1", "--port", server.port),
            *("--threads", 1, "--threads-batch", 1, "--ctx-size", 2048, "--parallel", 1),
            *arguments,
        ]
        with server.running(command, health="/health"):
            yield server


@contextmanager
def seaweedfs():
    """SeaweedFS's S3 server, which accepts only `S3_KEY` and `S3_SECRET`."""
    with place() as server:
        keys = [{"accessKey": S3_KEY, "secretKey": S3_SECRET}]
        user = {"name": "test", "credentials": keys, "actions": ["Admin", "Read", "Write"]}
        (server.folder / "s3.json").write_text(json.dumps({"identities": [user]}))
        names = [
            f"{part}.port{kind}" for part in ("master", "volume", "filer") for kind in ("", ".grpc")
        ]
        with ExitStack() as stack:  # All are open at once, so that no port is chosen twice.
            ports = {
                name: stack.enter_context(socket.create_server(("127.0.0.1", 0))).getsockname()[1]
                for name in (*names, "s3.port.grpc")
            }
        command = [
            *(installed("seaweedfs/bin/weed"), "server", "-dir=.", "-ip=127.0.0.1"),
            *("-ip.bind=127.0.0.1", "-master.telemetry=false", "-master.volumeSizeLimitMB=64"),
            *("-volume.preStopSeconds=0", "-volume.minFreeSpace=0", "-s3", "-s3.config=s3.json"),
            *("-filer.localSocket=filer.sock", "-s3.localSocket=s3.sock", "-s3.port.iceberg=0"),
            *(f"-{name}={port}" for name, port in (ports | {"s3.port": server.port}).items()),
        ]
        with server.running(command, {"HOME": str(server.folder)}, health="/healthz"):
            yield server


@contextmanager
def mcp_server():
    """The `mcp` package's server at `/mcp`, with the tool `count(n, delay)`."""
    with place() as server:
        command = [installed("venv/bin/python"), SUPPORT / "counting_mcp.py", server.port]
        with server.running(command):
            yield server
