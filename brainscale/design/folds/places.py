"""Cross-validation folds of an atlas's places.

Nearby places are correlated, and so are the sections of one animal. Holding out random places would flatter
any model, so whole animals, sections or spatial blocks are held out (blocked cross-validation).

To test markers of regions, `possible_partitions` lists the ways to divide the tissue, and `best_partition` or
`partition_by_region` picks among them. To test a model of a map, which has no regions, use `map_folds`.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd
import xarray as xr

from brainscale.atlas import Tissue, column_names, place_column, specimens
from brainscale.atlas.columns import find_column
from brainscale.atlas.hemispheres import LEFT, RIGHT, side_column, sides_of_rows
from brainscale.atlas.places import places_by_label
from brainscale.errors import BrainscaleError

FOLDS = 5
"""Each training set keeps four fifths of the units, and a model is fitted only five more times."""
# The names of the units, as results store them.
ANIMALS, SECTIONS, PAIRS, BLOCKS, ROWS = "animals", "sections", "pairs of sections", "spatial blocks", "rows"
SIDES = "sides"
NEITHER_SIDE = 2
"""In a partition by side, the unit after the left and the right."""
# Sums are kept for each unit. A column with more values is likely an id of the places.
_MOST_UNITS = 1000
# If one fold has more of a region than this, too little is left to train on when it is held out.
_MOST_IN_ONE_FOLD = 0.9


@dataclass(frozen=True, eq=False)
class Partition:
    """A division of the tissue's places into units, such as animals. Unit u lies in fold u mod `FOLDS`."""

    name: str
    """What the units are, in the plural."""
    unit: np.ndarray
    """The unit of each place of the tissue, from 0."""

    @classmethod
    def none(cls, tissue: Tissue) -> "Partition":
        """One unit that has all the places, for when nothing is held out."""
        return cls("", np.zeros(len(tissue), np.int8))

    @cached_property
    def units(self) -> int:
        """The number of units."""
        return int(self.unit.max()) + 1

    @property
    def is_by_side(self) -> bool:
        """Whether it is that of `partition_by_side`, in which a region has one row in each of two units."""
        return self.name == SIDES and self.units > 1

    @cached_property
    def fold(self) -> np.ndarray:
        """The fold of each place."""
        return (np.arange(self.units) % FOLDS).astype(np.int8).take(self.unit)

    @cached_property
    def _whole_sizes(self) -> np.ndarray:
        return np.bincount(self.unit, minlength=self.units)

    def sizes(self, places: np.ndarray) -> np.ndarray:
        """How many of these distinct places lie in each unit."""
        if len(places) == len(self.unit):
            return self._whole_sizes
        return np.bincount(self.unit.take(places), minlength=self.units)

    def comparable(self, regions: Sequence[np.ndarray], background: np.ndarray) -> np.ndarray:
        """`(region, unit)`: the number of the region's places, in units that also hold other tissue.

        Regions are indices of places, and so is `background`, the tissue that they are compared with.
        """
        inside = np.array([self.sizes(places) for places in regions]).reshape(len(regions), self.units)
        return inside * (inside < self.sizes(background))

    def largest_share(self, regions: Sequence[np.ndarray], background: np.ndarray) -> np.ndarray:
        """For each region, the largest share of its `comparable` places that lies in one fold.

        At 1, nothing can be held out.
        """
        by_fold = by_folds(self.comparable(regions, background)[..., None], FOLDS)[..., 0]
        return np.where(by_fold.any(axis=1), by_fold.max(axis=1) / np.maximum(by_fold.sum(axis=1), 1), 1)


def by_folds(by_unit: np.ndarray, folds: int) -> np.ndarray:
    """Add up the units of each fold: from `(..., unit, gene)` to `(..., fold, gene)`."""
    return (np.arange(by_unit.shape[-2]) % FOLDS == np.arange(folds)[:, None]).astype(float) @ by_unit


def best_partition(
    partitions: Iterator[Partition], regions: Sequence[np.ndarray], background: np.ndarray
) -> Partition:
    """The first partition in which at least half of the regions span several folds, or else the first."""
    tried = []
    for partition in partitions:
        if np.mean(partition.largest_share(regions, background) <= _MOST_IN_ONE_FOLD) >= 0.5:
            return partition
        tried.append(partition)
    return tried[0]


def partition_by_region(
    partitions: Iterator[Partition], groups: Sequence[tuple[Sequence[np.ndarray], np.ndarray]]
) -> list[Partition]:
    """For each region: the first partition that spreads it over several folds, or else the nearest to that.

    `groups` has pairs of some regions and the background that they are compared with. The result is in their
    order.
    """
    tried, shares = [], []
    for partition in partitions:
        tried.append(partition)
        shares.append(np.concatenate([partition.largest_share(*group) for group in groups]))
        if (np.min(shares, axis=0) <= _MOST_IN_ONE_FOLD).all():
            break
    return [tried[index] for index in np.maximum(shares, _MOST_IN_ONE_FOLD).argmin(axis=0)]


def possible_partitions(
    atlas: xr.Dataset, tissue: Tissue, hold_out: str | None, *, cut_small_regions: bool = True
) -> Iterator[Partition]:
    """The partition that `hold_out` asks for, or else all that the atlas allows, the strictest first.

    `hold_out` is a column of the places, "sections" or "blocks". Without it, a volume is divided into pairs
    of neighbouring sections, or into blocks if it has too few. Other atlases are divided by animal, then by
    section, then into blocks or, without positions, rows. With `cut_small_regions`, a region of spots that
    lies mostly in one fold of blocks is cut up, so that it can be tested too. A table with a row for each
    side of each region is divided by side.
    """
    if by_side := partition_by_side(atlas, tissue, hold_out):
        yield by_side
        return
    where = tissue.mask
    sizes = np.count_nonzero(where, axis=0)
    section = np.repeat(np.arange(np.count_nonzero(sizes), dtype=np.int32), sizes[sizes > 0])
    animal = specimens(atlas, where)
    if hold_out and (hold_out in column_names(atlas) or hold_out not in ("section", "sections", "blocks")):
        yield _by_column(atlas, find_column(atlas, hold_out), where, section)
        return
    if hold_out in ("section", "sections"):
        yield _checked(Partition(SECTIONS, section), hold_out)
        return
    if not hold_out and tissue.layout == "grid":
        if len(np.unique(pair := _section_pairs(tissue))) == FOLDS:
            yield Partition(PAIRS, pair.astype(np.int8))
            return
    elif not hold_out:
        # A place of no known animal may be from any of them.
        if animal is not None and 0 <= animal.codes.min() < animal.codes.max():
            yield Partition(ANIMALS, animal.codes.astype(np.int32))
        if section.any():
            yield Partition(SECTIONS, section)
    label = tissue.pick(atlas["region_id"].values)
    if tissue.layout == "table":
        row = np.empty(len(tissue), dtype=np.int8)
        row[np.argsort(label, kind="stable")] = np.arange(len(tissue)) % FOLDS
        yield Partition(ROWS, row)
        return
    block = _blocks(tissue)
    if tissue.layout == "spots":
        if cut_small_regions:
            _cut_small_regions(block, label, tissue.position[:, 1:])
        if section.any():
            # Compared within sections, so that a difference between two of them is no marker.
            yield Partition(BLOCKS, section * FOLDS + block)
    yield Partition(BLOCKS, block)


def partition_by_side(atlas: xr.Dataset, tissue: Tissue, hold_out: str | None) -> Partition | None:
    """For a table in which most regions have one left and one right row, and none has more; else None.

    Unit 0 is the left and unit 1 the right. Rows of neither side are a third unit, so that they are rivals
    whichever side chooses the genes. It is None too if `hold_out` asks for anything but the sides.
    """
    if tissue.layout != "table" or (hold_out and not side_column([hold_out.removesuffix("s")])):
        return None
    label, regions = pd.factorize(tissue.pick(atlas["region_id"].values))
    if np.bincount(label).max() != 2:
        return None
    side = tissue.pick(sides_of_rows(atlas))
    unit = np.select([side == LEFT, side == RIGHT], [0, 1], NEITHER_SIDE).astype(np.int8)
    rows = np.bincount(3 * label + unit, minlength=3 * len(regions)).reshape(-1, 3)
    is_paired = rows[:, :2].all(axis=1)
    return Partition(SIDES, unit) if rows.max() == 1 and is_paired.mean() >= 0.5 else None


def map_folds(tissue: Tissue, divisions: list[np.ndarray]) -> tuple[np.ndarray, str]:
    """Each place's fold for a model of a map, and what is held out, in words.

    `divisions` has each place's animal, if that is known, and then its section, both numbered from 0. The
    first that divides the tissue is used. It is empty for a volume, whose sections are held out in pairs.
    Failing those, the tissue is cut into strips across its longer side.
    """
    for labels, noun in zip(divisions, (ANIMALS, SECTIONS)[-len(divisions) :], strict=False):
        if labels.max():
            return labels % FOLDS, noun
    pairs = _section_pairs(tissue)
    if not divisions and len(np.unique(pairs)) > 2:
        return pairs, SECTIONS
    # A parcel is held out together with its twin on the other side, which would otherwise give it away.
    plane = tissue.position[:, :2] if tissue.layout == "table" else tissue.position[:, 1:]
    return _strips(_along_longer_side(plane)), "strips of tissue"


def _section_pairs(tissue: Tissue) -> np.ndarray:
    """Each voxel's fold, when a volume's sections are dealt to the folds two at a time."""
    return tissue.slice_number // 2 % FOLDS


def _along_longer_side(position: np.ndarray) -> np.ndarray:
    """Of `(place, axis)` positions, the coordinate that has the widest range."""
    points = np.nan_to_num(position)
    return points[:, np.ptp(points, axis=0).argmax()]


def _strips(coordinate: np.ndarray) -> np.ndarray:
    """Each place's strip, among `FOLDS` strips that hold equally many places."""
    borders = np.quantile(coordinate, np.arange(1, FOLDS) / FOLDS)
    return np.count_nonzero(coordinate > borders[:, None], axis=0)


def _numbered(codes: pd.Series) -> np.ndarray:
    """The values as codes from 0, in sorted order."""
    return pd.factorize(codes, sort=True)[0].astype(np.int32)


def _by_column(atlas: xr.Dataset, column: str, where: np.ndarray, section: np.ndarray) -> Partition:
    """A unit for each value of a column of the places."""
    values = place_column(atlas, column, where)
    if missing := int(values.isna().sum()):
        raise BrainscaleError(
            f"--hold-out needs a value of '{column}' at every labelled place, and {missing:,} have none."
        )
    unit = _numbered(values)
    if column == atlas.attrs.get("specimen_column"):
        name = ANIMALS
    elif np.array_equal(pd.factorize(unit)[0], section):
        name = SECTIONS
    else:
        name = f"groups by {column}"
    return _checked(Partition(name, unit), column)


def _checked(partition: Partition, column: str) -> Partition:
    if not 2 <= partition.units <= _MOST_UNITS:
        raise BrainscaleError(
            f"--hold-out needs from 2 to {_MOST_UNITS:,} groups, such as animals or batches, and the "
            f"labelled places have {partition.units:,} by '{column}'."
        )
    return partition


def _blocks(tissue: Tissue) -> np.ndarray:
    """Each place's fold, among 5 × 5 blocks in a Latin square, so that blocks of one fold never touch."""
    # Sections that are not aligned are each cut on their own.
    is_aligned = np.isfinite(tissue.position[:, 0]).all()
    section = np.zeros(len(tissue), int) if is_aligned else tissue.slice
    strip = _strips_by_group(tissue.position[:, 2], section)
    block = _strips_by_group(tissue.position[:, 1], section * FOLDS + strip)
    return ((strip + 2 * block) % FOLDS).astype(np.int8)


def _strips_by_group(coordinate: np.ndarray, group: np.ndarray) -> np.ndarray:
    """Each place's strip along a coordinate, cut within each group. A place without a position gets 0."""
    part = np.zeros(len(coordinate), dtype=int)
    for members in places_by_label(group).values():
        values = coordinate.take(members)
        if (is_placed := np.isfinite(values)).any():
            part[members[is_placed]] = _strips(values[is_placed])
    return part


def _cut_small_regions(block: np.ndarray, label: np.ndarray, position: np.ndarray) -> None:
    """Change `block`, so that a region that lay mostly in one fold is cut into five strips of its own."""
    for members in places_by_label(label).values():
        if 2 * np.bincount(block[members]).max() > len(members):
            order = np.argsort(_along_longer_side(position[members]), kind="stable")
            block[members[order]] = np.arange(len(members)) * FOLDS // len(members)
