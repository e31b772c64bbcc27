"""The web side: /ping, /health, /metrics, the API and the backoffice, as one WSGI application."""

import functools
from collections.abc import Iterable
from typing import TYPE_CHECKING

from tick.errors import TickError
from tick.web.access import Access, Authorize

if TYPE_CHECKING:  # the processes that run tasks import this package too, and have no use for Flask
    from wsgiref.types import StartResponse, WSGIEnvironment

    from flask import Flask

    from tick.app import Tick

__all__ = ["Access", "application", "create_app"]


def create_app(app: "Tick", *, authorize: Authorize | None = None, import_error: TickError | None = None) -> "Flask":
    """The WSGI application for `app`.

    `authorize` takes the place of tick's own login. It is given each request, and returns an `Access`, None to refuse,
    or a response such as a redirect to the site's login. With `import_error`, `app` stands in for one that failed to
    import.
    """
    from tick.web.factory import build

    return build(app, authorize, import_error)


@functools.cache
def _from_settings() -> "Flask":
    from tick.loading import load_app

    app, error = load_app()
    return create_app(app, import_error=error)


def application(environ: "WSGIEnvironment", start_response: "StartResponse") -> Iterable[bytes]:
    """The WSGI application for the app that the settings name. It is loaded by the first request."""
    try:
        loaded = _from_settings()
    except TickError as error:
        # Nobody has shown a password yet, so the cause goes to the log alone.
        print(f"tick: {error}", file=environ["wsgi.errors"])
        start_response("503 Service Unavailable", [("Content-Type", "application/json"), ("Cache-Control", "no-store")])
        return [b'{"error": "tick cannot load its settings or its app; the error log of the web server says why"}\n']
    return loaded(environ, start_response)
