"""Calls a URL."""

import re
import time
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

import httpx

from tick.actions.client import request
from tick.actions.params import expect_text, expect_text_by_name, refuse
from tick.config.secrets import hide, scrub, secrets_of_request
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
    # A row that was written by SQL has not been checked, and httpx's own refusals quote the value.
    check(db, {"url": url, "method": method, "headers": headers, "expect": expect, "timeout": timeout})
    seconds, secrets = parse_duration(timeout), secrets_of_request(url.strip(), headers or {})
    deadline = time.monotonic() + seconds
    content: dict[str, Any] = {"content": body} if isinstance(body, str) else {"json": body}
    # Uncompressed, so that the limit on the reply holds for memory too.
    sent = httpx.Headers({"Accept-Encoding": "identity", "User-Agent": "tick"})
    sent.update(headers)
    reply = bytearray()
    try:
        with request(method.strip().upper(), url.strip(), headers=sent, timeout=seconds, **content) as response:
            for chunk in response.iter_raw():
                reply += chunk
                if len(reply) >= REPLY_LIMIT:
                    break
                if time.monotonic() > deadline:
                    raise httpx.ReadTimeout("the reply is too slow")
    except httpx.TimeoutException:
        raise RunFailed(f"no whole reply within {format_duration(seconds)}") from None
    except (httpx.HTTPError, httpx.InvalidURL) as error:
        raise RunFailed(f"the request failed: {type(error).__name__}: {scrub(hide(str(error), secrets))}") from None
    print(hide(reply[:REPLY_LIMIT].decode(response.encoding or "utf-8", errors="replace"), secrets), end="")
    expected = _statuses(expect)
    if not (response.status_code in expected if expected else response.is_success):
        wanted = " or ".join(map(str, expected)) or "2xx"
        hint = "; redirects are not followed, so give the final URL" if response.is_redirect else ""
        raise RunFailed(f"HTTP {response.status_code} {hide(response.reason_phrase, secrets)}, expected {wanted}{hint}")
    return {"status": response.status_code}


def _statuses(expect: object) -> list[int]:
    words = [str(item).strip() for item in (expect if isinstance(expect, list) else [expect] if expect else [])]
    if not all(re.fullmatch("[1-5][0-9][0-9]", word) for word in words):
        raise refuse("expect", "must be an HTTP status or a list of them")
    return list(map(int, words))


def check(db: Database, params: Mapping[str, Any]) -> None:
    expect_text(params, "url", "method")
    _check_url((params["url"] or "").strip())
    if not re.fullmatch("[A-Za-z]+", (params.get("method", "GET") or "").strip()):
        raise refuse("method", "must be a word such as GET or POST")
    for name, value in expect_text_by_name(params, "headers").items():
        if not re.fullmatch(r"[\w!#$%&'*+.^`|~-]+", name, re.ASCII):
            raise refuse("headers", 'has a name that is not one word; write them like {"X-Key": "value"}')
        if not re.fullmatch(r"([!-~]([ -~]*[!-~])?)?", value):
            raise refuse("headers", f"{name!r} must be one line of ASCII, without spaces at its ends")
    _statuses(params.get("expect"))
    try:
        parse_duration(params.get("timeout", 30))
    except Invalid as error:
        raise refuse("timeout", f"is wrong: {error}") from None


def _check_url(url: str) -> None:
    """No refusal quotes the URL: where it cannot be read, neither can its password be found."""
    if not re.fullmatch(r"(?i)https?://[^\s/]\S*", url):
        raise refuse("url", "must begin with http:// or https:// and hold no spaces")
    with suppress(httpx.InvalidURL, ValueError):
        parsed = httpx.URL(url)
        if parsed.host and 0 < (parsed.port or 1) < 65536 and not re.match(r"[^/]*//[^/?#@]*:[/?#].*@", url):
            return
    encode = "in a password, write / as %2F, ? as %3F, # as %23 and @ as %40"
    raise refuse("url", f"has a host or port that cannot be read; {encode}")
