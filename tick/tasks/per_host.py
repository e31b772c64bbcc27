"""A task for every host is a template, and each host keeps a copy of it with a claim and a history of its own."""

from collections.abc import Collection
from datetime import datetime
from zlib import crc32

from tick.config import options
from tick.errors import Invalid
from tick.model import NAME_LIMIT, Changes, Hold, Task, Values
from tick.store import tasks
from tick.store.lanes import Lane
from tick.tasks import rows
from tick.tasks.context import Context


def copy_name(template: str, host: str) -> str:
    name = f"{template}@{host}"
    if len(name) > NAME_LIMIT:
        return f"{template[: NAME_LIMIT - len(host) - 10]}~{crc32(template.encode()):08x}@{host}"
    return name


def _values(template: Task, host: str) -> Values:
    return options.values_of(template) | {"name": copy_name(template.name, host), "hosts": (host,)}


def make_own(context: Context, now: datetime) -> bool:
    """Gives this host its copy of each template. True if anything changed."""
    host = context.settings.host
    templates = {copy_name(task.name, host): task for task in tasks.in_lane(context.db, Lane.TEMPLATE)}
    copies = tasks.named(context.db, templates)
    inserts: list[Changes] = []
    updates = []
    for name, template in templates.items():
        try:
            values = _values(template, host)
            if name not in copies:
                inserts.append(rows.new(context, values, now, whole_minute=True) | {"parent": template.name})
            elif copies[name].parent and (changes := rows.revised(context, copies[name], values, now)):
                updates.append((copies[name], changes))
        except Invalid as error:
            updates.append((template, {"hold": Hold.INVALID.value, "problem": str(error)}))
    if inserts:
        tasks.insert(context.db, inserts, ignore=True)
    if updates:
        tasks.update(context.db, updates)
    return bool(inserts or updates)


def follow(context: Context, names: Collection[str], now: datetime) -> None:
    """Brings every host's copies in line with templates that have changed or gone."""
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
