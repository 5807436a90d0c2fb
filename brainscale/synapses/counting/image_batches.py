"""What the workers do with the candidates of each batch of images, so that the client never holds those.

`pair_batch` follows the search, and tells the client a little about each image. From all of that the client
makes a `BatchPlan`, with what depends on the whole study. `count_batch` then gives the batch's counts and its
list of synapses.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import chain
from typing import NamedTuple

import numpy as np

from brainscale.synapses.counting import exposure
from brainscale.synapses.counting.measures import tally
from brainscale.synapses.counting.pairing import Pairing, overlapping, pair, pair_probabilities, true_share
from brainscale.synapses.counting.rivals import image_optics
from brainscale.synapses.counting.synapse_types import SynapseType
from brainscale.synapses.detection.candidates import ImageCandidates, blank_notes
from brainscale.synapses.detection.channel_levels import ChannelLevels
from brainscale.synapses.detection.densities import per_tissue
from brainscale.synapses.detection.detector import OFFSET_BINS, ChannelRoles

Columns = dict[str, np.ndarray]
"""Arrays by name, which have the same first axis."""


def joined_columns(parts: Sequence[Mapping[str, np.ndarray]]) -> Columns:
    """Join arrays of the same names along their first axis."""
    return {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}


@dataclass(frozen=True)
class PairedImages:
    """Some images' candidates, and their `pairings` by image and type."""

    found: Sequence[ImageCandidates]
    types: Sequence[SynapseType]
    roles: ChannelRoles
    pairings: Sequence[Sequence[Pairing]]

    @classmethod
    def of(
        cls,
        found: Sequence[ImageCandidates],
        types: Sequence[SynapseType],
        roles: ChannelRoles,
        levels: np.ndarray,
    ) -> "PairedImages":
        """Pair at (image, channel) `levels` times the shared thresholds."""
        pairings = [
            [pair(each, kind, roles, image_levels) for kind in types]
            for each, image_levels in zip(found, levels, strict=True)
        ]
        return cls(found, types, roles, pairings)

    def by_image(self, values: np.ndarray) -> list[np.ndarray]:
        """Split values of all the images' candidates."""
        return np.split(values, np.cumsum([len(each.at) for each in self.found])[:-1])

    def candidates(self) -> Columns:
        """Return each candidate's voxel, its channel, and whether it is a pair of any type."""
        flags = np.zeros(sum(len(each.at) for each in self.found), bool)
        for in_image, pairings in zip(self.by_image(flags), self.pairings, strict=True):
            for pairing in pairings:
                in_image[pairing.rows[pairing.is_paired]] = True
        places = joined_columns([{"at": each.at, "found_in": each.found_in} for each in self.found])
        return places | {"is_paired": flags}

    def overruled(self, is_synapse: np.ndarray) -> "PairedImages":
        """Return the pairs that a model decided on. It has dealt with chance, so none is taken off."""
        pairings = [
            [pairing._replace(is_paired=flags[pairing.rows], chance=0 * pairing.chance)]
            for (pairing,), flags in zip(self.pairings, self.by_image(is_synapse), strict=True)
        ]
        return replace(self, pairings=pairings)

    def distances(self) -> Columns:
        """Return, by image and type: histograms of the pairs' and decoys' offsets, and the true pairs."""
        columns = [[self.roles.partners.index(channel) for channel in kind.partners] for kind in self.types]
        offsets = [
            [np.bincount(each.offset[each.is_paired], minlength=OFFSET_BINS) for each in pairings]
            for pairings in self.pairings
        ]
        sums = np.array([[each.terms().sum(axis=1) for each in pairings] for pairings in self.pairings])
        decoys = np.array([each.decoy_offsets for each in self.found])
        return {
            "offsets": np.array(offsets),
            "decoy_offsets": np.stack([decoys[:, of_type].sum(axis=1) for of_type in columns], axis=1),
            "true_pairs": true_share(np.moveaxis(sums, -1, 0)) * np.sum(offsets, axis=-1),
        }

    def sums(self, regions: Sequence[np.ndarray]) -> Columns:
        """Return arrays by (image, type, region), or (image, region). A last region is the whole image."""
        sums = tally(self.found, self.pairings, self.types, regions)
        with_whole = [np.vstack([members.T, np.ones(len(members), bool)]) for members in regions]

        def by_region(name: str) -> np.ndarray:
            return np.array(
                [rows @ getattr(each, name) for each, rows in zip(self.found, with_whole, strict=True)]
            )

        sums |= {name: by_region(name) for name in ("tissue", "inner_tissue", "dendrite_um")}
        tallies = by_region("tallies").swapaxes(1, 2)
        for side in ("pre", "post"):
            sums[side] = tallies[:, [self.roles.tallied.index(getattr(kind, side)) for kind in self.types]]
        if self.found[0].is_stack:
            per_um3 = np.nan_to_num(per_tissue(sums["inner_true"], sums["inner_tissue"][:, None]))
            for name, seen in (("true_synapses", "true_pairs"), ("inner_true", "inner_true_pairs")):
                sums[name] -= overlapping(sums[name], sums[seen], per_um3)
        for name, count in (("density", "inner_true"), ("pair_density", "inner_pairs")):
            sums[name] = per_tissue(sums[count], sums["inner_tissue"][:, None])
        return sums

    def listed(self, plan: "BatchPlan") -> Columns:
        """Return the result's variables by synapse, and as `candidate` each one's index in the study."""
        parts, first = [], plan.first_candidate
        for image, (each, members) in enumerate(zip(self.found, plan.regions, strict=True)):
            for index, (pairing, ratios) in enumerate(
                zip(self.pairings[image], plan.likelihoods, strict=True)
            ):
                rows, probabilities = (
                    pairing.rows[pairing.is_paired],
                    pair_probabilities(pairing, each, ratios),
                )
                parts.append(
                    {
                        "candidate": first + rows,
                        "source": np.full(len(rows), plan.first_image + image),
                        "synapse_type": np.full(len(rows), index, np.int16),
                        "synapse_regions": members[each.labels.searchsorted(each.label[rows])],
                        "probability": probabilities[pairing.is_paired].astype(np.float32),
                        "position": each.at.take(rows, axis=0).astype(np.int64),
                        "found_in": each.found_in[rows],
                        "intensity": each.heights.take(rows, axis=0),
                        "size": each.sizes.take(rows, axis=0),
                        "is_inner": each.is_inner[rows],
                    }
                )
            first += len(each.at)
        return joined_columns(parts)


class BatchSummary(NamedTuple):
    """What the client is told of a batch: arrays `by_image`, and the `labels` of each one's tissue."""

    by_image: Columns
    labels: list[list[int]]


@dataclass(frozen=True)
class PairedBatch:
    """A batch's candidates `with_faint` ones, and the `pairs` of those that pass the shared thresholds."""

    with_faint: Sequence[ImageCandidates]
    pairs: PairedImages
    summary: BatchSummary

    def __sizeof__(self) -> int:
        """Tell Dask's scheduler of the larger arrays, so that it counts a batch where that lies."""
        return sum(
            values.nbytes
            for each in self.with_faint
            for values in chain(
                (*each.pictures, each.decoy_signals, each.has_room, each.heights, each.sizes),
                *each.unmatched.values(),
            )
        )


def pair_batch(
    types: Sequence[SynapseType],
    roles: ChannelRoles,
    levels: ChannelLevels,
    with_faint: list[ImageCandidates],
) -> PairedBatch:
    """Pair a batch's candidates with the shared thresholds, and measure how each image was taken."""
    brightness = exposure.image_brightness(with_faint, levels)
    found = [each.only(each.strength > 1) for each in with_faint]
    pairs = PairedImages.of(found, types, roles, np.ones_like(brightness))
    optics = np.array(
        [image_optics(each, roles, levels.bright, own) for each, own in zip(found, brightness, strict=True)]
    )
    by_image = {
        "candidates": np.array([len(each.at) for each in found]),
        "brightness": brightness,
        "saturated_puncta": exposure.saturated_puncta(with_faint, levels, brightness),
        "punctum_width": optics[:, 0],
        "bleed_through": optics[:, 1],
        **{
            name: np.array([getattr(each, name) for each in found])
            for name in ("brightest", "background", "saturated", "noise", "matches", "misfits_nm")
        },
        **pairs.distances(),
    }
    return PairedBatch(with_faint, pairs, BatchSummary(by_image, [each.labels.tolist() for each in found]))


class BatchPlan(NamedTuple):
    """What counting a batch needs to know of the whole study."""

    first_image: int
    first_candidate: int
    names: Sequence[str]
    """Of the batch's images, as notes give them."""
    channels: Sequence[str]
    regions: Sequence[np.ndarray]
    """Each image's (label, region) members."""
    likelihoods: np.ndarray
    """(type, bin): how much commoner each offset is among true pairs than among false ones."""
    own_levels: np.ndarray | None
    """(image, channel): each image's own thresholds; None if nothing is compared."""
    is_synapse: np.ndarray | None
    """What a model that overrules the pairing says of each candidate."""
    sampled: np.ndarray
    """The gallery's candidates, by their indices among the batch's."""


class BatchCounts(NamedTuple):
    """A batch's sums with the `shared` thresholds, the same `unaided` by a model, and with its `own`."""

    shared: Columns
    unaided: Columns
    own: Columns
    listed: Columns
    sampled: Columns
    pictures: list[np.ndarray]
    notes: list[str]

    @classmethod
    def joined(cls, parts: Sequence["BatchCounts"]) -> "BatchCounts":
        *columns, pictures, notes = zip(*parts, strict=True)
        shared, unaided, own, listed, sampled = map(joined_columns, columns)
        return cls(shared, unaided, own, listed, sampled, list(chain(*pictures)), list(chain(*notes)))


def count_batch(plan: BatchPlan, batch: PairedBatch) -> BatchCounts:
    """Count a batch by type and region, and list its synapses."""
    pairs = batch.pairs
    shared = unaided = own = pairs.sums(plan.regions)
    if plan.own_levels is not None:
        own = PairedImages.of(batch.with_faint, pairs.types, pairs.roles, plan.own_levels).sums(plan.regions)
    if plan.is_synapse is not None:
        pairs = pairs.overruled(plan.is_synapse)
        shared = pairs.sums(plan.regions)
    return BatchCounts(
        *(shared, unaided, own, pairs.listed(plan)),
        {name: values[plan.sampled] for name, values in pairs.candidates().items()},
        [picture for each in pairs.found for picture in each.pictures],
        [
            note
            for each, name in zip(pairs.found, plan.names, strict=True)
            for note in blank_notes(each, plan.channels, name)
        ],
    )
