"""The JSON API. Tasks and runs have the same shape as in the CLI's --json."""

import json
from typing import Any

from flask import Blueprint, request, url_for
from flask.typing import ResponseReturnValue

from tick.admin import views
from tick.config import options
from tick.errors import Invalid, NeedsForce, NotFound
from tick.model import RunFilter, TaskFilter
from tick.web import api_filters, auth, backend, launch
from tick.web.api_filters import RUN_FILTERS, TASK_FILTERS
from tick.web.backend import admin, argument, this_url

MODES = {"pause": "paused", "resume": "auto", "disable": "disabled"}
_PAGE = 50

routes = Blueprint("api", __name__, url_prefix="/api")
routes.before_request(auth.require_bearer)


def _body() -> dict[str, Any]:
    """Whatever the Content-Type, since `curl -d` sends the wrong one."""
    try:
        body = json.loads(request.get_data())
    except (ValueError, RecursionError) as error:
        raise Invalid(f"the body is not valid JSON: {error}") from None
    if not isinstance(body, dict):
        raise Invalid(f"the body must be a JSON object, not {type(body).__name__}")
    return body


def _arguments(*known: str) -> dict[str, Any]:
    """Those of a POST, which may come in the query string or in a body."""
    return api_filters.read(known, _body() if request.get_data().strip() else None)


def _name(in_path: str) -> str:
    """Clients and proxies rewrite paths with .. or // in them, so `-?name=` can stand for any name."""
    return (in_path == "-" and argument("name")) or in_path


def _started(run_id: int) -> ResponseReturnValue:
    return run(run_id), 202, {"Location": url_for("api.run", run_id=run_id)}


@routes.get("/tasks")
def tasks() -> ResponseReturnValue:
    given = api_filters.read((*TASK_FILTERS, "limit", "offset"))
    limit, offset = given.pop("limit", _PAGE), given.pop("offset", 0)
    found = list(admin().tasks(TaskFilter(**given), limit=limit + 1, offset=offset))
    return {
        "tasks": list(map(admin().view, found[:limit])),
        "next": this_url(offset=offset + limit) if len(found) > limit else None,
        "previous": this_url(offset=max(offset - limit, 0)) if offset else None,
    }


@routes.post("/tasks")
def create() -> ResponseReturnValue:
    added = admin().add(_body())
    return admin().view(added), 201, {"Location": url_for("api.task", name=added.name)}


@routes.get("/tasks/<anything:name>")
def task(name: str) -> ResponseReturnValue:
    found = admin().task(_name(name))
    return admin().view(found) | {"explanation": admin().explain(found), "snapshot": admin().snapshot(found)}


@routes.patch("/tasks/<anything:name>")
def edit(name: str) -> ResponseReturnValue:
    given = _body()
    seen = given.pop("seen", None)
    return admin().view(admin().edit(_name(name), given, seen=seen))


@routes.delete("/tasks/<anything:name>")
def delete(name: str) -> ResponseReturnValue:
    admin().remove(_name(name))
    return "", 204


@routes.post("/tasks/<anything:path>")
def act(path: str) -> ResponseReturnValue:
    name, _, verb = path.rpartition("/")
    name = _name(name)
    if verb in MODES:
        return admin().view(admin().set_mode(name, MODES[verb]))
    if verb == "run":
        return _started(backend.run_now(name))
    if verb == "reset":
        return admin().view(admin().reset(name))
    if verb == "rename":
        if not (to := _arguments("to").get("to")):
            raise Invalid('send the new name, as {"to": "new name"}', "to")
        return admin().view(admin().rename(name, to))
    if verb == "cancel":
        return {"cancelled": "running" if admin().cancel(name) else "waiting"}
    if verb == "wake":
        woken = admin().task(name).mode == "auto"
        admin().wake(name)
        return {"woken": woken}
    verbs = ", ".join(("run", "cancel", "wake", "reset", "rename", *MODES))
    raise NotFound(f"{verb!r} cannot be done to a task; end the path in {verbs}")


@routes.post("/enqueue")
def enqueue() -> ResponseReturnValue:
    given = _body()
    if (name := admin().enqueue(given)) is None:
        return {"name": given["name"].strip(), "added": False}
    return {"name": name}, 201, {"Location": url_for("api.task", name=name)}


@routes.get("/failed")
def failure_groups() -> ResponseReturnValue:
    given = api_filters.read((*TASK_FILTERS, "limit"))
    limit = given.pop("limit", _PAGE)
    groups = admin().failure_groups(TaskFilter(**given), limit=limit + 1)
    shown = [group._asdict() | {"last_at": views.iso(group.last_at)} for group in groups[:limit]]
    return {"groups": shown, "more": len(groups) > limit}


@routes.post("/failed/<any(retry, remove):verb>")
def act_on_failed(verb: str) -> ResponseReturnValue:
    given = _arguments(*TASK_FILTERS, "dry_run")
    dry_run = given.pop("dry_run", False)
    act_on = admin().retry_failed if verb == "retry" else admin().remove_failed
    return {"count": act_on(TaskFilter(**given), dry_run=dry_run), "dry_run": dry_run}


@routes.get("/runs")
def runs() -> ResponseReturnValue:
    given = api_filters.read((*RUN_FILTERS, "limit"))
    limit = given.pop("limit", _PAGE)
    page = admin().run_page(RunFilter(**given), limit=limit)
    return {
        "runs": admin().run_views(page.runs),
        "next": this_url(before=page.older, after=None) if page.older else None,
        "previous": this_url(after=page.newer, before=None) if page.newer else None,
        "searched_to": views.iso(page.searched_to),
    }


@routes.get("/runs/<int:run_id>")
def run(run_id: int) -> dict[str, Any]:
    return admin().run_views([admin().run(run_id)])[0]


@routes.post("/runs/<int:run_id>/retry")
def retry(run_id: int) -> ResponseReturnValue:
    try:
        return _started(backend.retry(run_id, **_arguments("force")))
    except NeedsForce as error:
        raise NeedsForce(f'{error}; send {{"force": true}} if you want that') from None


@routes.post("/runs/<int:run_id>/cancel")
def cancel_run(run_id: int) -> ResponseReturnValue:
    admin().cancel_run(run_id)
    return {"cancelled": "running"}


@routes.get("/actions")
def actions() -> ResponseReturnValue:
    return {
        "actions": [
            {
                "name": action.name,
                "description": action.summary,
                "params": [{"name": p.name, "type": p.label, "required": p.required} for p in action.parameters],
            }
            for action in admin().actions()
        ]
    }


@routes.get("/options")
def list_options() -> ResponseReturnValue:
    keys = ("name", "kind", "help", "default", "choices")
    return {"options": [{key: getattr(option, key) for key in keys} for option in options.OPTIONS.values()]}


@routes.get("/status")
def status() -> ResponseReturnValue:
    return views.verdict_view(admin().status())


@routes.post("/tick")
def tick() -> ResponseReturnValue:
    launch.start_tick(backend.backend().settings, "button")
    return {"started": True}, 202


@routes.post("/pause")
def pause_all() -> ResponseReturnValue:
    admin().pause_all()
    return {"paused": True}


@routes.post("/resume")
def resume_all() -> ResponseReturnValue:
    admin().resume_all()
    return {"paused": False}


@routes.post("/silence")
def silence() -> ResponseReturnValue:
    body = _body()
    if body.keys() != {"duration"} or type(body["duration"]) not in (str, int, float):
        raise Invalid('send {"duration": "2h"}, or a duration of 0 to end the silence', "duration")
    return {"silenced_until": views.iso(admin().silence(body["duration"]))}
