"""One task, and its buttons."""

from collections.abc import Sequence

from flask import Blueprint, redirect, request, url_for
from flask.typing import ResponseReturnValue

from tick.errors import NotFound, RunsElsewhere
from tick.model import Hold, Run, RunFilter, TaskFilter
from tick.web import auth, backend, clock, layout, option_fields, redirects
from tick.web.backend import admin
from tick.web.pages.schedule import table_rows
from tick.web.present import run_url, sentence, task_url

_MODES = {"pause": "paused", "resume": "auto", "disable": "disabled"}

routes = Blueprint("task", __name__)


def _name() -> str:
    return request.args.get("name", "")


def _done(notice: str) -> ResponseReturnValue:
    return redirects.done(notice, task_url(_name()))


@routes.get("/task")
def page() -> ResponseReturnValue:
    try:
        found = admin().task(_name())
    except NotFound:
        # History is all that is left of a finished one-off.
        if _name() and admin().runs(RunFilter(task=_name()), limit=1, brief=True):
            return redirect(url_for("history.page", task=_name()), 303)
        raise
    view, runs = admin().view(found), admin().runs(RunFilter(task=found.name), limit=40, brief=True)
    related = admin().tasks(TaskFilter(search=found.name), limit=500) if found.hold == Hold.TEMPLATE else ()
    return layout.render(
        "task.html",
        task=view,
        one_off=found.one_off,
        claim=found.claim if found.token else None,
        explanation=admin().explain(found),
        upcoming=admin().upcoming(found, 5, clock.now()),
        settings=option_fields.chosen_options(view),
        copies=table_rows([copy for copy in related if copy.parent == found.name]),
        runs=admin().run_views(runs[:10]),
        bars=_bars(runs),
    )


def _bars(runs: Sequence[Run]) -> list[tuple[Run, float]]:
    """Finished runs, oldest first, each with its duration as a percentage of the longest."""
    longest = max((run.duration or 0 for run in runs), default=0) or 1
    return [(run, max(100 * run.duration / longest, 2)) for run in reversed(runs) if run.duration is not None]


@routes.post("/task/run")
def run() -> ResponseReturnValue:
    try:
        return redirect(run_url(backend.run_now(_name())), 303)
    except RunsElsewhere as refusal:
        return offer_to_wake(_name(), refusal)


def offer_to_wake(name: str, refusal: RunsElsewhere) -> ResponseReturnValue:
    page = layout.ask(
        "It cannot run on this server",
        f"{sentence(refusal)} Once woken, it is run by the next tick that can.",
        yes="Wake it",
        url=url_for("task.wake", name=name),
        no="Leave it",
        no_url=task_url(name),
        danger=False,
    )
    return page, 409


@routes.post("/task/<any(pause, resume, disable):verb>")
def set_mode(verb: str) -> ResponseReturnValue:
    return _done(f"{admin().set_mode(_name(), _MODES[verb]).name} is {verb}d.")


@routes.post("/task/wake")
def wake() -> ResponseReturnValue:
    task = admin().task(_name())
    admin().wake(task.name)
    return _done(
        f"The next tick runs {task.name}." if task.mode == "auto" else f"{task.name} is {task.mode}, so it sleeps on."
    )


@routes.route("/task/cancel", methods=["GET", "POST"])
def cancel() -> ResponseReturnValue:
    """Stops the run that the page showed, which `claim` names. A waiting one-off is withdrawn only after a question."""
    auth.require_change()
    if request.method == "POST" and "claim" in request.args:
        admin().cancel(_name(), claim=request.args.get("claim", 0, type=int))
        return _done(f"{_name()} is being stopped.")
    task = admin().task(_name())
    if request.method != "POST" or (task.one_off and not task.token and "confirmed" not in request.args):
        return layout.ask(
            f"Cancel {task.name}?",
            "It will not run, and it leaves the schedule. History will show it as cancelled."
            if task.one_off
            else "Whatever it is running now will be stopped, on every host.",
            yes="Cancel the task",
            url=url_for("task.cancel", name=task.name, confirmed="yes"),
            no="Keep it",
            no_url=task_url(task.name),
        )
    if admin().cancel(task.name):
        return _done(f"{task.name} is being stopped.")
    return redirects.done(f"{task.name} is withdrawn.")


@routes.post("/task/reset")
def reset() -> ResponseReturnValue:
    task = admin().reset(_name())
    return _done(
        f"{task.name} is as the code declares it" + ("." if task.mode == "auto" else f", and stays {task.mode}.")
    )


@routes.route("/task/delete", methods=["GET", "POST"])
def delete() -> ResponseReturnValue:
    auth.require_change()
    if request.method == "POST":
        return redirects.done(f"{admin().remove(_name()).name} is deleted. Its history is kept.")
    name = admin().task(_name()).name
    return layout.ask(
        f"Delete {name}?",
        "This cannot be undone. Its history is kept, and a run that is going on is left to finish.",
        yes="Delete the task",
        url=url_for("task.delete", name=name),
        no="Keep it",
        no_url=task_url(name),
    )
