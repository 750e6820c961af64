"""The table and the plot of what was measured."""

import math
import statistics
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

from matplotlib.figure import Figure
from scipy import stats

from experiments.claims import Claim, Measured

_COLUMNS = 5


class Result(NamedTuple):
    claim: Claim
    choice: Measured
    alternative: Measured

    def verdict(self) -> str:
        """By Welch's t-test at 5%, which with three seeds passes only large differences."""
        ours, other = self.choice.values, self.alternative.values
        if len(ours) < 2:
            return "one seed cannot tell"
        # From moments, since `ttest_ind` warns when all of a variant's seeds give one value.
        test = stats.ttest_ind_from_stats(*_moments(ours), *_moments(other), equal_var=False)
        if not test.pvalue < 0.05:
            return "within noise"
        return "agrees" if sum(ours) < sum(other) else "**disagrees**"


def _moments(values: list[float]) -> tuple[float, float, int]:
    return statistics.mean(values), statistics.stdev(values), len(values)


def table(results: Mapping[str, Result]) -> str:
    """Markdown. A cell is the mean and the standard deviation over the seeds."""

    def cell(variant: str, values: list[float]) -> str:
        mean, spread = statistics.mean(values), statistics.stdev(values) if values[1:] else math.nan
        return f"{variant}: {mean:.1f} ± {spread:.1f}"

    rows = [
        ["`--only`", "Claim", "The paper's gain", "The paper's choice", "Against", "Verdict"],
        ["---"] * 6,
    ]
    for name, result in results.items():
        claim, *both = result
        rows.append(
            [
                f"`{name}`",
                claim.title,
                claim.published,
                *(cell(*m[:2]) for m in both),
                result.verdict(),
            ]
        )
    return "".join(f"| {' | '.join(row)} |\n" for row in rows)


def plot(results: Mapping[str, Result], path: Path) -> None:
    """A panel for each claim, with a dot for each seed."""
    rows = -(-len(results) // _COLUMNS)
    figure = Figure(figsize=(2.8 * _COLUMNS, 2.6 * rows), layout="constrained")
    for place, (claim, *both) in enumerate(results.values(), 1):
        axes = figure.add_subplot(rows, _COLUMNS, place, title=claim.title, ylabel=claim.unit)
        for x, (_, values, _) in enumerate(both):
            axes.plot([x] * len(values), values, "o", color=f"C{x}", alpha=0.7)
            axes.hlines(statistics.mean(values), x - 0.25, x + 0.25, color=f"C{x}")
        axes.set_xticks((0, 1), [measured.variant.replace(" at ", "\nat ") for measured in both])
        axes.set_xlim(-0.5, 1.5)
        axes.title.set_fontsize(10)
    figure.savefig(path, dpi=90)
