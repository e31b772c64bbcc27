"""Addresses of our own pages that travel in forms and links, and the redirects to them."""

import re
from urllib.parse import quote

from flask import flash, redirect, request
from werkzeug.wrappers import Response

_LONGEST_NOTICE = 400  # notices travel in the cookie


def here() -> str:
    """The request's address, relative to the backoffice's home."""
    query = quote(request.query_string, safe="%&=+/:,@")
    return request.path.lstrip("/") + (f"?{query}" if query else "")


def own_url(relative: str | None) -> str | None:
    """The address for what `here` gave, and never one on another site."""
    if relative is None or not re.fullmatch(r"([a-z][a-z0-9/]*)?(\?[!-~]*)?", relative):
        return None
    return f"{request.script_root}/{relative}"


def go_back(default: str | None = None) -> Response:
    """Redirects to the page that the request's `back` names."""
    return redirect(own_url(request.values.get("back")) or default or f"{request.script_root}/", 303)


def done(notice: str, default: str | None = None, kind: str = "ok") -> Response:
    """Ends a POST: goes back, where a notice says what came of it."""
    flash(notice[:_LONGEST_NOTICE], kind)
    return go_back(default)
