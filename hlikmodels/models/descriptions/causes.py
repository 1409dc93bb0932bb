"""The descriptions of models of competing risks."""

from collections.abc import Iterable, Iterator
from dataclasses import replace

import numpy as np

from hlikmodels.formula.values import first_few
from hlikmodels.models.descriptions.cox import CoxDescriber
from hlikmodels.reporting.description import Fact, Layouts, Methods
from hlikmodels.reporting.formatting import count, listing

COX = "Cox proportional hazards model"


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
        return [*super().remarks(), note]

    @property
    def methods(self) -> Methods:
        methods = super().methods
        name = f"Fine-Gray model for the subdistribution hazard of cause {self.model.causes[0]}"
        competing = int(np.count_nonzero(self.design.survival.status)) - self.results.n_events
        others = "" if self.model.n_unknown else f" and {count(competing, 'competing failure')}"
        return replace(methods, model=methods.model.replace(COX, name), data=methods.data + others)


class CauseSpecificDescriber(_CausesDescriber):
    """Describes the models of all the causes' hazards."""

    title = "Cause-specific hazards model"

    def _outcome_facts(self) -> Iterable[Fact]:
        several = bool(self.design.random) and len(self.model.causes) > 1
        return [*super()._outcome_facts(), *[("Frailties", self.model.frailty_cov)] * several]

    @property
    def methods(self) -> Methods:
        methods, causes = super().methods, self.model.causes
        which = "each of the causes" if len(causes) > 1 else "the cause"
        hazards = f"the cause-specific hazard of {which} {listing(map(str, causes))}"
        return replace(methods, model=f"{methods.model} for {hazards}")

    def _details(self) -> Iterator[str]:
        model = self.model
        if strata := self.design.strata:
            yield f"The baseline hazards were stratified by {strata.name}."
        if self.design.random and len(model.causes) > 1:
            kind = model.frailty_cov.replace("unstructured", "correlated")
            yield f"The frailties were {kind} across the causes."
        if not model.n_unknown:
            events = zip(model.causes, self._status().sum(axis=1), strict=True)
            counts = (f"{count(n, 'event')} of cause {cause}" for cause, n in events)
            yield f"There were {listing(counts)}."
