"""The Dataset of cubes: its variables, how one is made, and its list of the rows that were left out.

`cubes` is an array (synapse, channel, z, y, x). The attribute `voxel_nm` is the voxel size as (z, y, x), and
`centre`, where it is known, is the voxel that each cube was cut around.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
import xarray as xr

from brainscale.errors import BrainscaleError
from brainscale.schema import Variable, declare
from brainscale.synapses.images import ZYX, check_image_array, checked_voxel_nm

CUBES_KIND = "synapse cubes"
UNCLASSIFIED = "candidate"
"""The label of a candidate that no model has classified."""
CUBES: dict[str, Variable] = {
    "cubes": Variable(("synapse", "channel", *ZYX), "Brightness; NaN past the edge of the volume"),
    "label": Variable(("synapse",), "The class given in the labels; empty if none"),
    "specimen": Variable(("synapse",), "The animal that the cube came from"),
    "position": Variable(("synapse", "axis"), "The cube's centre in the volume, in voxels from 0"),
    "file": Variable(("synapse",), "The image that the cube was cut from, where there are several"),
    "left_out_id": Variable(("left_out",), "Id of a row that was not used"),
    "left_out_reason": Variable(("left_out",), "Why"),
}


def make_cubes(
    data: Any,
    channels: Sequence[str],
    voxel_nm: Sequence[float],
    *,
    labels: Any = None,
    specimens: Any = None,
    ids: Any = None,
    centre: Sequence[int] | None = None,
) -> xr.Dataset:
    """Make a Dataset of cubes from a NumPy or Dask array (synapse, channel, z, y, x).

    `labels`, `specimens` and `ids` have a value for each cube, and ids count from 1 by default. `centre` is
    the voxel (z, y, x) that the cubes were cut around; without it, the models find it.

    >>> import brainscale as bs, numpy as np
    >>> cubes = bs.make_cubes(np.zeros((3, 2, 7, 9, 9)), ["Synapsin", "PSD95"], (70, 100, 100))
    >>> cubes["synapse"].values.tolist()
    [1, 2, 3]
    """
    check_image_array(data, CUBES["cubes"].dims, channels)
    columns = {"label": labels, "specimen": specimens, "id": ids}
    for name, values in columns.items():
        if values is not None and len(values) != len(data):
            raise BrainscaleError(
                f"There are {len(values):,} {name}s for {len(data):,} cubes. Give one each."
            )
    texts = {name: _as_text(columns[name]) for name in ("label", "specimen") if columns[name] is not None}
    cubes = xr.Dataset(
        declare(CUBES, cubes=data, **texts),
        coords={
            "synapse": np.arange(1, len(data) + 1) if ids is None else np.asarray(ids),
            "channel": np.array(channels, object),
        },
        attrs={"kind": CUBES_KIND, "voxel_nm": checked_voxel_nm(voxel_nm, data.shape[2])},
    )
    return with_left_out(cubes if centre is None else with_centre(cubes, centre), [], "")


def with_centre(cubes: xr.Dataset, centre: Sequence[int]) -> xr.Dataset:
    """Record the voxel (z, y, x) that the cubes were cut around."""
    shape = cubes["cubes"].shape[2:]
    if len(centre) != 3 or not all(0 <= at < size for at, size in zip(centre, shape, strict=True)):
        raise BrainscaleError(f"The centre {tuple(centre)} is not a voxel (z, y, x) of cubes of {shape}.")
    return cubes.assign_attrs(centre=[int(at) for at in centre])


def with_left_out(dataset: xr.Dataset, ids: Any, reason: str) -> xr.Dataset:
    """Add ids, all with one reason, to the Dataset's list of the rows that were left out."""
    new = {"left_out_id": _as_text(ids), "left_out_reason": np.full(len(ids), reason, object)}
    if "left_out_id" in dataset:
        new = {name: np.concatenate([dataset[name].values, values]) for name, values in new.items()}
    return dataset.drop_dims("left_out", errors="ignore").assign(declare(CUBES, **new))


def keep_cubes(cubes: xr.Dataset, keep: np.ndarray, reason: str) -> xr.Dataset:
    """The cubes where `keep` holds; the others are listed as left out."""
    if keep.all():
        return cubes
    return with_left_out(cubes.isel(synapse=np.flatnonzero(keep)), cubes["synapse"].values[~keep], reason)


def _as_text(values: Any) -> np.ndarray:
    """Return an object array of strings, in which None and NaN are empty."""
    return np.array(["" if value is None or value != value else str(value) for value in values], object)
