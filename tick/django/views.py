"""Serves tick's web side from a Django view, to users who have its permissions."""

from functools import cache
from io import BytesIO
from typing import Any

from django.conf import settings
from django.contrib.auth.decorators import login_not_required
from django.db import connections
from django.http import HttpRequest, HttpResponse, HttpResponseRedirect
from django.urls import NoReverseMatch, reverse
from django.views.decorators.csrf import csrf_exempt

from tick.django.project import app
from tick.web import Access, create_app

_REQUEST = "tick.django.request"


def _authorize(flask_request: Any) -> Any:
    from django.contrib.auth.views import redirect_to_login
    from werkzeug.utils import redirect

    request = flask_request.environ[_REQUEST]
    user = request.user
    if not user.is_authenticated:
        return redirect(redirect_to_login(request.get_full_path(), _login_url()).url)
    may_change = user.has_perm("tick.change_task")
    return Access(user.get_username(), may_change) if may_change or user.has_perm("tick.view_task") else None


def _login_url() -> str:
    """Many projects have no login page but the admin's."""
    if not settings.is_overridden("LOGIN_URL"):
        for name in ("login", "admin:login"):
            try:
                return str(reverse(name))
            except NoReverseMatch:
                continue
    return str(settings.LOGIN_URL)


@cache
def _web(_: object) -> Any:
    """One for each set of settings, since tests change them."""
    return create_app(app, authorize=_authorize)


def _environ(request: HttpRequest, rest: str) -> dict[str, Any]:
    """The request as WSGI spells it, whichever server it came through. Django has dealt with any proxy."""

    def spelled(path: str) -> str:
        return path.encode().decode("latin-1")

    forwarded = ("HTTP_X_FORWARDED_HOST", "HTTP_X_FORWARDED_PREFIX", "HTTP_X_FORWARDED_PROTO")
    environ = {key: value for key, value in request.META.items() if key.isupper() and key not in forwarded}
    return environ | {
        _REQUEST: request,
        "SCRIPT_NAME": spelled(request.path.removesuffix(rest).rstrip("/")),
        "PATH_INFO": spelled(f"/{rest}"),
        "HTTP_HOST": request.get_host(),
        "CONTENT_LENGTH": str(len(request.body)),
        "wsgi.input": BytesIO(request.body),
        "wsgi.input_terminated": True,
        "wsgi.url_scheme": request.scheme,
    }


@csrf_exempt  # tick's forms carry a token of their own.
@login_not_required  # /ping, /health and /metrics have no user.
def backoffice(request: HttpRequest, rest: str = "") -> HttpResponse:
    from werkzeug.wrappers import Response

    with Response.from_app(_web(app.settings), _environ(request, rest), buffered=True) as answer:
        response = HttpResponseRedirect(answer.location) if answer.location else HttpResponse()
        response.status_code, response.content = answer.status_code, answer.get_data()
    for name, value in answer.headers.items():
        if name.lower() == "set-cookie":
            response.cookies.load(value)
        else:
            response[name] = value
    return response


# Under ATOMIC_REQUESTS, the request's transaction could hold SQLite's lock while tick waits for it.
backoffice._non_atomic_requests = set(connections)
