"""One run: its progress, its output, and the buttons that cancel and retry it."""

from contextlib import suppress

from flask import Blueprint, Response, redirect, request, url_for
from flask.typing import ResponseReturnValue

from tick.errors import NeedsForce, NotFound, RunsElsewhere
from tick.model import Status
from tick.web import backend, layout, redirects
from tick.web.backend import admin
from tick.web.pages.task import offer_to_wake
from tick.web.present import run_url, sentence

routes = Blueprint("run", __name__, url_prefix="/runs/<int:run_id>")


@routes.get("")
def page(run_id: int) -> ResponseReturnValue:
    run, explanation = admin().run(run_id), None
    if run.status == Status.RUNNING:
        with suppress(NotFound):  # the task may have been deleted during its run
            task = admin().task(run.task)
            explanation = admin().explain(task) if task.token else None
    return layout.render("run.html", run=admin().run_views([run])[0], explanation=explanation)


@routes.get("/output")
def output(run_id: int) -> ResponseReturnValue:
    text = (admin().run(run_id).output or "").encode(errors="backslashreplace")
    return Response(
        text, mimetype="text/plain", headers={"Content-Disposition": f"attachment; filename=run-{run_id}.log"}
    )


@routes.post("/cancel")
def cancel(run_id: int) -> ResponseReturnValue:
    admin().cancel_run(run_id)
    return redirects.done(f"Run {run_id} is being stopped.", run_url(run_id))


@routes.post("/retry")
def retry(run_id: int) -> ResponseReturnValue:
    try:
        return redirect(run_url(backend.retry(run_id, force="force" in request.args)), 303)
    except RunsElsewhere as refusal:
        return offer_to_wake(admin().run(run_id).task, refusal)
    except NeedsForce as refusal:
        question = layout.ask(
            "Run it once more?",
            sentence(refusal),
            yes="Run it again",
            url=url_for("run.retry", run_id=run_id, force="yes"),
            no="Leave it",
            no_url=run_url(run_id),
        )
        return question, 409
