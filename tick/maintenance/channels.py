"""Delivers digests to alert channels, and calls the heartbeat URL. Errors never show the URLs: they are secrets."""

import os
import queue
import threading
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from functools import partial
from typing import TYPE_CHECKING, Any

from tick.config.unlogged import unlogged

if TYPE_CHECKING:
    from tick.maintenance.digest import Digest

PATIENCE = 30.0
_LONGEST_BODY = 8000
_SHORT_BODY = 1500
_TITLE_MARKUP = 20  # bytes that join a title to the body, on a channel that has no titles


def send_all(messages: Mapping[str, tuple[str, "Digest"]]) -> Iterator[tuple[str, str | None]]:
    """Sends each URL its digest. Yields each key as its channel answers, with what went wrong or None."""
    return _side_by_side({key: partial(_send, url, digest) for key, (url, digest) in messages.items()})


def _send(url: str, digest: "Digest") -> str | None:
    import apprise

    # Apprise's own timeout would send from a pool of threads that the process then waits for at its exit.
    channel = apprise.Apprise(asset=apprise.AppriseAsset(async_mode=False, service_timeout=0))
    if not channel.add(url):
        return "is not a URL that Apprise understands"
    service: Any = channel[0]
    _trust_the_system(service)
    if service.overflow_mode == apprise.OverflowMode.UPSTREAM:  # escaping may yet make the body too long
        service.overflow_mode = apprise.OverflowMode.SPLIT
    size = min(service.body_maxlen or _LONGEST_BODY, _LONGEST_BODY)
    size = max(size - len(digest.title.encode()) - _TITLE_MARKUP, size // 2)
    kind = apprise.NotifyType.FAILURE if digest.problems else apprise.NotifyType.SUCCESS
    # A webhook may have a limit that Apprise cannot know of, so a long body that it refuses is followed by a short one.
    bodies = dict.fromkeys(digest.body(most, service.body_max_line_count) for most in (size, min(size, _SHORT_BODY)))
    # Saying that it is text has Apprise escape it for channels that take HTML.
    if any(channel.notify(body, digest.title, kind, body_format=apprise.NotifyFormat.TEXT) for body in bodies):
        return None
    return "did not take the message; the next tick tries again"


def _trust_the_system(service: Any) -> None:
    """Apprise hands this setting to Requests, which otherwise trusts only the certificates that came with it."""
    import ssl

    if service.verify_certificate and not {"REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE"} & os.environ.keys():
        service.verify_certificate = ssl.get_default_verify_paths().cafile or True


def beat(url: str) -> str | None:
    """Returns what went wrong, or None once the heartbeat is delivered."""
    ((_, cause),) = _side_by_side({"": partial(_call, url)})
    return cause and f"heartbeat_url {cause}"


def _call(url: str) -> str | None:
    from tick.actions.client import request

    with request("GET", url, timeout=10, follow_redirects=True) as response:
        return None if response.is_success else f"answered with HTTP {response.status_code}"


def _side_by_side(calls: Mapping[str, Callable[[], str | None]]) -> Iterator[tuple[str, str | None]]:
    """Gives up on the calls after PATIENCE, since a peer that trickles its reply defeats the timeouts of a socket."""
    answers: queue.SimpleQueue[tuple[str, str | None]] = queue.SimpleQueue()

    def answer(key: str) -> None:
        try:
            with unlogged():
                answers.put((key, calls[key]()))
        except Exception as error:  # its text may quote the URL
            answers.put((key, f"could not be reached ({type(error).__name__})"))

    for key in calls:
        threading.Thread(target=answer, args=[key], daemon=True).start()
    silent, deadline = set(calls), time.monotonic() + PATIENCE
    with suppress(queue.Empty):
        while silent:
            key, cause = answers.get(timeout=max(deadline - time.monotonic(), 0))
            silent.remove(key)
            yield key, cause
    for key in silent:
        yield key, f"did not answer within {PATIENCE:g}s"
