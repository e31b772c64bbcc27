"""Calls a URL."""

import re
import time
from collections.abc import Mapping
from typing import Any

import httpx

from tick.actions.params import expect_text, expect_text_by_name, refuse
from tick.errors import Invalid, RunFailed
from tick.schedule.durations import format_duration, parse_duration
from tick.store.database import Database

REPLY_LIMIT = 1024 * 1024


def run(
    db: Database,
    /,
    url: str,
    method: str = "GET",
    headers: dict[str, str] | None = None,
    body: Any = None,
    expect: int | list[int] | None = None,
    timeout: str | float = "30s",
) -> dict[str, int]:
    """Calls a URL. A body that is not text is sent as JSON. Any 2xx status succeeds, unless `expect` names others."""
    seconds = parse_duration(timeout)
    deadline = time.monotonic() + seconds
    content: dict[str, Any] = {"content": body} if isinstance(body, str) else {"json": body}
    # Uncompressed, so that the limit on the reply holds for memory too.
    sent = httpx.Headers({"Accept-Encoding": "identity", "User-Agent": "tick"})
    sent.update(headers)
    reply = bytearray()
    try:
        with httpx.stream(method.strip().upper(), url.strip(), headers=sent, timeout=seconds, **content) as response:
            for chunk in response.iter_raw():
                reply += chunk
                if len(reply) >= REPLY_LIMIT:
                    break
                if time.monotonic() > deadline:
                    raise httpx.ReadTimeout("the reply is too slow")
    except httpx.TimeoutException:
        raise RunFailed(f"no whole reply within {format_duration(seconds)}") from None
    except (httpx.HTTPError, httpx.InvalidURL) as error:
        raise RunFailed(f"the request failed: {type(error).__name__}: {error}") from None
    print(reply[:REPLY_LIMIT].decode(response.encoding or "utf-8", errors="replace"), end="")
    expected = _statuses(expect)
    if not (response.status_code in expected if expected else response.is_success):
        wanted = " or ".join(map(str, expected)) or "2xx"
        hint = "; redirects are not followed, so give the final URL" if response.is_redirect else ""
        raise RunFailed(f"HTTP {response.status_code} {response.reason_phrase}, expected {wanted}{hint}")
    return {"status": response.status_code}


def _statuses(expect: object) -> list[int]:
    words = [str(item).strip() for item in (expect if isinstance(expect, list) else [expect] if expect else [])]
    if not all(re.fullmatch("[1-5][0-9][0-9]", word) for word in words):
        raise refuse("expect", "must be an HTTP status or a list of them")
    return list(map(int, words))


def check(db: Database, params: Mapping[str, Any]) -> None:
    expect_text(params, "url", "method")
    if not re.fullmatch(r"(?i)https?://[^\s/]\S*", (params["url"] or "").strip()):
        raise refuse("url", "must begin with http:// or https:// and hold no spaces")
    if not re.fullmatch("[A-Za-z]+", (params.get("method", "GET") or "").strip()):
        raise refuse("method", "must be a word such as GET or POST")
    for name, value in expect_text_by_name(params, "headers").items():
        if not re.fullmatch(r"[\w!#$%&'*+.^`|~-]+", name, re.ASCII) or not re.fullmatch(
            r"([!-~]([ -~]*[!-~])?)?", value
        ):
            raise refuse("headers", f"{name!r} must be one line of ASCII, without spaces at its ends")
    _statuses(params.get("expect"))
    try:
        parse_duration(params.get("timeout", 30))
    except Invalid as error:
        raise refuse("timeout", f"is wrong: {error}") from None
