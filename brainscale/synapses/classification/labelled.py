"""Labelled cubes as the models need them, and which class is no synapse."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

import dask
import numpy as np
import pandas as pd
import xarray as xr
from dask.delayed import Delayed

from brainscale.conventions import name_key
from brainscale.errors import BrainscaleError, listing, suggest
from brainscale.synapses.classification.models.layout import CubeLayout
from brainscale.synapses.cubes.chunks import chunked, cubes_estimate
from brainscale.synapses.cubes.dataset import keep_cubes
from brainscale.synapses.options.classification import ValidationOptions

# The names that people give to the class that is no synapse, in lower case and without punctuation.
_NON_SYNAPSE = re.compile(
    r"(no|non|not|nota)(syn|synapses?|synaptic)?|none|false(positive)?|negative|background|noise|junk"
    r"|art[ei]facts?"
)


@dataclass(frozen=True)
class LabelledCubes:
    """The cubes that have labels. `codes` index `classes`, and `groups` number the specimens.

    `groups` is None where folds need not keep specimens whole, and `non_synapse` where no class is known as
    such.
    """

    cubes: xr.Dataset
    layout: CubeLayout
    classes: tuple[str, ...]
    codes: np.ndarray
    groups: np.ndarray | None
    non_synapse: int | None

    @classmethod
    def of(cls, cubes: xr.Dataset, options: ValidationOptions) -> "LabelledCubes":
        cubes = require_labels(cubes)
        _refuse_twins(cubes)
        cubes_estimate(cubes, holds_all=True).enforce()
        names, codes = np.unique(cubes["label"].values.astype(str), return_inverse=True)
        classes = tuple(names.tolist())
        groups = _specimen_numbers(cubes) if options.group_by_specimen else None
        layout = CubeLayout.of(cubes, options.pre, options.post)
        return cls(cubes, layout, classes, codes, groups, find_non_synapse(classes, options.non_synapse))

    def images(self) -> Delayed:
        """A task that reads all of the cubes."""
        return dask.delayed(np.ascontiguousarray)(chunked(self.cubes))


def require_labels(cubes: xr.Dataset) -> xr.Dataset:
    """Return the cubes that have a label, with the others listed as left out."""
    if "label" not in cubes:
        raise BrainscaleError("The cubes have no labels. Give --labels a CSV with a `label` column.")
    return keep_cubes(cubes, cubes["label"].values != "", "it has no label")


def find_non_synapse(classes: Sequence[str], given: str | None = None) -> int | None:
    """Return the index of the class that is no synapse: the `given` one, or one whose name says so."""
    if given is not None:
        return class_index(given, classes, "--non-synapse")
    found = [index for index, name in enumerate(classes) if _NON_SYNAPSE.fullmatch(name_key(name))]
    if len(found) > 1:
        raise BrainscaleError(
            f"The classes {listing(classes[index] for index in found)} all sound like non-synapses. "
            "Give them one label, or choose one with --non-synapse."
        )
    return found[0] if found else None


def class_index(name: str, classes: Sequence[str], option: str) -> int:
    folded = [each.casefold() for each in classes]
    if name.casefold() not in folded:
        raise BrainscaleError(
            f"{option} names {name!r}, but the classes are {listing(classes)}.{suggest(name, classes)}"
        )
    return folded.index(name.casefold())


def _refuse_twins(cubes: xr.Dataset) -> None:
    """Refuse a position that is labelled twice, since its cube would be tested on its own copy."""
    if "position" not in cubes:
        return
    places = pd.DataFrame(cubes["position"].values, cubes["synapse"].values)
    for name in ("specimen", "file"):
        places[name] = cubes[name].values if name in cubes else ""
    twins = places[places.duplicated(keep=False)].sort_values(list(places))
    if len(twins):
        raise BrainscaleError(
            f"The labelled cubes {listing(twins.index)} repeat a position, which would flatter the scores. "
            "Keep one row for each position."
        )


def _specimen_numbers(cubes: xr.Dataset) -> np.ndarray | None:
    """Number each cube's specimen from 0. Return None unless there are several."""
    if "specimen" not in cubes:
        return None
    names, groups = np.unique(cubes["specimen"].values.astype(str), return_inverse=True)
    if len(names) > 1 and names[0] == "":
        raise BrainscaleError(
            f"The cubes {listing(cubes['synapse'].values[groups == 0])} have no animal, but others do. "
            "Fill it in, or pass --no-group-by-specimen."
        )
    return groups if len(names) > 1 else None
