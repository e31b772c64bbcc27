"""Puts together the crew that runs a tick's tasks."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from tick.registry import Action
from tick.store import forks
from tick.tasks.context import Context
from tick.workers.inline import InlineCrew
from tick.workers.jobs import Crew
from tick.workers.perform import Performer
from tick.workers.pool import ProcessCrew


def make_crew(context: Context, *, inline: bool) -> Crew:
    db = context.db

    def find(name: str) -> Action:
        action = context.action(name)
        # What was declared in code ignores whatever parameters its row holds.
        if action.calls:
            target, params = find(action.calls[0]).function, action.calls[1]
            return replace(action, function=lambda **_: target and target(**params))
        if (arguments := action.command) is None:
            return action
        from tick.actions import command

        return replace(action, function=lambda **_: command.run_declared(db, **arguments))

    def objection(condition: str, place: Mapping[str, Any]) -> str | None:
        from tick.actions import command

        return command.objection(db, condition, place)

    performer = Performer(context.registry, find, objection)
    if inline:
        return InlineCrew(performer, db.settings.output_limit)
    return ProcessCrew(performer, db.settings, db.file, forks.reconnector(db))
