"""Says in one sentence why a task is not running now."""

from tick.config.secrets import scrub
from tick.maintenance import waiting
from tick.maintenance.findings import Snapshot
from tick.model import Task
from tick.schedule.durations import rough_duration
from tick.store import health
from tick.tasks import dependencies, state
from tick.tasks.context import Context

_SENTENCES = {
    "removed": "It has been removed, and goes when its run ends.",
    "invalid": "It is invalid: {problem}.",
    "given_up": "It was given up, because {problem}; resume it to try again.",
    "set_aside": "It was set aside: {problem}; mend the cause, then resume or remove it.",
    "failed": "It failed for good, and stays until it is retried or removed: {error}.",
    "retired": "It is retired: the code no longer declares it.",
    "ended": "Its schedule has ended; give it a later end to have it run again.",
    "manual": "It has no schedule, and runs only by hand.",
    "paused": "It is paused, and runs only by hand.",
    "disabled": "It is disabled, and never runs.",
}


def explain(context: Context, task: Task) -> str:
    standing, seen = state.of(task), Snapshot.take(context)
    if sentence := _SENTENCES.get(standing):
        return scrub(sentence.format(problem=task.problem, error=(task.last_error or "no error is known").rstrip(".")))
    if task.token:
        if host := health.host_of(context.db, task.token):
            return f"It has been running on {host} for {seen.since(task.claimed_at or seen.now)}."
        return "Its tick has gone silent; a later tick will record the run as lost."
    if seen.time("paused"):
        return "Everything is paused."
    if standing == "template":
        return "Each host that ticks runs a copy of its own."
    if standing == "waiting" and (awaited := dependencies.waits_for(context, task)):
        return f"It waits for {' and '.join(awaited)} to succeed."
    if task.next_run_at and task.next_run_at > seen.now:
        what = "Its next attempt is" if standing == "retrying" else "It is due"
        return f"{what} in {rough_duration((task.next_run_at - seen.now).total_seconds())}."
    if not seen.live:
        return "It is due, but no tick has come lately."
    if task.action in seen.unknown_actions:
        return f"It is due, but {waiting.no_host_runs(task.action)}."
    cause = waiting.held_back(context, seen, task)
    return f"It is due, and {cause}." if cause else "It is due, and the next tick will run it."
