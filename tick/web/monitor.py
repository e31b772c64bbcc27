"""What the ping password opens: /ping, /health and /metrics."""

from collections import Counter
from dataclasses import asdict, replace

from flask import Blueprint, Response, g
from flask.typing import ResponseReturnValue

from tick.admin import views
from tick.config.scalars import parse_flag
from tick.errors import Busy, TickError
from tick.maintenance import health
from tick.model import Hold, Problem
from tick.store import meta
from tick.web import auth, launch
from tick.web.backend import admin, backend, parsed

SECONDS_BETWEEN_TICKS = 10
_MOST_REASONS = 20
_STATES = ("waiting", "due", "running", "paused", "disabled", *(hold.value for hold in Hold if hold != Hold.WAITING))
_WITHOUT_ERROR = {
    "failing": "{task} is failing",
    "invalid": "{task} is invalid",
    "set_aside": "{task} was set aside",
    "abandoned": "one-offs of {subject} failed for good",
    "declaration": "a declaration is invalid",
    "import": "the app failed to import",
    "no_workers": "{subject} cannot start workers",
    "pruning": "old {subject} cannot be deleted",
}

routes = Blueprint("monitor", __name__)


@routes.before_request
def _guard() -> None:
    auth.require_ping_password()
    g.trusted = True


@routes.route("/ping", methods=["GET", "POST"], strict_slashes=False)
def ping() -> ResponseReturnValue:
    settings, wait = backend().settings, parsed("wait", parse_flag, False)
    try:
        # Like any tick with an app, a ping may create the default database.
        db = admin(create=backend().app.name is not None, patience=2).context.db
        if not meta.throttle(db, "ping", SECONDS_BETWEEN_TICKS):
            return {"started": False, "reason": f"a ping started a tick within the last {SECONDS_BETWEEN_TICKS}s"}
        if not wait:
            launch.start_tick(settings, "ping")
            return {"started": True}
        counts = launch.await_tick(settings)
    except Busy:  # a backup, say: no reason for a watchdog to give up on us
        return {"started": False, "reason": "the database is locked for now"}
    except TickError as error:
        return {"started": False, "error": str(error).encode("ascii", "replace").decode()[:400]}, 503
    return {"started": True, "finished": counts is not None, "runs": counts or {}}


@routes.get("/health", strict_slashes=False)
def judge() -> ResponseReturnValue:
    try:
        verdict = admin().status()
    except TickError as error:
        return {"healthy": False, "problems": [{"kind": "database", "message": str(error), "serious": True}]}, 503
    problems = [asdict(_for_strangers(problem)) for problem in verdict.problems[:_MOST_REASONS]]
    body = {"healthy": verdict.healthy, "now": views.iso(verdict.now), "problems": problems}
    return body | {"problem_count": len(verdict.problems)}, 200 if verdict.healthy else 503


def _for_strangers(problem: Problem) -> Problem:
    """A third party holds the ping password, and an error's text may hold anything."""
    template = _WITHOUT_ERROR.get(problem.kind)
    return replace(problem, message=template.format_map(asdict(problem))) if template else problem


@routes.get("/metrics", strict_slashes=False)
def metrics() -> Response:
    from prometheus_client import CollectorRegistry, Gauge, generate_latest

    verdict, (tasks, runs) = admin().status(), admin().census(3600)
    kinds = Counter(problem.kind for problem in verdict.problems)
    last_tick = max((host.last_tick_at.timestamp() for host in verdict.hosts), default=0)
    registry = CollectorRegistry()
    for name, text, value in (
        ("healthy", "1 if /health answers 200.", verdict.healthy),
        ("paused", "1 while everything is paused.", bool(verdict.paused_since)),
        ("last_tick_timestamp_seconds", "When the latest tick began, or 0.", last_tick),
    ):
        Gauge(f"tick_{name}", text, registry=registry).set(value)
    for name, text, label, values in (
        ("tasks", "Tasks by state.", "state", {state: tasks.get(state, 0) for state in _STATES}),
        ("runs_last_hour", "Runs that began within the last hour.", "status", runs),
        ("problems", "What `tick status` reports.", "kind", {kind: kinds[kind] for kind in health.KINDS}),
    ):
        gauge = Gauge(f"tick_{name}", text, [label], registry=registry)
        for key, count in values.items():
            gauge.labels(key).set(count)
    return Response(generate_latest(registry), content_type="text/plain; version=0.0.4; charset=utf-8")
