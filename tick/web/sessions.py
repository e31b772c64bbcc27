"""The session cookie: its key, its flags, and the CSRF token that it vouches for."""

import hmac
import os
import re
from contextlib import suppress
from urllib.parse import urlsplit

from flask import Flask, Request, g, request
from flask.sessions import SecureCookieSession, SecureCookieSessionInterface
from flask_wtf.csrf import ValidationError, validate_csrf  # type: ignore[import-untyped]

from tick.errors import TickError
from tick.store import idle_check, meta
from tick.web.backend import admin, backend

_SESSIONLESS = re.compile(r"/(ping|health|metrics|api|static)(/|$)")


def _shared_secret() -> str:
    """A random value that all hosts of this database share."""
    db = admin().context.db
    return idle_check.read_meta(db).get("secret") or meta.keep_first(db, "secret", os.urandom(32).hex())


def signing_key() -> bytes:
    """The same on all hosts. A new password ends every session, and reading the database is not enough to forge one."""
    if "signing_key" not in g:
        settings = backend().settings
        passwords = f"{settings.admin_password or ''}\0{settings.viewer_password or ''}"
        g.signing_key = hmac.digest(_shared_secret().encode(), passwords.encode(), "sha256")
    return bytes(g.signing_key)


def is_secure() -> bool:
    # Anyone may send these headers, but only to make their own cookie stricter.
    hints = (request.scheme, request.headers.get("X-Forwarded-Proto", ""), request.origin or "")
    return any(hint.startswith("https") for hint in hints)


def has_valid_token() -> bool:
    try:
        validate_csrf(request.form.get("csrf_token") or request.headers.get("X-CSRFToken"))
    except ValidationError:
        return False
    return True


def is_from_our_page() -> bool:
    """Whether a form was ours, even if the session of its token is gone. Browsers let no page forge these headers."""
    if site := request.headers.get("Sec-Fetch-Site"):
        return site == "same-origin"
    with suppress(ValueError):
        if urlsplit(request.origin or "").netloc == request.host:
            return True
    return has_valid_token()


class Sessions(SecureCookieSessionInterface):
    """Signed cookies whose path and Secure flag follow the request, wherever the application is mounted."""

    def open_session(self, app: Flask, request: Request) -> SecureCookieSession | None:
        if self.get_cookie_name(app) in request.cookies and not _SESSIONLESS.match(request.path):
            with suppress(TickError):  # raised again by the view, where it can be answered
                return super().open_session(app, request)
        return self.session_class()

    def get_cookie_path(self, app: Flask) -> str:
        return request.script_root or "/"

    def get_cookie_secure(self, app: Flask) -> bool:
        return is_secure()
