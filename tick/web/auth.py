"""Who may do what: the three passwords, the logins that two of them open, and a site's own `authorize`."""

import hashlib
import hmac
import ipaddress
from contextlib import suppress

from flask import g, redirect, render_template, request, session, url_for
from flask.typing import ResponseReturnValue
from werkzeug.exceptions import BadRequest, Forbidden, TooManyRequests, Unauthorized
from werkzeug.wrappers import Response

from tick.model import NAME_LIMIT
from tick.store import meta
from tick.web import redirects, sessions
from tick.web.access import Access, read_access
from tick.web.backend import admin, backend

GUESSES = 10
SECONDS_PER_GUESS = 10
LOGIN_SECONDS = 12 * 3600
EXPIRED_FORM = "This form has expired. Go back, reload the page and try again."
_REFUSED_BY_THE_SITE = "Log in to the site first, as someone who may use tick."
_BUCKETS = 64  # addresses share this many throttles, which bounds both their rows and a botnet's guesses
_READING = ("GET", "HEAD", "OPTIONS")


def _same(given: bytes, password: str) -> bool:
    return hmac.compare_digest(hashlib.sha256(given.strip()).digest(), hashlib.sha256(password.encode()).digest())


def _bearer() -> bytes:
    # Not `request.authorization`, which takes a token with an = inside for a list of parameters.
    scheme, _, token = request.headers.get("Authorization", "").partition(" ")
    return token.encode("latin-1", "replace") if scheme.lower() == "bearer" else b""


def _closed(setting: str) -> Forbidden:
    return Forbidden(f"This is closed. To open it, set {setting} in tick.toml, or TICK_{setting.upper()}.")


def require_ping_password() -> None:
    """Never touches the database. The admin password is no good here, where nothing throttles guesses."""
    if not (password := backend().settings.ping_password):
        raise _closed("ping_password")
    basic, query = request.authorization, request.args.get("password", "")
    # A + that was pasted into an address arrives as a space.
    texts = [query, query.replace(" ", "+"), (basic and basic.password) or ""]
    if not sum(_same(given, password) for given in (_bearer(), *(text.encode() for text in texts))):
        raise Unauthorized("The ping password is wrong or missing; send it as Bearer, as Basic or as ?password=.")


def _passwords() -> dict[str, str]:
    """The passwords that are set, by the role that each gives."""
    settings = backend().settings
    by_role = {"viewer": settings.viewer_password, "admin": settings.admin_password}
    if not any(by_role.values()):
        raise _closed("admin_password")
    return {role: password for role, password in by_role.items() if password}


def _throttle_name() -> str:
    address = b""
    with suppress(ValueError):
        parsed = ipaddress.ip_address(request.remote_addr or "")
        address = (getattr(parsed, "ipv4_mapped", None) or parsed).packed[:8]  # one IPv6 user has a whole /64
    return f"login:{hashlib.sha256(address).digest()[0] % _BUCKETS}"


def role_of(given: bytes) -> str | None:
    """Only wrong guesses are counted; but once they are used up, a right one gets the same answer as a wrong one."""
    roles = [role for role, password in _passwords().items() if _same(given, password)]
    if not meta.throttle(admin().context.db, _throttle_name(), SECONDS_PER_GUESS, GUESSES, spend=not roles):
        message = f"Too many wrong passwords. Try again in {SECONDS_PER_GUESS} seconds."
        raise TooManyRequests(message, retry_after=SECONDS_PER_GUESS)
    return roles[0] if roles else None


def logged_in() -> Access | None:
    """A login is known by its time. The cookie's own age will not do: each notice signs it anew."""
    roles = _passwords()
    sessions.signing_key()  # says so if the database is down
    since, role = session.get("login"), session.get("role")
    if not since or role not in roles or admin().now().timestamp() >= since + LOGIN_SECONDS:
        return None
    return (
        None
        if meta.is_revoked(admin().context.db, repr(since))
        else Access(session.get("name") or role, role == "admin")
    )


def printable_name(name: str) -> str:
    return "".join(filter(str.isprintable, name)).strip()[:NAME_LIMIT].strip()


def _ask_the_site() -> Access | Response | None:
    if not (authorize := backend().authorize):
        return None
    answer = authorize(request)
    return answer if isinstance(answer, Response) else read_access(answer)


def _admit(access: Access) -> None:
    g.trusted, g.may_change, g.operator = True, access.may_change, printable_name(access.name) or "admin"


def require_change() -> None:
    if not g.may_change:
        raise Forbidden("You may look, but not change anything.")


def require_bearer() -> None:
    """Guards the API. A site's own login opens it too."""
    found = _ask_the_site()
    if isinstance(found, Access):
        # The site may know its users by a cookie, which another site's form would send too. It cannot send these.
        if found.may_change and request.method == "POST" and not (request.is_json or _bearer()):
            raise Forbidden("With the site's own login, a POST must have `Content-Type: application/json`.")
    elif backend().authorize and not (backend().settings.admin_password or backend().settings.viewer_password):
        raise Forbidden(_REFUSED_BY_THE_SITE)
    elif _passwords() and _bearer() and (role := role_of(_bearer())):
        found = Access(role, role == "admin")
    else:
        raise Unauthorized("The admin password is wrong or missing; send it as `Authorization: Bearer PASSWORD`.")
    _admit(found)
    if request.method not in _READING:
        require_change()


def require_login() -> ResponseReturnValue | None:
    """Guards the backoffice. A form that comes without its login or its token is kept, to be sent again."""
    found = _ask_the_site() if backend().authorize else logged_in()
    if not isinstance(found, Access):
        return _turn_away(found)
    _admit(found)
    if request.method in _READING:
        return None
    require_change()
    if sessions.has_valid_token():
        return None
    if sessions.is_from_our_page():
        return render_template("go_on.html", logged_in=True), 400
    raise BadRequest(EXPIRED_FORM)


def _turn_away(sites_answer: Response | None) -> ResponseReturnValue:
    if "X-Tick-Script" in request.headers:  # the page stays as it is, and says that the login has ended
        return "", 403
    if not backend().authorize:
        if request.method == "POST":  # a 307 takes the form's fields along
            return redirect(url_for("login.login", go_on=redirects.here()), 307)
        return redirect(url_for("login.login", back=redirects.here() or None), 303)
    if request.method == "POST" and sessions.is_from_our_page():
        return render_template("go_on.html", logged_in=False), 403
    if sites_answer is None:
        raise Forbidden(_REFUSED_BY_THE_SITE)
    return sites_answer
