"""The effects in subgroups as a trial reports them: a table, and a forest plot of the same rows."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from hlikmodels._typing import Axes
from hlikmodels.formula.values import first_few, label
from hlikmodels.reporting import figures as fig
from hlikmodels.reporting.estimates import EstimatesDescription
from hlikmodels.reporting.forest import ForestRow, draw_forest
from hlikmodels.reporting.formatting import listing
from hlikmodels.reporting.labels import Labels
from hlikmodels.reporting.panels import NOT_ESTIMABLE, Entry, Panel, abbreviation, by_path
from hlikmodels.reporting.plots import OUTSIDE

OVERALL, ALL_ARMS = "Overall", "all"
INTERACTION = "Interaction p"
_SMALLEST, _LARGEST = 3.0, 9.0  # the sides of the squares, in points
_POSTERIOR = (
    "For a posterior, p is the probability outside the credible region that just holds equal "
    "effects, by a normal approximation."
)


@dataclass(frozen=True, eq=False)
class SubgroupReport:
    """The `figures` and `tests` of `Subgroups`, in the user's words."""

    figures: pd.DataFrame
    tests: pd.DataFrame
    about: EstimatesDescription
    labels: Labels

    def panels(self) -> list[Panel]:
        """Give each cause and contrast its columns."""
        return [self._panel(key, rows, self._arms(key)) for key, rows in self._parts()]

    def _parts(self) -> Iterator[tuple[dict[str, Any], pd.DataFrame]]:
        outer = list(self.figures.index.names[:-2])
        if not outer:
            yield {}, self.figures
            return
        for _, rows in self.figures.groupby(outer, sort=False):
            yield dict(zip(outer, rows.index[0], strict=False)), rows.droplevel(outer)

    def _pair(self, key: dict[str, Any]) -> tuple[str, str]:
        return self.about.pairs[key.get("contrast", next(iter(self.about.pairs)))]

    def _arms(self, key: dict[str, Any]) -> list[str]:
        """Name the two arms of a contrast; a bare code gets its variable's name."""
        [name], labels = self.about.compared, self.labels

        def written(arm: str) -> str:
            is_code = arm.lstrip("-").replace(".", "").isdigit() or arm in ("True", "False")
            return labels.setting(name, arm) if is_code else labels.level(arm, name)

        return list(map(written, self._pair(key)))

    def _title(self, key: dict[str, Any]) -> str:
        parts = [" vs ".join(self._arms(key))] * ("contrast" in key)
        if "cause" in key:
            cause = label(key["cause"])
            parts.insert(0, self.labels.level(cause, "cause", default=f"Cause {cause}"))
        for name in key.keys() & {"outcome", "transition"}:
            parts.insert(0, self.labels.level(key[name], name))
        return ": ".join(parts)

    def _panel(self, key: dict[str, Any], rows: pd.DataFrame, arms: list[str]) -> Panel:
        about, labels, tests = self.about, self.labels, self.tests
        for name, value in key.items():
            tests = tests.xs(value, level=name)
        headers = tuple(f"{arm} ({'events/n' if 'events' in rows else 'n'})" for arm in arms)
        if len(set(headers)) < 2:
            raise ValueError(f"labels= gives two arms the same name, {arms[0]!r}.")
        usual, entries = _usual(self.tests), list[Entry]()
        for (name, level), row in rows.iterrows():
            path = (labels.name(name), *[labels.level(level, name)] * bool(level))
            if level and path[:1] != entries[-1].path[:1]:
                entries.append(_heading(path[0], name, tests.loc[name], usual))
            counts = (_counted(row, suffix) for suffix in ("", "_control"))
            cells = dict(zip(headers, counts, strict=True))
            entries.append(replace(_entry(path, row), cells=cells, names=(name,)))
        tested = _POSTERIOR if usual == "posterior" else f"Interaction is judged by {usual} tests."
        remarks = [*about.notes, *[tested] * (usual != "none"), *about.methods]
        remarks.append("No interval or p-value is adjusted for multiplicity.")
        return Panel(
            entries,
            abbreviation(about.quantity),
            about.interval,
            about.are_ratios,
            self._title(key),
            remarks=tuple(map(labels.sentence, remarks)),
            converged=about.converged,
            before=headers,
            after=(INTERACTION,),
        )

    def _chosen(self, contrast: Any, cause: Any) -> list[tuple[dict[str, Any], pd.DataFrame]]:
        parts = list(self._parts())
        if contrast is not None:
            arms = {arm: name for name, (arm, _) in self.about.pairs.items()}
            name = arms.get(label(contrast), contrast)
            if name not in self.about.pairs:
                raise ValueError(f"contrast={contrast!r} must be one of {first_few(list(arms))}.")
            parts = [(key, rows) for key, rows in parts if key.get("contrast", name) == name]
        if cause is not None:
            own = next((x for x in ("outcome", "transition") if x in parts[0][0]), "cause")
            known = dict.fromkeys(label(key[own]) for key, _ in parts if own in key)
            if label(cause) not in known:
                raise ValueError(
                    f"cause={cause!r} is not among the {own}s: {listing(known) or 'none'}."
                )
            parts = [(key, rows) for key, rows in parts if label(key[own]) == label(cause)]
        return parts

    def plot(
        self, contrast: Any, cause: Any, favours: Any, xlim: Any, digits: int, ax: Axes | None
    ) -> Axes:
        """Draw the chosen panels one under another. A square's area is as its precision."""
        if favours is not None and (isinstance(favours, str) or len(favours) != 2):
            raise ValueError("favours= must be a pair, such as ('Drug better', 'Placebo better').")
        parts, rows = self._chosen(contrast, cause), list[ForestRow]()
        one_pair, nested = len({self._pair(key) for key, _ in parts}) == 1, len(parts) > 1
        for key, figures in parts:
            panel = self._panel(key, figures, self._arms(key) if one_pair else ["Arm", "Control"])
            rows += [ForestRow(panel.title)] * nested
            sizes = iter(_sizes(figures, self.about.are_ratios))
            for entry in by_path(panel.entries).values():
                row = ForestRow(
                    entry.path[-1],
                    entry.values,
                    len(entry.path) - 1 + nested,
                    entry.cells,
                    entry.word,
                )
                marker = "estimate" if row.depth > nested else "overall"
                rows.append(
                    row if row.is_heading else replace(row, marker=marker, size=next(sizes))
                )
        xlabel = self.about.quantity
        if one_pair:
            xlabel += ", " + " vs ".join(self._arms(key))
        if not nested and (own := {x: y for x, y in key.items() if x != "contrast"}):
            xlabel += f" ({self._title(own)})"
        header = panel.header if len(panel.measure) < 5 else f"Estimate ({panel.interval})"
        columns: dict[str, Any] = {"before": panel.before, "after": panel.after}
        ax = draw_forest(
            rows, header, xlabel, ratio=panel.ratio, xlim=xlim, digits=digits, ax=ax, **columns
        )
        if not nested and rows[0].values and np.isfinite(figures["se"].iloc[0]):
            ax.axvline(rows[0].values[0], color="C0", linestyle="--", linewidth=0.8, zorder=0)
        if favours is not None:
            _write_sides(ax, float(panel.ratio), *favours)
        if not panel.converged:
            ax.set_title("NOT CONVERGED")
        return ax


def _usual(tests: pd.DataFrame) -> str:
    """Name the commonest test, so that only the others need a footnote."""
    return str(next(iter(tests["test"][tests["test"] != "none"].mode()), "none"))


def _heading(text: str, name: str, test: pd.Series, usual: str) -> Entry:
    remarks: tuple[str, ...] = ()
    if np.isnan(test["p"]):
        few = "subgroups with an estimate" if test["test"] == "none" else "events or clusters"
        remarks = (f"There are too few {few} for a test of {name}.",)
    elif test["test"] != usual:
        remarks = (f"It is the {test['test']} test for {name}.",)
    return Entry(
        (text,), cells={INTERACTION: fig.p_value(test["p"])}, remarks=remarks, names=(name,)
    )


def _entry(path: tuple[str, ...], row: pd.Series) -> Entry:
    if np.isnan(row["estimate"]):
        reasons = {
            "An arm has no rows.": min(row["n"], row["n_control"]) == 0,
            "Neither arm has an event.": row.get("events", 1) + row.get("events_control", 1) == 0,
        }
        return Entry(path, word=NOT_ESTIMABLE, footnotes=tuple(filter(reasons.get, reasons))[:1])
    notes = {
        f"The interval inverts the {row['inverted']} test.": row["inverted"],
        "Too few clusters are left for an interval.": row["df"] == 0,
    }
    values = row["estimate"], row["lower"], row["upper"]
    return Entry(path, values, footnotes=tuple(filter(notes.get, notes)))


def _counted(row: pd.Series, suffix: str) -> str:
    return "/".join(f"{row[x + suffix]:,.0f}" for x in ("events", "n") if x in row)


def _sizes(figures: pd.DataFrame, ratio: bool) -> list[float]:
    with np.errstate(all="ignore"):
        roots = ((figures["estimate"] if ratio else 1) / figures["se"]).to_numpy()
        roots = np.nan_to_num(roots, posinf=0)
        return np.fmax(_LARGEST * roots / roots.max(), _SMALLEST).tolist()


def _write_sides(ax: Axes, null: float, left: str, right: str) -> None:
    """Say under the axis what each side of no effect means."""
    for text, shift, side in ((f"← {left}", -6, "right"), (f"{right} →", 6, "left")):
        place = ("data", ax.xaxis.label)
        ax.annotate(text, (null, 0), (shift, -10), place, ha=side, parse_math=False, **OUTSIDE)
