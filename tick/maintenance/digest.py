"""Words a channel's news as one message that fits it, and that stays plain text."""

import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from tick.config.secrets import scrub
from tick.maintenance.findings import count

MOST_ENTRIES = 50
_OUTPUT_LINES = 5
_WIDTHS = (1000, 400, 200, 120, 80, 60)
_CONTROLS = r"\x1b\[[0-9;?]*[A-Za-z]|[\x00-\x08\x0b-\x1f\x7f-\x9f]"
_MENTIONS = r"(?i)(?<!\w)@(?=[\w&!])|@(?=everyone|here|channel|all|room)|<(?=!)"


class Entry(NamedTuple):
    message: str
    output: Sequence[str] = ()


class Digest(NamedTuple):
    host: str
    entries: Sequence[Entry]  # the problems, and then what has recovered
    problems: int

    @property
    def title(self) -> str:
        recovered = len(self.entries) - self.problems
        counts = [count(self.problems, "problem")] * bool(self.problems) + [f"{recovered:,} recovered"] * bool(
            recovered
        )
        return f"tick on {self.host}: {', '.join(counts) or 'alerts are getting through again'}"

    def body(self, size: int, most_lines: int = 0) -> str:
        """At most `size` bytes. Entries are shortened before any is left out, and those left out are counted."""
        for lines in self._versions():
            text = "\n".join(lines)
            if len(text.encode()) <= size and len(lines) <= (most_lines or len(lines)):
                return text
        return _shortened(self.title, size)

    def _versions(self) -> Iterator[list[str]]:
        """Ever shorter bodies."""
        if not self.entries:
            yield ["This channel refused an alert earlier. Nothing is left to tell."]
        shown = self.entries[:MOST_ENTRIES]
        for width, output_lines in zip(_WIDTHS, (_OUTPUT_LINES, 2, 1, 1, 0, 0), strict=True):
            yield self._lines(shown, width, output_lines)
        for number in range(len(shown) - 1, 0, -1):
            yield self._lines(shown[:number], _WIDTHS[-1], 0)

    def _lines(self, shown: Sequence[Entry], width: int, output_lines: int) -> list[str]:
        lines = []
        for message, output in shown:
            lines.append(_shortened(_inert(" ".join(message.split())), width))
            lines += [f"  | {_shortened(_inert(line), min(width, 300))}" for line in output[::-1][:output_lines][::-1]]
        if left_out := len(self.entries) - len(shown):
            lines.append(f"… and {left_out:,} more; see `tick status`.")
        return lines


def last_lines(output: str) -> list[str]:
    """The end of a run's output, where a command says why it failed."""
    lines = [line.rstrip() for line in output.splitlines() if line.strip()]
    return [scrub(line)[:1000] for line in lines[-_OUTPUT_LINES:]]


def _inert(text: str) -> str:
    """A space of no width keeps a chat service from taking `@everyone` or `<!channel>` for a mention."""
    return re.sub(_MENTIONS, "\\g<0>\u200b", re.sub(_CONTROLS, "", text))


def _shortened(text: str, size: int) -> str:
    data = text.encode(errors="replace")
    return data.decode() if len(data) <= size else data[: max(size - 3, 0)].decode(errors="ignore") + "…"
