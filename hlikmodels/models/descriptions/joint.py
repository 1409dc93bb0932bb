"""The description of models that share random effects."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
import pandas as pd

from hlikmodels.models.descriptions.base import Describer
from hlikmodels.reporting import formatting as fmt
from hlikmodels.reporting.description import Fact, Methods
from hlikmodels.reporting.document import Table
from hlikmodels.results.joint import JointResults

_NEGLIGIBLE = 0.01  # a standard deviation, in its standard errors
_WORDS = {"value": "current value", "slope": "slope", "effects": "random effects"}


class JointDescriber(Describer[JointResults]):
    """Adds each model's data, the further parameters, the variances and the associations."""

    has_global_test = False

    def set_up(self) -> None:
        self.title = "Joint model"

    def refit_cost(self) -> float:
        return 300 * self.fit.likelihood.work * (30 + len(self.fit.parameters.estimates) / 3)  # type: ignore[attr-defined]

    def data_facts(self) -> Iterator[Fact]:
        yield "Subjects", f"{len(self.model.subjects):,}"
        for name, member in self.model.members.items():
            design = member.design
            notes = [fmt.count(len(design.kept), "row")]
            if dropped := len(design.index) - len(design.kept):
                notes.append(f"{dropped:,} more with {design.why_dropped}")
            yield name, f"{design.formula} ({'; '.join([*notes, *member.notes])})"

    def method_facts(self) -> list[Fact]:
        return [("Method", f"maximum likelihood ({self.fit.approximation})")]

    def _joint_tests(self) -> dict[str, pd.DataFrame]:
        if len(self.model.assembly.associated) < 2:
            return {}
        return {"Tests of the association": self.results.test_association().assign(corrected=False)}

    def sections(self) -> Iterator[Table]:
        for title, table in (
            ("Variance components", self.results.variance_components),
            ("Further parameters", self.results.further_params),
        ):
            if len(table):
                cells = {"estimate": fmt.column(table["estimate"]), "SE": fmt.column(table["se"])}
                yield Table(pd.DataFrame(cells, table.index), title)

    def remarks(self) -> Iterator[str]:
        yield from self._associations()
        peak, factor = self.fit.likelihood.point(), self.model.assembly.factor
        errors = np.linalg.norm(self.fit.likelihood.basis[factor.places[: factor.size]], axis=1)
        if (np.abs(factor.at(peak.x).diagonal()) < _NEGLIGIBLE * errors).any():
            yield (
                "The covariance of the random effects is singular: a variance is 0 or a "
                "correlation is ±1. The errors of the variance components do not hold there."
            )

    def _associations(self) -> Iterator[str]:
        for name, own in self.model.depends.items():
            phrases = (f"the {_WORDS[each.kind]} of {each.source.name}" for each in own)
            if own:
                yield f"The model of {name} included {fmt.listing(dict.fromkeys(phrases))}."

    @property
    def methods(self) -> Methods:
        return replace(
            super().methods,
            model=f"a joint model of {fmt.listing(self.model.members)}",
            data=fmt.count(len(self.model.subjects), "subject"),
            estimation=f"maximum likelihood ({self.fit.approximation})",
            details=tuple(self._associations()),
        )
