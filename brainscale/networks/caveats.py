"""Results that look like findings and may not be, for the terminal and the report alike."""

import numpy as np
import xarray as xr

from brainscale.errors import listing
from brainscale.networks.fitting import USUAL_LEAST_ATOMS

_DENSE = 0.75
_PEAK_SHARE = 0.25
_LEAST_PLACES = 50  # among fewer, one place can be a whole region


def peak_shares(networks: xr.Dataset) -> np.ndarray:
    """The share of each map's energy that its strongest place holds. Maps have unit norm."""
    return np.abs(networks["atoms"].values).max(axis=1) ** 2


def network_caveats(networks: xr.Dataset) -> list[str]:
    return _dense_weights(networks) + _single_places(networks)


def _dense_weights(networks: xr.Dataset) -> list[str]:
    if (density := np.nanmedian(networks["density"].values)) <= _DENSE:
        return []
    change = "Lower" if networks.attrs["options"]["form"] == "constraint" else "Raise"
    return [
        f"The average gene is in {density:.0%} of its slice's networks, so their lists of genes, and "
        f"enrichment of those, say little. {change} --sparsity, or ask for more networks."
    ]


def _single_places(networks: xr.Dataset) -> list[str]:
    """Restarts agree on a speck of dirt or a deeply sequenced spot, so stability does not show them up."""
    places = networks["voxels"].sel(section=networks["slice"].values).values
    peak = peak_shares(networks)
    spiky = networks["network"].values[(peak > _PEAK_SHARE) & (places >= _LEAST_PLACES)]
    if not len(spiky) or networks.attrs["layout"] == "table":
        return []
    noun = "spot" if networks.attrs["layout"] == "spots" else "voxel"
    return [
        f"One {noun} holds over {_PEAK_SHARE:.0%} of the map's energy in {len(spiky):,} of {len(peak):,} "
        f"networks, which may be artefacts however stable they are: {listing(spiky, 5)}. "
        "See peak_share in networks.csv."
    ]


def grid_caveats(grid: xr.Dataset) -> list[str]:
    notes = []
    if (most := float(grid["networks"].mean("slice").max())) < USUAL_LEAST_ATOMS:
        notes.append(
            f"No setting gives more than {most:.3g} networks a slice, on average, while `networks` makes "
            f"{USUAL_LEAST_ATOMS} or more by default. With so few genes, try smaller --ratios."
        )
    for name, option in (("sparsity", "--sparsities"), ("ratio", "--ratios")):
        tried, best = grid[name].values, grid.attrs[f"recommended_{name}"]
        if len(tried) > 1 and best in (tried[0], tried[-1]):
            end = "lowest" if best == tried[0] else "highest"
            notes.append(f"The recommended {name} is the {end} tried. Widen {option} to see past it.")
    return notes
