"""`predict_synapses`: classify any number of cubes with a trained model, a chunk to a task."""

from collections.abc import Sequence
from typing import Literal

import dask
import numpy as np
import xarray as xr

from brainscale.cluster import compute
from brainscale.conventions import name_key
from brainscale.errors import listing
from brainscale.schema import declare
from brainscale.store import Checkpoints, Location
from brainscale.synapses.classification.adapt import adapt, match_channels
from brainscale.synapses.classification.models.catalogue import DEFAULT
from brainscale.synapses.classification.models.layout import CubeLayout, peaks_of
from brainscale.synapses.classification.review import doubted_predictions, review_variables
from brainscale.synapses.classification.train import SynapseModel
from brainscale.synapses.cubes.chunks import chunked, sample_of
from brainscale.synapses.options.classification import PredictionOptions
from brainscale.synapses.variables import PREDICTIONS

# If more than this share of the cubes are unlike any training cube, the note advises training again.
_MOST_UNUSUAL = 0.05
# A class gets a note if its count and its summed probabilities differ by more than this share.
_MOST_COUNT_GAP = 0.25


@PredictionOptions.keywords
def predict_synapses(
    cubes: xr.Dataset,
    model: SynapseModel,
    *,
    checkpoints: Checkpoints | Location | None = None,
    failed_channels: str | Sequence[str] = (),
    brightness: Literal["check", "match", "keep"] = "check",
    review: int = 12,
) -> xr.Dataset:
    """Give each cube its class probabilities. The cubes' channels match the model's by name.

    >>> import brainscale as bs
    >>> model = bs.train_synapses(bs.simulate_cubes(count=60), model="paper")
    >>> bs.predict_synapses(bs.simulate_cubes(count=30, seed=1), model)["probability"].shape
    (30, 3)
    """
    settings = PredictionOptions.of(locals())
    checkpoints = Checkpoints.of(checkpoints, settings, cubes, model)
    layout, data = CubeLayout.of(cubes), chunked(cubes)
    match_channels(model, layout.channels, settings.failed_channels)  # Before anything is read.
    sample = sample_of(data)
    adapter = adapt(model, layout, sample, settings)
    shared = dask.delayed(adapter, traverse=False)  # One copy for each worker, not for each task.
    parts = compute(
        *(
            checkpoints.task(f"cubes-{index}", type(adapter).classify, shared, block)
            for index, block in enumerate(data.to_delayed().ravel())
        ),
        title="Classifying",
    )
    found = {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}
    known = int(found.pop("is_training").sum())
    probability, channels = found["probability"], model.layout.channels
    codes = probability.argmax(axis=1)
    labels = np.array(model.classes, object)[codes]

    given_as_failed = np.less(adapter.sources, 0)
    found_failed = found["failed"] & ~given_as_failed
    reasons = doubted_predictions(probability, found["novelty"], found_failed, channels, settings.review)
    doubted = review_variables(cubes, reasons, labels, probability.max(axis=1), peaks_of(sample))
    totals = {
        "count": np.bincount(codes, minlength=len(model.classes)),
        "expected_count": probability.sum(0, float),
    }
    # The result keeps the images' own channels, for the synaptograms.
    failed = np.zeros((len(codes), len(layout.channels)), bool)
    failed[:, np.array(adapter.sources)[~given_as_failed]] = found_failed[:, ~given_as_failed]
    variables = declare(PREDICTIONS, label=labels, **found | {"failed": failed}, **totals)
    result = (
        cubes.drop_vars("cubes").assign(variables | doubted).assign_coords({"class": list(model.classes)})
    )
    return result.assign_attrs(
        kind="synapse predictions",
        options=settings.model_dump(mode="json"),
        model=model.name,
        centre=[part.start + at for part, at in zip(adapter.crop, adapter.layout.centre or (), strict=True)],
        gains=dict(zip(channels, adapter.gains.tolist(), strict=True)),
        notes=[
            *cubes.attrs.get("notes", ()),
            *_training_notes(known, len(codes)),
            *_notes(model, layout, found["novelty"], found_failed, settings),
            *_count_notes(model.classes, **totals),
        ],
    )


def _training_notes(known: int, cubes: int) -> list[str]:
    """Say how many of the cubes are `known` to the model, whose answers for them are then no test of it."""
    if not known:
        return []
    return [
        f"The model was trained on {known:,} of these {cubes:,} cubes, so agreement with their labels is no "
        "measure of its accuracy. For that, read the held-out scores that `synapses train` gave."
    ]


def _notes(
    model: SynapseModel,
    layout: CubeLayout,
    novelty: np.ndarray,
    failed: np.ndarray,
    settings: PredictionOptions,
) -> list[str]:
    notes, channels = [], model.layout.channels
    if model.simulated:
        notes.append("The model was trained on simulated cubes.")
    if unused := [name for name in layout.channels if name_key(name) not in map(name_key, channels)]:
        notes.append(f"The model does not use {listing(unused)}.")
    if settings.failed_channels:
        notes.append(f"{listing(settings.failed_channels)}: estimated from the other channels in every cube.")
    if failed.any():
        counts = [
            f"{name} in {count:,}" for name, count in zip(channels, failed.sum(axis=0), strict=True) if count
        ]
        remedy = (
            "estimated from the other channels"
            if model.name == DEFAULT
            else "this model takes them as they are"
        )
        notes.append(f"Stains that look failed ({remedy}): {listing(counts)} cubes.")
    if unusual := int((novelty > 1).sum()):
        share = unusual / len(novelty)
        advice = " The model may not suit these images: label some of them, and train on those."
        note = f"{unusual:,} cubes ({share:.1%}) are unlike any training cube."
        notes.append(note + advice if share > _MOST_UNUSUAL else note)
    return notes


def _count_notes(classes: Sequence[str], count: np.ndarray, expected_count: np.ndarray) -> list[str]:
    """Say where counts are doubtful: a class that is often a close second is undercounted."""
    larger = np.maximum(count, expected_count)
    is_far = np.abs(count - expected_count) > np.maximum(_MOST_COUNT_GAP * larger, 2 * np.sqrt(larger))
    gaps = [
        f"{expected_count[i]:,.0f} {classes[i]}, not {count[i]:,}" for i in np.flatnonzero(is_far).tolist()
    ]
    if not gaps:
        return []
    return [f"Many cubes are uncertain, and so are the counts: summed probabilities give {'; '.join(gaps)}."]
