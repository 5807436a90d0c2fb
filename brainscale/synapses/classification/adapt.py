"""Adapt new cubes to a trained model: match their channels, crop them, and check their brightness."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from sklearn.base import clone

from brainscale.conventions import name_key
from brainscale.errors import BrainscaleError, listing, suggest
from brainscale.synapses.classification.models.catalogue import DEFAULT
from brainscale.synapses.classification.models.cube_summaries import CubeBrightness
from brainscale.synapses.classification.models.layout import CubeLayout, brightness_maps, find_centre
from brainscale.synapses.classification.train import SynapseModel, fingerprints
from brainscale.synapses.images import channel_indices, in_voxels
from brainscale.synapses.options.classification import PredictionOptions

# New cubes must span at least this share of the training cubes along each axis.
_LEAST_REACH = 0.6
# A model whose window is in voxels accepts voxels that differ from its own by this share.
_VOXEL_TOLERANCE = 0.05
# Images that are over this many times brighter or dimmer than the training cubes are refused.
_MOST_GAIN = 2.0
# With fewer cubes than this, the check of brightness is more lenient.
_LEAST_SAMPLE = 20


@dataclass(frozen=True)
class ModelAdapter:
    """Applies a model to the cubes of one data set.

    `crop` cuts them to the training cubes' extent, `layout` describes them after that, and `gains` rescale
    each of the model's channels.
    """

    model: SynapseModel
    sources: tuple[int, ...]
    """For each of the model's channels, its place in the cubes; -1 if it is given as failed."""
    crop: tuple[slice, ...]
    layout: CubeLayout
    gains: np.ndarray

    def brightness(self, cubes: np.ndarray) -> np.ndarray:
        """Return the rescaled (cube, channel, scale + 1) brightness. A channel given as failed is NaN."""
        brightness = CubeBrightness(self.layout).fit_transform(self._arranged(cubes)) * self.gains[:, None]
        brightness[:, np.less(self.sources, 0)] = np.nan
        return brightness

    def classify(self, cubes: np.ndarray) -> dict[str, np.ndarray]:
        """Return each cube's class `probability`, its `novelty`, and the channels that `failed` in it.

        `is_training` tells whether the model was trained on it.
        """
        model = self.model
        summary = brightness = self.brightness(cubes)
        if model.name != DEFAULT:
            summary = (
                clone(model.pipeline[0]).set_params(layout=self.layout).fit_transform(self._arranged(cubes))
            )
            summary[..., 0] *= self.gains
        return {
            "probability": model.pipeline[1:].predict_proba(summary).astype(np.float32),
            "novelty": model.staining.novelty(brightness).astype(np.float32),
            "failed": model.staining.failed(brightness),
            "is_training": np.isin(
                fingerprints(brightness), () if model.trained_on is None else model.trained_on
            ),
        }

    def _arranged(self, cubes: np.ndarray) -> np.ndarray:
        """Crop the cubes, and put their channels in the model's order."""
        cropped = cubes[:, :, *self.crop]
        return cropped if self.sources == tuple(range(cubes.shape[1])) else cropped.take(self.sources, axis=1)


def match_channels(model: SynapseModel, channels: Sequence[str], failed: Sequence[str]) -> tuple[int, ...]:
    """The place of each of the model's channels among `channels`; -1 for those given as failed."""
    needed, keys = model.layout.channels, [name_key(channel) for channel in channels]
    lost = set(channel_indices(failed, needed, "--failed-channels"))
    spare = (len(needed) - 1) // 2 if model.name == DEFAULT else 0  # Only that model repairs stains.
    retrain = "train a model on the channels that are there (`synapses train --channels`)"
    if len(lost) > spare:
        raise BrainscaleError(
            f"This model can do without {spare} of its {len(needed)} channels. Instead, {retrain}."
        )
    missing = [name for index, name in enumerate(needed) if index not in lost and name_key(name) not in keys]
    if missing:
        without = f"classify without it: --failed-channels {','.join([*failed, *missing])}"
        raise BrainscaleError(
            f"The images are missing the model's channel {listing(missing, 20)}: they have "
            f"{listing(channels, 20)}.{suggest(missing[0], set(channels) - set(needed))} Rename them with "
            f"--channels, or {without if len(lost) + len(missing) <= spare else retrain + '.'}"
        )
    return tuple(-1 if index in lost else keys.index(name_key(name)) for index, name in enumerate(needed))


def reach_in_voxels(model: SynapseModel, voxel_nm: Sequence[float]) -> np.ndarray:
    """(2, 3): how far the training cubes reach before and after their centre, in these voxels."""
    if bool(voxel_nm[0]) != bool(model.layout.voxel_nm[0]):
        kinds = ("stacks", "2-D") if model.layout.voxel_nm[0] else ("2-D images", "stacks")
        raise BrainscaleError(
            "The model was trained on {}, and these are {}. Train one on these images.".format(*kinds)
        )
    if model.name != DEFAULT and not np.allclose(voxel_nm, model.layout.voxel_nm, rtol=_VOXEL_TOLERANCE):
        raise BrainscaleError(
            f"The model {model.name} has a window in voxels of {list(model.layout.voxel_nm)} nm, and these "
            f"are {list(voxel_nm)} nm. Use the default model, which works in nanometres, or train on these "
            "images."
        )
    return np.rint(in_voxels(model.reach_nm, voxel_nm)).astype(int)


def adapt(
    model: SynapseModel, layout: CubeLayout, sample: np.ndarray, options: PredictionOptions
) -> ModelAdapter:
    """An adapter for cubes of this layout, of which `sample` holds a few hundred."""
    sources = match_channels(model, layout.channels, options.failed_channels)
    shape, reach = sample.shape[2:], reach_in_voxels(model, layout.voxel_nm)
    expected = model.centre if shape == model.cube_shape else None
    used = [source for source in sources if source >= 0]
    centre = np.array(layout.centre or find_centre(brightness_maps(sample[:, used]), expected))
    before, after = np.minimum(reach, [centre, np.subtract(shape, 1) - centre])
    if (before + after < _LEAST_REACH * reach.sum(axis=0)).any():
        raise BrainscaleError(
            f"The cubes span {((before + after) * layout.voxel_nm).round().tolist()} nm (z, y, x) of the "
            f"{model.reach_nm.sum(axis=0).round().tolist()} nm that the model was trained on. Check "
            "--voxel-nm, cut larger cubes, or train on cubes of this size."
        )
    adapter = ModelAdapter(
        model,
        sources,
        tuple(map(slice, (centre - before).tolist(), (centre + after + 1).tolist())),
        replace(model.layout, voxel_nm=layout.voxel_nm, centre=tuple(before.tolist())),
        np.ones(len(sources), np.float32),
    )
    brightness = adapter.brightness(sample)
    # `gains` would bring each channel's mean brightness to that of the training cubes.
    usual, found = model.staining.usual_brightness_, brightness[..., -2].mean(axis=0)
    gains = np.divide(usual, found, out=np.full_like(usual, np.nan), where=(found > 0) & (usual > 0))
    if options.brightness == "check":
        _check_brightness(model, brightness, gains)
    return replace(adapter, gains=np.nan_to_num(gains, nan=1)) if options.brightness == "match" else adapter


def _check_brightness(model: SynapseModel, brightness: np.ndarray, gains: np.ndarray) -> None:
    """Refuse images whose brightness is unlike the training cubes', since brightness decides the class."""
    staining, channels, known = model.staining, np.array(model.layout.channels), np.isfinite(gains)
    if not known.any():
        return
    ratio, peaks = 1 / np.median(gains[known]), brightness[..., -1]
    # A few cubes can be bright or dark by chance.
    slack = 1 if len(brightness) >= _LEAST_SAMPLE else 5
    too_bright = np.median(peaks, axis=0) > staining.high_peak_ * _MOST_GAIN * slack
    # Where cubes without puncta are common, a failed stain shows only in the set as a whole.
    too_dim = np.percentile(peaks, 98, axis=0) < staining.high_peak_ / _MOST_GAIN**2
    too_dim &= (slack == 1) & (staining.failed(brightness).mean(axis=0) < 0.9)
    if not 1 / (_MOST_GAIN * slack) <= ratio <= _MOST_GAIN * slack:
        what = f"The images are {ratio:.3g} times as bright as the model's training cubes."
    elif too_bright.any():
        what = f"{listing(channels[too_bright])}: far brighter than in the model's training cubes."
    elif too_dim.any():
        what = (
            f"{listing(channels[too_dim])}: far dimmer than in the model's training cubes. If the stain "
            f"failed, pass --failed-channels {','.join(channels[too_dim])}."
        )
    else:
        return
    raise BrainscaleError(
        f"{what} Brightness decides the class: if the exposure or bit depth differs, pass --brightness match "
        "to rescale each channel. If the tissue itself differs, pass --brightness keep."
    )
