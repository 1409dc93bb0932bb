"""The questions that rank tests put to groups: any difference, a trend, pairs and MaxCombo."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cache, partial
from itertools import combinations, combinations_with_replacement, compress
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import chdtrc, ndtr

from hlikmodels._arguments import choice
from hlikmodels._progress import progress
from hlikmodels._typing import Floats
from hlikmodels.exceptions import HlikWarning, warn
from hlikmodels.formula.values import first_few, label
from hlikmodels.formula.visit_order import is_alphabetical
from hlikmodels.inference.estimates import multiplicity
from hlikmodels.inference.nonparametric.largest_normal import MOST_VARIABLES, LargestNormal
from hlikmodels.inference.nonparametric.rank_tests import Guarded, Question, RankTest, Scores
from hlikmodels.inference.nonparametric.weightings import Weighting
from hlikmodels.reporting.curves import MOST_LISTED, CurveDescription
from hlikmodels.responses.timeline import ratio
from hlikmodels.results.survfit.verdicts import LogRankResults, MaxComboResults

Pair = tuple[int, int]
_SECOND = np.array([0.0, 1.0])  # the contrast of two groups
_COUNTS = pd.Index(["observed", "expected"])
_SIDES = {"two-sided": 0, "less": -1, "greater": 1}
_ADJUSTMENTS = ("holm", "bonferroni", "tukey", "dunnett", "none")


@dataclass(frozen=True)
class GroupTests:
    """Tests of the groups with these `levels`, in the hazard of any event or of the `cause`.

    `scores` gives those of all the groups, or of a pair's rows alone. `values` are the levels as
    the data have them, if one variable makes the groups. Only `guards` lets small samples have a
    safer p-value than the usual one.
    """

    scores: Callable[[Pair | None], Scores]
    levels: pd.Index
    values: pd.Index | None
    about: CurveDescription
    cause: int | None
    guards: bool

    def omnibus(self, weighting: Weighting) -> LogRankResults:
        """Test for any difference between the groups, or from their expected survival."""
        contrast = np.ones(1) if self.about.expected else _SECOND
        single = contrast if len(contrast) == len(self.levels) else None
        return self._labelled(weighting, single, weighting.name)

    def trend(self, weighting: Weighting, scores: Any) -> LogRankResults:
        """Test that the hazard rises or falls with the groups' scores."""
        self._require_groups()
        doses = self._doses(scores)
        found = self._labelled(weighting, doses, f"{weighting.name} for trend")
        found.table.insert(0, "score", doses)
        return found

    def pairwise(self, weighting: Weighting, adjust: str, reference: Any) -> pd.DataFrame:
        """Test each pair of groups, or each against the `reference`."""
        self._require_groups()
        adjust, count = choice("adjust", adjust, _ADJUSTMENTS), len(self.levels)
        if count > MOST_LISTED:
            raise ValueError(f"Pairwise tests take at most {MOST_LISTED} groups, not {count:,}.")
        if adjust == ("dunnett" if reference is None else "tukey"):
            raise ValueError("adjust='tukey' is for all pairs, and 'dunnett' needs reference=.")
        pairs = list(combinations(range(count), 2))
        if reference is not None:
            control = self._place(reference, "reference")
            pairs = [(control, other) for other in range(count) if other != control]
        whole, (first, second) = cache(partial(self.scores, None)), np.transpose(pairs)
        contrasts = np.eye(count)[second] - np.eye(count)[first]
        if self.about.sas:  # PROC LIFETEST contrasts the scores of the test of all groups
            tests = [_test(whole(), weighting, each, self.guards) for each in contrasts]
        else:
            own = map(self.scores, progress(pairs, "Pairwise tests"))
            tests = [_test(each, weighting, _SECOND, self.guards) for each in own]
        z, p = np.array([(test.z, guarded.p) for test, guarded in tests]).T
        known, adjusted = ~np.isnan(p), p.copy()
        if known.sum() > 1:
            family = self._family(adjust, whole, weighting, contrasts[known])
            adjusted[known] = family.pvalues(p[known], np.full(known.sum(), np.inf))
        if not known.all():
            warn(HlikWarning("Some pairs have no event while both are at risk, and so no test."))
        names = self.levels if self.values is None else list(map(label, self.values))
        index = pd.Index([f"{names[b]} vs {names[a]}" for a, b in pairs], name=self.about.compared)
        columns = {"z": z, "statistic": z**2, "unadjusted": p, "p": adjusted}
        if any(reasons := [guarded.reason for _, guarded in tests]):
            return pd.DataFrame(columns | {"note": reasons}, index)
        return pd.DataFrame(columns, index)

    def maxcombo(self, weights: Any, alternative: str) -> MaxComboResults:
        """Refer the most extreme of several weighted tests of two groups to its own law."""
        self._require_groups()
        if len(self.levels) > 2:
            raise ValueError(f"MaxCombo compares two groups, not {len(self.levels):,}.")
        alternative = choice("alternative", alternative, _SIDES)
        listed = np.iterable(weights) and not isinstance(weights, str)
        weightings = list(dict.fromkeys(map(Weighting.read, weights))) if listed else []
        if not 2 <= len(weightings) <= MOST_VARIABLES:
            raise ValueError(
                f"weights must list 2 to {MOST_VARIABLES} different ones, as in [(0, 0), (0, 1)]."
            )
        scores, side, count = self.scores(None), _SIDES[alternative], len(weightings)
        covariance, z = np.empty((count, count)), np.empty(count)
        for j, k in combinations_with_replacement(range(count), 2):
            both = scores.covariance(weightings[j], weightings[k])
            covariance[j, k] = covariance[k, j] = both[1, 1]
            if j == k:
                z[j] = RankTest.along(_SECOND, *scores.totals(weightings[j]), both).z
        known = ~np.isnan(z)
        spread = np.sqrt(np.where(known, np.diag(covariance), np.nan))
        correlation = covariance / np.outer(spread, spread)
        signed, statistic, guarded = z * side if side else np.abs(z), np.nan, Guarded(np.nan, "")
        if known.any():
            law = LargestNormal(correlation[np.ix_(known, known)], 1 if side else 2)
            used, best = tuple(compress(weightings, known)), np.nanargmax(signed)
            question = Question(used, signed[best], law.tail, _SECOND, side)
            statistic, guarded = float(z[best]), _answer(scores, question, self.guards)
        index = pd.Index([each.label for each in weightings], name="weights")
        return MaxComboResults(
            self._name(f"MaxCombo test of {self.levels[1]} against {self.levels[0]}"),
            statistic,
            guarded.p,
            alternative,
            pd.DataFrame({"z": z, "p": ndtr(-signed) * (1 if side else 2)}, index),
            pd.DataFrame(correlation, index, index),
            guarded.reason,
        )

    def _labelled(self, weighting: Weighting, contrast: Floats | None, name: str) -> LogRankResults:
        test, (p, note) = _test(self.scores(None), weighting, contrast, self.guards)
        index = self.levels.rename("group")
        table = pd.DataFrame(np.transpose([test.observed, test.expected]), index, _COUNTS.view())
        variance = pd.DataFrame(test.variance, index, index)
        return LogRankResults(
            self._name(name), test.statistic, test.df, p, table, variance, test.z, note
        )

    def _name(self, test: str) -> str:
        name = "stratified " * bool(self.about.stratified) + self.about.kind_of_test + test
        if self.cause is not None:
            name += f" for cause {self.about.causes[self.cause - 1]}"
        return name[0].upper() + name[1:]

    def _require_groups(self) -> None:
        if self.about.expected:
            raise ValueError(
                "With offset(), logrank() tests against the expected survival. To compare the "
                "groups with each other, take it out of the formula."
            )

    def _family(
        self, adjust: str, whole: Callable[[], Scores], weighting: Weighting, contrasts: Floats
    ) -> multiplicity.Unadjusted:
        if adjust == "tukey":
            return multiplicity.tukey(len(self.levels))
        if adjust != "dunnett":
            simple = {"holm": multiplicity.Holm, "bonferroni": multiplicity.Bonferroni}
            return simple.get(adjust, multiplicity.Unadjusted)()
        variance = whole().covariance(weighting, weighting)
        if not self.about.sas:  # a pair's own test is close to one of its log hazard ratio
            variance = np.linalg.pinv(variance, 1e-10, hermitian=True)
        covariance = contrasts @ variance @ contrasts.T
        scale = ratio(1.0, np.sqrt(np.diag(covariance)))
        return multiplicity.dunnett(covariance * np.outer(scale, scale), 2)

    def _place(self, level: Any, what: str) -> int:
        """Find a group by its label, such as "dose=10", or by its value."""
        for names in (self.levels, () if self.values is None else self.values):
            if label(level) in (texts := list(map(label, names))):
                return texts.index(label(level))
        raise ValueError(
            f"{what} names {level!r}, but the groups are {first_few(self.levels, 12)}."
        )

    def _doses(self, scores: Any) -> Floats:
        count, values = len(self.levels), self.values
        if scores is None:
            if values is not None and values.dtype.kind in "iuf":
                return values.to_numpy(float)
            if count == 2 or (values is not None and not is_alphabetical(values)):
                return np.arange(1.0, count + 1)
            raise ValueError(
                f"The groups {first_few(self.levels, 12)} may not be in the order of the trend. "
                "Give each a number, as a dict or a list in scores=."
            )
        if isinstance(scores, Mapping | pd.Series):
            placed = {self._place(level, "scores"): dose for level, dose in scores.items()}
            scores = [placed[k] for k in sorted(placed)]
        doses = np.asarray(scores)
        numeric = doses.dtype.kind in "iuf" and doses.shape == (count,)
        if not (numeric and np.isfinite(doses).all() and np.ptp(doses)):
            raise ValueError(
                f"scores must give a number to each of {first_few(self.levels, 12)}, and not the "
                "same to all."
            )
        return doses.astype(float)


def _test(
    scores: Scores, weighting: Weighting, contrast: Floats | None, guards: bool
) -> tuple[RankTest, Guarded]:
    """Test all the scores or one `contrast`, and find the p-value to report."""
    sums = *scores.totals(weighting), scores.covariance(weighting, weighting)
    if contrast is None:
        test = RankTest.of(*sums)
        question = Question((weighting,), test.statistic, partial(chdtrc, test.df))
    else:
        if len(contrast) > 1:  # the groups' scores add up to 0, so only differences matter
            contrast = (contrast - contrast.min()) / np.ptp(contrast)
        test = RankTest.along(contrast, *sums)
        question = Question((weighting,), abs(test.z), lambda z: 2 * ndtr(-z), contrast)
    return test, _answer(scores, question, guards) if test.df else Guarded(np.nan, "")


def _answer(scores: Scores, question: Question, guards: bool) -> Guarded:
    guarded = scores.guarded(question) if guards else None
    return guarded or Guarded(float(question.tail(question.statistic)), "")
