"""Candidates per cubic micrometre: in the whole stack, and between guard zones at its top and bottom."""

import numpy as np
import xarray as xr
from scipy.stats import gamma

from brainscale.schema import declare
from brainscale.synapses.variables import DETECTIONS

_NOTABLE_EXCESS = 1.05


def with_densities(result: xr.Dataset, section_um3: np.ndarray, guard: int) -> xr.Dataset:
    """A punctum centred just outside the stack peaks in its end section, so the whole count runs high.

    `section_um3` is each section's measured volume, and `guard` the sections to leave out at each end.
    """
    measured, z = np.flatnonzero(section_um3), result["position"].values[:, 0]
    first, stop = measured[0] + guard, max(measured[-1] + 1 - guard, 0)
    inner_labels = result["label"].values[(z >= first) & (z < stop)]
    inner_count = np.array([(inner_labels == name).sum() for name in result["class"].values])
    volume_um3, inner_um3 = float(section_um3.sum()), float(section_um3[first:stop].sum())
    whole = _with_interval("density", result["count"].values, volume_um3)
    inner = _with_interval("inner_density", inner_count, inner_um3 or np.nan)

    notes, cause = [], "Puncta that the stack's top and bottom cut through raise the density"
    total, inner_total = whole["density"].sum(), inner["inner_density"].sum()
    if len(z) and not inner_um3:
        notes.append(f"{cause}, and {2 * guard + 1} sections are needed to allow for them.")
    elif total > _NOTABLE_EXCESS * inner_total:
        notes.append(
            f"{cause}: {total:.3g} candidates per cubic micrometre in all, but {inner_total:.3g} in "
            f"sections {first} to {stop - 1} (from 0). Quote inner_per_um3 of densities.csv."
        )
    return result.assign(declare(DETECTIONS, **whole, **inner)).assign_attrs(
        volume_um3=volume_um3, inner_um3=inner_um3, notes=[*result.attrs["notes"], *notes]
    )


def _with_interval(name: str, count: np.ndarray, um3: float) -> dict[str, np.ndarray]:
    return {
        name: count / um3,
        f"{name}_low": np.nan_to_num(gamma.ppf(0.025, count)) / um3,
        f"{name}_high": gamma.ppf(0.975, count + 1) / um3,
    }
