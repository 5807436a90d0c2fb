"""Pool the places into a few hundred patches, over which a map's covariance can be fitted.

Patches are numbered from coarse to fine (a max-min ordering). The Cholesky factor of a
covariance then tells what each patch adds to the wider-spread ones before it, which is a local matter.
"""

import heapq

import numpy as np
import scipy  # Loads scipy.spatial on first use.
from scipy import sparse

from brainscale.association.kernels.correlation import rows_by_label, summing
from brainscale.association.null.geometry import Arrangement, from_zero

# A fit takes time as the cube of this. More patches are made only where there are many regions.
PATCHES = 500
MOST_PATCHES = 1000
_PATCHES_PER_REGION = 1.25
# There are 2⁷ blocks: enough for a very small p, and each is still wider than most detail.
_HALVINGS = 7
# A patch's slope is fitted to so many of the nearest patches: about those that touch it.
_SLOPE_PATCHES = 10


def make_patches(places: Arrangement) -> np.ndarray:
    """Each place's patch. Patches start as the regions of each section, and the widest is halved in turn."""
    labels = places.section
    for regions in places.parcellations:
        finer = from_zero(labels.astype(np.int64) * (regions.max() + 1) + regions)
        # The covariance is pooled exactly, so a patch that crosses borders costs power but not validity.
        if finer.max() < MOST_PATCHES:
            labels = finer
    wanted = np.clip(_PATCHES_PER_REGION * (labels.max() + 1), PATCHES, MOST_PATCHES)
    members = rows_by_label(labels)
    widest = [(-_scatter(places.points[rows]).sum(), patch) for patch, rows in enumerate(members)]
    heapq.heapify(widest)
    while len(members) < wanted and widest[0][0] < 0:
        patch = heapq.heappop(widest)[1]
        rows = members[patch]
        along = places.points[rows, _scatter(places.points[rows]).argmax()]
        is_low = along < (along.mean() + np.median(along)) / 2
        members[patch] = rows[is_low]
        members.append(rows[~is_low])
        for half in (patch, len(members) - 1):
            heapq.heappush(widest, (-_scatter(places.points[members[half]]).sum(), half))
    patches = np.empty(len(labels), np.int32)
    for patch, rows in enumerate(members):
        patches[rows] = patch
    return _coarse_to_fine(patches, places)


def averaging(labels: np.ndarray) -> sparse.csr_array:
    """`(label, place)`: times values by place, this gives each label's mean."""
    return summing(labels, (1 / np.bincount(labels)[labels]).astype(np.float32))


def spatial_blocks(points: np.ndarray) -> np.ndarray:
    """Each point's block. A block takes in its mirror image, and the same spot of every section."""
    centres = np.column_stack([points[:, :2], np.abs(points[:, 2])])
    blocks = [np.arange(len(centres))]
    for _ in range(_HALVINGS):
        ordered = [rows[np.argsort(centres[rows, centres[rows].var(axis=0).argmax()])] for rows in blocks]
        blocks = [half for rows in ordered for half in np.array_split(rows, 2) if len(half)]
    labels = np.empty(len(centres), np.int32)
    for block, rows in enumerate(blocks):
        labels[rows] = block
    return labels


def slopes_within(patches: np.ndarray, places: Arrangement, chosen: np.ndarray) -> sparse.csr_array:
    """`(chosen place, patch)`: times the patches' means, this gives what a local plane adds at each place."""
    centres = averaging(patches) @ places.apart
    near = scipy.spatial.KDTree(centres).query(centres, range(1, min(_SLOPE_PATCHES, len(centres)) + 1))[1]
    offsets = centres[near] - centres[near].mean(axis=1, keepdims=True)
    gradients, patch = np.linalg.pinv(offsets, rcond=0.05), patches[chosen]
    weights = np.einsum("pa,pan->pn", places.apart[chosen] - centres[patch], gradients[patch])
    starts = near.shape[1] * np.arange(len(chosen) + 1)
    return sparse.csr_array((weights.ravel(), near[patch].ravel(), starts), (len(chosen), len(centres)))


def _scatter(points: np.ndarray) -> np.ndarray:
    """The sum of squares along each axis: exactly 0 for points that coincide."""
    return len(points) * (points - points[0]).var(axis=0)


def _coarse_to_fine(patches: np.ndarray, places: Arrangement) -> np.ndarray:
    """Renumber the patches. The next is the furthest from those before it, with large ones preferred."""
    centres, sizes = averaging(patches) @ places.apart, np.bincount(patches)
    preference = sizes ** (2 / max(len(places.axes), 1))
    number, distance = np.full(len(sizes), -1, np.int32), np.full(len(sizes), np.inf)
    patch = sizes.argmax()
    for step in range(len(sizes)):
        number[patch] = step
        distance = np.minimum(distance, np.sum((centres - centres[patch]) ** 2, axis=1))
        patch = np.where(number < 0, distance * preference, -1).argmax()
    return number[patches]
