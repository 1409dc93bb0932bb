"""The description of a multi-state model."""

from collections.abc import Iterable, Iterator
from dataclasses import replace

from hlikmodels.formula.courses import INITIAL
from hlikmodels.formula.values import label
from hlikmodels.models.descriptions.causes import StackedDescriber
from hlikmodels.reporting.description import Fact, Methods
from hlikmodels.reporting.document import Table
from hlikmodels.reporting.formatting import count, listing

_CLOCKS = {"origin": "time since the origin", "entry": "time since entry to the state"}


class MultiStateDescriber(StackedDescriber):
    """Adds the subjects, the clock and the table of transitions."""

    title = "Multi-state model"

    @property
    def _subjects(self) -> int:
        return len(self.design.outcome.subjects.levels)  # type: ignore[union-attr]

    def _data(self) -> str:
        rows, moves = count(self.results.nobs, "interval"), count(sum(self.events), "transition")
        return f"{rows} of {count(self._subjects, 'subject')}, with {moves}"

    def _outcome_facts(self) -> Iterable[Fact]:
        events = zip(self.events, self.model.causes, strict=True)
        yield "Subjects", f"{self._subjects:,} ({self.model.id})"
        yield "Events", ", ".join(f"{n:,} {name}" for n, name in events)
        yield "Clock", _CLOCKS[self.model.clock]
        yield from self.grouping_facts()

    def sections(self) -> Iterable[Table]:
        counts = self.results.transition_table()  # type: ignore[attr-defined]
        cells = counts.map(lambda n: f"{n:,}").rename(index=label, columns=label)
        yield Table(cells.rename_axis(index="From", columns=None), "Transitions")
        yield from super().sections()

    def remarks(self) -> Iterable[str]:
        model, graph = self.model, self.model.routes.graph
        yield from super().remarks()
        yield from self._baselines()
        if model.is_nonparametric:
            yield "state_probabilities() gives Aalen and Johansen's estimate."
        pairs = set(zip(graph.sources, graph.targets, strict=True))
        is_unnamed = model.initial is None and model.state is None and 0 not in graph.targets
        if is_unnamed and any((b, a) in pairs for a, b in pairs):
            yield (
                f"Subjects begin in a state of its own, {INITIAL!r}. If that is one to which they "
                "can return, name it with initial=."
            )

    def _baselines(self) -> Iterator[str]:
        for first, *others in self.model.shared_baselines or ():
            if self.model.proportional:
                yield (
                    f"The baseline hazard of {listing(others)} is that of {first}, times the "
                    "exponential of its coefficient 'baseline'."
                )
            else:
                yield f"The baseline hazard is the same for {listing([first, *others])}."

    @property
    def methods(self) -> Methods:
        methods, names = super().methods, self.model.causes
        transitions = f"each of the transitions {listing(names, len(names))}"
        return replace(methods, model=f"{methods.model} for {transitions}")

    def _details(self) -> Iterator[str]:
        yield f"The hazards depended on the {_CLOCKS[self.model.clock]}."
        yield from super()._details()
        yield from self._baselines()
