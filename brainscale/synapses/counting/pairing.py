"""Pair the detector's candidates, and estimate how many of the pairs are true synapses.

Of N postsynaptic puncta, P have presynaptic signal within reach. In dense tissue many have it by chance. That
chance, s, is the share of decoy points around the puncta that have such signal too, as in the target-decoy
method of proteomics. Only a punctum without a true partner can gain a false one, so the T true synapses add
T (1 − s') pairs to the sN of chance, where s' is the chance around them. Hence T = (P − sN) / (1 − s').

Synapses lie where presynaptic signal is commoner than around lone puncta, so s' is taken around the pairs.

In crowded tissue, the optics also merge puncta, and only the higher is seen. The decoys measure that too, as
astronomers measure the completeness of a catalogue with artificial stars. Each is a place where the punctum
might have been. If a higher punctum lies there, it would have been hidden. So the chance is taken over the
decoys where it has room, and all the sums weigh it by one over their share (Horvitz and Thompson, 1952).

Where there are no true synapses, T scatters around zero. It is left negative there, since cutting it off
would bias every mean.
"""

from typing import NamedTuple

import numpy as np

from brainscale.synapses.counting.synapse_types import SynapseType
from brainscale.synapses.detection.candidates import ImageCandidates, PartnerSignals
from brainscale.synapses.detection.detector import OFFSET_BINS, SIGNAL_STEPS, ChannelRoles
from brainscale.synapses.detection.kernels.puncta import NO_DECOY

MOST_CHANCE = 0.8
"""Above this chance, an error of a few hundredths in it would swamp the true synapses, so none is given."""

MOST_WEIGHT = 2
"""If the puncta that are seen stand for more than this many each, most are merged, and no count is given."""

APART_NM = 300
"""In three dimensions, the centres of two synapses are at least this far apart. Among 148 that were traced in
electron micrographs (Collman et al., 2015), one pair lies within 340 nm, where chance would put ten."""

# The chance around the pairs is eked out with this many that have the mean chance of all the puncta.
_PRIOR_PAIRS = 4
# The mean weight is eked out with this many puncta, so that one heavy one cannot blank a small region.
_PRIOR_PUNCTA = 10
# A punctum's own few decoys are eked out with this many that have its image's mean chance.
_PRIOR_DECOYS = 8
# No distance makes a pair less than this many times as likely to be true.
_LEAST_LIKELIHOOD = 0.02


class Pairing(NamedTuple):
    """The candidates of one type in one image, as their `rows` among the image's candidates."""

    rows: np.ndarray
    is_paired: np.ndarray
    chance: np.ndarray
    """The share of each one's decoys with room that have a partner."""
    decoys: np.ndarray
    """How many decoys that is a share of."""
    weight: np.ndarray
    """How many puncta each stands for: itself, and those of its height that higher ones hide."""
    offset: np.ndarray
    """The bin of the distance to its strongest partner."""

    def terms(self) -> np.ndarray:
        """Return (4, candidate): what each adds to the four sums that `true_synapses` takes."""
        paired = self.weight * self.is_paired
        return np.array([self.weight, paired, self.weight * self.chance, paired * self.chance])


def pair(found: PartnerSignals, kind: SynapseType, roles: ChannelRoles, levels: np.ndarray) -> Pairing:
    """Pair an image's candidates of one type. `levels` multiplies each channel's threshold."""
    is_of_type = found.group == roles.groups.index(kind.searched)
    rows = np.flatnonzero(is_of_type & (found.strength > levels[found.found_in]))
    steps = np.minimum(np.rint(SIGNAL_STEPS * levels), NO_DECOY - 1).astype(np.uint8)
    strongest, offset = np.zeros((2, len(rows)), np.uint8)
    is_paired, decoy_is_paired = (
        np.zeros(len(rows), bool),
        np.zeros((len(rows), found.decoy_signals.shape[2]), bool),
    )
    for channel in kind.partners:
        column, least = roles.partners.index(channel), steps[channel]
        signals = found.signals[rows, column]
        is_paired |= signals > least
        decoy_is_paired |= found.decoy_signals[:, column].take(rows, axis=0) > least
        offset = np.where(signals > strongest, found.offsets[rows, column], offset)
        strongest = np.maximum(strongest, signals)
    has_room = found.has_room.take(rows, axis=0)
    decoys, paired = (np.einsum("nd->n", each.view(np.uint8)) for each in (has_room, decoy_is_paired))
    # A punctum without decoys has the chance of the others. An image can be too small to have room for any.
    usual = paired.sum() / max(decoys.sum(), 1)
    chance = np.where(decoys, paired / np.maximum(decoys, 1), usual)
    # Its own place is one more with room. That makes the weight unbiased, although the decoys are few.
    weight = (found.decoys[rows] + 1.0) / (decoys + 1.0)
    return Pairing(rows, is_paired, chance, decoys, weight, offset)


def true_synapses(
    puncta: np.ndarray, pairs: np.ndarray, chance: np.ndarray, chance_of_pairs: np.ndarray
) -> np.ndarray:
    """Return T from N, P, and the sums of the chance over all puncta and over the pairs.

    It is NaN where the tissue is too crowded to tell, and 0 without puncta.
    """
    around_pairs = (chance_of_pairs + _PRIOR_PAIRS * chance / np.maximum(puncta, 1)) / (pairs + _PRIOR_PAIRS)
    return np.minimum(
        (pairs - chance) / np.where(around_pairs <= MOST_CHANCE, 1 - around_pairs, np.nan), pairs
    )


def are_mostly_merged(weights: np.ndarray, seen: np.ndarray) -> np.ndarray:
    """From the sum of the weights of so many `seen` puncta, return whether they pass `MOST_WEIGHT`."""
    return weights > MOST_WEIGHT * (seen + _PRIOR_PUNCTA)


def true_share(sums: np.ndarray) -> np.ndarray:
    """Return the share of the pairs that is true, from the four sums. It can be negative."""
    return true_synapses(*sums) / np.maximum(sums[1], 1)


def overlapping(true: np.ndarray, seen: np.ndarray, per_um3: np.ndarray) -> np.ndarray:
    """Return how many of a stack's `true` synapses the weights added in error, beyond those that were `seen`.

    The weights take a punctum to lie anywhere, but no synapse lies within `APART_NM` of another. Half of the
    others that chance would put there are higher.
    """
    higher = per_um3.clip(0) * 4 / 3 * np.pi * (APART_NM / 1000) ** 3 / 2
    return np.minimum(true * higher / (1 + higher), true - seen).clip(0)


def offset_likelihoods(observed: np.ndarray, decoy_offsets: np.ndarray, true: float) -> np.ndarray:
    """Return, for each bin of distance, how much commoner it is among true pairs than among false ones.

    `observed` is the histogram of all the study's pairs, of which so many are `true`. False pairs lie as the
    decoys' partners do, whose histogram is `decoy_offsets`.
    """
    if not true > 0:
        return np.ones(OFFSET_BINS)
    among_false = (decoy_offsets + 1) / (decoy_offsets + 1).sum()
    among_true = (observed - (observed.sum() - true) * among_false) / true
    return np.maximum(among_true / among_false, _LEAST_LIKELIHOOD)


def pair_probabilities(pairing: Pairing, found: ImageCandidates, likelihoods: np.ndarray) -> np.ndarray:
    """Return the probability that each candidate is a true synapse, which is 0 if it is unpaired.

    A pair's odds rise with the likelihood of its distance, and fall with the chance around it. Under each of
    the mask's labels, they are scaled so that the probabilities add up to the number of true pairs.
    """
    probabilities, labels = np.zeros(len(pairing.rows)), found.label[pairing.rows]
    terms, decoys = pairing.terms(), pairing.decoys
    for label in found.labels:
        is_here = labels == label
        is_pair, sums = is_here & pairing.is_paired, terms @ is_here
        share = float(true_share(sums))
        if np.isnan(share):
            probabilities[is_pair] = np.nan
        elif share >= 1 - 1e-6:
            probabilities[is_pair] = 1
        elif share > 0:
            usual = sums[2] / sums[0]
            local = (pairing.chance[is_pair] * decoys[is_pair] + _PRIOR_DECOYS * usual) / (
                decoys[is_pair] + _PRIOR_DECOYS
            )
            probabilities[is_pair] = _summing_to(
                share * len(local), likelihoods[pairing.offset[is_pair]] / local
            )
    return probabilities


def _summing_to(total: float, odds: np.ndarray) -> np.ndarray:
    """Scale all the odds alike so that their probabilities sum to `total`, by Newton's method.

    The sum is concave in the scale, so steps from zero rise to the answer and never pass it.
    """
    scale = 0.0
    while True:
        against = 1 / (1 + scale * odds)
        lacking = total - (len(odds) - against.sum())
        if lacking < 1e-6 * total + 1e-9:
            return 1 - against
        scale += lacking / (odds @ np.square(against))
