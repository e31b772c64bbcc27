"""An import takes everything or nothing, so it reports every mistake at once."""

from collections.abc import Sequence

from tick.errors import Invalid

_MOST_SHOWN = 20


def refuse_if_any(mistakes: Sequence[str]) -> None:
    if mistakes:
        more = [f"and {len(mistakes) - _MOST_SHOWN:,} more"] * (len(mistakes) > _MOST_SHOWN)
        raise Invalid("\n  ".join(["nothing was imported:", *mistakes[:_MOST_SHOWN], *more]))
