"""Measure what the microscope did to all of a study's images: its bleed-through, register and resolution.

All are measured in some of the sampled tiles, blind to the conditions. Bleed-through between partner
channels is then removed by linear unmixing, since it would give every lone punctum a partner. A channel that
is out of register is moved back, since its partners would be out of reach. The resolution tells how many
puncta are hidden by brighter ones, for which `pairing.py` allows.

The search then measures the register of every image, and one with a clear shift of its own is moved by that.
Images that are too small to show theirs are measured together with the others of their condition.
"""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np

from brainscale.errors import BrainscaleError, listing
from brainscale.store import Checkpoints
from brainscale.synapses.detection import detector
from brainscale.synapses.detection.channel_levels import ChannelLevels, ImageTile, few_tiles, measure_tiles
from brainscale.synapses.detection.detector import ChannelRoles
from brainscale.synapses.detection.kernels.registration import clear_voxels, shift_grid
from brainscale.synapses.detection.kernels.unmixing import Leak, estimate_leak
from brainscale.synapses.images import Optics, StudyImage, channels_of
from brainscale.synapses.options.detection import COARSE_PIXEL_NM, REACH_NM, CountOptions

# Puncta over this share of a bright one are measured: at most so many of a channel, and at least so many.
_BRIGHT_SHARE, _MOST_PUNCTA, _LEAST_PUNCTA = 0.4, 8000, 20
# In real images without a known leak, the estimate was off by up to about this share of a bright punctum.
_LEAST_LEAK = 0.02
# With coarse pixels, true partners gave up to 0.03, so a leak must pass this.
_LEAST_COARSE_LEAK = 0.05
# It must also pass this many standard errors. Where lone puncta are few, true partners gave up to five.
_LEAST_ERRORS = 6
# The leaks are estimated again in the unmixed images, until none moves by more than this, or so many times.
_SETTLED, _MOST_ROUNDS = 0.004, 4


class StudyOptics(NamedTuple):
    """The `optics` to count with. `doubted` are the leaks that coarse pixels leave open, in the same form."""

    optics: Optics
    doubted: Mapping[tuple[int, int], float]

    def notes(self, channels: Sequence[str]) -> list[str]:
        notes = []
        if self.optics.leaks:
            notes.append(
                f"Bleed-through was removed before counting: {_shares_text(self.optics.leaks, channels)}. "
                "If the stains truly mark the same spots, give --no-unmix."
            )
        if self.doubted:
            notes.append(
                f"The counts may include bleed-through: {_shares_text(self.doubted, channels)}. With pixels "
                f"of {COARSE_PIXEL_NM} nm or more, true partners can give that much, so it was not removed. "
                "To tell, image a sample with one stain only, or use finer pixels."
            )
        return notes


def _shares_text(leaks: Mapping[tuple[int, int], float], channels: Sequence[str]) -> str:
    return ", and ".join(
        f"{share:.1%} of the grey levels of {channels[source]} show in {channels[target]}"
        for (source, target), share in leaks.items()
    )


def shift_text(shift_nm: Sequence[float]) -> str:
    return " and ".join(
        f"{abs(nm):.0f} nm along {axis}" for axis, nm in zip("zyx", shift_nm, strict=True) if nm
    )


def refuse_coarse_pixels(images: Sequence[StudyImage], options: CountOptions) -> None:
    """Refuse pixels that are as wide as a punctum. In those, real images lost a third of their count."""
    widths = [max(image.volume.attrs["voxel_nm"][1:]) for image in images]
    if max(widths) >= COARSE_PIXEL_NM and not options.coarse_pixels:
        names = [image.name for image, nm in zip(images, widths, strict=True) if nm >= COARSE_PIXEL_NM]
        which = "The pixels" if len(names) == len(images) else f"The pixels of {listing(names)}"
        raise BrainscaleError(
            f"{which} are {max(widths):.4g} nm wide, and counting needs them under {COARSE_PIXEL_NM} nm. In "
            "wider ones, faint puncta look like noise and true partners like bleed-through. Take the images "
            "with more zoom or without binning; enlarging them afterwards does not help. If the size is "
            "wrong, give --voxel-nm. To count them anyway, with densities that are too low, give "
            "--coarse-pixels."
        )


def with_own_shifts(
    images: Sequence[StudyImage], matches: np.ndarray, roles: ChannelRoles, options: CountOptions
) -> list[StudyImage] | None:
    """Add to each image's optics the shift that its own `matches` clearly show. None if no image has one."""
    voxels = np.array([image.volume.attrs["voxel_nm"] for image in images])[:, None]
    ways, errors = matches[:, :, 0], matches[:, :, 1]
    steps = np.rint(clear_voxels(ways, errors, voxels, least=0.5))
    totals = shifts_of(images) + steps * voxels
    # Within half of the reach, a shift loses too few partners to be worth another search.
    matters = steps.any(axis=2) & (np.linalg.norm(ways, axis=2) >= (options.reach_nm or REACH_NM) / 2)
    is_moved = matters & (np.abs(ways).max(axis=2) <= options.max_shift_nm)
    is_moved[:, list(roles.searched)] = False
    if not (options.align and is_moved.any()):
        return None
    moved = list(images)
    for row, channel in np.argwhere(is_moved).tolist():
        optics = moved[row].optics
        shifts_nm = {**optics.shifts_nm, channel: tuple(totals[row, channel].round(1).tolist())}
        moved[row] = replace(moved[row], optics=replace(optics, shifts_nm=shifts_nm))
    return moved


def shifts_of(images: Sequence[StudyImage]) -> np.ndarray:
    """Return (image, channel, axis): how far each channel is moved back, in nanometres."""
    shifts_nm = np.zeros((len(images), len(images[0].volume), 3))
    for row, image in zip(shifts_nm, images, strict=True):
        for channel, nm in image.optics.shifts_nm.items():
            row[channel] = nm
    return shifts_nm


def shared_shifts(images: Sequence[StudyImage]) -> dict[int, list[float]]:
    """Return the channels that are moved by the same shift in all the images, each with that shift."""
    shifts_nm = shifts_of(images)
    is_shared = (shifts_nm == shifts_nm[0]).all(axis=(0, 2)) & shifts_nm[0].any(axis=1)
    return {channel: shifts_nm[0, channel].tolist() for channel in np.flatnonzero(is_shared).tolist()}


def shift_notes(images: Sequence[StudyImage], channels: Sequence[str]) -> list[str]:
    """Say how far each channel was moved in the end, and in which images unless all were moved alike."""
    shared, lengths, notes = shared_shifts(images), np.linalg.norm(shifts_of(images), axis=2), []
    for channel in np.flatnonzero(lengths.any(axis=0)).tolist():
        if channel in shared:
            where, how_far = "with its partners", shift_text(shared[channel])
        else:
            names = [image.name for image, nm in zip(images, lengths[:, channel], strict=True) if nm]
            where = "in all the images" if len(names) == len(images) else f"in {listing(names)}"
            how_far = f"up to {lengths[:, channel].max():,.0f} nm"
        notes.append(
            f"{channels[channel]} was out of register {where}, and was moved back by {how_far} before "
            "counting. If the synapses truly face one way, give --no-align."
        )
    return notes


def offsets_left(matches: np.ndarray, misfits_nm: np.ndarray, roles: ChannelRoles) -> np.ndarray:
    """Return (image, channel): how far a partner channel lies from the puncta that it matches; else NaN."""
    squares, warps = np.square(matches[:, :, 0]).sum(axis=2), np.square(misfits_nm[..., 1:]).sum(axis=2)
    for partner in roles.partners:
        squares[:, partner] += warps[:, [other == partner for _, other in roles.pairs]].max(axis=1)
    return np.sqrt(squares).round()


def refuse_misfits(
    images: Sequence[StudyImage], misfits_nm: np.ndarray, roles: ChannelRoles, options: CountOptions
) -> None:
    """Refuse images whose partners are out of reach, given the `misfits_nm` that each has left."""
    pixel_nm = np.array([max(image.volume.attrs["voxel_nm"][1:]) for image in images])
    # Channels are moved by whole pixels, so a sound image may still seem a pixel off along both axes.
    limits = np.maximum(options.reach_nm or REACH_NM, np.outer(pixel_nm, (1.5, 1, 1)))
    misfits_nm = np.where(misfits_nm >= limits[:, None], misfits_nm, 0)
    if not (options.align and misfits_nm.any()):
        return
    channels, (shift, turn, magnification) = channels_of(images[0].volume), misfits_nm.max(axis=(0, 1))
    post, pre = (channels[channel] for channel in roles.pairs[misfits_nm.max(axis=(0, 2)).argmax()])
    names = [image.name for image, nm in zip(images, misfits_nm, strict=True) if nm.any()]
    where = f" in {listing(names)}" if len(images) > 1 else ""
    cause = f"by up to {round(shift, -2):.0f} nm. The shift differs between sections or parts of an image"
    if turn or magnification:
        cause = (
            f"by about {max(turn, magnification):.0f} nm at a usual punctum. One is "
            f"{'turned' if turn > magnification else 'magnified'} against the other"
        )
    raise BrainscaleError(
        f"{pre} and {post} are out of register{where}, {cause}, so no one shift corrects it, and true "
        "partners would be missed. Register the channels to each other, and count again. To count them as "
        "they are, give --no-align."
    )


def with_optics(images: Sequence[StudyImage], optics: Optics) -> list[StudyImage]:
    return [replace(image, optics=optics) for image in images]


def measure_optics(
    levels: ChannelLevels, roles: ChannelRoles, options: CountOptions, checkpoints: Checkpoints
) -> StudyOptics:
    """Measure the optics in some of the tiles that gave these `levels`."""
    tiles, leaks = few_tiles(levels.tiles), dict[tuple[int, int], float]()
    if not tiles:
        return StudyOptics(Optics(), {})
    least_heights = np.maximum(_BRIGHT_SHARE * levels.bright, levels.floor)
    measure = partial(detector.measure_optics, roles, least_heights, _MOST_PUNCTA // len(tiles))
    is_coarse = max(max(tile.image.volume.attrs["voxel_nm"][1:]) for tile in tiles) >= COARSE_PIXEL_NM
    least_leak = _LEAST_COARSE_LEAK if is_coarse else _LEAST_LEAK
    for turn in range(_MOST_ROUNDS):
        unmixed = [tile.with_optics(Optics(leaks)) for tile in tiles]
        parts = measure_tiles(
            unmixed, measure, options, checkpoints, f"optics-{turn}", "Measuring the optics"
        )
        found = _leaks_left(parts, roles, levels.bright) if options.unmix else {}
        if not (changes := _to_remove(found, leaks, least_leak, levels)):
            break
        leaks = leaks | {channels: leaks.get(channels, 0) + share for channels, share in changes.items()}
    removed = {channels: float(f"{share:.3g}") for channels, share in leaks.items() if share > 0}
    left = {channels: leak for channels, leak in found.items() if channels not in leaks}
    doubted = _to_remove(left, {}, _LEAST_LEAK, levels)
    shifts_nm = _shifts_nm(parts, tiles, roles) if options.align else {}
    return StudyOptics(Optics(removed, _punctum_nm(_pooled(parts, "widths")), shifts_nm), doubted)


def _shifts_nm(
    parts: Sequence[Mapping[str, np.ndarray]], tiles: Sequence[ImageTile], roles: ChannelRoles
) -> dict[int, tuple[float, ...]]:
    """Return how far each partner channel lies from the puncta that it serves, by the commonest voxel size.

    Searched channels stay, so that the positions of synapses are those in the images.
    """
    voxels = [tuple(tile.image.volume.attrs["voxel_nm"]) for tile in tiles]
    voxel_nm = max(voxels, key=voxels.count)
    grid, shifts = shift_grid(voxel_nm, detector.REGISTER_NM, True), {}
    alike = [part for part, voxel in zip(parts, voxels, strict=True) if voxel == voxel_nm]
    for partner in sorted({*roles.partners} - {*roles.searched}):
        keys = [f"{channel}-{other}" for channel, other in roles.pairs if other == partner]
        sums = (
            np.sum([part[name + key] for part in alike for key in keys], 0) for name in ("around", "planes")
        )
        if (nm := grid.peak_nm(*sums)).any():
            shifts[partner] = tuple(nm.round(1).tolist())
    return shifts


def _pooled(parts: Sequence[Mapping[str, np.ndarray]], name: str) -> np.ndarray:
    return np.concatenate([part[name] for part in parts], axis=-1)


def _leaks_left(
    parts: Sequence[Mapping[str, np.ndarray]], roles: ChannelRoles, bright: np.ndarray
) -> dict[tuple[int, int], Leak]:
    """Estimate the leak of each (source, target), with both in units of their `bright` punctum."""
    found: dict[tuple[int, int], Leak] = {}
    for source in roles.used:
        heights = _pooled(parts, f"heights{source}")
        tiles = np.repeat(np.arange(len(parts)), [len(part[f"heights{source}"]) for part in parts])
        for target in roles.opposite(source):
            products = _pooled(parts, f"products{source}-{target}").astype(float)
            is_usable = np.isfinite(products).all(axis=(0, 1, 2))
            if np.count_nonzero(is_usable) >= _LEAST_PUNCTA and bright[target] > 0:
                units = bright[[source, source, target]] * bright[[source, target, target]]
                at_puncta, at_decoys = products[..., is_usable] / units[:, None]
                found[source, target] = estimate_leak(
                    at_puncta, at_decoys, heights[is_usable], tiles[is_usable]
                )
    return found


def _to_remove(
    found: Mapping[tuple[int, int], Leak],
    known: Mapping[tuple[int, int], float],
    least: float,
    levels: ChannelLevels,
) -> dict[tuple[int, int], float]:
    """Return what to add to the `known` leaks, in grey levels. A new one must pass the `least` share."""
    changes = {key: leak.share for key, leak in found.items() if key in known and abs(leak.share) > _SETTLED}
    bright, contrast = levels.bright, levels.bright / np.maximum(levels.floor, 1e-30)
    for (source, target), leak in found.items():
        # A copy stands out from the noise less than its source. With one stain, that is the only sign.
        most = contrast[source] / contrast[target]
        is_clear = leak.is_copy and max(least, _LEAST_ERRORS * leak.error) < leak.share < most
        # A leak makes a smaller one seem to run the other way, which is judged once the first is removed.
        if is_clear and leak.share > changes.get((target, source), 0):
            changes[source, target] = leak.share
            changes.pop((target, source), None)
    return {(s, t): float(share * bright[t] / bright[s]) for (s, t), share in changes.items()}


def _punctum_nm(widths: np.ndarray) -> tuple[float, float] | None:
    """From (2, punctum) widths along z and within the section, return those of a punctum that stands alone.

    Neighbours make puncta seem wider, so that is the lower quartile.
    """
    axial, lateral = (
        float(np.nanquantile(values, 0.25).round()) if np.isfinite(values).sum() >= _LEAST_PUNCTA else 0.0
        for values in widths
    )
    # A stack can be too thin to show a punctum's depth, which is never less than its width.
    return (max(axial, lateral), lateral) if lateral else None
