"""Local servers for tasks and alerts to call."""

import json
import math
import ssl
import subprocess
import threading
import time
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


class _Handler(BaseHTTPRequestHandler):
    def answer(self):
        body = self.rfile.read(int(self.headers.get("Content-Length", 0))).decode(errors="surrogateescape")
        self.server.requests.append((self.command, self.path, self.headers, body))
        status, chunks, pause = self.server.replies.get(self.path, (200, [b"fine"], 0))
        self.send_response(400 if len(body) > self.server.limit else status)
        self.send_header("Location", "/elsewhere")
        self.end_headers()
        with suppress(OSError):
            for chunk in chunks:
                self.wfile.write(chunk)
                time.sleep(pause)

    do_GET = do_POST = do_PUT = answer

    def log_message(self, *_):
        pass


@contextmanager
def web_server(certificate=None):
    """`replies` maps a path to a status, the chunks of a body, and a pause between them.

    A request whose body is longer than `limit` is refused.
    """
    with ThreadingHTTPServer(("127.0.0.1", 0), _Handler) as server:
        server.requests, server.replies, server.limit = [], {}, math.inf
        if certificate:
            context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
            context.load_cert_chain(certificate, certificate.with_suffix(".key"))
            server.socket = context.wrap_socket(server.socket, server_side=True)
        server.address = f"127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=[0.02], daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()


def told(hook, path="/"):
    """Takes the alerts that a web server has received at a path."""
    messages = [json.loads(body)["message"] for _, where, _, body in hook.requests if where == path]
    hook.requests[:] = [request for request in hook.requests if request[1] != path]
    return messages


def certificate(folder):
    """Makes a self-signed certificate for 127.0.0.1 in a new folder, with its key beside it, and returns its path."""
    folder.mkdir()
    path = folder / "server.pem"
    key = ["-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256", "-nodes", "-keyout", path.with_suffix(".key")]
    names = ["-subj", f"/CN={folder.name}", "-addext", "subjectAltName=IP:127.0.0.1"]
    subprocess.run(
        ["openssl", "req", "-x509", "-days", "2", *key, *names, "-out", path], check=True, capture_output=True
    )
    return path
