"""Log tail probabilities of standard distributions, each with three derivatives.

They are the inverse links of binomial models, and the error laws of parametric survival models.
"""

from abc import ABC, abstractmethod
from dataclasses import dataclass

import numpy as np
from scipy import special
from scipy.special import erfcx, expit, exprel, log_expit, log_ndtr, logit, ndtri

from hlikmodels._special import LOG_2PI
from hlikmodels._typing import Floats

# A function's value and its first three derivatives.
Jet = tuple[Floats, Floats, Floats, Floats]


def _from_ratio(log_tail: Floats, ratio: Floats, slope: Floats, bend: Floats | float) -> Jet:
    """Build a tail's jet from its log-derivative, and the first two derivatives of log f."""
    second = ratio * (slope - ratio)
    return log_tail, ratio, second, second * (slope - 2 * ratio) + ratio * bend


class Distribution(ABC):
    """A distribution function F; a symmetric one need not define `log_sf`."""

    variance = np.nan  # unless it is that of a latent outcome's errors

    @abstractmethod
    def log_cdf(self, z: Floats) -> Jet:
        """Expand log F."""

    def log_sf(self, z: Floats) -> Jet:
        """Expand log(1 − F)."""
        value, first, second, third = self.log_cdf(-z)
        return value, -first, second, -third

    @abstractmethod
    def quantile(self, p: Floats) -> Floats:
        """Invert F."""


class ErrorLaw(Distribution):
    """A distribution on the whole line, whose density f has its one mode at 0."""

    mean = 0.0
    is_log_concave = True
    quadratic = False  # whether log f is
    has_bounded_hazard = False
    has_proportional_hazards = False  # whether a shift of z multiplies the hazard

    def at_hazard(self, hazard: Floats) -> Floats:
        """Return the z with this cumulative `hazard`, if the distribution is symmetric."""
        return -self.quantile(np.exp(-hazard))

    @abstractmethod
    def log_pdf(self, z: Floats) -> Jet:
        """Expand log f."""

    def likeliest(self, width: Floats) -> Floats:
        """Return where the most probable interval of each `width` starts."""
        return -width / 2

    def exponential_moment(self, s: Floats) -> Floats:
        """Return the mean of exp(s z), for s > 0."""
        return np.full_like(s, np.inf)

    def tilted_sf(self, s: Floats, z: Floats) -> Floats:
        """Return the share of a finite `exponential_moment` that comes from errors above z."""
        return np.ones_like(s)


class Logistic(ErrorLaw):
    variance = np.pi**2 / 3
    has_bounded_hazard = True

    def log_pdf(self, z: Floats) -> Jet:
        value, first, second, third = self.log_cdf(z)
        return 2 * value - z, 2 * first - 1, 2 * second, 2 * third

    def log_cdf(self, z: Floats) -> Jet:
        p, q = expit(z), expit(-z)
        return log_expit(z), q, -p * q, p * q * (p - q)

    def quantile(self, p: Floats) -> Floats:
        return logit(p)

    def exponential_moment(self, s: Floats) -> Floats:
        return np.where(s < 1, 1 / np.sinc(s), np.inf)

    def tilted_sf(self, s: Floats, z: Floats) -> Floats:
        return np.where(s < 1, special.betainc(1 - s, 1 + s, expit(-z)), 1)


class StandardNormal(ErrorLaw):
    variance = 1.0
    quadratic = True

    def log_pdf(self, z: Floats) -> Jet:
        return -(z * z + LOG_2PI) / 2, -z, np.full_like(z, -1), np.zeros_like(z)

    def log_cdf(self, z: Floats) -> Jet:
        return _from_ratio(log_ndtr(z), np.sqrt(2 / np.pi) / erfcx(-z / np.sqrt(2)), -z, -1.0)

    def quantile(self, p: Floats) -> Floats:
        return ndtri(p)

    def exponential_moment(self, s: Floats) -> Floats:
        return np.exp(s * s / 2)

    def tilted_sf(self, s: Floats, z: Floats) -> Floats:
        return special.ndtr(s - z)


@dataclass(frozen=True)
class StudentT(ErrorLaw):
    """Student's t, whose tails fall only as a power."""

    df: float

    is_log_concave = False
    has_bounded_hazard = True

    def __post_init__(self) -> None:
        vars(self).update(variance=self.df / (self.df - 2) if self.df > 2 else np.inf)

    def log_pdf(self, z: Floats) -> Jet:
        df = self.df
        peak, r = -special.betaln(df / 2, 0.5) - np.log(df) / 2, 1 / (df + z * z)
        pull, share = (df + 1) * r, df * r
        value = peak - (df + 1) / 2 * np.log1p(z * z / df)
        return value, -pull * z, pull * (1 - 2 * share), 2 * pull * z * r * (4 * share - 1)

    def log_cdf(self, z: Floats) -> Jet:
        df = self.df
        (density, slope, bend, _), tail = self.log_pdf(z), special.stdtr(df, -np.abs(z))
        # Where the tail underflows, its ratio to the density is known from their expansion.
        squares = np.maximum(z * z, 1)
        far = density + np.log((df + squares) / np.sqrt(squares) / df) - df / (df + 2) / squares
        lower = np.where(tail > 1e-290, np.log(np.maximum(tail, 1e-290)), np.fmax(far, -np.inf))
        value = np.where(z < 0, lower, np.log1p(-tail))
        return _from_ratio(value, np.exp(density - value), slope, bend)

    def quantile(self, p: Floats) -> Floats:
        return np.where((p == 0) | (p == 1), ndtri(p), special.stdtrit(self.df, p))


class MinimumExtreme(ErrorLaw):
    """The log of an exponential variable: the cloglog link, and Weibull's errors."""

    mean, variance = -np.euler_gamma, np.pi**2 / 6
    has_proportional_hazards = True

    def log_pdf(self, z: Floats) -> Jet:
        tail = self.log_sf(z)[0]
        return z + tail, 1 + tail, tail, tail

    def likeliest(self, width: Floats) -> Floats:
        return -np.log(exprel(width))

    def log_cdf(self, z: Floats) -> Jet:
        hazard = np.exp(np.clip(z, -700, 6.5))  # beyond these, log F is z or 0
        value = np.log(-np.expm1(-hazard)) + np.minimum(z + 700, 0)
        return _from_ratio(value, 1 / exprel(hazard), 1 - hazard, -hazard)

    def log_sf(self, z: Floats) -> Jet:
        value = -np.exp(np.minimum(z, 600))
        return value, value, value, value

    def quantile(self, p: Floats) -> Floats:
        return np.log(-np.log1p(-p))

    def at_hazard(self, hazard: Floats) -> Floats:
        return np.log(hazard)

    def exponential_moment(self, s: Floats) -> Floats:
        return special.gamma(1 + s)

    def tilted_sf(self, s: Floats, z: Floats) -> Floats:
        return special.gammaincc(1 + s, np.exp(np.minimum(z, 600)))


class Cauchy(Distribution):
    def log_cdf(self, z: Floats) -> Jet:
        angle, r = np.arctan2(1, -z), 1 / (1 + z * z)
        return _from_ratio(np.log(angle / np.pi), r / angle, -2 * z * r, 2 * r * (1 - 2 * r))

    def quantile(self, p: Floats) -> Floats:
        return np.tan(np.pi * (p - 0.5))


class Exponential(Distribution):
    """F = exp(z), for z < 0: the log link."""

    def log_cdf(self, z: Floats) -> Jet:
        return z, np.ones_like(z), np.zeros_like(z), np.zeros_like(z)

    def log_sf(self, z: Floats) -> Jet:
        return _from_ratio(np.log(-np.expm1(z)), -1 / np.expm1(-z), np.ones_like(z), 0.0)

    def quantile(self, p: Floats) -> Floats:
        return np.log(p)


class Uniform(Distribution):
    """F = z, for 0 < z < 1: the identity link."""

    def log_cdf(self, z: Floats) -> Jet:
        ratio = 1 / z
        return np.log(z), ratio, -ratio * ratio, 2 * ratio * ratio * ratio

    def log_sf(self, z: Floats) -> Jet:
        return super().log_sf(z - 1)

    def quantile(self, p: Floats) -> Floats:
        return p
