"""Fit the classes of the training tissue to a new sample, which has its own levels of genes and its own mix.

The model is a Gaussian mixture of log(1 + amount / gain), with the training tissue's means and covariance.
Each gene's *gain* and each class's *share* are free, and are found together by expectation-maximization, so
that a missing region is not mistaken for weak probes. What the fit leaves unexplained is the sample's
*misfit*.
"""

from typing import NamedTuple, Self

import numpy as np
from scipy import linalg, special

MOST_GAIN = 5.0
"""A gene's gain may differ by this factor from that of the median gene, which is the sample's depth."""
# The standard deviation of the genes' log gains between donors. A real second donor had about this.
_GAIN_SPREAD = 0.5
# Neighbouring places are pooled, so a section tells two fits apart about as well as so many independent ones.
_INDEPENDENT_PLACES = 5
# Steps of the fit, and how many of them a start at one gain for all genes keeps to that.
_STEPS, _STEPS_AT_ONE_GAIN = 10, 4
# A sample with this share of one class shows too little of a pattern to fix its gains. Genes vary together,
# so the levels of a large panel then weigh like those of so many independent genes.
_NEARLY_ALL, _INDEPENDENT_GENES = 0.85, 10
# The correlation of a sound donor's values with the means of the classes that its places are fitted to.
_USUAL_PATTERN = 0.7
# No class is ruled out, however rare it seems.
_LEAST_SHARE = 1e-4
# Added to the mean amounts, so that a gene that is all but absent keeps the gain of the others.
_TRACE = 1e-3
# The misfit of a sound donor: 1 for places that scatter as in training, and 1 for gains of the usual spread.
_DONOR_MISFIT = 2.0
# The limit is at least this many times that, since shuffling a few genes may change nothing.
_LEAST_MARGIN = 1.5
# The number of decoys, and the places in each.
_DECOYS, _DECOY_PLACES = 5, 600


class Adaptation(NamedTuple):
    """How a sample differs from the training tissue."""

    gain: np.ndarray
    """For each gene, what its amounts must be divided by."""
    shares: np.ndarray
    """For each class, its share of the sample."""
    misfit: float
    """The median place's squared Mahalanobis distance from its class, per gene, plus a term for its gains."""
    cost: float
    """The negative log posterior, by which fits from different starts are compared."""
    certainty: float = 1.0
    """For a sample that is nearly all one class, the probability that it is this class and not another."""


def log_shares(shares: np.ndarray) -> np.ndarray:
    """The log prior of each class."""
    return np.log(shares + _LEAST_SHARE)


class ClassMixture(NamedTuple):
    """The classes of one column, in the amounts by which they are judged: pooled, or each place's own."""

    amounts: np.ndarray
    """`(class, gene)`: the mean amounts."""
    centres: np.ndarray
    """`(class, gene)`: the means of log(1 + amount)."""
    covariance: np.ndarray
    """`(gene, gene)`: that of log(1 + amount) within classes."""
    shares: np.ndarray
    are_counts: bool

    def adapt(self, amounts: np.ndarray) -> Adaptation:
        """Fit a sample's `(place, gene)` amounts.

        One start takes the sample's mix to be that of the training tissue, and one its genes to have a
        common gain. The more probable fit wins. If that is nearly all one class, only the genes' levels can
        say which, and the class that they suggest is tried too.
        """
        amounts = self._without_artefacts(amounts)
        weights = linalg.cho_solve(linalg.cho_factor(self.covariance), self.centres.T)
        fits = [self._fit(amounts, weights, self.shares, steps) for steps in (_STEPS_AT_ONE_GAIN, 0)]
        if min(fits, key=lambda fit: fit.cost).shares.max() < _NEARLY_ALL:
            return min(fits, key=lambda fit: fit.cost)
        ratios = np.log((amounts.mean(axis=0, dtype=float) + _TRACE) / (self.amounts + _TRACE))
        genes = min(amounts.shape[1], _INDEPENDENT_GENES)
        alone = special.softmax(-genes * ratios.var(axis=1) / _GAIN_SPREAD**2 / 2)
        fits.append(self._fit(amounts, weights, np.eye(len(alone))[alone.argmax()], 0))
        best = min(fits, key=lambda fit: fit.cost)
        # Fits with other gains are possible, and the call is only as sure as the one that was taken.
        return best._replace(certainty=max(alone[best.shares.argmax()], 1 - best.shares.max()))

    def among(self, genes: np.ndarray) -> Self:
        """The same for only these genes."""
        return self._replace(
            amounts=self.amounts[:, genes],
            centres=self.centres[:, genes],
            covariance=self.covariance[np.ix_(genes, genes)],
        )

    def _without_artefacts(self, amounts: np.ndarray) -> np.ndarray:
        """The places that have no more of any gene than some class and gain could give, if those are most.

        Gains go by means, which a small patch of very bright places would otherwise decide.
        """
        depth = self._gain(amounts.mean(axis=0, dtype=float), self.shares, 1)
        is_sound = (amounts <= 2 * MOST_GAIN * np.maximum(depth * self.amounts.max(axis=0), 1)).all(axis=1)
        return amounts[is_sound] if is_sound.mean() > 0.5 else amounts

    def _fit(
        self, amounts: np.ndarray, weights: np.ndarray, shares: np.ndarray, steps_at_one_gain: int
    ) -> Adaptation:
        intercept = -(self.centres * weights.T).sum(axis=1) / 2
        observed = amounts.mean(axis=0, dtype=float)
        for step in range(_STEPS):
            gain = self._gain(observed, shares, 1 if step < steps_at_one_gain else MOST_GAIN)
            scores = _logs(amounts, gain) @ weights.astype(np.float32) + intercept
            shares = special.softmax(scores + log_shares(shares), axis=1).mean(axis=0)
        return self.at_shares(amounts, shares)

    def at_shares(self, amounts: np.ndarray, shares: np.ndarray) -> Adaptation:
        """The fit of a sample that is taken to have this mix."""
        gain = self._gain(amounts.mean(axis=0, dtype=float), shares, MOST_GAIN)
        distances, log_determinant = self._distances(amounts, gain, shares)
        joint, unusual = log_shares(shares) - distances / 2, np.log(gain).var() / _GAIN_SPREAD**2
        surprise = log_determinant / 2 - special.logsumexp(joint, axis=1).mean()
        # Free gains can make any tissue look like one region. They are believed as far as its pattern shows.
        pattern = _correlation(_logs(amounts, gain), special.softmax(joint, axis=1) @ self.centres)
        misfit = np.median(distances.min(axis=1)) / len(gain) + unusual * (1 - pattern) / (1 - _USUAL_PATTERN)
        return Adaptation(gain, shares, misfit, surprise + len(gain) * unusual / 2 / _INDEPENDENT_PLACES)

    def _gain(self, observed: np.ndarray, shares: np.ndarray, most: float) -> np.ndarray:
        """Each gene's mean over what this mix would give, within a factor `most` of the median gene's."""
        expected = shares @ self.amounts
        depth = np.exp(np.median(np.log((observed + _TRACE) / (expected + _TRACE))))
        return np.clip((observed + _TRACE * depth) / (expected + _TRACE), depth / most, depth * most)

    def _distances(
        self, amounts: np.ndarray, gain: np.ndarray, shares: np.ndarray
    ) -> tuple[np.ndarray, float]:
        """`(place, class)` squared Mahalanobis distances, and the log determinant of their covariance."""
        covariance = self.covariance
        if self.are_counts:
            # Fewer counts have more Poisson noise. This is what it adds to the variance of the logarithm.
            scale, level = 1 / np.minimum(gain, 1), np.expm1(self.centres)
            covariance = covariance + np.diag(shares @ (level * (scale - 1) / (level + scale) ** 2))
        factor = np.linalg.cholesky(covariance)
        places = linalg.solve_triangular(factor, _logs(amounts, gain).T, lower=True).T
        centres = linalg.solve_triangular(factor, self.centres.T, lower=True)
        distances = (places**2).sum(axis=1)[:, None] - 2 * places @ centres + (centres**2).sum(axis=0)
        return distances, 2 * float(np.log(factor.diagonal()).sum())

    def place_misfits(self, amounts: np.ndarray, adaptation: Adaptation) -> np.ndarray:
        """Each place's squared Mahalanobis distance from the nearest class, per gene."""
        return self.nearest_classes(amounts, adaptation)[0]

    def nearest_classes(self, amounts: np.ndarray, adaptation: Adaptation) -> tuple[np.ndarray, np.ndarray]:
        """The `place_misfits`, and the classes that they are measured from."""
        distances, _ = self._distances(amounts, adaptation.gain, adaptation.shares)
        return distances.min(axis=1) / amounts.shape[1], distances.argmin(axis=1)

    def unchanged(self) -> Adaptation:
        """The fit of the training tissue itself."""
        return Adaptation(np.ones(self.centres.shape[1]), self.shares, 0, 0)

    def whitened(self, amounts: np.ndarray, gain: np.ndarray) -> np.ndarray:
        """These places' logarithms, mapped so that the covariance within classes is the identity."""
        factor = np.linalg.cholesky(self.covariance)
        return linalg.solve_triangular(factor, _logs(amounts, gain).T, lower=True).T

    def memberships(self, amounts: np.ndarray, adaptation: Adaptation) -> np.ndarray:
        """`(place, class)`: the probabilities that the mixture gives."""
        distances, _ = self._distances(amounts, adaptation.gain, adaptation.shares)
        return special.softmax(log_shares(adaptation.shares) - distances / 2, axis=1)

    def misfit_limit(self, amounts: np.ndarray) -> float:
        """The misfit beyond which a sample is other tissue, from the training `(place, gene)` amounts.

        Other tissue is made by shuffling the genes' names: it has real levels, patterns and noise, but not
        these classes. Real tissue shares more with other real tissue than those decoys do, so the limit lies
        a third of the way to them from a sound donor, by ratio.
        """
        random, places = np.random.default_rng(0), amounts[:: max(1, len(amounts) // _DECOY_PLACES)]
        decoys = [self.adapt(places[:, random.permutation(places.shape[1])]).misfit for _ in range(_DECOYS)]
        return _DONOR_MISFIT * max(_LEAST_MARGIN, float(np.cbrt(np.median(decoys) / _DONOR_MISFIT)))


def _logs(amounts: np.ndarray, gain: np.ndarray) -> np.ndarray:
    return np.log1p(amounts / gain.astype(np.float32))


def _correlation(values: np.ndarray, fitted: np.ndarray) -> float:
    """The correlation of two `(place, gene)` matrices, less each gene's mean; 0 if one is constant."""
    values, fitted = values - values.mean(axis=0), fitted - fitted.mean(axis=0)
    return float((values * fitted).sum() / np.sqrt((values**2).sum() * (fitted**2).sum() + 1e-12))


def settled_shares(scores: np.ndarray, shares: np.ndarray) -> np.ndarray:
    """The shares of the classes at which these calibrated `(place, class)` scores give those same shares.

    This is the expectation-maximization of Saerens et al. (2002), started from `shares`.
    """
    for _ in range(2 * _STEPS):
        shares = special.softmax(scores + log_shares(shares), axis=1).mean(axis=0)
    return shares
