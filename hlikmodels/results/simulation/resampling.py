"""Simulation and the bootstrap, for the results of every model."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from hlikmodels._arguments import choice, whole_number
from hlikmodels._parallel import MOST_TASKS, try_tasks
from hlikmodels._typing import Ints
from hlikmodels.exceptions import warn
from hlikmodels.inference.hypotheses import Hypothesis
from hlikmodels.reporting.formatting import flat_names
from hlikmodels.results.inferences import Inferences
from hlikmodels.results.nested import nested_tests
from hlikmodels.results.simulation import samplers
from hlikmodels.results.simulation.bootstrap import (
    BootstrapResults,
    BootstrapTest,
    bootstrap_results,
    test_results,
)
from hlikmodels.results.simulation.replicas import Draws, NotConverged, Replica
from hlikmodels.results.simulation.units import choose_clusters, dependence

KINDS = ("parametric", "cases", "cluster")
MOST_SIMULATED = 500_000_000  # rows times samples


class Resampling(Inferences):
    """The layer of `Results` that simulates and resamples."""

    def simulate(
        self,
        n_sim: int = 1,
        *,
        hypothesis: Any = None,
        conditional: bool = False,
        rng: Any = None,
        n_jobs: int | None = None,
    ) -> pd.DataFrame:
        """Draw new outcomes for the rows of the fit.

        Parameters
        ----------
        n_sim : int
            How many samples to draw.
        hypothesis : str, optional
            Draw from the fit under restrictions, such as ``"sex = 0"`` or ``"sex = -0.3"``.
        conditional : bool
            Whether to keep the random effects at their predictions, and not draw new ones.
        rng : int or numpy.random.Generator, optional
        n_jobs : int, optional
            Workers; -1 for all cores. The result does not depend on it.

        Returns
        -------
        DataFrame
            A row for each row of the data, NaN if it was not fitted. ``result[k]`` is sample k: a
            Series, or a frame of ``time`` and ``status`` (or ``cause``), or of a multivariate
            model's columns.
        """
        whole_number("n_sim", n_sim, 1, MOST_TASKS)
        replica, (index, kept) = self._checked_replica(), self._fitted_rows
        if n_sim * len(index) > MOST_SIMULATED:
            raise ValueError(
                f"{n_sim:,} samples of {len(index):,} rows are past the limit of "
                f"{MOST_SIMULATED:,} values. hm.study() keeps one sample at a time."
            )
        draws = self._draws(replica, self._restriction(hypothesis), conditional)
        task = partial(samplers.replicate, draws, lambda outcome: outcome)
        columns = {}
        outcomes = try_tasks(task, range(n_sim), n_jobs=n_jobs, rng=rng, label="Simulation")
        for k, outcome in enumerate(outcomes.all()):
            columns.update({(k, name): x for name, x in replica.columns(outcome).items()})
        table = pd.DataFrame(columns, kept).reindex(range(len(index))).set_axis(index.copy())
        table.columns.names = ["sample", None]
        return table.droplevel(1, axis=1) if replica.one_column else table

    def bootstrap(
        self,
        kind: str | None = None,
        n_boot: int = 999,
        *,
        cluster: Any = None,
        conditional: bool = False,
        rng: Any = None,
        n_jobs: int | None = None,
    ) -> BootstrapResults:
        """Refit the model to many samples like the data, by the method of this fit.

        Parameters
        ----------
        kind : {"parametric", "cases", "cluster"}, optional
            Simulate from the fit, or resample rows, or resample whole clusters. By default
            "parametric" with random effects, "cluster" with other dependence, and else "cases".
        n_boot : int
            The number of replicates.
        cluster : str or array_like, optional
            A grouping that the formula names, or a label for each row of the data. By default
            that of ``cluster()``, of the outermost random term, or of small strata.
        conditional, rng, n_jobs
            As for `simulate`.

        Returns
        -------
        BootstrapResults
        """
        kind = choice("kind", kind, (None, *KINDS))
        whole_number("n_boot", n_boot, 2, MOST_TASKS)
        replica, linked = self._checked_replica(), dependence(self)
        if kind is None:
            simulable = self._component_names and not replica.obstacle and cluster is None
            grouped = linked or cluster is not None
            kind = "parametric" if simulable else "cluster" if grouped else "cases"
        if cluster is not None and kind != "cluster":
            raise ValueError(f"cluster= goes with kind='cluster', not with kind={kind!r}.")
        if conditional and kind != "parametric":
            raise ValueError(f"conditional=True goes with kind='parametric', not kind={kind!r}.")

        sample: Callable[[np.random.Generator], Replica]
        if kind == "parametric":
            sample = samplers.Simulated(replica, self._draws(replica, None, conditional))
            source = "the fit, given its random effects" if conditional else "the fit"
        elif kind == "cases":
            if linked:
                raise ValueError(f"Single rows cannot be resampled: {linked}. Use kind='cluster'.")
            sample, source = samplers.Cases(replica), f"{replica.n:,} rows"
            if replica.frequencies is not None:
                source = f"the {replica.frequencies.sum():,.0f} subjects that the weights count"
        else:
            name, codes = choose_clusters(self, replica, cluster)
            sample = samplers.Clusters(replica, codes)
            source = f"{codes.max() + 1:,} levels of {name}"
        if not (names := [*flat_names(self._names), *replica.other_names]):
            raise ValueError("The model has no parameter to bootstrap.")
        task = partial(samplers.replicate, sample, type(replica).estimates)
        found = try_tasks(task, range(n_boot), n_jobs=n_jobs, rng=rng, label="Bootstrap")
        estimates = pd.Series(replica.values(self._fit), names)
        results = bootstrap_results(estimates, len(self._names), found, kind, source)
        for warning in results.warnings:
            warn(warning)
        return results

    def bootstrap_test(
        self, null: Any, n_boot: int = 999, *, rng: Any = None, n_jobs: int | None = None
    ) -> BootstrapTest:
        """Refer a likelihood ratio to its values in samples simulated under the null hypothesis.

        Parameters
        ----------
        null : str or results
            Restrictions such as ``"sex = 0, age = 0"``, or the fit of a smaller model to the same
            rows. That may lack a random term. Mixed models are compared by maximum likelihood.
        n_boot, rng, n_jobs
            As for `bootstrap`.

        Returns
        -------
        BootstrapTest
        """
        whole_number("n_boot", n_boot, 2, MOST_TASKS)
        large, smaller = self._checked_replica(), None
        if isinstance(null, Resampling):
            small = null._checked_replica()
            reference = nested_tests([null._labelled, self._labelled]).iloc[-1]
            if null._fit.parameter_count >= self._fit.parameter_count:
                raise ValueError("The null model must have fewer parameters than this one.")
            draws, smaller = null._draws(small, None, False), small.for_likelihood_ratios()
            hypothesis, label = None, null.model.design.formula
        elif not isinstance(
            null, str | list | tuple | dict | np.ndarray | pd.Series | pd.DataFrame
        ):
            raise ValueError("null must be a hypothesis, such as 'sex = 0', or a smaller fit.")
        else:
            hypothesis = self._restriction(null)
            draws, reference = self._draws(large, hypothesis, False), self.tests(null).iloc[0]
            label = str(reference.name)
        ratio = samplers.Ratio(large.for_likelihood_ratios(), smaller, hypothesis)
        try:
            observed = ratio(None)[0]
        except NotConverged as error:
            raise ValueError(f"The likelihood ratio of the data was not found: {error}.") from None
        task = partial(samplers.replicate, draws, ratio)
        found = try_tasks(task, range(n_boot), n_jobs=n_jobs, rng=rng, label="Bootstrap test")
        df, asymptotic = int(reference["df"]), float(reference["lr_p"])
        test = test_results(label, observed, df, asymptotic, found)
        for warning in test.warnings:
            warn(warning)
        return test

    def study_frame(self, alpha: float = 0.05, tests: bool = True) -> pd.DataFrame:
        """Return what `hm.study` records, with a row for each coefficient and variance component.

        The columns are ``estimate, se, lower, upper, p``, and with `tests` the three tests' ``_p``.
        """
        if not self.converged:
            raise NotConverged(self.convergence.message)
        table = pd.DataFrame({"estimate": self.params, "se": self.bse})
        table = table.join(self.conf_int(alpha)).assign(p=self.pvalues)
        if tests:
            table[["wald_p", "lr_p", "score_p"]] = self.tests()[
                ["wald_p", "lr_p", "score_p"]
            ].to_numpy()
        table.index = pd.Index(flat_names(table.index))
        variances = getattr(self, "variance_components", None)
        return pd.concat([table, variances])

    def _replica(self) -> Replica:
        """Cut the model down to what a worker needs."""
        raise ValueError(f"{type(self.model).__name__} does not say how to resample its data.")

    @property
    def _fitted_rows(self) -> tuple[pd.Index, Ints]:
        """The labels of all the data's rows, and the positions of those that were fitted."""
        return pd.RangeIndex(self.nobs), np.arange(self.nobs)

    def _checked_replica(self) -> Replica:
        if not self.converged:
            raise ValueError(
                "The fit did not converge, so there is nothing to simulate or resample."
            )
        return self._replica()

    def _restriction(self, text: Any) -> Hypothesis | None:
        return None if text is None else Hypothesis.general(*self._parse(text)[:2])

    def _draws(self, replica: Replica, null: Hypothesis | None, conditional: bool) -> Draws:
        if replica.obstacle:
            raise ValueError(f"This model cannot be simulated: {replica.obstacle}.")
        if conditional and not self._component_names:
            raise ValueError("conditional=True holds the random effects, and this model has none.")
        return replica.draws(self._fit, null, conditional)
