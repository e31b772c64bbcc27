"""Finds a piece of text in tasks or runs, in any letter case, and never in a secret."""

import json
import re
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any

import sqlalchemy as sa

from tick.config.options import dump_json
from tick.config.secrets import mask_params
from tick.registry import NEEDS_PERMISSION
from tick.store.database import Tx

Condition = sa.ColumnElement[bool]

_MADE_UP_NAME = ":[0-9a-f]{21}(-[0-9a-f]{6})?$"
_OTHER_FORMS = {"\u03c3": "\u03a3\u03c2", "\u03c2": "\u03a3\u03c3", "\u00df": "\u1e9e"}  # of sigma and the sharp s
_MOST_NESTED = 16  # SQLite's parser takes few more calls within calls


def matches(
    tx: Tx,
    text: str,
    name: sa.Column[Any],
    others: Sequence[sa.Column[Any]],
    read: Callable[[Sequence[sa.Column[Any]], Condition], Sequence[Any]],
) -> Condition:
    """Holds for rows with the text in their name, their parameters or one of the other columns.

    `read` returns columns of those rows within the caller's reach that meet a condition.
    """
    id, action, params = (name.table.c[key] for key in ("id", "action", "params"))
    in_name = _contains(name, text)
    if re.fullmatch("[0-9a-fA-F]{1,7}", text):  # or "503" would find, and remove, tasks by their random digits
        in_name &= ~sa.type_coerce(name, sa.Text).regexp_match(_MADE_UP_NAME)
    # The text may be a value, which JSON stores with escapes, or a piece of JSON as a page shows it.
    spellings = {text, dump_json(text)[1:-1], text.replace('": ', '":').replace(', "', ',"')}
    in_params = sa.or_(*(_contains(params, spelling) for spelling in sorted(spellings)))
    has_secrets = action.in_(NEEDS_PERMISSION)
    shown = [row_id for row_id, stored in read((id, params), has_secrets & in_params) if _shows(stored, spellings)]
    return sa.or_(
        in_name, *(_contains(column, text) for column in others), ~has_secrets & in_params, tx.among(id, shown)
    )


def _shows(params: str, spellings: set[str]) -> bool:
    with suppress(TypeError, ValueError, RecursionError):  # what cannot be read is not shown at all
        shown = dump_json(mask_params(json.loads(params))).casefold()
        return any(spelling.casefold() in shown for spelling in spellings)
    return False


def _contains(column: sa.Column[Any], text: str) -> Condition:
    """Many databases know the case of ASCII letters only, so the text's other letters are folded one by one."""
    folded: sa.ColumnElement[str] = sa.type_coerce(column, sa.Text)
    pattern = re.sub("[/%_]", r"/\g<0>", text)
    replaced = 0
    for letter in dict.fromkeys(text):
        forms = {letter.lower(), letter.upper(), *_OTHER_FORMS.get(letter.lower(), "")} - {letter}
        if letter.isascii() or letter not in pattern:
            continue
        for form in sorted(form for form in forms if len(form) == 1):
            if replaced < _MOST_NESTED:
                folded, pattern = sa.func.replace(folded, form, letter), pattern.replace(form, letter)
                replaced += 1
            else:
                pattern = pattern.replace(letter, "_")
    return sa.func.lower(folded).like(sa.func.lower(sa.literal(f"%{pattern}%", sa.Text)), escape="/")
