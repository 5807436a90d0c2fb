"""Bring the counts that releases 0.2.0 and 0.2.1 stored into today's form.

They measured chance over whole images and did not check exposure, and neither can be made up without the
images. So their numbers stay as they were, as one type in one region, and no difference is a finding. This is
apart from `synapses/upgrade.py`, which imports scikit-learn.
"""

import numpy as np
import xarray as xr

from brainscale.schema import declare
from brainscale.synapses.counting.measures import on_side
from brainscale.synapses.counting.synapse_types import ALL
from brainscale.synapses.counting.verdicts import UNCHECKED
from brainscale.synapses.detection.densities import per_tissue
from brainscale.synapses.images import channels_of
from brainscale.synapses.variables import COUNTS


def counts_chance_pairs(result: xr.Dataset) -> bool:
    """Return whether this is a result of 0.2, whose `density` includes the pairs that chance made."""
    return "density_above_chance" in result


def upgrade_counts(result: xr.Dataset) -> xr.Dataset:
    """Add the variables by type and region, with NaN for what was not measured."""
    if "true_synapses" in result or not {"density_above_chance", "source", "comparison_p"} <= set(result):
        return result
    images, pairs, rows = (result.sizes[dim] for dim in ("image", "synapse", "comparison"))
    unknown, channels = np.full(images, np.nan), channels_of(result)
    by_image = {name: result[name].values for name in ("pre", "post", "synapses", "chance", "density")}
    by_image |= {"true_synapses": unknown, "false_share": unknown, "pair_density": by_image["density"]}
    is_inner, heights = result["is_inner"].values, result["intensity"].values
    source = result["source"].values[is_inner]
    for prefix, side in (("", "post"), ("pre_", "pre")):
        for name in ("size", "intensity"):
            values = on_side(result[name].values, heights, [channels.index(c) for c in result.attrs[side]])
            sums = np.bincount(source, values[is_inner], images)
            by_image[prefix + name] = per_tissue(sums, np.bincount(source, minlength=images))
    added = {f"split_{name}": values[:, None, None] for name, values in by_image.items()}
    for name in ("tissue", "inner_tissue", "class_count", "class_density"):
        if name in result:
            added[f"split_{name}"] = result[name].values[:, None]
    variables = declare(
        COUNTS,
        **added,
        true_synapses=unknown,
        false_share=unknown,
        pair_density=by_image["density"],
        **dict.fromkeys(
            ("brightness", "punctum_width", "bleed_through", "noise", "offset"),
            np.full((images, len(channels)), np.nan),
        ),
        moved=np.zeros((images, len(channels), 3)),
        is_hidden=np.zeros(len(channels), bool),
        type_pre=np.isin(channels, result.attrs["pre"])[None],
        type_post=np.isin(channels, result.attrs["post"])[None],
        synapse_type=np.zeros(pairs, np.int16),
        synapse_regions=np.ones((pairs, 1), bool),
        probability=np.full(pairs, np.nan, np.float32),
        **{f"comparison_{name}": np.full(rows, ALL, object) for name in ("type", "region")},
        **{f"comparison_{name}": np.full(rows, np.nan) for name in ("own_fold", "own_p", "adjusted_p")},
        comparison_verdict=np.full(rows, UNCHECKED, object),
        comparison_is_finding=np.zeros(rows, bool),
    )
    return result.assign(variables).assign_coords(
        type=np.array([ALL], object), region=np.array([ALL], object)
    )
