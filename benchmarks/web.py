"""Every page, API list and ping of a real `tick serve`, with 100,000 tasks and 1,000,000 runs."""

import json
import re
import statistics
import time
from datetime import UTC, datetime, timedelta
from urllib.parse import quote

import httpx

from benchmarks.harness import expect
from benchmarks.project import TICK, Project
from benchmarks.report import Row
from tests.support.servers import wait_for
from tick.model import ANY_FAILURE

PASSWORDS = 'ping_password = "ping"\nadmin_password = "admin"\n'
GROUP = quote(json.dumps(["noop", "ConnectionError: no answer from server 7"]))
PAGES = [
    *("/", "/?state=attention", "/?state=recurring", "/?search=task-999", "/?category=often", "/?offset=50000"),
    *("/task?name=task-1", "/task/edit?name=task-1", "/new", "/status", "/runs/1"),
    *("/history", "/history?task=task-1", "/history?status=failed", "/history?host=bench", "/history?before=1000"),
    *("/api/tasks", "/api/tasks?search=task-999", "/api/runs", "/api/runs?task=task-1", "/health", "/metrics"),
    *("/failed", "/failed?state=failing", f"/failed?group={GROUP}", "/?state=failed", "/api/failed", "/runs/1/output"),
    *("/history?action=noop", f"/history?status={ANY_FAILURE}", "/history?period=yesterday", "/history?after=1000"),
]
# A search that finds nothing reads the most.
SEARCHES = [f"{path}?search=NoWhere" for path in ("/", "/failed", "/history", "/api/tasks", "/api/runs")]
SEARCHES += ["/history?search=TASK-99", "/failed?search=Server+7"]
TURNS = 3


def web(bench, kind):
    with bench.place(kind) as place:
        for work, taken in timings(Project(place), bench.sized(100_000), bench.repeat):
            limit = 50 if "/ping" in work else 1000 if "search=" in work else 200
            yield Row(work, kind, "ms", taken, "the limit,", limit, at_most=1)


def timings(project, tasks, repeat):
    """Milliseconds for each request, with that many tasks and ten times as many runs."""
    place, daily, failed = project.place, max(tasks // 100 - 10, 1), max(tasks // 20, 20)
    with (place.folder / "tick.toml").open("a") as settings:
        settings.write(PASSWORDS + "keep_count = 10_000_000\n")
    project.add_history(max(tasks * 10, 1000))
    project.add_one_offs(max(tasks - failed - daily - 10, 2), due=False)
    project.add_failed(failed)
    soon = datetime.now(UTC).replace(second=0, microsecond=0) + timedelta(hours=2)
    project.add_daily([soon + timedelta(minutes=number) for number in range(daily)])
    with project.app() as app:
        for number in range(10):  # the dearest to draw on the timeline
            app.admin.add({"name": f"often-{number}", "action": "noop", "cron": "*/15 * * * *", "category": "often"})
    place.settle()
    project.tick("run")
    server = place.start([*TICK, "serve", "--port", "0"])
    try:
        with httpx.Client(base_url=server.stdout.readline().split()[-1], timeout=60, trust_env=False) as client:
            token = re.search(r'name="csrf_token" value="([^"]+)"', client.get("/login").text)[1]
            client.post("/login", data={"password": "admin", "csrf_token": token})
            for path in PAGES:
                yield f"`GET {path}`", statistics.median(_get(client, path)[0] for _ in range(repeat * TURNS))
            for path in SEARCHES:
                yield f"`GET {path}`", statistics.median(_get(client, path)[0] for _ in range(repeat))
            yield "`GET /ping` that starts a tick", statistics.median(_ping(client, place) for _ in range(repeat))
    finally:
        server.terminate()
        server.communicate()


def _get(client, path):
    password = "admin" if path.startswith("/api") else "ping"
    started = time.perf_counter()
    response = client.get(path, headers={"Authorization": f"Bearer {password}"})
    taken = (time.perf_counter() - started) * 1000
    expect(f"the status of {path}", response.status_code, 200)
    return taken, response


def _ping(client, place):
    with place.engine.begin() as connection:
        connection.exec_driver_sql("DELETE FROM tick_meta WHERE name = 'throttle:ping'")
        connection.exec_driver_sql("DELETE FROM tick_host WHERE started_by = 'ping'")
    taken, response = _get(client, "/ping")
    expect("the reply to a ping", response.json(), {"started": True})
    wait_for(lambda: place.count("tick_host WHERE started_by = 'ping'") and not place.count("tick_lease"))
    return taken
