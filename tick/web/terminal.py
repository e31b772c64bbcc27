"""Output that was written for a terminal, as plain text."""

import re

# Colours and cursor movements, titles and links, choices of character set, and other control characters.
_CODES = re.compile(
    r"\x1b\[[0-?]*[ -/]*[@-~]|\x1b\][^\x07\x1b\n]*(?:\x07|\x1b\\)?|\x1b[ -/]*[0-~]|[\x00-\x07\x0b\x0c\x0e-\x1f\x7f]"
)


def plain(text: str) -> str:
    """Leaves out the codes. Of a line that was drawn again and again, such as a progress bar, the last state stays."""
    return "\n".join(map(_last_state, _CODES.sub("", text).split("\n")))


def _last_state(line: str) -> str:
    line = next((state for state in reversed(line.split("\r")) if state.strip()), line.replace("\r", ""))
    if "\b" not in line:
        return line
    shown: list[str] = []
    for character in line:
        if character != "\b":
            shown.append(character)
        elif shown:
            shown.pop()
    return "".join(shown)
