"""Simulation and the bootstrap, for the results of every model."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from hlikmodels._arguments import choice, whole_number
from hlikmodels._parallel import MOST_TASKS, Attempts, try_tasks
from hlikmodels._threads import numerics
from hlikmodels._typing import Floats, Ints
from hlikmodels.exceptions import NotConverged, with_warnings
from hlikmodels.inference import resampling
from hlikmodels.inference.hypotheses import Hypothesis
from hlikmodels.inference.resampling import Draws, Sample
from hlikmodels.reporting.formatting import flat_names
from hlikmodels.results.labelled import LabelledFit
from hlikmodels.results.nested import nested_tests
from hlikmodels.results.restrictions import estimated_count, restriction_to
from hlikmodels.results.simulation import statistics
from hlikmodels.results.simulation.bootstrap import BootstrapResults, BootstrapTest, commonest
from hlikmodels.results.simulation.schemes import Scheme
from hlikmodels.results.simulation.statistics import Statistic
from hlikmodels.results.simulation.units import choose_clusters, dependence

KINDS = ("parametric", "cases", "cluster")
MOST_SIMULATED = 500_000_000  # rows times samples


def simulate(
    labelled: LabelledFit,
    n_sim: int,
    hypothesis: Any,
    conditional: bool,
    rng: Any,
    n_jobs: int | None,
) -> pd.DataFrame:
    """Draw new outcomes, and label them by the rows of the data."""
    whole_number("n_sim", n_sim, 1, MOST_TASKS)
    scheme = _scheme(labelled)
    null = None if hypothesis is None else _restriction(labelled, hypothesis)[0]
    draws, index = _draws(labelled, scheme, null, conditional), pd.Index(scheme.index).copy()
    if n_sim * len(index) > MOST_SIMULATED:
        raise ValueError(
            f"{n_sim:,} samples of {len(index):,} rows are past the limit of "
            f"{MOST_SIMULATED:,} values. hm.study() keeps one sample at a time."
        )
    found = try_tasks(
        lambda _, rng: draws(rng), range(n_sim), n_jobs=n_jobs, rng=rng, label="Simulation"
    )
    samples = list(map(scheme.columns, found.all()))
    columns = {(k, name): x for k, sample in enumerate(samples) for name, x in sample.items()}
    table = pd.DataFrame(columns, scheme.kept).reindex(range(len(index))).set_axis(index)
    table.columns.names = ["sample", None]
    return table.droplevel(1, axis=1) if list(samples[0]) == [""] else table


def bootstrap(
    labelled: LabelledFit,
    kind: str | None,
    n_boot: int,
    cluster: Any,
    conditional: bool,
    rng: Any,
    n_jobs: int | None,
    statistic: Statistic | None = None,
) -> BootstrapResults:
    """Refit the model to samples of some `kind`; keep its parameters, or a `statistic` of it."""
    kind = choice("kind", kind, (None, *KINDS))
    whole_number("n_boot", n_boot, 2, MOST_TASKS)
    if not (statistic is None or callable(statistic)):
        raise ValueError("statistic= must be a function of a fit, such as lambda fit: fit.params.")
    scheme = _scheme(labelled)
    kind, source, draw, clusters = _samples(labelled, scheme, kind, cluster, conditional)
    if statistic is None:
        params, measure = _parameters(labelled, scheme)
    else:
        whole = labelled.model.label(labelled.fit, labelled.inference.choice)
        params = statistics.values_of(statistic(whole))
        measure = partial(statistics.replicate, statistic, scheme.fits(clusters), params.index)
    found = numerics(try_tasks)(
        lambda _, rng: measure(draw(rng)), range(n_boot), n_jobs=n_jobs, rng=rng, label="Bootstrap"
    )
    values, p = _stack(found), np.sum(~labelled.inference.basis) if statistic is None else None
    lost = np.isnan(values[:, :p]) & params.notna().to_numpy()[:p]
    status, failures = _classify(found.failures, np.isinf(values).any(axis=1), lost.any(axis=1))
    replicates = pd.DataFrame(values, status.index, params.index)
    return with_warnings(BootstrapResults(status, failures, params, replicates, kind, source))


def _parameters(
    labelled: LabelledFit, scheme: Scheme
) -> tuple[pd.Series, Callable[[Sample], Floats]]:
    """Return the fit's parameters, and what finds those of a sample."""
    if not (names := [*flat_names(labelled.names[~labelled.inference.basis]), *scheme.others]):
        raise ValueError("The model has no parameter to bootstrap.")
    spec, refit, measure = scheme.spec, scheme.refit, scheme.measure
    params = pd.Series(measure(labelled.fit), names)
    return params, lambda sample: measure(resampling.converged(refit(sample.of(spec))))


def _samples(
    labelled: LabelledFit, scheme: Scheme, kind: str | None, cluster: Any, conditional: bool
) -> tuple[str, str, Callable[[np.random.Generator], Sample], Ints | None]:
    """Return the kind of bootstrap, what it draws from, how it draws, and any rows' clusters."""
    design = labelled.design and labelled.model.design
    n, linked = len(scheme.kept), dependence(design)
    if kind is None:
        simulable = _has_effects(labelled) and scheme.draws and cluster is None
        grouped = linked or cluster is not None
        kind = "parametric" if simulable else "cluster" if grouped else "cases"
    if cluster is not None and kind != "cluster":
        raise ValueError(f"cluster= goes with kind='cluster', not with kind={kind!r}.")
    if conditional and kind != "parametric":
        raise ValueError(f"conditional=True goes with kind='parametric', not kind={kind!r}.")

    if kind == "parametric":
        draws = _draws(labelled, scheme, None, conditional)
        given = ", given its random effects" if conditional else ""
        return kind, f"the fit{given}", lambda rng: Sample(outcome=draws(rng)), None
    if kind == "cluster":
        name, codes = choose_clusters(design, scheme.index, scheme.kept, cluster)
        return kind, f"{codes.max() + 1:,} levels of {name}", resampling.cluster_draws(codes), codes
    if linked:
        raise ValueError(f"Single rows cannot be resampled: {linked}. Use kind='cluster'.")
    if design is None or (counts := labelled.fit.spec.frequencies) is None:
        return kind, f"{n:,} rows", lambda rng: Sample(rng.integers(n, size=n)), None
    source = f"the {counts.sum():,.0f} subjects that the weights count"
    return kind, source, partial(resampling.draw_subjects, counts), None


def bootstrap_test(
    large: LabelledFit,
    small: LabelledFit | None,
    null: Any,
    n_boot: int,
    rng: Any,
    n_jobs: int | None,
) -> BootstrapTest:
    """Bootstrap the likelihood-ratio test against a `small` fit, or else of a `null` hypothesis."""
    whole_number("n_boot", n_boot, 2, MOST_TASKS)
    schemes, hypothesis = [_scheme(each) for each in (large, small) if each], None
    if small is not None:
        draws = _draws(small, schemes[1], None, False)
        if small.design is None or large.design is None:
            raise ValueError("Only formula models can be tested against a smaller fit.")
        label, reference = small.design.formula, nested_tests([small, large]).iloc[-1]
        if estimated_count(small) >= estimated_count(large):
            raise ValueError("The null model must have fewer parameters than this one.")
        if large.fit.smoothing.terms and (hypothesis := restriction_to(small, large)):
            schemes = schemes[:1]
    elif isinstance(null, str | list | tuple | dict | np.ndarray | pd.Series | pd.DataFrame):
        hypothesis, label = _restriction(large, null)
        draws = _draws(large, schemes[0], hypothesis, False)
        reference = large.test_table([hypothesis], [label]).iloc[0]
    else:
        raise ValueError("null must be a hypothesis, such as 'sex = 0', or a smaller fit.")
    specs = [scheme.spec for scheme in schemes]
    ratio = partial(resampling.likelihood_ratio, schemes[0].maximise, hypothesis)
    try:
        observed = float(ratio(specs)[0])
    except NotConverged as error:
        raise ValueError(f"The likelihood ratio of the data was not found: {error}.") from None

    def replicate(_: int, rng: np.random.Generator) -> Floats:
        outcome = draws(rng)
        return ratio([spec.with_outcome(outcome) for spec in specs])

    found = try_tasks(replicate, range(n_boot), n_jobs=n_jobs, rng=rng, label="Bootstrap test")
    ratios, separated = _stack(found).T
    status, failures = _classify(found.failures, separated == 1, False)
    replicates = pd.Series(ratios, status.index, name="lr")
    df, asymptotic = round(reference["df"]), float(reference["lr_p"])
    test = BootstrapTest(status, failures, label, observed, df, asymptotic, replicates)
    return with_warnings(test)


def _scheme(labelled: LabelledFit) -> Scheme:
    if not labelled.fit.convergence.converged:
        raise ValueError("The fit did not converge, so there is nothing to simulate or resample.")
    if not labelled.fit.has_likelihood:
        raise ValueError(
            "Pooled results have no single data set to resample, and a fit saved without its data "
            "has none. Use one of the pooled fits, or resample first and impute within hm.study()."
        )
    return labelled.model.resampling(labelled)


def _has_effects(labelled: LabelledFit) -> bool:
    in_covariance = labelled.fit.is_repeated and labelled.model.design.random
    return bool(labelled.component_names or in_covariance) or labelled.fit.spread is not None


def _restriction(labelled: LabelledFit, text: Any) -> tuple[Hypothesis, str]:
    L, values, labels = labelled.parse(text)
    return Hypothesis.general(L, values), ", ".join(labels)


def _draws(
    labelled: LabelledFit, scheme: Scheme, null: Hypothesis | None, conditional: bool
) -> Draws:
    if scheme.draws is None:
        raise ValueError(f"This model cannot be simulated: {scheme.obstacle}.")
    if conditional and not _has_effects(labelled):
        raise ValueError("conditional=True holds the random effects, and this model has none.")
    return scheme.draws(null, conditional)


def _stack(found: Attempts[Floats]) -> Floats:
    """Give each replicate a row, which is NaN if it failed."""
    if not found.values:
        raise ValueError(f"Every replicate failed: {commonest(found.failures.values())}.")
    rows = np.array(list(found.values.values()))
    table = np.full((len(found), rows.shape[1]), np.nan)
    table[list(found.values)] = rows
    return table


def _classify(
    failures: dict[int, str], separated: ArrayLike, incomplete: ArrayLike
) -> tuple[pd.Series, pd.Series]:
    """Return the status of each replicate, and the reasons for the failures."""
    found = np.where(incomplete, "incomplete", "ok")
    status = np.where(separated, "separated", found).astype(object)
    for k, reason in failures.items():
        status[k] = "unconverged" if reason.startswith("NotConverged") else "failed"
    index = pd.RangeIndex(len(status), name="replicate")
    return pd.Series(status, index, object), pd.Series(failures, dtype=object)
