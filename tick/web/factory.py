"""Puts the Flask application together: routes, limits, headers and errors."""

from dataclasses import replace
from typing import Any

from flask import Flask, Response, current_app, g, make_response, render_template, request
from flask.typing import ResponseReturnValue
from werkzeug.exceptions import HTTPException, RequestEntityTooLarge
from werkzeug.http import HTTP_STATUS_CODES
from werkzeug.middleware.proxy_fix import ProxyFix
from werkzeug.routing import BaseConverter

from tick.app import Tick
from tick.errors import Conflict, Forbidden, Invalid, NotFound, TickError
from tick.web import api, auth, loading, monitor, once, present, redirects, sessions
from tick.web.access import Authorize
from tick.web.backend import Backend
from tick.web.pages import due, editor, failed, history, login, run, schedule, status, task, zone

REQUEST_LIMIT = 4 * 1024 * 1024  # a task's 1 MB of parameters, escaped

_STATUSES = {Invalid: 400, Forbidden: 403, NotFound: 404, Conflict: 409}
_OWN_GUARD = (None, "monitor", "api", "login")  # None is that of static files and unknown addresses
_HEADERS = {
    "Content-Security-Policy": (
        "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; "
        "form-action 'self'; base-uri 'none'; frame-ancestors 'none'"
    ),
    "X-Content-Type-Options": "nosniff",
    "X-Frame-Options": "DENY",
    "Referrer-Policy": "same-origin",
    "X-Robots-Tag": "noindex",
    "Cache-Control": "no-store",
}


class _Web(Flask):
    secret_key = property(lambda self: sessions.signing_key())

    def __call__(self, environ: Any, start_response: Any) -> Any:
        # Flask would redirect /prefix to /prefix/ by a full address, which is the wrong one behind a proxy.
        environ["PATH_INFO"] = environ.get("PATH_INFO") or "/"
        return super().__call__(environ, start_response)


class _Anything(BaseConverter):
    regex = ".+"
    part_isolating = False


def build(app: Tick, authorize: Authorize | None, import_error: TickError | None) -> Flask:
    settings = replace(app.settings, app=loading.import_name(app))
    web = _Web("tick.web")
    web.extensions["tick"] = Backend(app, settings, authorize, import_error)
    web.config.update(
        MAX_CONTENT_LENGTH=REQUEST_LIMIT,
        MAX_FORM_MEMORY_SIZE=REQUEST_LIMIT,
        SESSION_COOKIE_NAME="tick_session",
        SESSION_COOKIE_SAMESITE="Lax",
        WTF_CSRF_TIME_LIMIT=None,  # a token ends with its session
    )
    web.session_interface = sessions.Sessions()
    web.json.sort_keys = False  # type: ignore[attr-defined]
    web.url_map.merge_slashes = False
    web.url_map.converters["anything"] = _Anything
    for module in (monitor, api, login, schedule, task, editor, failed, history, run, due, status, zone):
        web.register_blueprint(module.routes)
    present.install(web.jinja_env)
    web.before_request(_guard)
    web.after_request(_add_headers)
    web.after_request(once.end)
    web.register_error_handler(TickError, _refused)
    web.register_error_handler(HTTPException, _http_error)
    if count := settings.trusted_proxies:
        web.wsgi_app = ProxyFix(web.wsgi_app, x_for=count, x_proto=1, x_host=1, x_prefix=1)  # type: ignore[method-assign]
    return web


def _guard() -> ResponseReturnValue | None:
    """Every route needs a login, unless its blueprint has a guard of its own."""
    if request.blueprint in _OWN_GUARD:
        return None
    return auth.require_login() or once.begin()


def _add_headers(response: Response) -> Response:
    for name, value in _HEADERS.items():
        response.headers.setdefault(name, value)
    return response


def _answer(code: int, message: str, field: str | None = None) -> Response:
    if request.path.split("/")[1] in ("api", "ping", "health", "metrics"):
        return make_response({"error": message} | ({"field": field} if field else {}), code)
    return make_response(render_template("error.html", title=HTTP_STATUS_CODES[code], message=message), code)


def _refused(error: TickError) -> ResponseReturnValue:
    code = next((code for kind, code in _STATUSES.items() if isinstance(error, kind)), 503)
    if code == 503 and not g.get("trusted"):
        current_app.logger.error("%s", error)
        return _answer(code, "tick cannot use its database. The error log of the web server says why.")
    if code in (400, 403, 409) and request.method == "POST" and request.blueprint not in _OWN_GUARD:
        name = request.args.get("name")  # a button was refused, which the page that it is on tells best
        return redirects.done(present.sentence(error), name and present.task_url(name), "bad")
    return _answer(code, str(error), getattr(error, "field", None))


def _http_error(error: HTTPException) -> Response:
    message = error.description or ""
    if isinstance(error, RequestEntityTooLarge):
        message = f"The request is over the limit of {REQUEST_LIMIT // 1024**2} MB."
    response = _answer(error.code or 500, message)
    response.headers.extend([(name, value) for name, value in error.get_headers() if name != "Content-Type"])
    if error.code == 401:  # some watchdogs send their password only when challenged
        response.headers["WWW-Authenticate"] = f'{"Bearer" if request.blueprint == "api" else "Basic"} realm="tick"'
    return response
