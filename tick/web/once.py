"""Carries out each POST once. A repeat, such as the second half of a double click, gets the first one's answer."""

import hashlib
import json
import os
import time
from contextlib import suppress

from flask import Response, flash, g, redirect, request, session
from flask.typing import ResponseReturnValue

from tick.errors import TickError
from tick.store import request_keys
from tick.web import redirects
from tick.web.backend import admin

LOGIN_FIELDS = ("csrf_token", "password", "operator")
"""These may differ when a form is sent again after a new login."""

_LONGEST_WAIT = 30.0
_PAUSE = 0.1
_UNKNOWN = "This was sent twice, and it is not known how the first try ended. Look before you try again."


def page_key() -> str:
    """What the forms of one page send as `once`."""
    if "page_key" not in g:
        g.page_key = os.urandom(16).hex()
    return str(g.page_key)


def begin() -> ResponseReturnValue | None:
    """Lets the first request through. A repeat waits for its answer, which another host may be working on."""
    if request.method != "POST" or not request.form.get("once") or "refresh" in request.form:
        return None
    fields = sorted(item for item in request.form.items(multi=True) if item[0] not in LOGIN_FIELDS)
    name = hashlib.sha256(json.dumps([redirects.here(), fields]).encode()).hexdigest()
    db, give_up = admin().context.db, time.monotonic() + _LONGEST_WAIT
    while (answer := request_keys.answer_of(db, name)) is None and time.monotonic() < give_up:
        if request_keys.take(db, name):
            g.request_key = name
            return None
        time.sleep(_PAUSE)
    if not answer or "location" not in answer:
        return redirects.done(_UNKNOWN, kind="bad")
    session.pop("_flashes", None)  # the browser may have kept the first reply's cookie
    for kind, notice in answer["notices"]:
        flash(notice, kind)
    return redirect(answer["location"], 303)


def end(response: Response) -> Response:
    """Keeps the answer for repeats. If the database fails now, they are told that the outcome is not known."""
    if name := g.pop("request_key", None):
        with suppress(TickError):
            _keep(name, response)
    return response


def _keep(name: str, response: Response) -> None:
    db = admin().context.db
    if response.location:
        request_keys.answer(db, name, {"location": response.location, "notices": session.get("_flashes", [])})
    elif response.status_code >= 500:  # it may have taken effect all the same
        request_keys.answer(db, name, {})
    else:  # it was refused or asked a question, so nothing has changed
        request_keys.release(db, name)
