"""A network that fails on request."""

import contextlib
import socket
import threading
import time

import sqlalchemy as sa

from tests.support.servers.base import (
    HOST,
)


class Proxy:
    """An unreliable network in front of a server: connect to `proxy.url(url)` instead of `url`.

    `delay`, which may be changed at any time, is the number of seconds added to each round trip.
    With `delay_only` set, only requests that hold those bytes are delayed.
    `on_request` sees each request before it is passed on, and may hold it back by not returning.
    `last_words` sees each reply. If it returns bytes, they are sent instead, and the connection ends.
    """

    def __init__(self, server, delay=0.0):
        self.delay = delay
        self.delay_only = b""
        self.on_request = lambda request: None
        self.last_words = lambda reply: None
        self._target = (HOST, server.port)
        self._listener = socket.create_server((HOST, 0))
        self.port = self._listener.getsockname()[1]
        self._sockets = set()
        self._refusing = self._closed = False
        self._flowing = threading.Event()
        self._flowing.set()
        self._acceptor = threading.Thread(target=self._accept, daemon=True)
        self._acceptor.start()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.close()

    def url(self, url):
        return sa.make_url(url).set(port=self.port).render_as_string(hide_password=False)

    def cut(self, refuse=False):
        """Drop every open connection; with `refuse`, new ones too until `restore`."""
        self._refusing = refuse
        self._hang_up(*self._sockets.copy())

    def black_hole(self):
        """Pass nothing on and close nothing, until `restore`."""
        self._flowing.clear()

    def restore(self):
        self._refusing = False
        self._flowing.set()

    def close(self):
        if self._closed:
            return
        self._closed = True
        with contextlib.suppress(OSError):
            socket.create_connection((HOST, self.port)).close()  # wakes accept()
        self._acceptor.join()
        self.cut(refuse=True)
        self._flowing.set()

    def _accept(self):
        with self._listener:
            while not self._closed:
                client, _ = self._listener.accept()
                threading.Thread(target=self._serve, args=[client], daemon=True).start()

    def _serve(self, client):
        with client, socket.socket() as upstream, contextlib.suppress(OSError):
            if self._refusing or self._closed:
                return
            upstream.connect(self._target)
            for end in (client, upstream):
                end.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            self._sockets.update((client, upstream))
            replies = threading.Thread(target=self._pump, args=[upstream, client, False], daemon=True)
            replies.start()
            self._pump(client, upstream, True)
            replies.join()
            self._sockets.difference_update((client, upstream))

    def _pump(self, source, sink, requests):
        with contextlib.suppress(OSError):
            while data := source.recv(1 << 18):
                if requests:
                    self.on_request(data)
                if requests and self.delay and self.delay_only in data:
                    time.sleep(self.delay)
                self._flowing.wait()
                if not requests and (words := self.last_words(data)) is not None:
                    sink.sendall(words)
                    break
                sink.sendall(data)
        self._flowing.wait()
        self._hang_up(source, sink)

    def _hang_up(self, *ends):
        for end in ends:
            with contextlib.suppress(OSError):
                end.shutdown(socket.SHUT_RDWR)
