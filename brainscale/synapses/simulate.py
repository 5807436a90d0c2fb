"""Simulated array tomography with planted synapses: labelled cubes, volumes, and a study.

Every punctum is a Gaussian spot. A synapse's presynaptic proteins lie at one place and its postsynaptic ones
across the cleft. Stray puncta are added to each channel, and then Poisson noise.
"""

from collections.abc import Iterator, Sequence

import numpy as np
import pandas as pd
import xarray as xr

from brainscale.errors import BrainscaleError
from brainscale.synapses.cubes.dataset import make_cubes
from brainscale.synapses.images import ZYX, make_volume
from brainscale.synapses.options.simulation import SynapseSimulationOptions

CHANNELS = ("Synapsin", "VGlut1", "VGlut2", "PSD95", "GAD", "Gephyrin")
VOXEL_NM = np.array([70.0, 100.0, 100.0])

_IS_POSTSYNAPTIC = np.array([False, False, False, True, False, True])
# Subtype: its class, its share, and the strength of each channel.
_KINDS = {
    "vglut1": ("excitatory", 0.30, (1, 1, 0, 1, 0, 0)),
    "vglut2": ("excitatory", 0.18, (1, 0, 1, 1, 0, 0)),
    "gaba": ("inhibitory", 0.24, (1, 0, 0, 0, 1, 1)),
    "lone synapsin": ("non-synapse", 0.16, (0.8, 0, 0, 0, 0, 0)),
    "vesicles": ("non-synapse", 0.12, (0.8, 0.6, 0, 0, 0, 0)),
}
_CUBE = (11, 11, 11)
# A typical punctum's peak, and the background, in photons.
_PEAK, _BACKGROUND = 110.0, 3.0
# The distances across the cleft, to a second synapse in a cube, and between the synapses of a volume.
_CLEFT_NM, _NEIGHBOUR_NM, _SPACING_NM = 120, 450, 800
# A volume is made in memory, so its size is limited.
_MOST_VOXELS = 2**25
_STUDY_CHANNELS, _STUDY_SHAPE = ("Synapsin", "PSD95"), (256, 256)
# The study's animals in each condition and images of each, and a wild type's synapses and strays.
_ANIMALS, _FIELDS, _SYNAPSES_PER_UM2, _STRAYS_PER_UM2 = 5, 2, 0.45, 0.08


@SynapseSimulationOptions.keywords
def simulate_cubes(
    *,
    count: int = 150,
    clutter: float = 3,
    neighbours: float = 0.1,
    failures: float = 0.02,
    specimens: int = 1,
    seed: int = 0,
) -> xr.Dataset:
    """Simulate labelled cubes, with `planted_subtype`, `planted_neighbour` and `planted_failure` as
    answers.

    >>> import brainscale as bs
    >>> bs.simulate_cubes(count=20)["cubes"].shape
    (20, 6, 11, 11, 11)
    """
    settings = SynapseSimulationOptions.of(locals())
    count, rng = settings.count, np.random.default_rng([settings.seed, 0])
    kinds = _draw_kinds(count, rng)
    specimen_of = rng.permutation(count) % settings.specimens
    gain_spread = 0.15 if settings.specimens > 1 else 0.0
    gains = rng.lognormal(0, gain_spread, (settings.specimens, len(CHANNELS), 1, 1, 1))
    crowded = rng.random(count) < settings.neighbours
    failed = np.where(rng.random(count) < settings.failures, rng.integers(len(CHANNELS), size=count), -1)
    middle = np.array(_CUBE) // 2 * VOXEL_NM
    data = np.empty((count, len(CHANNELS), *_CUBE), np.uint8)
    for row, kind in enumerate(kinds):
        tissue = _cluttered(_CUBE, settings.clutter, rng)
        _plant(tissue, kind, middle, rng)
        if crowded[row]:
            _plant(tissue, rng.choice(list(_KINDS)[:3]), middle + _NEIGHBOUR_NM * _direction(rng), rng)
        data[row] = _with_shot_noise(tissue * gains[specimen_of[row]], rng)
        if failed[row] >= 0:
            data[row, failed[row]] = 0
    cubes = make_cubes(
        data,
        CHANNELS,
        VOXEL_NM.tolist(),
        labels=[_KINDS[kind][0] for kind in kinds],
        specimens=[f"specimen {number + 1}" for number in specimen_of] if settings.specimens > 1 else None,
    )
    return cubes.assign(
        planted_subtype=("synapse", kinds),
        planted_neighbour=("synapse", crowded),
        planted_failure=("synapse", np.array([*CHANNELS, ""], object)[failed]),
    ).assign_attrs(simulated=True)


def simulate_volume(
    shape: Sequence[int] = (24, 128, 128), *, clutter: float = 3, seed: int = 0
) -> tuple[xr.DataArray, pd.DataFrame]:
    """Simulate a volume, and return it with a table of what was planted on a jittered 800 nm grid.

    The table has id, label, subtype and z, y, x. The stray puncta are not in it, though some are bright
    enough to be candidates.

    >>> import brainscale as bs
    >>> volume, planted = bs.simulate_volume((12, 48, 48))
    >>> volume.shape, len(planted)
    ((6, 12, 48, 48), 36)
    """
    if np.prod(shape, dtype=float) > _MOST_VOXELS:
        raise BrainscaleError(f"A simulated volume has at most {_MOST_VOXELS:,} voxels. Make it smaller.")
    rng = np.random.default_rng([seed, 1])
    cells = (np.multiply(shape, VOXEL_NM) // _SPACING_NM).astype(int)
    grid = np.indices(tuple(cells)).reshape(3, -1).T
    at = (grid + 0.5) * _SPACING_NM + rng.uniform(-100, 100, grid.shape)
    kinds, tissue = _draw_kinds(len(at), rng), _cluttered(shape, clutter, rng)
    for kind, place in zip(kinds, at, strict=True):
        _plant(tissue, kind, place, rng)
    data = np.stack([_with_shot_noise(channel, rng) for channel in tissue])
    table = pd.DataFrame(
        {"id": np.arange(1, len(at) + 1), "label": [_KINDS[k][0] for k in kinds], "subtype": kinds}
    )
    table[list(ZYX)] = (at / VOXEL_NM).round(2)
    return make_volume(data, CHANNELS, VOXEL_NM.tolist()).assign_attrs(simulated=True), table


def simulate_study(fold: float, seed: int) -> Iterator[tuple[dict[str, object], xr.DataArray]]:
    """Each row of a sheet, and its 2-D image. Knockouts have `fold` times the synapses of wild types."""
    for animal in range(2 * _ANIMALS):
        rng = np.random.default_rng([seed, 2, animal])
        condition, share = ("WT", 1.0) if animal < _ANIMALS else ("KO", fold)
        density, gain = _SYNAPSES_PER_UM2 * share * rng.lognormal(0, 0.08), rng.lognormal(0, 0.05)
        for field in range(_FIELDS):
            tissue, planted = _neuropil(density, rng)
            row = {
                "file": f"images/mouse{animal + 1}_{field + 1}.ome.tif",
                "condition": condition,
                "animal": f"mouse {animal + 1}",
                "planted_synapses": planted,
            }
            yield (
                row,
                make_volume(_with_shot_noise(gain * tissue, rng), _STUDY_CHANNELS, VOXEL_NM[1:].tolist()),
            )


def _neuropil(per_um2: float, rng: np.random.Generator) -> tuple[np.ndarray, int]:
    """One section, with a dark cell body and its dendrite; and the number of its synapses."""
    extent = np.multiply(_STUDY_SHAPE, VOXEL_NM[1:])
    centre, heading = rng.uniform(0.25, 0.75, 2) * extent, rng.uniform(0, 2 * np.pi)

    def in_neuropil(at: np.ndarray) -> np.ndarray:
        along, across = np.moveaxis((at - centre) @ _rotation(heading), -1, 0)
        half_width = 450 + 2500 * np.exp(-np.abs(along) / 3000)
        in_dendrite = (along > 0) & (np.abs(across - 500 * np.sin(along / 3000)) < half_width)
        return ~in_dendrite & (np.hypot(along / 4000, across / 3200) > 1)

    def scatter(density: float) -> np.ndarray:
        at = rng.uniform(0, extent - VOXEL_NM[1:], (rng.poisson(density * extent.prod() / 1e6), 2))
        return at[in_neuropil(at)]

    haze = 4 * in_neuropil(np.moveaxis(np.indices(_STUDY_SHAPE), 0, -1) * VOXEL_NM[1:])
    tissue, post = np.tile(haze.astype(np.float32), (2, 1, 1, 1)), scatter(per_um2)
    pre = post + _CLEFT_NM * _rotation(rng.uniform(0, 2 * np.pi, len(post)))[0].T
    for channel, paired, sigma_nm in zip(tissue, (pre, post), (130, 90), strict=True):
        for at in np.concatenate([paired, scatter(_STRAYS_PER_UM2)]):
            size = rng.lognormal(0, 0.15)
            _add_punctum(channel, np.append(0, at), sigma_nm * size, 0.8 * _PEAK * rng.lognormal(0, 0.3))
    return tissue, len(post)


def _rotation(angle: float | np.ndarray) -> np.ndarray:
    return np.array([[np.cos(angle), -np.sin(angle)], [np.sin(angle), np.cos(angle)]])


def _draw_kinds(count: int, rng: np.random.Generator) -> np.ndarray:
    """Each kind in its exact share, so that small sets have every class."""
    edges = np.cumsum([share for _, share, _ in _KINDS.values()])
    return rng.permutation(
        np.array(list(_KINDS), object)[np.searchsorted(edges, (np.arange(count) + 0.5) / count)]
    )


def _cluttered(shape: Sequence[int], per_um3: float, rng: np.random.Generator) -> np.ndarray:
    """Return (channel, z, y, x) tissue that holds only stray puncta."""
    tissue, extent = np.zeros((len(CHANNELS), *shape), np.float32), np.multiply(shape, VOXEL_NM)
    for channel in tissue:
        for _ in range(rng.poisson(per_um3 * extent.prod() / 1e9)):
            _add_punctum(channel, rng.uniform(0, extent), 75, 0.5 * _PEAK * rng.lognormal(0, 0.5))
    return tissue


def _plant(tissue: np.ndarray, kind: str, at: np.ndarray, rng: np.random.Generator) -> None:
    """The presynaptic proteins lie at `at`, and the postsynaptic ones across the cleft."""
    across, size = at + _CLEFT_NM * _direction(rng), rng.lognormal(0, 0.2)
    for channel, strength, is_post in zip(tissue, _KINDS[kind][2], _IS_POSTSYNAPTIC, strict=True):
        if strength:
            place = (across if is_post else at) + rng.normal(0, 25, 3)
            _add_punctum(
                channel, place, 80 if is_post else 110, _PEAK * strength * size * rng.lognormal(0, 0.6)
            )


def _add_punctum(image: np.ndarray, at: np.ndarray, sigma_nm: float, peak: float) -> None:
    """Add a Gaussian spot, centred `at` (z, y, x) nanometres, to an image in place."""
    spans, curves = [], []
    for centre, voxel, size in zip(at.tolist(), VOXEL_NM.tolist(), image.shape, strict=True):
        first = max(0, int((centre - 3.5 * sigma_nm) / voxel))
        stop = max(first, min(size, int((centre + 3.5 * sigma_nm) / voxel) + 2))
        spans.append(slice(first, stop))
        curves.append(np.exp(-0.5 * ((np.arange(first, stop) * voxel - centre) / sigma_nm) ** 2))
    image[*spans] += peak * curves[0][:, None, None] * curves[1][:, None] * curves[2]


def _direction(rng: np.random.Generator) -> np.ndarray:
    vector = rng.normal(size=3)
    return vector / np.linalg.norm(vector)


def _with_shot_noise(tissue: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    return np.minimum(rng.poisson(tissue + _BACKGROUND), 255).astype(np.uint8)
