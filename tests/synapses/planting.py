"""Simulated images with synapses at random places, and how well found points match true ones."""

import numpy as np
import tifffile
from scipy.optimize import linear_sum_assignment
from scipy.spatial import KDTree
from scipy.spatial.distance import cdist

from brainscale import make_volume

CHANNELS = ["Synapsin", "PSD95"]
VOXEL = (70, 100, 100)
_MARGIN_NM = 500


def planted(
    shape,
    density,
    rng,
    *,
    strays=(0, 0),
    gain=1.0,
    background=5,
    sigma=(110, 80),
    cleft_nm=120,
    voxel_nm=VOXEL,
    leaks=(0, 0),
    apart_nm=0,
    elongation=1,
    unevenness=0.3,
):
    """A volume of `density` synapses per µm³, or per µm² if the shape is (y, x), and their centres in voxels.

    The tissue goes on beyond the image. `strays` are each channel's lone puncta, in the same unit.
    `leaks` are the shares of the other channel's light that each channel gets, before photons are counted.
    Synapses lie at least `apart_nm` from each other. The optics stretch puncta along z by `elongation`.
    `unevenness` is the standard deviation of the logarithm of the puncta's brightness.
    """
    voxel = np.array(voxel_nm[-len(shape) :], float)
    extent = np.multiply(shape, voxel)

    def scatter(per_unit):
        count = round(per_unit * np.prod((extent + 2 * _MARGIN_NM) / 1000))
        return rng.uniform(-_MARGIN_NM, extent + _MARGIN_NM, (count, len(shape))) - voxel / 2

    centres = scatter(density)
    while apart_nm and len(close := KDTree(centres).query_pairs(apart_nm, output_type="ndarray")):
        centres[close[:, 0]] = scatter(density)[: len(close)]
    across = rng.normal(size=centres.shape)
    sides = centres + cleft_nm * across / np.linalg.norm(across, axis=1, keepdims=True), centres
    tissue = np.zeros((2, *shape), np.float32)
    for image, own, lone, width in zip(tissue, sides, strays, sigma, strict=True):
        at = np.concatenate([own, scatter(lone)])
        widths = width * np.array([elongation, 1, 1][-len(shape) :])
        first = np.rint(at / voxel).astype(int) - (reach := int(3 * (widths / voxel).max()) + 1)
        values, places = 100 * rng.lognormal(0, unevenness, len(at)), np.zeros(len(at), int)
        for axis, size in enumerate(shape):
            steps = first[:, axis, None] + np.arange(2 * reach + 1)
            curve = np.exp(-0.5 * ((steps * voxel[axis] - at[:, axis, None]) / widths[axis]) ** 2)
            spread = (slice(None), *[None] * axis)
            values = values[..., None] * (curve * ((steps >= 0) & (steps < size)))[spread]
            places = places[..., None] * size + steps.clip(0, size - 1)[spread]
        image += np.bincount(places.ravel(), values.ravel(), image.size).reshape(shape)
    tissue += np.reshape(leaks, (2, *[1] * len(shape))) * tissue[::-1]
    data = rng.poisson(gain * (tissue + background)).astype(np.uint16)
    inside = ((centres >= -voxel / 2) & (centres < extent - voxel / 2)).all(axis=1)
    return make_volume(data, CHANNELS, voxel.tolist()), centres[inside] / voxel


def save(volume, path):
    """As an OME-TIFF that names its channels and gives its voxel size."""
    metadata = {"axes": "CZYX", "Channel": {"Name": volume["channel"].values.tolist()}}
    for axis, size in zip("ZYX", volume.attrs["voxel_nm"], strict=True):
        metadata |= {f"PhysicalSize{axis}": size / 1000} if size else {}
    tifffile.imwrite(path, volume.values, ome=True, photometric="minisblack", metadata=metadata)
    return path


def matches(found, truth, voxel_nm):
    """Rows of each that pair off within 300 nm."""
    far = cdist(np.asarray(found) * voxel_nm, np.asarray(truth) * voxel_nm) > 300
    rows, columns = linear_sum_assignment(far)
    return rows[~far[rows, columns]], columns[~far[rows, columns]]


def f1(found, truth, voxel_nm):
    return 2 * len(matches(found, truth, voxel_nm)[0]) / (len(found) + len(truth))


def two_types(side, densities, rng):
    """A 2-D image of VGluT1, PSD95, VGAT and Gephyrin, in which each channel also has lone puncta.

    `densities` are (type, region), per µm². The regions are the left half and the right one.
    """
    halves = [
        [planted((side, side // 2), density, rng, strays=(0.3, 0.15))[0].values for density in of_type]
        for of_type in densities
    ]
    data = np.concatenate([np.concatenate(both, axis=-1) for both in halves])
    return make_volume(data, ["VGluT1", "PSD95", "VGAT", "Gephyrin"], VOXEL[1:])
