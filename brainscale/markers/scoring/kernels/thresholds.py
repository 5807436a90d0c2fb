"""What a gene must show to count as a marker: in how many places, and how far above chance and rivals."""

import numpy as np

from brainscale.stats.contrast import COUNT, DETECTED

HELD_OUT_Z = 3.0
"""The standard errors by which a held-out contrast must exceed that of shuffled labels."""
HOLDING_Z = 2.0
"""The standard errors that a gene needs within one animal or section, to be said to hold there."""
LEAST_KEPT = 0.4
"""The share of its fitted contrast that a marker must keep on held-out data. The best of many smooth
patterns beats shuffled labels with ease, but shrinks to nothing in the next animal."""
LEAST_CHANGE = 1.25
"""The fold change over the background that an enriched gene needs. Among many places, the slightest
difference beats chance."""
LEAST_CONTRAST = 0.1
"""The contrast that it needs. Below this, the region accounts for under 1% of the gene's variation, and
cannot be made out in a picture of it."""
LEAST_LEAD = 1.2
"""The fold over its runner-up region that a marker needs."""
LEAST_RAW_LEAD = 1.05
"""The fold over the background that it needs in raw counts. Among many places the standard error is so
small that a flat gene would pass on it alone."""
LEAST_REPEATED = 0.5
"""The share of an experiment's contrast that the gene's other experiments must reach."""
LEAST_SEPARATION = 0.5
"""The standard deviations between two regions that the second gene of a pair needs: Cohen's medium effect."""
FEWEST_POSITIVE = 10
"""A gene that is non-zero in fewer places would get a high score from a few stray counts."""
# However small a region is, one or two counts in it may be stray ones.
_FEWEST_FILLING = 3


def is_seen_enough(inside: np.ndarray) -> np.ndarray:
    """From a region's moments: whether a gene is detected in ten of its places, or in half of them."""
    return inside[DETECTED] >= np.clip(inside[COUNT] / 2, 1, FEWEST_POSITIVE)


def fills_region(detected: np.ndarray, places: np.ndarray | int) -> np.ndarray:
    """Whether a gene is detected in half of a region's places. It is then kept, however rare elsewhere."""
    return detected >= np.maximum(places / 2, _FEWEST_FILLING)
