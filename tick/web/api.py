"""The JSON API. Tasks and runs have the same shape as in the CLI's --json."""

import json
from typing import Any

from flask import Blueprint, request, url_for
from flask.typing import ResponseReturnValue

from tick.admin import views
from tick.config import options
from tick.errors import Invalid, NotFound
from tick.web import auth, backend, forms, launch
from tick.web.backend import admin, argument, number

MODES = {"pause": "paused", "resume": "auto", "disable": "disabled"}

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


def _limit() -> int:
    return number("limit", 50, 1, 500)


def _name(in_path: str) -> str:
    """Clients and proxies rewrite paths with .. or // in them, so `-?name=` can stand for any name."""
    return (in_path == "-" and argument("name")) or in_path


def _started(run_id: int) -> ResponseReturnValue:
    return views.run_view(admin().run(run_id)), 202, {"Location": url_for("api.run", run_id=run_id)}


@routes.get("/tasks")
def tasks() -> ResponseReturnValue:
    found, following = backend.page_of_tasks(_limit())
    return {"tasks": list(map(admin().view, found)), "next": following}


@routes.post("/tasks")
def create() -> ResponseReturnValue:
    added = admin().add(_body())
    return admin().view(added), 201, {"Location": url_for("api.task", name=added.name)}


@routes.get("/tasks/<anything:name>")
def task(name: str) -> ResponseReturnValue:
    found = admin().task(_name(name))
    return admin().view(found) | {"explanation": admin().explain(found)}


@routes.patch("/tasks/<anything:name>")
def edit(name: str) -> ResponseReturnValue:
    return admin().view(admin().edit(_name(name), _body()))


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
    if verb == "cancel":
        return {"cancelled": "running" if admin().cancel(name) else "waiting"}
    if verb == "wake":
        woken = admin().task(name).mode == "auto"
        admin().wake(name)
        return {"woken": woken}
    raise NotFound(f"{verb!r} cannot be done to a task; end the path in run, cancel, wake, reset, {', '.join(MODES)}")


@routes.post("/enqueue")
def enqueue() -> ResponseReturnValue:
    name = admin().enqueue(_body())
    return {"name": name}, 201, {"Location": url_for("api.task", name=name)}


@routes.get("/runs")
def runs() -> ResponseReturnValue:
    found, following = backend.page_of_runs(_limit(), brief=False)
    return {"runs": list(map(views.run_view, found)), "next": following}


@routes.get("/runs/<int:run_id>")
def run(run_id: int) -> ResponseReturnValue:
    return views.run_view(admin().run(run_id))


@routes.post("/runs/<int:run_id>/retry")
def retry(run_id: int) -> ResponseReturnValue:
    return _started(backend.retry(run_id))


@routes.get("/actions")
def actions() -> ResponseReturnValue:
    return {
        "actions": [
            {
                "name": action.name,
                "description": forms.summary(action),
                "params": [{"name": p.name, "type": p.label, "required": p.required} for p in forms.parameters(action)],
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
