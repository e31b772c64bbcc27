"""A task for every host is a template, and each host keeps a copy of it with a claim and a history of its own."""

from collections.abc import Collection
from datetime import datetime
from operator import attrgetter
from zlib import crc32

from tick.config import options
from tick.errors import Invalid
from tick.model import NAME_LIMIT, Changes, Hold, Task, Values
from tick.store import plain_tasks
from tick.store.lanes import Lane
from tick.tasks import rows
from tick.tasks.context import Context

_copied = attrgetter("options", *{o.column for o in options.OPTIONS.values()} - {"", "name", "hosts"})


def copy_name(template: str, host: str) -> str:
    name = f"{template}@{host}"
    if len(name) > NAME_LIMIT:
        return f"{template[: NAME_LIMIT - len(host) - 10]}~{crc32(template.encode()):08x}@{host}"
    return name


def _values(template: Task, host: str) -> Values:
    own = {"name": copy_name(template.name, host), "hosts": (host,), "mode": template.mode}
    return options.values_of(template) | own


def out_of_date(context: Context) -> list[tuple[Task, Task | None]]:
    """Each template of which this host has no true copy, with the copy that it does have. An idle tick asks this."""
    db, host = context.db, context.settings.host
    templates = {copy_name(task.name, host): task for task in plain_tasks.in_lane(db, Lane.TEMPLATE, whole=True)}
    copies = plain_tasks.named(db, templates, whole=True)
    pairs = ((template, copies.get(name)) for name, template in templates.items())
    return [(t, copy) for t, copy in pairs if copy is None or (copy.parent and not _is_true(copy, t))]


def _is_true(copy: Task, template: Task) -> bool:
    if _copied(copy) == _copied(template):
        return True
    try:  # another program may have spelled the template differently
        columns = options.to_columns(_values(template, copy.hosts or ""))
    except Invalid:
        return False
    return all(getattr(copy, column) == value for column, value in columns.items())


def make_own(context: Context, now: datetime) -> bool:
    """Gives this host its copy of each template. True if anything changed."""
    from tick.store import tasks

    inserts: list[Changes] = []
    updates = []
    for template, copy in out_of_date(context):
        try:
            values = _values(template, context.settings.host)
            if copy is None:
                last_run = tasks.last_runs(context.db, [values["name"]]).get(values["name"])
                row = rows.new(context, values, now, whole_minute=True, last_run=last_run)
                inserts.append(row | {"parent": template.name})
            elif changes := rows.revised(context, copy, values, now):
                updates.append((copy, changes))
        except Invalid as error:
            updates.append((template, {"hold": Hold.INVALID.value, "problem": str(error)}))
    if inserts:
        tasks.insert(context.db, inserts, ignore=True)
    return bool(updates and tasks.update_unlocked(context.db, updates)) or bool(inserts)


def follow(context: Context, names: Collection[str], now: datetime) -> None:
    """Brings every host's copies in line with templates that have changed or gone."""
    from tick.store import tasks

    while names:
        templates = {t.name: t for t in tasks.named(context.db, names).values() if t.hold == Hold.TEMPLATE}
        updates, deletes = [], []
        for copy in tasks.copies_of(context.db, names):
            if copy.parent not in templates:
                deletes.append(copy)
            elif changes := rows.revised(context, copy, _values(templates[copy.parent], copy.hosts or ""), now):
                updates.append((copy, changes))
        if tasks.update(context.db, updates, deletes):
            return
