"""What the HTTP client repeats, and who gets to see its credentials."""

import gzip
import hashlib

import pytest

from fatwheel.core.errors import UnavailableError
from fatwheel.core.web import Client, Refused
from support.releases import serve_application

pytestmark = pytest.mark.quick


class Server:
    """Gives its answers in turn, and notes the credentials that came with each request."""

    def __init__(self, *answers):
        self.answers, self.seen = list(answers), []

    def __call__(self, environ, respond):
        self.seen.append(environ.get("HTTP_AUTHORIZATION"))
        status, headers, body = self.answers.pop(0)
        respond(status, list(headers.items()))
        return [body]


BUSY, FINE = ("503 Busy", {}, b""), ("200 OK", {}, b"fine")


def test_a_read_is_repeated_and_a_write_is_not():
    server = Server(BUSY, FINE, BUSY, FINE)
    with serve_application(server) as url:
        assert Client().sha256(url) == hashlib.sha256(b"fine").hexdigest()
        with pytest.raises(Refused, match="503"), Client().open(url, "POST"):
            pass
    assert len(server.seen) == 3


def test_the_token_outranks_netrc_and_follows_no_redirect_to_another_server(tmp_path, monkeypatch):
    other = Server(FINE, FINE)
    with serve_application(other) as elsewhere:
        first = Server(("302 Found", {"Location": elsewhere}, b""))
        with serve_application(first) as url:
            Client("Bearer token").sha256(url)
        (tmp_path / "netrc").write_text("machine 127.0.0.1 login me password other\n")
        monkeypatch.setenv("NETRC", str(tmp_path / "netrc"))
        Client("Bearer token").sha256(elsewhere)
    assert (first.seen, other.seen) == (["Bearer token"], [None, "Bearer token"])


def test_an_sdist_that_is_labelled_as_compressed_in_transit_keeps_its_bytes(tmp_path):
    packed = gzip.compress(b"sources")
    with serve_application(Server(("200 OK", {"Content-Encoding": "gzip"}, packed))) as url:
        Client().download(url, tmp_path / "file")
    assert (tmp_path / "file").read_bytes() == packed


def test_an_answer_that_is_cut_short_is_no_answer(tmp_path):
    server = Server(("200 OK", {"Content-Length": "99"}, b"half"))
    with serve_application(server) as url, pytest.raises(UnavailableError, match="no whole answer"):
        Client().download(url, tmp_path / "file")
