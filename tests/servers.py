"""Servers on loopback that record what they send, and misbehave on request."""

import json
import re
import threading
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import NamedTuple
from urllib.parse import parse_qs, unquote


class Request(NamedTuple):
    method: str
    path: str
    query: str
    authorization: str
    sent: int


class Reply(NamedTuple):
    status: int
    body: bytes = b""
    headers: dict = {}  # noqa: RUF012 - never changed
    #: Hang up after this many bytes of the body.
    cut: int | None = None


class Log(list):
    def sent(self, part=""):
        return sum(request.sent for request in self if part in request.path)

    def gets(self, part=""):
        return sum(request.method == "GET" for request in self if part in request.path)


def ranged(content, header):
    if not (found := re.fullmatch(r"bytes=(\d+)-(\d+)", header or "")):
        return Reply(200, content)
    start, end = int(found[1]), min(int(found[2]) + 1, len(content))
    if start >= end:
        return Reply(416)
    return Reply(206, content[start:end], {"Content-Range": f"bytes {start}-{end - 1}/{len(content)}"})


class Files(BaseHTTPRequestHandler):
    """Serves `server.root`. `server.fault(handler, reply)` may return another reply."""

    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def reply(self, path, query):
        file = self.server.root / path.lstrip("/")
        return ranged(file.read_bytes(), self.headers["Range"]) if file.is_file() else Reply(404)

    def do_GET(self):
        path, _, query = self.path.partition("?")
        reply = self.reply(unquote(path), query)
        reply = self.server.fault(self, reply) or reply
        body = b"" if self.command == "HEAD" else reply.body[: reply.cut]
        self.server.log.append(Request(self.command, unquote(path), query, self.headers["Authorization"], len(body)))
        headers = {"Content-Length": len(reply.body), **reply.headers}
        self.close_connection = reply.cut is not None or headers["Content-Length"] is None
        with suppress(ConnectionError):
            self.send_response(reply.status)
            for name, value in headers.items():
                if value is not None:
                    self.send_header(name, value)
            self.end_headers()
            self.wfile.write(body)

    do_HEAD = do_GET

    def handle(self):
        with suppress(ConnectionError):
            super().handle()

    def log_message(self, *_):
        pass


class Gcs(Files):
    """The reading part of Google Cloud Storage's JSON API, with `server.root` as the bucket `models`."""

    def described(self, file):
        name = file.relative_to(self.server.root).as_posix()
        when = "2024-01-01T00:00:00.000Z"
        return {"kind": "storage#object", "name": name, "size": str(file.stat().st_size), "updated": when}

    def reply(self, path, query):
        key = path.partition("/b/models/o")[2].lstrip("/")
        if path.startswith("/download/"):
            return super().reply(key, query)
        if key:
            file = self.server.root / key
            return Reply(200, json.dumps(self.described(file)).encode()) if file.is_file() else Reply(404)
        folder = self.server.root / parse_qs(query).get("prefix", [""])[0]
        entries = sorted(folder.iterdir()) if folder.is_dir() else []
        items = [self.described(entry) for entry in entries if entry.is_file()]
        prefixes = [self.described(entry)["name"] + "/" for entry in entries if entry.is_dir()]
        return Reply(200, json.dumps({"kind": "storage#objects", "items": items, "prefixes": prefixes}).encode())


@contextmanager
def running(server):
    server.log, server.fault = Log(), lambda *_: None
    server.url = f"http://127.0.0.1:{server.server_address[1]}"
    threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
    try:
        yield server
    finally:
        server.shutdown()
        server.server_close()


def serving(root, handler=Files):
    server = ThreadingHTTPServer(("127.0.0.1", 0), handler)
    server.root, server.block_on_close = root, False
    return running(server)


def moto_server():
    """moto in server mode. A request for which `server.fault(request)` is true is refused."""
    from moto.server import create_backend_app
    from werkzeug import Request as Incoming, Response
    from werkzeug.serving import WSGIRequestHandler, make_server

    app = create_backend_app("s3")

    def counted(environ, start_response):
        incoming = Incoming(environ, shallow=True)
        if server.fault(incoming):
            response = Response("<Error><Code>AccessDenied</Code><Message>Access Denied</Message></Error>", 403)
        else:
            response = Response.from_app(app, environ, buffered=True)
        sent = 0 if incoming.method == "HEAD" else len(response.get_data())
        query, authorization = incoming.query_string.decode(), incoming.headers.get("Authorization")
        server.log.append(Request(incoming.method, incoming.path, query, authorization, sent))
        return response(environ, start_response)

    class Quiet(WSGIRequestHandler):
        def log(self, *_):
            pass

    server = make_server("127.0.0.1", 0, counted, threaded=True, request_handler=Quiet)
    return running(server)
