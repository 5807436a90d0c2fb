"""The data model of protein images.

A volume is a DataArray (channel, z, y, x), which may be lazy. Its attribute `voxel_nm` is the voxel size as
(z, y, x). A flat, or 2-D, image is a volume with one section and a voxel depth of 0.
"""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Any

import numpy as np
import xarray as xr
from upath import UPath

from brainscale.conventions import name_key
from brainscale.errors import BrainscaleError, listing, suggest
from brainscale.name_lists import as_meant

ZYX = ("z", "y", "x")

# In a map of dendrites, a value of 1 + n says that n of these parts of a pixel's width of dendrite lie there.
LENGTH_PARTS = 50

# A voxel size outside this range was almost surely given in another unit.
_VOXEL_RANGE_NM = (2, 5000)


@dataclass(frozen=True)
class Optics:
    """What the microscope did to an image, as far as `counting/optics.py` has measured it."""

    leaks: Mapping[tuple[int, int], float] = field(default_factory=dict)
    """By (source, target) channel: the share of the source's grey levels that shows in the target."""
    punctum_nm: tuple[float, float] | None = None
    """The σ of a smoothed punctum along z, and within a section."""
    shifts_nm: Mapping[int, tuple[float, ...]] = field(default_factory=dict)
    """By channel: how far it lies out of register with its partners, along (z, y, x)."""


@dataclass(frozen=True)
class StudyImage:
    """One image of a study: its name in the sheet, its volume, and the mask of where to count."""

    name: str
    volume: xr.DataArray
    mask: xr.DataArray | None = None
    """(channel, z, y, x), with a label above zero where to count. One section applies to every section."""
    dendrites: xr.DataArray | None = None
    """(1, 1, y, x), above zero along dendrites, as `counting/dendrites.py` codes it."""
    near: UPath | None = None
    """A path in the same kind of place as its file, if that is not a disk."""
    optics: Optics = Optics()


def with_depth(lengths: Sequence[float]) -> list[float]:
    """Return lengths as (z, y, x). Two lengths are the (y, x) of a 2-D image, which gets a depth of 0."""
    sizes = [float(length) for length in lengths]
    return [0.0, *sizes] if len(sizes) == 2 else sizes


def shape_text(sizes: Iterable[float]) -> str:
    """Write a shape for a message, such as `11 x 128 x 128`."""
    return " x ".join(map(str, sizes))


def is_flat(images: xr.Dataset | xr.DataArray) -> bool:
    """Return whether a volume, a set of cubes or a result is of 2-D images."""
    return not images.attrs["voxel_nm"][0]


def in_voxels(nm: Any, voxel_nm: Sequence[float]) -> np.ndarray:
    """Convert (z, y, x) lengths from nanometres to voxels. In a 2-D image, any depth is 0 voxels."""
    return np.divide(nm, np.where(np.greater(voxel_nm, 0), voxel_nm, np.inf))


def voxel_measure(voxel_nm: Sequence[float]) -> float:
    """Return the volume of a voxel in µm³ or, in a 2-D image, the area of a pixel in µm²."""
    return float(np.prod([size / 1000 for size in voxel_nm if size]))


def channel_indices(wanted: Sequence[str], channels: Sequence[str], option: str) -> list[int]:
    """Return the index of each wanted name among the channels, ignoring case and punctuation.

    `option` is the flag that gave the names, for the message if one is missing.
    """
    keys = [name_key(channel) for channel in channels]
    wanted = as_meant(wanted, lambda name: name_key(name) in keys)
    for name in wanted:
        if name_key(name) not in keys:
            raise BrainscaleError(
                f"{option} names the channel {name!r}, which is missing: there are "
                f"{listing(channels, 20)}.{suggest(name, channels)}"
            )
    return [keys.index(name_key(name)) for name in wanted]


def channels_of(images: xr.Dataset | xr.DataArray) -> tuple[str, ...]:
    return tuple(map(str, images.coords.variables["channel"].values))


def make_volume(data: Any, channels: Sequence[str], voxel_nm: Sequence[float]) -> xr.DataArray:
    """Make a volume from a (channel, z, y, x) array and its voxel size (z, y, x) in nanometres.

    For a 2-D image, both may lack z.

    >>> import brainscale as bs, numpy as np
    >>> bs.make_volume(np.zeros((2, 64, 64)), ["Synapsin", "PSD95"], (100, 100)).shape
    (2, 1, 64, 64)
    """
    if len(data.shape) == 3 and len(voxel_nm) == 2:
        data = data[:, None]
    check_image_array(data, ("channel", *ZYX), channels)
    if data.shape[1] == 1:
        voxel_nm = [0, *voxel_nm[-2:]]
    return xr.DataArray(
        xr.Variable(("channel", *ZYX), data),
        coords=_channel_coordinates(tuple(channels)),
        attrs={"voxel_nm": checked_voxel_nm(voxel_nm, data.shape[1])},
    )


@lru_cache
def _channel_coordinates(channels: tuple[str, ...]) -> xr.Coordinates:
    """This is cached, because building an index takes as long as reading an image's header."""
    return xr.Coordinates({"channel": np.array(channels, object)})


def read_region(volume: xr.DataArray) -> np.ndarray:
    """Return the values of a lazily sliced volume. The calling worker reads them, and starts no tasks."""
    data = volume.variable
    return (data if data.chunks is None else data.compute(scheduler="synchronous")).values


def check_image_array(data: Any, dims: tuple[str, ...], channels: Sequence[str]) -> None:
    """Refuse an array that is not numbers along `dims`, or whose channels lack distinct names."""
    if len(data.shape) != len(dims) or data.dtype.kind not in "biuf" or 0 in data.shape:
        raise BrainscaleError(
            f"The images must be numbers along ({', '.join(dims)}), but they are {data.dtype} of the "
            f"shape {data.shape}."
        )
    if (count := data.shape[dims.index("channel")]) != len(channels):
        raise BrainscaleError(f"The images have {count} channels, but {len(channels)} are named.")
    keys = [name_key(channel) for channel in channels]
    if repeated := [channel for channel, key in zip(channels, keys, strict=True) if keys.count(key) > 1]:
        raise BrainscaleError(f"Channels share a name: {listing(repeated)}. Rename them with --channels.")


def checked_voxel_nm(voxel_nm: Sequence[float], sections: int) -> list[float]:
    """Return the voxel size as (z, y, x), if it is plausible for images with this many sections."""
    sizes = with_depth(voxel_nm)
    least, most = _VOXEL_RANGE_NM
    if len(sizes) == 3 and not sizes[0] and sections > 1:
        raise BrainscaleError(
            f"The images have {sections} sections, so their voxels need a depth too. "
            "Give it in nanometres as z,y,x, such as --voxel-nm 70,100,100."
        )
    given = sizes if sizes[0] else sizes[1:]
    if len(sizes) != 3 or not all(least <= size <= most for size in given):
        raise BrainscaleError(
            f"The voxel size {given} is not three lengths of {least} to {most} nm, or two "
            f"for a 2-D image. Give it in nanometres as z,y,x, such as --voxel-nm 70,100,100."
        )
    return sizes
