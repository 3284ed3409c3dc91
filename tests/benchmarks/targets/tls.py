"""A certificate for the servers, and a CA bundle of the usual size that has its authority too."""

import atexit
import os
import shutil
import ssl
import tempfile
from pathlib import Path

import certifi
import trustme

_FOLDER = "RESUMABLE_BENCH_TLS"


def trust():
    """Have every client in this process and its children trust the servers."""
    if _FOLDER in os.environ:
        return
    folder, authority = Path(tempfile.mkdtemp()), trustme.CA()
    atexit.register(shutil.rmtree, folder)
    pem = authority.issue_cert("127.0.0.1").private_key_and_cert_chain_pem
    pem.write_to_path(folder / "server.pem")
    bundle = folder / "bundle.pem"
    bundle.write_bytes(Path(certifi.where()).read_bytes() + authority.cert_pem.bytes())
    os.environ[_FOLDER] = str(folder)
    for name in ("SSL_CERT_FILE", "REQUESTS_CA_BUNDLE", "AWS_CA_BUNDLE"):
        os.environ[name] = str(bundle)


def for_server():
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(Path(os.environ[_FOLDER], "server.pem"))
    return context
