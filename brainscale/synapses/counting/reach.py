"""Choose how near a punctum its partner must be: one reach for the whole study, blind to its conditions.

A long reach misses no true partner. But in crowded tissue most places then have a partner by chance, and the
true synapses are a small difference between two large numbers. Any flaw in the decoys is magnified by
1 / (1 − s), as where synapses keep their distance from each other. So the reach is shortened there.
"""

from collections.abc import Sequence
from functools import partial

import numpy as np

from brainscale.store import Checkpoints
from brainscale.synapses.counting.pairing import pair, true_synapses
from brainscale.synapses.counting.synapse_types import SynapseType
from brainscale.synapses.detection import detector
from brainscale.synapses.detection.candidates import PartnerSignals
from brainscale.synapses.detection.channel_levels import ImageTile, few_tiles, measure_tiles
from brainscale.synapses.detection.detector import BlockVoxels, ChannelRoles
from brainscale.synapses.options.detection import REACH_NM, SHORTER_REACHES_NM, CountOptions

REACHES_NM = (REACH_NM, *SHORTER_REACHES_NM)
# Up to this chance, the decoys' errors are at most doubled.
_FAIR_CHANCE = 0.5
# Up to this one, a reach is kept if so few puncta are lone that those errors hardly matter.
_HIGH_CHANCE = 0.7
# One tile alone can shorten the reach only if it has this many puncta.
_LEAST_PUNCTA = 50


def choose_reach(
    tiles: Sequence[ImageTile],
    types: Sequence[SynapseType],
    roles: ChannelRoles,
    thresholds: np.ndarray,
    options: CountOptions,
    checkpoints: Checkpoints,
    name: str,
) -> float:
    """Return the longest of `REACHES_NM` that suits every type, from some of the sampled `tiles`.

    `name` is that of the checkpoints.
    """
    if not tiles:
        return float(REACH_NM)
    measure = partial(_sums, types, roles, thresholds)
    parts = measure_tiles(few_tiles(tiles), measure, options, checkpoints, name, "Setting the reach")
    sums = np.array([part["sums"] for part in parts])
    return float(REACHES_NM[max(*map(_first_fair, sums.sum(axis=0)), _first_countable(sums))])


def _sums(
    types: Sequence[SynapseType], roles: ChannelRoles, thresholds: np.ndarray, block: BlockVoxels
) -> dict[str, np.ndarray]:
    """Return `sums` as (type, reach, 4): those that `true_synapses` takes."""
    found = [
        PartnerSignals(**each) for each in detector.measure_reaches(block, roles, thresholds, REACHES_NM)
    ]
    shared = np.ones(len(thresholds))
    sums = [[pair(each, kind, roles, shared).terms().sum(axis=1) for each in found] for kind in types]
    return {"sums": np.array(sums)}


def _first_countable(sums: np.ndarray) -> int:
    """From (tile, type, reach, 4) sums, return the first reach that leaves no tile blank without need.

    The mean of all the tiles would hide a crowd that is in one condition only.
    """
    is_countable = np.isfinite(true_synapses(*np.moveaxis(sums, -1, 0)))
    return int((is_countable.argmax(axis=-1) * (sums[..., 0, 0] >= _LEAST_PUNCTA)).max())


def _first_fair(sums: np.ndarray) -> int:
    """From one type's (reach, 4) sums, return the first reach that there is no reason to shorten.

    One reason is that the tissue is crowded, and an error in the chance would be a greater share of the count
    than it is of the chance. The other is that the next reach finds more true synapses, by two standard
    errors, which it could not if the decoys were right at both (Hausman's test).
    """
    true, chance = true_synapses(*sums.T), sums[:, 2] / np.maximum(sums[:, 0], 1)
    lone, odds = sums[:, 0] - true, chance / np.maximum(1 - chance, 1e-9)
    is_fair = chance <= np.where(lone * odds <= true, _HIGH_CHANCE, _FAIR_CHANCE)
    variance = np.maximum(lone[:-1] * -np.diff(odds), 1)
    is_kept = is_fair[:-1] & (np.diff(true) <= 2 * np.sqrt(variance))
    return int(np.argmax([*is_kept, True]))
