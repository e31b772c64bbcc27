"""Mails a command's output through sendmail, as cron does for MAILTO."""

import os
import subprocess
import threading
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from email.message import EmailMessage
from typing import Any

from tick.config.secrets import scrub
from tick.config.settings import Settings
from tick.workers.capture import Capture

MAIL_LIMIT = 1024 * 1024


@contextmanager
def mailing(
    settings: Settings, to: str, user: str, command: str, env: Mapping[str, str], identity: Mapping[str, Any]
) -> Iterator[int]:
    """Yields a descriptor. What is written to it joins the run's output and, if there was any, is mailed.

    sendmail gets the command's variables, so it runs as the command's user too: LD_PRELOAD must not reach root.
    """
    reader, writer = os.pipe()
    capture = Capture(MAIL_LIMIT)

    def copy() -> None:
        with open(reader, "rb", buffering=0) as source, open(1, "wb", closefd=False) as output:
            while data := source.read(1 << 16):
                capture.add(data)
                output.write(data)
                output.flush()

    copier = threading.Thread(target=copy, daemon=True)
    copier.start()
    try:
        yield writer
    finally:
        os.close(writer)
        copier.join(2)  # a daemon that the command started may hold the pipe for ever
    if text := capture.text():
        message = EmailMessage()
        message["From"] = env.get("MAILFROM") or user
        message["To"] = to
        message["Subject"] = f"Cron <{user}@{settings.host}> {scrub(' '.join(command.split()))[:200]}"
        message["Auto-Submitted"] = "auto-generated"
        message.set_content(text)
        try:
            sendmail = [settings.sendmail, "-i", "-t"]
            subprocess.run(sendmail, input=bytes(message), env=env, check=True, timeout=60, **identity)
        except (OSError, subprocess.SubprocessError) as error:
            # The command's own outcome stands: failing the run now could have it retried.
            os.write(2, f"\ntick: this output could not be mailed to {to}: {error}\n".encode(errors="replace"))
