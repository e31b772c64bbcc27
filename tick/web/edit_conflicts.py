"""What the task form does when someone else has saved the same fields since it was opened."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from tick.admin.snapshots import EditConflict
from tick.config.options import SCHEDULES


def messages(conflict: EditConflict, current: Mapping[str, str], typed: Mapping[str, str]) -> dict[str, str]:
    """Says beside each field what someone else has made of it."""
    errors = {
        "": f"Someone else has changed {', '.join(conflict.fields)} too. Save again to put yours in place of theirs"
    }
    for path in conflict.fields:
        name, *inner = path.split(".")
        field = f"param.{inner[0]}" if inner and f"param.{inner[0]}" in typed else name
        theirs = current.get(current["kind"] if name in SCHEDULES else field) or "empty"
        errors[field] = f"Someone else has changed this since you opened the form. It is now: {theirs[:300]}"
    return errors


def mark_as_seen(carried: dict[str, Any], fresh: dict[str, Any], paths: Sequence[str], fields: Iterable[str]) -> None:
    """Counts the other person's changes to these fields as seen, so that the next save replaces those and no others."""
    seen, now = carried["seen"], fresh["seen"]
    carried["shown"] |= {field: fresh["shown"].get(field) for field in fields if field}
    for path in paths:
        name, *inner = path.split(".")
        if inner and isinstance(seen.get("params"), dict) and inner[0] in now["params"]:
            seen["params"][inner[0]] = now["params"][inner[0]]
        else:
            names = SCHEDULES if name in SCHEDULES else ("action", "params") if name == "params" else (name,)
            seen |= {name: now[name] for name in names if name in now}
        told = ".".join([name, *inner[:1], ""])
        seen["digests"] = {
            key: now["digests"].get(key) if f"{key}.".startswith(told) else digest
            for key, digest in seen.get("digests", {}).items()
        }
