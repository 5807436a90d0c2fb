"""Find the regions that a map brings with it, and whether it has any detail within them.

A map with one value in each of 60 regions has 60 observations, however many voxels it covers. A table by
region says so itself. A volume shows it by being constant in the atlas's regions, or in plateaus of its own.
"""

from typing import NamedTuple

import numpy as np
import scipy  # Loads scipy.spatial on first use.

from brainscale.association.null.geometry import Arrangement, from_zero
from brainscale.association.null.patches import MOST_PATCHES

BY_PLACE, BY_REGION, SHAPE = "by place", "by region", "shape"
# Values are one level if they lie within this many standard deviations of the map. It is well above
# rounding errors, so that a trace of noise changes nothing.
_TOLERANCE = 1e-3
# A map is constant in regions if under this share of its variance lies within them.
_LEFT_WITHIN = 1e-4
# The share of places that must lie inside plateaus. Over half of the voxels of a fine annotation do.
_LEAST_INSIDE = 0.25
# Regions are merged by value if that leaves at most this share of them. Chance ties merge far fewer.
_MOST_LEFT_BY_TIES = 0.5
# Tied values differ by under this share of the usual step between levels.
_TIED = 0.01


class Resolution(NamedTuple):
    """How finely a map varies."""

    kind: str
    """`BY_REGION` for one value in each parcel, `SHAPE` for the outline of one label, or else `BY_PLACE`."""
    parcels: np.ndarray | None = None
    """Each place's parcel. A map by place has them only if it steps at borders that the atlas lacks."""


def resolution_of(
    values: np.ndarray, places: Arrangement, rows: np.ndarray | None = None, is_label: bool = False
) -> Resolution:
    """The resolution of a `(place,)` map.

    `rows` has each place's row, for a table by region or an atlas by parcel. `is_label` says that the map
    marks where the places have some label.
    """
    if not np.ptp(values):
        return Resolution(BY_PLACE)
    values = (values - values.mean(dtype=float)) / values.std(dtype=float)
    if rows is None and _is_constant_in(places.section, values):
        rows = places.section
    if rows is None:
        rows = next((labels for labels in places.parcellations if _is_constant_in(labels, values)), None)
        if is_label or (rows is not None and _marks_one_region(rows, values)):
            return Resolution(SHAPE)
    if rows is None:
        plateaus = _plateaus(values, places)
        if plateaus is None or not _is_constant_in(plateaus, values):
            return Resolution(BY_PLACE, plateaus)
        return Resolution(BY_REGION, plateaus)
    rows = _merged_by_value(from_zero(rows), values)
    return Resolution(BY_REGION, rows) if rows.max() < MOST_PATCHES else Resolution(BY_PLACE)


def _means(labels: np.ndarray, values: np.ndarray) -> np.ndarray:
    return np.bincount(labels, values) / np.bincount(labels)


def _is_constant_in(labels: np.ndarray, values: np.ndarray) -> bool:
    return bool(np.mean((values - _means(labels, values)[labels]) ** 2) < _LEFT_WITHIN)


def _marks_one_region(regions: np.ndarray, values: np.ndarray) -> bool:
    regions_per_level = np.bincount(_levels(_means(regions, values)))
    return len(regions_per_level) == 2 and regions_per_level.min() == 1


def _levels(values: np.ndarray) -> np.ndarray:
    """Each value's level, in rising order.

    Values are first joined in tight groups, and then the groups by their means, which noise hardly moves.
    """
    order = np.argsort(values)
    groups = np.cumsum(np.diff(values[order], prepend=values.min()) > _TOLERANCE / 4)
    means = _means(groups, values[order])
    levels = np.empty(len(values), np.int32)
    levels[order] = np.cumsum(np.diff(means, prepend=means[0]) > _TOLERANCE)[groups]
    return levels


def _are_grades(levels: np.ndarray, values: np.ndarray) -> bool:
    """Whether the levels are evenly spaced, as in a mask, a score or a rounded map. Those are no regions."""
    steps = np.diff(_means(levels, values))
    return len(steps) == 0 or np.mean(steps < steps.min() + 2 * _TOLERANCE) > 0.5


def _merged_by_value(regions: np.ndarray, values: np.ndarray) -> np.ndarray:
    """The regions, or larger ones if the map only repeats those ones' values in their parts."""
    means = _means(regions, values)
    levels = _levels(means)
    # The commonest value is often a floor, such as zero, that unrelated regions share.
    others = len(levels) - np.bincount(levels).max()
    if levels.max() > _MOST_LEFT_BY_TIES * others or _are_grades(levels, means):
        return regions
    # Beside a few huge values the small ones run together, though they are no ties.
    heights = _means(levels, means)
    are_ties = np.mean(np.abs(means - heights[levels])) < _TIED * np.median(np.diff(heights))
    return from_zero(levels[regions]) if are_ties else regions


def _plateaus(values: np.ndarray, places: Arrangement) -> np.ndarray | None:
    """Each place's plateau, if much of the map lies inside areas of one value. Borders join the nearest."""
    is_inside = np.ptp(values[places.neighbours], axis=1) < _TOLERANCE
    if not is_inside.any():
        return None
    levels = _levels(values[is_inside])
    commonest = np.bincount(levels).max()
    is_patchy = len(levels) - commonest >= _LEAST_INSIDE * (len(values) - commonest)
    if not is_patchy or levels.max() >= MOST_PATCHES or _are_grades(levels, values[is_inside]):
        return None
    heights = _means(levels, values[is_inside])
    plateau = np.searchsorted((heights[1:] + heights[:-1]) / 2, values)
    is_between = np.abs(values - heights[plateau]) > 2 * _TOLERANCE
    nearest = scipy.spatial.KDTree(places.apart[is_inside]).query(places.apart[is_between])[1]
    plateau[is_between] = levels[nearest]
    return from_zero(plateau)
