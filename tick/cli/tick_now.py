"""`tick run`. Off a terminal it prints only failures, since cron mails any output."""

import logging
import sys
import time
from collections.abc import Mapping
from typing import Any

from tick.cli import exits, loading
from tick.cli.text import printable
from tick.errors import BadSettings
from tick.loading import alert_import_failure
from tick.model import Report

_OUTPUT_SHOWN = 2000


class _Printer(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        run = getattr(record, "run", None)
        output = run.output[-_OUTPUT_SHOWN:] if run and run.output and record.levelno >= logging.ERROR else ""
        text = printable(f"{record.getMessage().rstrip()}\n{output}".rstrip()).replace("\n", "\n    ")
        print("\r\x1b[K" * sys.stderr.isatty() + "tick: " + text, file=sys.stderr)


def show_log(level: int) -> None:
    """Prints tick's log lines from that level on, and keeps the app's own set-up from printing any: cron mails them."""
    log = logging.getLogger("tick")
    consoles = [each for each in logging.root.handlers if getattr(each, "stream", None) in (sys.stdout, sys.stderr)]
    for handler in consoles:
        handler.addFilter(lambda record: record.name != "tick")
    has_other_handlers = log.handlers or len(consoles) < len(logging.root.handlers)
    if not (has_other_handlers and log.isEnabledFor(level)):
        log.setLevel(level)
    log.addHandler(_Printer(level))


class _Progress:
    def __init__(self) -> None:
        self._began = self._shown = time.monotonic()

    def __call__(self, report: Report) -> None:
        if (now := time.monotonic()) - self._shown >= 0.5:
            self._shown = now
            print(f"\r\x1b[K{_summary(report)} so far, {now - self._began:.0f}s", end="", file=sys.stderr, flush=True)


def _summary(report: Report) -> str:
    counts = ", ".join(f"{count:,} {status}" for status, count in report.counts.items()) or "Nothing has run"
    return f"{counts} ({report.retried:,} retried)" if report.retried else counts


def tick_now(
    given: Mapping[str, Any],
    *,
    once: bool = False,
    as_json: bool = False,
    verbose: bool = False,
    trigger: str | None = None,
) -> int:
    try:
        app, error = loading.load(given)
    except BadSettings as failure:
        alert_import_failure(failure, **given)
        raise
    if error:
        exits.complain(error)
    app.open(create=app.name is not None or bool(error))
    if app.settings.stay:
        from tick.cli.forever import report_started

        report_started()
    loading.imports_done()
    terminal = sys.stdout.isatty()
    show_log(logging.INFO if verbose else logging.WARNING)
    progress = _Progress() if sys.stderr.isatty() else None
    report = app.run(once=once, trigger=trigger or ("terminal" if terminal else "cron"), on_progress=progress)
    if progress:
        print("\r\x1b[K", end="", file=sys.stderr, flush=True)
    if as_json:
        import json

        from tick.admin.views import report_view

        print(json.dumps(report_view(report)))
    elif terminal or verbose:
        idle = "Everything is paused; `tick resume --all` ends that." if report.paused else "Nothing was due."
        print(f"{_summary(report)} in {report.duration:.1f}s." if report.total else idle)
    return exits.USAGE if error else exits.OK if report.ok else exits.FAILED
