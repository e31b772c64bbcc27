"""The pages of the backoffice that only read."""

from typing import Any

from flask import Blueprint, g, redirect, render_template, request, url_for
from flask.typing import ResponseReturnValue

from tick.admin import views
from tick.errors import Invalid, NotFound
from tick.model import TASK_STATES, Hold, RunFilter, Status, TaskFilter
from tick.web import forms, present
from tick.web.backend import admin, backend, number, page_of_runs, page_of_tasks

PAGE = 50
STRIP = 12

routes = Blueprint("pages", __name__)


def render(template: str, **values: Any) -> str:
    """A page with the banners that tell how the scheduler as a whole is doing."""
    verdict = values.pop("verdict", None) or admin().status(ticks_only=True)
    g.now = verdict.now
    shared = {"verdict": verdict, "zone": admin().timezone, "import_error": backend().import_error}
    page = render_template(template, **shared | values)
    return page.encode(errors="backslashreplace").decode()  # JSON parameters may hold half a surrogate pair


@routes.get("/")
def schedule() -> ResponseReturnValue:
    tasks, following = page_of_tasks(PAGE)
    plugins, categories = admin().labels()
    return render(
        "schedule.html",
        tasks=list(map(admin().view, tasks)),
        recent=admin().recent_runs([task.name for task in tasks], STRIP),
        timeline=present.timeline(tasks),
        states=TASK_STATES,
        labels={"plugin": plugins, "category": categories},
        offset=number("offset", 0),
        page=PAGE,
        following=following,
    )


@routes.get("/task")
def task() -> ResponseReturnValue:
    name = request.args.get("name", "")
    try:
        found = admin().task(name)
    except NotFound:
        if name and admin().runs(RunFilter(task=name), limit=1, brief=True):  # all that is left of a finished one-off
            return redirect(url_for("pages.history", task=name), 303)
        raise
    view, runs = admin().view(found), admin().runs(RunFilter(task=found.name), limit=40, brief=True)
    related = admin().tasks(TaskFilter(search=found.name), limit=500) if found.hold == Hold.TEMPLATE else ()
    return render(
        "task.html",
        task=view,
        one_off=found.one_off,
        explanation=admin().explain(found),
        upcoming=admin().upcoming(found, 5, present.now()),
        settings=forms.chosen_options(view),
        copies=[admin().view(copy) for copy in related if copy.parent == found.name],
        runs=runs,
        bars=present.bars(runs),
    )


@routes.get("/history")
def history() -> ResponseReturnValue:
    try:
        runs, following = page_of_runs(PAGE, brief=True)
    except Invalid as error:
        return render("history.html", runs=[], statuses=list(Status), error=error), 400
    return render("history.html", runs=runs, statuses=list(Status), following=following)


@routes.get("/runs/<int:run_id>")
def run(run_id: int) -> ResponseReturnValue:
    return render("run.html", run=views.run_view(admin().run(run_id)))


@routes.get("/status")
def status() -> ResponseReturnValue:
    return render("status.html", verdict=admin().status(), has_alerts=bool(backend().settings.alerts))
