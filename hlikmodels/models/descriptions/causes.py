"""The descriptions of models of competing risks."""

from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np

from hlikmodels.exceptions import HlikWarning
from hlikmodels.formula.values import first_few
from hlikmodels.models.descriptions.cox import COX, CoxDescriber
from hlikmodels.models.descriptions.regression import column_evidence
from hlikmodels.reporting.description import Fact, Layouts, Methods
from hlikmodels.reporting.formatting import count, listing


class _CausesDescriber(CoxDescriber):
    def set_up(self) -> None:
        self.title += " with frailties" * bool(self.design.random)
        self.has_firth = not self.design.random

    @property
    def layouts(self) -> Layouts:
        return {}

    def _data(self) -> str:
        if not self.model.n_unknown:
            return super()._data()
        unknown = count(self.model.n_unknown, "failure")
        return f"{count(self.results.nobs, 'observation')}, with {unknown} of unknown cause"

    def _outcome_facts(self) -> Iterable[Fact]:
        outcome, reader = self.design.survival, self.model.design.reader
        counts = np.bincount(outcome.status, minlength=len(outcome.causes) + 1)
        events = zip(outcome.causes, counts[1:], strict=True)
        yield "Events", ", ".join(f"{n:,} of cause {cause}" for cause, n in events)
        yield "Censored", f"{counts[0]:,} ({reader.status_name} = {first_few(reader.states[:1])})"
        if unknown := self.model.n_unknown:
            yield "Unknown cause", f"{unknown:,} of {counts[1:].sum():,} failures, imputed"
        yield from self.grouping_facts()


class FineGrayDescriber(_CausesDescriber):
    """Describes the model of one cause's subdistribution hazard."""

    title = "Fine-Gray subdistribution hazard model"

    def _outcome_facts(self) -> Iterable[Fact]:
        return [("Cause modelled", str(self.model.causes[0])), *super()._outcome_facts()]

    def remarks(self) -> list[str]:
        note = "HR is a subdistribution hazard ratio."
        if not self.fit.robust:
            note += " The likelihood is weighted for censoring, and its tests take that as known."
        return [*super().remarks(), note, *self._weights()]

    def _weights(self) -> Iterator[str]:
        if self.design.survival.start is not None:
            yield "Competing failures were weighted for delayed entry as well as for censoring."
        if (groups := self.design.predictors.get("censoring_by")) is not None:
            yield f"The weights were estimated by {groups.formula.strip('~ ')}."

    def _details(self) -> Iterator[str]:
        yield from (*super()._details(), *self._weights())

    @property
    def methods(self) -> Methods:
        methods = super().methods
        name = f"Fine-Gray model for the subdistribution hazard of cause {self.model.causes[0]}"
        competing = int(np.count_nonzero(self.design.survival.status)) - self.results.n_events
        others = "" if self.model.n_unknown else f" and {count(competing, 'competing failure')}"
        return replace(methods, model=methods.model.replace(COX, name), data=methods.data + others)


class StackedDescriber(_CausesDescriber):
    """Describes the models of several hazards, each with its own rows and coefficients."""

    @cached_property
    def events(self) -> list[int]:
        """Those of each hazard."""
        status = self.model.stacked.survival.status
        return [int(status[span].sum()) for span in self.model.stacking.stack.spans]

    def data_facts(self) -> list[Fact]:
        several = bool(self.design.random) and len(self.model.causes) > 1
        *facts, ties = super().data_facts()
        return [*facts, *[("Frailties", self.model.frailty_cov)] * several, ties]

    def remarks(self) -> Iterable[str]:
        yield from super().remarks()
        if self.model.formulas:
            yield f"Each {self.model.noun} has some of the formula's terms."

    def too_few_events(self) -> Iterator[HlikWarning]:
        stacking, sizes = self.model.stacking, Counter[tuple[Any, tuple[int, ...]]]()
        for block, span in zip(stacking.blocks, stacking.spans, strict=True):
            sizes[block.label, block.causes] += self.fit.degrees[span].sum()
        for (owner, causes), size in sizes.items():
            for each in self.few_events(sum(self.events[k] for k in causes), size):
                yield type(each)(f"{stacking.noun.capitalize()} {owner}: {each}")

    def evidence(self, j: int) -> str:
        stacking = self.model.stacking
        k = sum(span.stop <= j for span in stacking.spans)
        if (block := stacking.blocks[k]).is_level:
            return ""
        ends, place = self.design.survival, j - stacking.spans[k].start
        codes = [ends.causes.index(stacking.causes[own]) + 1 for own in block.causes]
        failed = np.isin(ends.status[stacking.at_risk(block)], codes)
        design = stacking.design_of(block)
        return column_evidence(design, place, lambda rows: count(failed[rows].sum(), "event"))

    def _details(self) -> Iterator[str]:
        model = self.model
        for cause, formula in (model.formulas or {}).items():
            covariates = "no covariates" if formula == "~ 1" else formula.removeprefix("~ ")
            yield f"The {model.noun} {cause} had {covariates}."
        for term, causes in (model.shared or {}).items():
            yield f"The effect of {term} was the same for {listing(map(str, causes))}."
        if strata := self.design.strata:
            yield f"The baseline hazards were stratified by {strata.name}."
        if self.design.random and len(model.causes) > 1:
            kind = model.frailty_cov.replace("unstructured", "correlated")
            yield f"The frailties were {kind} across the {model.noun}s."


class CauseSpecificDescriber(StackedDescriber):
    """Describes the models of all the causes' hazards."""

    title = "Cause-specific hazards model"

    @property
    def methods(self) -> Methods:
        methods, causes = super().methods, self.model.causes
        which = "each of the causes" if len(causes) > 1 else "the cause"
        hazards = f"the cause-specific hazard of {which} {listing(map(str, causes))}"
        return replace(methods, model=f"{methods.model} for {hazards}")

    def _details(self) -> Iterator[str]:
        yield from super()._details()
        if not self.model.n_unknown:
            events = zip(self.model.causes, self.events, strict=True)
            counts = (f"{count(n, 'event')} of cause {cause}" for cause, n in events)
            yield f"There were {listing(counts)}."
