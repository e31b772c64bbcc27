"""Delivers a message to an alert channel, and calls the heartbeat URL. Errors never show the URLs: they are secrets."""

import threading
from collections.abc import Callable

PATIENCE = 30.0


def send(url: str, title: str, body: str, bad: bool) -> str | None:
    """Returns what went wrong, or None once the message is delivered."""
    import apprise

    name = f"the {url.partition(':')[0][:20]}:// alert channel"
    channel = apprise.Apprise()
    if not channel.add(url):
        return f"{name} is not a URL that Apprise understands"
    kind = apprise.NotifyType.FAILURE if bad else apprise.NotifyType.SUCCESS
    # Saying that it is text has Apprise escape it for channels that take HTML.
    delivered = _within(lambda: channel.notify(body, title, kind, body_format=apprise.NotifyFormat.TEXT))
    return None if delivered else f"{name} did not take the message; the next tick tries again"


def beat(url: str) -> str | None:
    import httpx

    def call() -> bool:
        try:
            with httpx.stream("GET", url, timeout=10) as response:
                return not response.is_error
        except (httpx.HTTPError, httpx.InvalidURL):
            return False

    return None if _within(call) else "heartbeat_url could not be reached, or answered with an error"


def _within(call: Callable[[], object]) -> bool:
    """Whether `call` says yes in time. A peer that trickles its reply would defeat the timeouts of a socket."""
    answers: list[object] = []
    thread = threading.Thread(target=lambda: answers.append(call()), daemon=True)
    thread.start()
    thread.join(PATIENCE)
    return bool(answers and answers[0])
