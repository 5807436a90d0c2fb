"""Find a region that the training tissue lacked: the mixture of `adaptation` with one more class.

The distances of single places cannot show such a region. The genes' gains bend towards it, and a sound donor
has stray places that are just as far out. So the mixture gets an *unknown class* with a free centre, and the
gains are fitted without its places. That class is believed only if its median place lies well beyond the
training places of the nearest known class (open-set rejection).
"""

from typing import NamedTuple, Self

import numpy as np

from brainscale.markers.panel.kernels.adaptation import Adaptation, ClassMixture

QUANTILES = (0.5, 0.99)
"""Of the misfits of a class's training places: the usual one, and the class's *reach*."""
# The unknown class must lie this many reaches away. Sound sections have up to 1.7, and white matter over 2.
_LEAST_REACHES = 2.0
# The first gains are fitted on this share of the places, those that fit best, in so many steps.
_TRIMMED_TO, _TRIMMING_STEPS = 0.75, 5
# The unknown class starts from this share of the places, those that fit worst, and moves for so many steps.
_START, _STEPS = 0.03, 6
# Its least and greatest share. One that has hardly outgrown its start is only the tail of a known class, and
# the other places must be enough to fix the gains.
_LEAST_UNKNOWN, _MOST_UNKNOWN = 0.05, 0.6


def class_misfits(mixture: ClassMixture, amounts: np.ndarray) -> np.ndarray:
    """`(class, quantile)`: the `QUANTILES` of the misfits of the training places nearest to each class."""
    misfit, nearest = mixture.nearest_classes(amounts, mixture.unchanged())
    # A class that is nearest to no place is judged like the whole tissue.
    by_class = [misfit[nearest == each] if each in nearest else misfit for each in range(len(mixture.shares))]
    return np.array([np.quantile(values, QUANTILES) for values in by_class])


class UnknownClass(NamedTuple):
    """A class of a new sample that is none of the mixture's."""

    mixture: ClassMixture
    fit: Adaptation
    """The fit of the sample's other places."""
    centre: np.ndarray
    """Its mean of `ClassMixture.whitened`."""

    @classmethod
    def find(
        cls, mixture: ClassMixture, amounts: np.ndarray, fit: Adaptation, trained: np.ndarray
    ) -> Self | None:
        """That of a sample's `(place, gene)` amounts, if it has one. `trained` is from `class_misfits`."""
        usual, reach = np.maximum(trained, 1e-6).T
        for _ in range(_TRIMMING_STEPS):
            misfit, nearest = mixture.nearest_classes(amounts, fit)
            reaches = misfit / reach[nearest]
            fit = mixture.adapt(amounts[reaches <= np.quantile(reaches, _TRIMMED_TO)])
        misfit, nearest = mixture.nearest_classes(amounts, fit)
        reaches = misfit / reach[nearest]
        is_unknown = reaches > np.quantile(reaches, 1 - _START)
        # Stray places on all sides of the tissue would have their centre inside it.
        is_unknown &= nearest == np.bincount(nearest[is_unknown], minlength=1).argmax()
        if not is_unknown.any():
            return None
        for _ in range(_STEPS):
            fit = mixture.adapt(amounts[~is_unknown])
            found = cls(mixture, fit, mixture.whitened(amounts[is_unknown], fit.gain).mean(axis=0))
            is_unknown = found.holds(amounts)
            if not 0 < is_unknown.mean() <= _MOST_UNKNOWN:
                return None
        if is_unknown.mean() < _LEAST_UNKNOWN:
            return None
        misfit, nearest = mixture.nearest_classes(amounts, fit)
        # All the places of another donor lie further out, and the reaches grow in proportion.
        widening = max(1, np.median((misfit / usual[nearest])[~is_unknown]))
        return found if np.median((misfit / reach[nearest])[is_unknown]) > _LEAST_REACHES * widening else None

    def holds(self, amounts: np.ndarray) -> np.ndarray:
        """For each of these places, whether it is nearer to this class than to any known one."""
        centres = np.vstack([self.mixture.whitened(np.expm1(self.mixture.centres), np.ones(1)), self.centre])
        scores = self.mixture.whitened(amounts, self.fit.gain) @ centres.T - (centres**2).sum(axis=1) / 2
        return scores.argmax(axis=1) == len(centres) - 1
