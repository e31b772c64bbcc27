"""Who may do what: the ping password, the admin password, and the sessions that it opens."""

import hashlib
import hmac
import ipaddress
import re
from contextlib import suppress

from flask import Blueprint, Flask, Request, g, redirect, render_template, request, session, url_for
from flask.sessions import SecureCookieSession, SecureCookieSessionInterface
from flask.typing import ResponseReturnValue
from werkzeug.exceptions import Forbidden, TooManyRequests, Unauthorized

from tick.errors import TickError
from tick.web.backend import admin, backend

GUESSES = 10
SECONDS_PER_GUESS = 10
SESSION_SECONDS = 12 * 3600
_BUCKETS = 64  # addresses share this many throttles, which bounds both their rows and a botnet's guesses
_SESSIONLESS = re.compile(r"/(ping|health|metrics|api|static)(/|$)")

routes = Blueprint("auth", __name__)


def _same(given: bytes, password: str) -> bool:
    return hmac.compare_digest(hashlib.sha256(given.strip()).digest(), hashlib.sha256(password.encode()).digest())


def _bearer() -> bytes:
    # Not `request.authorization`, which takes a token with an = inside for a list of parameters.
    scheme, _, token = request.headers.get("Authorization", "").partition(" ")
    return token.encode("latin-1", "replace") if scheme.lower() == "bearer" else b""


def _password(setting: str) -> str:
    if not (password := getattr(backend().settings, setting)):
        raise Forbidden(f"This is closed. To open it, set {setting} in tick.toml, or TICK_{setting.upper()}.")
    return str(password)


def require_ping_password() -> None:
    """Never touches the database. The admin password is no good here, where nothing throttles guesses."""
    password, basic, query = _password("ping_password"), request.authorization, request.args.get("password", "")
    # A + that was pasted into an address arrives as a space.
    texts = [query, query.replace(" ", "+"), (basic and basic.password) or ""]
    if not sum(_same(given, password) for given in (_bearer(), *(text.encode() for text in texts))):
        raise Unauthorized("The ping password is wrong or missing; send it as Bearer, as Basic or as ?password=.")


def _throttle_name() -> str:
    address = b""
    with suppress(ValueError):
        parsed = ipaddress.ip_address(request.remote_addr or "")
        address = (getattr(parsed, "ipv4_mapped", None) or parsed).packed[:8]  # one IPv6 user has a whole /64
    return f"login:{hashlib.sha256(address).digest()[0] % _BUCKETS}"


def _is_admin_password(given: bytes) -> bool:
    """Only wrong guesses are counted; but once they are used up, a right one gets the same answer as a wrong one."""
    right = _same(given, _password("admin_password"))
    if not admin().throttle(_throttle_name(), SECONDS_PER_GUESS, GUESSES, spend=not right):
        message = f"Too many wrong passwords. Try again in {SECONDS_PER_GUESS} seconds."
        raise TooManyRequests(message, retry_after=SECONDS_PER_GUESS)
    return right


def require_bearer() -> None:
    _password("admin_password")
    if not (_bearer() and _is_admin_password(_bearer())):
        raise Unauthorized("The admin password is wrong or missing; send it as `Authorization: Bearer PASSWORD`.")
    g.trusted = True


def _logged_in() -> bool:
    """A session is known by the time of its login. The cookie's own age will not do: each notice signs it anew."""
    session_key()  # says so if the backoffice is closed or the database is down
    since = session.get("login")
    return bool(since and admin().now().timestamp() < since + SESSION_SECONDS and not admin().is_revoked(repr(since)))


def require_login() -> ResponseReturnValue | None:
    if not _logged_in():
        wanted = request.full_path.strip("/?") if request.method == "GET" else None
        return redirect(url_for("auth.login", back=wanted or None), 303)
    g.trusted = True
    return None


def session_key() -> bytes:
    """The same on all hosts. A new password ends every session, and reading the database is not enough to forge one."""
    if "session_key" not in g:
        password = _password("admin_password")
        g.session_key = hmac.digest(admin().secret().encode(), password.encode(), "sha256")
    return bytes(g.session_key)


class Sessions(SecureCookieSessionInterface):
    """Signed cookies whose path and Secure flag follow the request, wherever the application is mounted."""

    def open_session(self, app: Flask, request: Request) -> SecureCookieSession | None:
        if self.get_cookie_name(app) in request.cookies and not _SESSIONLESS.match(request.path):
            with suppress(TickError, Forbidden):  # raised again by the view, where it can be answered
                return super().open_session(app, request)
        return self.session_class()

    def get_cookie_path(self, app: Flask) -> str:
        return request.script_root or "/"

    def get_cookie_secure(self, app: Flask) -> bool:
        # Anyone may send these headers, but only to make their own cookie stricter.
        hints = (request.scheme, request.headers.get("X-Forwarded-Proto", ""), request.origin or "")
        return any(hint.startswith("https") for hint in hints)


def go_back(default: str | None = None) -> ResponseReturnValue:
    """Redirects to the page of ours that `back` names, and never to another site."""
    home, back = url_for("pages.schedule"), request.values.get("back")
    if back is not None and re.fullmatch(r"([a-z][a-z0-9/]*)?(\?[!-~]*)?", back):
        return redirect(home + back, 303)
    return redirect(default or home, 303)


@routes.route("/login", methods=["GET", "POST"])
def login() -> ResponseReturnValue:
    if request.method != "POST":
        return go_back() if _logged_in() else render_template("login.html")
    try:
        if not _is_admin_password(request.form.get("password", "").encode()):
            return render_template("login.html", error="That is not the admin password."), 401
    except TooManyRequests as refusal:
        return render_template("login.html", error=refusal.description), 429, {"Retry-After": str(SECONDS_PER_GUESS)}
    session.clear()
    session["login"] = admin().now().timestamp()
    return go_back()


@routes.post("/logout")
def logout() -> ResponseReturnValue:
    since = session.get("login")
    session.clear()
    if since:
        admin().revoke(repr(since), SESSION_SECONDS)
    return redirect(url_for("auth.login"), 303)
