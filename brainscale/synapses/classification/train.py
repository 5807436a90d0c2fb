"""`train_synapses`: fit one model to all the labelled cubes, and record what applying it needs."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Literal

import dask
import numpy as np
import xarray as xr
from sklearn.pipeline import Pipeline

from brainscale.cluster import compute
from brainscale.design.folds.classes import check_class_sizes
from brainscale.synapses.classification.kernels.brightness import offsets_nm
from brainscale.synapses.classification.labelled import LabelledCubes
from brainscale.synapses.classification.models.catalogue import SEARCHES, fit_after_summary, make_model
from brainscale.synapses.classification.models.cube_summaries import CubeBrightness
from brainscale.synapses.classification.models.layout import CubeLayout
from brainscale.synapses.classification.models.staining import StainRepair
from brainscale.synapses.options.classification import TrainingOptions
from brainscale.synapses.options.detection import SMOOTHING_NM

# A channel's peak is looked for within this distance of a cube's centre.
_ANCHOR_REACH_NM = 350
# One channel serves all types if its peaks are at most this much further off than each type's best.
_ANCHOR_TOLERANCE_NM = 40
# A dim synapse is this percentile of its type's brightness.
_DIM_PERCENTILE = 5


@dataclass(frozen=True)
class SynapseModel:
    """A fitted pipeline, and what is needed to apply it to other images."""

    name: str
    pipeline: Pipeline
    staining: StainRepair
    """What the training cubes' brightness was like."""
    classes: tuple[str, ...]
    cube_shape: tuple[int, ...]
    anchors: tuple[str, ...]
    """The channels whose puncta the training cubes are centred on."""
    dim_peaks: tuple[float, ...]
    """In each, the smoothed brightness of a dim synapse. Empty if the model cannot reject a candidate."""
    simulated: bool
    non_synapse: str = ""
    """The class that is no synapse; empty if there is none."""
    trained_on: np.ndarray | None = None
    """The `fingerprints` of the training cubes. Models of 0.2.1 and earlier have none."""

    @property
    def layout(self) -> CubeLayout:
        return self.pipeline[0].layout

    @property
    def centre(self) -> tuple[int, ...]:
        return tuple(self.pipeline[0].centre_.tolist())

    @property
    def reach_nm(self) -> np.ndarray:
        """(2, 3): how far the training cubes reach before and after their centre."""
        return np.array([self.centre, np.subtract(self.cube_shape, 1) - self.centre]) * self.layout.voxel_nm


@TrainingOptions.keywords
def train_synapses(
    cubes: xr.Dataset,
    *,
    cv: Literal["loo"] | int = 10,
    repeats: int = 3,
    group_by_specimen: bool = True,
    window: int = 7,
    pre: str | Sequence[str] = (),
    post: str | Sequence[str] = (),
    non_synapse: str | None = None,
    review: int = 12,
    seed: int = 0,
    model: str = "default",
) -> SynapseModel:
    """Fit a model to labelled cubes. To learn how good it is, use `evaluate_synapses`.

    >>> import brainscale as bs
    >>> bs.train_synapses(bs.simulate_cubes(count=60), model="paper").classes
    ('excitatory', 'inhibitory', 'non-synapse')
    """
    settings = TrainingOptions.of(locals())
    data = LabelledCubes.of(cubes, settings)
    check_class_sizes(data.codes, data.classes, data.groups, "loo")
    pipeline = make_model(settings.model, data.layout, window=settings.window, seed=settings.seed)
    (found,) = compute(
        dask.delayed(_summarize)(data.images(), pipeline, data.codes, data.non_synapse), title="Training"
    )
    pipeline[0].centre_, summary, brightness, anchors = found
    if settings.model in SEARCHES:
        pipeline.set_params(classifier__on_cluster=True)
    fit_after_summary(pipeline, summary, data.codes, data.groups)
    return SynapseModel(
        settings.model,
        pipeline,
        StainRepair().fit(brightness),
        data.classes,
        data.cubes["cubes"].shape[2:],
        tuple(anchors),
        () if data.non_synapse is None else tuple(anchors.values()),
        bool(cubes.attrs.get("simulated")),
        "" if data.non_synapse is None else data.classes[data.non_synapse],
        fingerprints(brightness),
    )


def fingerprints(brightness: np.ndarray) -> np.ndarray:
    """Return a number for each cube, by which it is known again, from the output of `CubeBrightness`.

    Values are cut to 16 bits first, since their last digits can differ between machines.
    """
    halves = np.ascontiguousarray(brightness, np.float32).view(np.uint32).reshape(len(brightness), -1) >> 16
    return halves.astype(np.uint64) @ np.random.RandomState(0).randint(
        2**63, size=halves.shape[1], dtype=np.uint64
    )


def _summarize(cubes: np.ndarray, pipeline: Pipeline, codes: np.ndarray, non_synapse: int | None) -> tuple:
    """On a worker: return the cubes' centre, their summary for the model, their brightness and the
    anchors.
    """
    first = pipeline[0].fit(cubes)
    layout = replace(first.layout, centre=tuple(first.centre_.tolist()))
    anchors = _find_anchors(cubes, layout, codes, non_synapse)
    return first.centre_, first.transform(cubes), CubeBrightness(layout).fit_transform(cubes), anchors


def _find_anchors(
    cubes: np.ndarray, layout: CubeLayout, codes: np.ndarray, non_synapse: int | None
) -> dict[str, float]:
    """Return the channels whose peaks lie nearest the synapses' centres, each with a dim one's brightness.

    Detection searches these channels, so that its candidates are centred as the training cubes were.
    """
    distance = np.linalg.norm(offsets_nm(cubes.shape[2:], layout.centre_of(cubes), layout.voxel_nm), axis=1)
    # Furthest first, so that a blank channel, where argmax takes the first voxel, counts as far off.
    near = np.argsort(-distance)[(distance > _ANCHOR_REACH_NM).sum() :]
    off_centre = distance[near][np.nan_to_num(cubes.reshape(*cubes.shape[:2], -1)[..., near]).argmax(axis=2)]
    smoothed = CubeBrightness(layout, [SMOOTHING_NM]).fit_transform(cubes)[..., 0]
    types = [codes == code for code in np.unique(codes) if code != non_synapse]
    offsets = np.array([off_centre[rows].mean(axis=0) for rows in types])
    # One channel for all types if it serves: the model has not seen another channel's stray puncta.
    excess = (offsets - offsets.min(axis=1, keepdims=True)).max(axis=0)
    is_shared = excess.min() <= _ANCHOR_TOLERANCE_NM
    anchors: dict[str, float] = {}
    for rows, type_offsets in zip(types, offsets, strict=True):
        channel = int((excess if is_shared else type_offsets).argmin())
        name, dim = layout.channels[channel], float(np.percentile(smoothed[rows, channel], _DIM_PERCENTILE))
        anchors[name] = min(dim, anchors.get(name, dim))
    return anchors
