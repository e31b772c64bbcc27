"""Results as a Markdown table."""

from dataclasses import dataclass

HEADER = "| Work | Database | tick | Compared with | Ratio | Target | |\n|---|---|---|---|---|---|---|"


@dataclass(frozen=True)
class Row:
    """One figure of tick's. The targets bound `value / reference`."""

    work: str
    database: str
    unit: str
    value: float
    against: str = ""
    reference: float | None = None
    at_least: float | None = None
    at_most: float | None = None
    lowest: float | None = None  # the lowest ratio of any one turn
    in_every_turn: bool = False  # `at_least` bounds that, and not just the ratio of the medians

    def __str__(self):
        cells = [self.work, self.database, self._amount(self.value), "", "", "", ""]
        if self.reference:
            ratio = self.value / self.reference
            cells[3:5] = f"{self.against} {self._amount(self.reference)}", f"{ratio:.2f}x"
            if self.lowest is not None:
                cells[4] += f", lowest {self.lowest:.2f}x"
            if self.at_least is not None:
                judged, when = (self.lowest, " in every turn") if self.in_every_turn else (ratio, "")
                cells[5:] = f"at least {self.at_least:g}x{when}", "met" if judged >= self.at_least else "**missed**"
            if self.at_most is not None:
                cells[5:] = f"at most {self.at_most:g}x", "met" if ratio <= self.at_most else "**missed**"
        return f"| {' | '.join(cells)} |"

    def _amount(self, value):
        number = f"{value:,.0f}" if value >= 100 else f"{value:.3g}"
        return f"{number}{'' if self.unit.startswith('/') else ' '}{self.unit}"
