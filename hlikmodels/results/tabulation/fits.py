"""The panels of a fit: its coefficients with their footnotes, its counts and its variances."""

import re
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np
import pandas as pd

from hlikmodels._typing import Bools, Floats
from hlikmodels.engine.smoothing.record import FittedSmooth
from hlikmodels.formula.stacking import LEVEL, Stacking
from hlikmodels.inference.hypotheses import Hypothesis, tail
from hlikmodels.reporting import departures, figures
from hlikmodels.reporting.description import Coefficients
from hlikmodels.reporting.formatting import flat_names
from hlikmodels.reporting.labels import Labels
from hlikmodels.reporting.panels import NOT_ESTIMABLE, REFERENCE, Entry, Panel, TableOptions
from hlikmodels.results.labelled import LabelledFit
from hlikmodels.results.tabulation.curves import parameters_in_words
from hlikmodels.results.tabulation.wording import TermWords, cause_in_words, terms_in_words

_COUNTS = ("Subjects", "Clusters", "Imputations")  # the facts of a summary that a footer repeats
_COMPONENT = re.compile(r"(var|cov|rho)\((.+)\)")
_KINDS = {"var": "Variance", "cov": "Covariance", "rho": "Correlation"}
_OF_CAUSE = re.compile(r"(?:cause |transition |(.+)@)(.+)")
_MOST_CUTS, _LAST = 12, 100  # thresholds that are shown unasked, and their rank
_NO_TEST = "This joint test needs the rows, and the fit was saved without its data."


@dataclass(frozen=True, eq=False)
class Findings:
    """What a fit reports, whether it maximised a likelihood, has a posterior or was penalised.

    `tested` and `pvalues` are those of a fit that has tests; `limits` are headed by `interval`.
    """

    labelled: LabelledFit
    ratio: str | None
    facts: Mapping[str, str]
    converged: bool
    params: pd.Series
    variances: Mapping[str, float] = field(default_factory=dict)
    limits: pd.DataFrame | None = None
    interval: str = ""
    tested: Coefficients | None = None
    pvalues: pd.Series | Floats | None = None
    remarks: tuple[str, ...] = ()
    curves: Mapping[str, float] = field(default_factory=dict)  # the p-value of each smooth

    @property
    def parts(self) -> Collection[str]:
        """The thresholds or the zero part, if their figures follow those of the coefficients."""
        return self.labelled.parts if len(self.params) == len(self.labelled.names) else ()


def fit_panels(found: Findings, asked: TableOptions) -> list[Panel]:
    """Give a panel for the fit, or for each cause, level or part that has its own coefficients."""
    labelled, rows = found.labelled, _Rows(found, asked)
    measure = rows.ratio or ("Estimate" if labelled.design is None else "Coefficient")
    if measure == "HR" and "Cause modelled" in found.facts:
        measure = "sHR"
    elif " " in measure:
        measure = measure.capitalize()
    remarks = *found.remarks, *_remarks(found, asked)
    panel = Panel([], measure, found.interval, bool(rows.ratio), "", {}, remarks, found.converged)
    if labelled.design is not None and labelled.model.design.copies:
        return _by_level(panel, rows)
    if labelled.stacking is not None:
        return _by_hazard(panel, rows, labelled.stacking)
    cause = found.facts.get("Cause modelled")
    panel = replace(
        panel,
        entries=[*rows.entries(0, cause), *rows.of_cuts()],
        title="" if cause is None else cause_in_words(labelled.model.design, cause, asked.labels),
        footer=_footer(found, cause, asked),
    )
    return _with_zeros(panel, rows) if "zero" in found.parts else [panel]


def _by_hazard(panel: Panel, rows: "_Rows", stacking: Stacking) -> list[Panel]:
    """Give each cause or transition a panel, and so each set of them that shares some terms."""
    labels, entries = rows.asked.labels, dict[object, list[Entry]]()
    for block, span in zip(stacking.blocks, stacking.spans, strict=True):
        terms = list(terms_in_words(stacking.design_of(block), labels))
        terms += [
            TermWords(labels.name(LEVEL, default="Baseline"), (LEVEL,), [""])
        ] * block.is_level
        entries.setdefault(block.label, []).extend(rows.entries(span.start, block.label, terms))
    return [
        replace(
            panel,
            entries=own,
            title=cause_in_words(stacking.design, owner, labels),
            footer=_footer(rows.found, owner, rows.asked),
        )
        for owner, own in entries.items()
    ]


def _by_level(panel: Panel, rows: "_Rows") -> list[Panel]:
    """Compare each level of a multinomial outcome with the reference."""
    design, labels = rows.labelled.model.design, rows.asked.labels
    outcome = design.values.name, *(name.text for name in design.left.node.names[:1]), "outcome"
    first, *others = (labels.level(level, *outcome) for level in design.values.levels)
    return [
        replace(
            panel,
            entries=list(rows.entries(k * len(design.names), design.copies[k])),
            title=f"{level} vs {first}",
            footer={} if k else _footer(rows.found, None, rows.asked),
        )
        for k, level in enumerate(others)
    ]


def _with_zeros(counts: Panel, rows: "_Rows") -> list[Panel]:
    """Set the odds of a zero beside the `counts`."""
    model, labels = rows.labelled.model, rows.asked.labels
    terms = list(terms_in_words(model.design.predictors["zero"], labels))
    zeros = replace(
        counts,
        entries=list(rows.entries(rows.labelled.spans["zero"].start, None, terms)),
        measure="OR" if counts.ratio else counts.measure,
        title=labels.name("Any zero" if "hurdle" in model.formulas else "Extra zeros"),
        footer={},
    )
    return [replace(counts, title=labels.name("Counts")), zeros]


class _Rows:
    """Turns a fit's terms into entries."""

    def __init__(self, found: Findings, asked: TableOptions) -> None:
        self.found, self.asked, self.labelled = found, asked, found.labelled
        self.ratio = found.ratio if asked.ratios else None
        self.names = flat_names(self.labelled.names)
        self.pvalues = None if found.pvalues is None else np.asarray(found.pvalues)

    @cached_property
    def values(self) -> Floats:
        params, limits = self.found.params, self.found.limits
        ends = np.full((len(params), 2), np.nan) if limits is None else limits
        values = np.column_stack([params, ends])
        if "nominal" in self.found.parts and self.labelled.model.response.sign > 0:
            # What raises a threshold favours the lower levels.
            span = self.labelled.spans["nominal"]
            values[span] = -values[span][:, [0, 2, 1]]
        with np.errstate(over="ignore"):
            return np.exp(values) if self.ratio else values

    @cached_property
    def terms(self) -> list[TermWords]:
        if self.labelled.design is None:
            return [TermWords(self.asked.labels.name(x), (x,), [""]) for x in self.names]
        model = self.labelled.model
        in_words = parameters_in_words if model.response.is_curve else terms_in_words
        return list(in_words(model.design, self.asked.labels))

    def entries(
        self, start: int, cause: object, terms: list[TermWords] | None = None
    ) -> Iterator[Entry]:
        """Give the rows of the coefficients from `start` on, which are one cause's or level's."""
        terms = self.terms if terms is None else terms
        for words in terms:
            columns = range(start, start := start + len(words.rows))
            if isinstance(self.labelled.names, pd.MultiIndex):
                words = replace(words, names=(*words.names, f"{words.names[0]}@{cause}"))
            yield from self._term(words, columns, len(terms) > 1)

    def of_cuts(self) -> Iterator[Entry]:
        """Give an ordinal model's effects that differ between the thresholds, and then those."""
        if "thresholds" not in self.found.parts:
            return
        labelled, labels = self.labelled, self.asked.labels
        cuts, span = list(labelled.parts["thresholds"].labels), labelled.spans["thresholds"]
        nominal, start = labelled.model.design.predictors.get("nominal"), span.stop
        for words in list(terms_in_words(nominal, labels))[1:] if nominal else ():
            rows = [", ".join(filter(None, [row, f"at {x}"])) for row in words.rows for x in cuts]
            columns = range(start, start := start + len(rows))
            yield from self._term(replace(words, rows=rows), columns, True)
        words = TermWords(labels.name("Thresholds"), ("thresholds",), cuts, is_baseline=True)
        for entry in self._term(words, range(span.start, span.stop), bool(self.terms or nominal)):
            yield replace(entry, p=None, rank=_LAST, hidden=entry.hidden or len(cuts) > _MOST_CUTS)

    def _term(self, words: TermWords, columns: range, has_others: bool) -> Iterator[Entry]:
        if curves := [x for x in self.labelled.fit.smoothing.curves if x.columns[-1] in columns]:
            yield from (self._curve(words, each) for each in curves)
            return
        is_intercept = words.is_baseline and not words.order
        heading = words.heading
        if words.basis:
            heading += f" ({words.basis}, {np.sum(~self.labelled.fit.aliased[columns])} df)"
        common = Entry(
            (heading,),
            remarks=tuple(self._remarks(words)),
            names=words.names,
            rank=words.order,
            hidden=is_intercept and bool(self.ratio) and has_others,
            is_intercept=is_intercept,
        )
        rows = [self._row(common, text, j) for text, j in zip(words.rows, columns, strict=True)]
        if words.basis:
            yield replace(self._joint(common, columns), word=self._curve_word(columns))
            for row, j in zip(rows, columns, strict=True):
                yield replace(row, names=self._spellings(j), hidden=True)
            return
        if self.asked.joint_tests and len(columns) > 1 and not words.is_baseline:
            yield self._joint(common, columns)
        if words.reference is not None:
            names = (*words.names, *(name for j in columns for name in self._spellings(j)))
            yield replace(common, path=(heading, words.reference), word=REFERENCE, names=names)
        yield from rows

    def _curve(self, words: TermWords, term: FittedSmooth) -> Entry:
        [placed] = (x for x in self.labelled.smooths if x.name == term.name)
        heading = f"{words.heading}{placed.smooth.suffix} (smooth, {term.edf:.1f} df)"
        p = self.found.curves.get(term.name)
        return Entry(
            (heading,), names=(*words.names, term.name), rank=words.order, word="Curve", p=p
        )

    def _spellings(self, j: int) -> tuple[str, ...]:
        """Name a coefficient with its cause, as in ``age@1``, and without."""
        name = self.labelled.names[j]
        return (self.names[j], name[1]) if isinstance(name, tuple) else (self.names[j],)

    def _row(self, common: Entry, text: str, j: int) -> Entry:
        own = [name for name in self._spellings(j) if name not in common.names]
        below = (self.asked.labels.name(*own, default=text),) if text else ()
        row = replace(common, path=common.path + below, names=(*common.names, *own))
        if self.labelled.fit.aliased[j]:
            return replace(row, word=NOT_ESTIMABLE, footnotes=(departures.ALIASED,))
        if self._is_dropped([j]):
            return replace(row, word="Not selected")
        row = replace(row, values=tuple(self.values[j].tolist()))
        if (tested := self.found.tested) is None or self.pvalues is None:
            return row
        p = float(self.pvalues[j]) if tested.testable[j] else None
        word = NOT_ESTIMABLE * bool(np.isnan(self.values[j, 0]))
        notes = departures.footnotes(tested, j, self._profiled[j])
        return replace(row, p=p, word=word, footnotes=tuple(notes))

    @cached_property
    def _profiled(self) -> Bools:
        return self.labelled.inference.profiled(self.asked.alpha or 0.05)

    def _is_dropped(self, columns: list[int] | range) -> bool:
        """Whether a penalty has set all these coefficients to 0."""
        return self.found.limits is None and not self.found.params.to_numpy()[columns].any()

    def _curve_word(self, columns: range) -> str:
        return "Not selected" if self._is_dropped(columns) else "Curve"

    def _joint(self, common: Entry, columns: range) -> Entry:
        """Test that the `columns` are all 0, by the test that the fit reports for them."""
        labelled, tested = self.labelled, self.found.tested
        hypothesis = Hypothesis.zero(labelled.fit, list(columns))
        if tested is None or not len(hypothesis.L):
            return common
        test = "wald"
        if tested.refitted[columns].any():
            test = "score" if tested.robust else "lr"
        try:
            if test == "wald":
                statistic, df = labelled.inference.wald(hypothesis)
                p = float(tail(statistic, len(hypothesis.L), df))
            else:
                p = labelled.test_table([hypothesis], [""])[f"{test}_p"].iloc[0]
        except ValueError:
            if labelled.description is None:
                raise
            if (saved := self._saved_test(columns, test)) is None:
                return replace(common, p=np.nan, footnotes=(_NO_TEST,))
            p = saved
        return replace(common, p=float(p), remarks=(*common.remarks, departures.joint(test)))

    def _saved_test(self, columns: range, test: str) -> float | None:
        """Find a term's test in the saved summary. That of one in an interaction is another."""
        labelled = self.labelled
        term = next((each for each in labelled.terms if each.columns == columns), None)
        if labelled.description is None or term is None or labelled.model.design.copies:
            return None
        if any(x.factors > term.factors for x in labelled.terms):
            return None
        saved = labelled.description.joint_tests
        if "Tests of terms" not in saved:
            return saved["Global tests"][f"{test}_p"].iloc[0]
        return saved["Tests of terms"][f"{test}_p"].get(term.name)

    def _remarks(self, words: TermWords) -> Iterator[str]:
        if words.held:
            yield f"Because of an interaction, {words.heading} is shown where {words.held}."
        if words.is_baseline and self.ratio:
            yield f"{words.heading} is shown as exp(coefficient), which is not a ratio."


def _remarks(found: Findings, asked: TableOptions) -> Iterator[str]:
    if found.labelled.design is not None:
        design = found.labelled.model.design
        if design.strata is not None:
            names = (asked.labels.name(node.text) for node in design.right.strata_nodes)
            yield f"Stratified by {' and '.join(names)}."
        response = found.labelled.model.response
        shown = (
            response.predictors[: response.mean_predictors] if response.is_curve else found.parts
        )
        others = (name for name in design.predictors if name not in shown)
        yield from (f"The model of the {name} is not shown." for name in others)
        if "thresholds" in found.labelled.parts:
            way = "higher" if found.labelled.model.response.sign > 0 else "lower"
            yield f"Larger effects favour the {way} levels."
    if found.tested is not None and found.tested.robust:
        yield "Standard errors are robust (sandwich)."
    if found.tested is not None and found.tested.firth:
        yield "Estimated with Firth's penalty."


def _footer(found: Findings, cause: object, asked: TableOptions) -> dict[str, str]:
    """Repeat the summary's counts, which a fit keeps even without its rows; add the variances."""
    labelled, labels = found.labelled, asked.labels
    footer = {"Observations": f"{labelled.nobs:,}"}
    events = found.facts.get("Events", "")
    if cause is not None:
        own = re.search(rf"([\d,]+) (?:of cause )?{re.escape(str(cause))}(, |$)", events)
        events = own[1] if own else ""
    counts = {"Events": events} | {name: found.facts.get(name, "") for name in _COUNTS}
    footer |= {name: text.partition(" (")[0] for name, text in counts.items() if text}
    for layout in labelled.model.layouts if found.variances else ():
        footer[f"Levels of {labels.name(layout.group)}"] = f"{len(layout.levels):,}"
    for name, value in found.variances.items():
        if words := _component(name, cause, labels):
            text = figures.estimate(value, digits=asked.digits) if value else "0"
            footer[labels.name(name, default=words)] = text
    return {labels.name(name): text for name, text in footer.items()}


def _component(name: str, cause: object, labels: Labels) -> str:
    """Put ``var(1|id)`` and the like into words; none if it is the variance of another `cause`."""
    if not (parts := _COMPONENT.fullmatch(name)):
        return name
    kind, (inside, bar, group) = _KINDS[parts[1]], parts[2].rpartition("|")
    if not bar or inside.count("(") != inside.count(")"):  # a structure, such as ar1(visit|id)
        return f"{kind} of {labels.name(parts[2])}"
    effects = inside.split(", ") if kind == "Covariance" else [inside]
    if cause is not None and kind == "Variance" and (own := _OF_CAUSE.fullmatch(inside)):
        if own[2] != str(cause):
            return ""
        effects = [own[1] or "1"]
    words = " and ".join("intercept" if x == "1" else labels.name(x) for x in effects)
    return f"{kind} of {words} ({labels.name(group)})"
