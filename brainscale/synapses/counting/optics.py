"""Measure what the microscope did to all of a study's images: its bleed-through, and its resolution.

Both are measured in some of the sampled tiles, blind to the conditions. Bleed-through between partner
channels is then removed by linear unmixing, since it would give every lone punctum a partner. The resolution
tells how many puncta are hidden by brighter ones, for which `pairing.py` allows.
"""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np

from brainscale.store import Checkpoints
from brainscale.synapses.detection import detector
from brainscale.synapses.detection.channel_levels import ChannelLevels, few_tiles, measure_tiles
from brainscale.synapses.detection.detector import ChannelRoles
from brainscale.synapses.detection.kernels.unmixing import Leak, estimate_leak
from brainscale.synapses.images import Optics, StudyImage
from brainscale.synapses.options.detection import COARSE_PIXEL_NM, CountOptions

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
    return StudyOptics(Optics(removed, _punctum_nm(_pooled(parts, "widths"))), doubted)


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
