#!/bin/sh
# Install the real servers that tests/real runs against. What is already there is left alone.
# Needs Debian or Ubuntu, micromamba, and about 2 GB. PYTHON names the interpreter to use.
set -eu

here=$(cd "$(dirname "$0")" && pwd)
home=${XDG_CACHE_HOME:-$HOME/.cache}/resumable-real
mkdir -p "$home"

missing=
for package in nginx libnginx-mod-nchan redis-server openssl chromium; do
    dpkg-query -W -f '${Status}' "$package" 2>/dev/null | grep -q 'ok installed' ||
        missing="$missing $package"
done
if [ -n "$missing" ]; then
    sudo=sudo
    [ "$(id -u)" != 0 ] || sudo=
    $sudo apt-get update
    # shellcheck disable=SC2086
    $sudo env DEBIAN_FRONTEND=noninteractive apt-get install -y --no-install-recommends $missing
fi

# Run a step unless it has finished before, so that an interrupted one is done again.
once() {
    stamp=$home/$1.done
    shift
    [ -e "$stamp" ] || { "$@"; touch "$stamp"; }
}

from_conda_forge() {
    rm -rf "${home:?}/$1"
    micromamba create -y -q -p "$home/$1" --override-channels -c conda-forge "$2"
}

# An environment of their own keeps these packages from changing what `make test` runs with.
python_packages() {
    "${PYTHON:-python3}" -m venv --clear "$home/venv"
    "$home/venv/bin/python" -m pip install -q 'mcp>=2.4,<3' huggingface_hub gguf numpy
}

# urllib3-future replaces urllib3 in whatever environment it is installed.
urllib3_future() {
    "${PYTHON:-python3}" -m venv --clear "$home/urllib3-future"
    "$home/urllib3-future/bin/python" -m pip install -q \
        urllib3-future requests tenacity msgspec filelock tqdm xxhash zlib-ng \
        pytest pytest-timeout trustme
}

ai_sdk() {
    from_conda_forge node-22 'nodejs=22'
    PATH=$home/node-22/bin:$PATH npm install --prefix "$home/ai" --ignore-scripts --silent \
        ai6@npm:ai@6.0.347 ai7@npm:ai@7.1.5 zod@4
}

# Node 20's fetch can take a broken response for a whole one, and later ones do not.
openai_on_node_20() {
    from_conda_forge node-20 'nodejs=20'
    PATH=$home/node-20/bin:$PATH npm install --prefix "$home/openai-js" --ignore-scripts --silent \
        openai@6.49
}

# The SDKs and frameworks of the client suite are too heavy for `make test`.
clients() {
    "${PYTHON:-python3}" -m venv --clear "$home/clients"
    "$home/clients/bin/python" -m pip install -q \
        requests tenacity msgspec filelock tqdm xxhash zlib-ng pytest pytest-timeout httpx httpx2 \
        openai anthropic groq cohere ollama mistralai google-genai huggingface_hub litellm \
        langchain-openai 'pydantic-ai-slim[openai]' openai-agents boto3
}

frameworks() {
    "$home/clients/bin/python" -m pip install -q instructor langchain-anthropic llm
}

langgraph_server() {
    "${PYTHON:-python3}" -m venv --clear "$home/langgraph"
    "$home/langgraph/bin/python" -m pip install -q 'langgraph-cli[inmem]' langgraph-api==0.16.7
}

once ai-6.0.347-7.1.5 ai_sdk
once openai-js-6.49 openai_on_node_20
once ollama-0.24.0 from_conda_forge ollama 'ollama=0.24.0=cpu*'
once llama.cpp-9222 from_conda_forge llama.cpp 'llama.cpp=9222=cpu*'
once seaweedfs-4.18 from_conda_forge seaweedfs seaweedfs=4.18
once etcd-3.4.16 from_conda_forge etcd etcd=3.4.16
once kubernetes-server-1.34.3 from_conda_forge kubernetes-server kubernetes-server=1.34.3
once couchdb-3.3.1 from_conda_forge couchdb couchdb=3.3.1
once ntfy-2.21.0 from_conda_forge ntfy ntfy=2.21.0
once nomad-1.11.3 from_conda_forge nomad nomad=1.11.3
once langgraph-api-0.16.7 langgraph_server
once venv python_packages
once urllib3-future urllib3_future
once clients clients
once frameworks frameworks
once smol "$home/venv/bin/python" "$here/support/fetch_model.py" 135M "$home/smol.gguf"
# Only `make bench-models` needs the larger models, which take 6 GB more.
if [ "${1:-}" = large ]; then
    once smol-360m "$home/venv/bin/python" "$here/support/fetch_model.py" 360M "$home/smol-360m.gguf"
    once smol-1.7b "$home/venv/bin/python" "$here/support/fetch_model.py" 1.7B "$home/smol-1.7b.gguf"
fi
echo "The real servers are installed in $home"
