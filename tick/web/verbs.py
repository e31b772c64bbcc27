"""The buttons of the backoffice. Each is a POST that ends in a redirect."""

from flask import Blueprint, flash, redirect, request, url_for
from flask.typing import ResponseReturnValue

from tick.errors import Conflict, Forbidden, Invalid
from tick.web import auth, backend, launch, pages, present, redirects
from tick.web.api import MODES
from tick.web.backend import admin

_LONGEST_NOTICE = 400  # notices travel in the cookie

routes = Blueprint("verbs", __name__)
routes.before_request(auth.require_change)


def _name() -> str:
    return request.args.get("name", "")


def done(notice: str, url: str | None = None, kind: str = "ok") -> ResponseReturnValue:
    flash(notice[:_LONGEST_NOTICE], kind)
    return redirects.go_back(url or (url_for("pages.task", name=_name()) if _name() else None))


@routes.errorhandler(Conflict)
@routes.errorhandler(Forbidden)
@routes.errorhandler(Invalid)
def _refused(error: Exception) -> ResponseReturnValue:
    return done(present.sentence(error), kind="bad")


@routes.post("/tick")
def tick() -> ResponseReturnValue:
    launch.start_tick(backend.backend().settings, "button")
    return done("A tick has started, and runs what is due.")


@routes.post("/pause")
def pause_all() -> ResponseReturnValue:
    admin().pause_all()
    return done("Runs that are going on will finish; no new one starts.")


@routes.post("/resume")
def resume_all() -> ResponseReturnValue:
    admin().resume_all()
    return done("Ticks run what is due again.")


@routes.post("/silence")
def silence() -> ResponseReturnValue:
    until = admin().silence(request.values.get("duration", ""))
    return done("What is still wrong afterwards will be told then." if until else "Alerts are sent again.")


@routes.post("/task/run")
def run() -> ResponseReturnValue:
    return redirect(url_for("pages.run", run_id=backend.run_now(_name())), 303)


@routes.post("/runs/<int:run_id>/retry")
def retry(run_id: int) -> ResponseReturnValue:
    return redirect(url_for("pages.run", run_id=backend.retry(run_id)), 303)


@routes.post("/task/<any(pause, resume, disable):verb>")
def set_mode(verb: str) -> ResponseReturnValue:
    return done(f"{admin().set_mode(_name(), MODES[verb]).name} is {verb}d.")


@routes.post("/task/wake")
def wake() -> ResponseReturnValue:
    mode = admin().task(_name()).mode
    admin().wake(_name())
    return done(f"The next tick runs {_name()}." if mode == "auto" else f"{_name()} is {mode}, so it sleeps on.")


@routes.post("/task/cancel")
def cancel() -> ResponseReturnValue:
    if admin().cancel(_name()):
        return done(f"{_name()} is being stopped.")
    flash(f"{_name()} is withdrawn.", "ok")
    return redirect(url_for("pages.schedule"), 303)


@routes.post("/task/reset")
def reset() -> ResponseReturnValue:
    return done(f"{admin().reset(_name()).name} is as the code declares it.")


@routes.route("/task/delete", methods=["GET", "POST"])
def delete() -> ResponseReturnValue:
    if request.method != "POST":
        return pages.render("delete.html", task=admin().view(admin().task(_name())))
    return done(f"{admin().remove(_name()).name} is deleted. Its history is kept.", url_for("pages.schedule"))
