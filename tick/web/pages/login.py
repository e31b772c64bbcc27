"""Logging in and out with tick's own passwords."""

from flask import Blueprint, redirect, render_template, request, session, url_for
from flask.typing import ResponseReturnValue
from werkzeug.exceptions import BadRequest, TooManyRequests

from tick.store import meta
from tick.web import auth, redirects, sessions
from tick.web.backend import admin, backend

routes = Blueprint("login", __name__)


@routes.before_request
def _leave_it_to_the_site() -> ResponseReturnValue | None:
    return redirects.go_back() if backend().authorize else None


@routes.route("/login", methods=["GET", "POST"])
def login() -> ResponseReturnValue:
    """With `go_on`, the request is a form that came after its login had ended. It is sent on after the new one."""
    access = auth.logged_in()
    if request.method != "POST":
        return redirects.go_back() if access else _page()
    go_on = redirects.own_url(request.args.get("go_on")) if sessions.is_from_our_page() else None
    if "password" not in request.form:
        return _page(go_on)
    if not sessions.has_valid_token():
        return _page(go_on, "This page was out of date. Enter the password again."), 400
    try:
        if not (role := auth.role_of(request.form["password"].encode())):
            return _page(go_on, "That is not the password."), 401
    except TooManyRequests as refusal:
        return _page(go_on, refusal.description), 429, {"Retry-After": str(auth.SECONDS_PER_GUESS)}
    if not (go_on or "login" in session):  # otherwise the CSRF token stays, since forms that are open hold it
        session.clear()
    name = auth.printable_name(request.form.get("operator", ""))
    session.update(login=admin().now().timestamp(), role=role, name=name)
    return redirect(go_on, 307) if go_on else redirects.go_back()


def _page(go_on: str | None = None, error: str | None = None) -> str:
    label = "Password" if backend().settings.viewer_password else "Admin password"
    return render_template("login.html", go_on=go_on and request.args["go_on"], error=error, label=label)


@routes.post("/logout")
def logout() -> ResponseReturnValue:
    if not sessions.is_from_our_page():
        raise BadRequest(auth.EXPIRED_FORM)
    since = session.get("login")
    session.clear()
    if since:
        meta.revoke(admin().context.db, repr(since), auth.LOGIN_SECONDS)
    return redirect(url_for("login.login"), 303)
