"""The HTTP client of the `http` action and the heartbeat."""

import ssl
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any
from urllib.request import getproxies_environment, proxy_bypass_environment  # type: ignore[attr-defined]

import httpx

from tick.config.unlogged import unlogged


@contextmanager
def request(method: str, url: str, **options: Any) -> Iterator[httpx.Response]:
    """Like `httpx.stream`, but it trusts the system's certificates too, and leaves no trace in the app's logs."""
    with (
        unlogged(),
        httpx.stream(method, url, verify=_trust(), proxy=_proxy(httpx.URL(url)), trust_env=False, **options) as reply,
    ):
        yield reply


@cache
def _trust() -> ssl.SSLContext:
    context = httpx.create_ssl_context()
    context.load_default_certs()
    return context


def _proxy(url: httpx.URL) -> str | None:
    """Only the variables count. httpx would also ask macOS for its settings, which can crash a forked process."""
    proxies = getproxies_environment()
    proxy = proxies.get(url.scheme) or proxies.get("all")
    if not proxy or proxy_bypass_environment(f"{url.host}:{url.port or ''}", proxies):
        return None
    return proxy if "://" in proxy else f"http://{proxy}"
