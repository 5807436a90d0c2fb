"""The Dask graph: slices × settings × restarts, with each slice read and preprocessed once."""

from collections.abc import Callable, Sequence
from typing import Any

import dask
import xarray as xr
from dask.delayed import Delayed

from brainscale.atlas import foreground
from brainscale.errors import BrainscaleError, listing
from brainscale.networks.fitting import Setting, describe_slice, fit_restart
from brainscale.networks.geometry import Plane
from brainscale.networks.preprocess import prepare_slice
from brainscale.options.networks import LearningOptions
from brainscale.schema import ALLEN_ENERGY, COUNTS
from brainscale.store import Checkpoints


def thresholds(atlas: xr.Dataset, options: LearningOptions) -> dict[str, float]:
    """The gene filters: as given, or else as suits the atlas's unit."""
    unit = atlas.attrs["unit"]
    usual = {"min_std": 0.5 * (unit == ALLEN_ENERGY), "min_detected": 0.2 * (COUNTS in unit)}
    return usual | options.model_dump(include=set(usual), exclude_none=True)


def chosen_slices(atlas: xr.Dataset, options: LearningOptions) -> list[int]:
    present = atlas["slice"].values.tolist()
    if unknown := sorted(set(options.slices) - set(present)):
        raise BrainscaleError(
            f"The atlas has no slice {listing(unknown)}. Its slices run from {min(present)} to {max(present)}."
        )
    return sorted(set(options.slices or present))


def slice_tasks(
    atlas: xr.Dataset,
    options: LearningOptions,
    settings: Sequence[Setting],
    finish: Callable[..., dict[str, Any]],
    checkpoints: Checkpoints | None,
) -> dict[int, list[Delayed]]:
    """For each slice and setting, a resumable task that gives `finish` the restarts."""
    checkpoints = checkpoints or Checkpoints()
    slices = chosen_slices(atlas, options)
    expression = atlas["expression"].transpose("voxel", "gene", "slice").sel(slice=slices)
    # Unoptimized, so that a source chunk that spans slices is shared rather than copied into each.
    blocks = expression.chunk(voxel=-1, gene=-1, slice=1).data.to_delayed(optimize_graph=False).ravel()
    inside, region_id = foreground(atlas), atlas["region_id"].values
    filters = thresholds(atlas, options)

    tasks: dict[int, list[Delayed]] = {}
    for number, block in zip(slices, blocks, strict=True):
        index = atlas.get_index("slice").get_loc(number)
        prepared = dask.delayed(prepare_slice)(block, inside[:, index], Plane.of(atlas, index), **filters)

        tasks[number] = [
            checkpoints.task(
                "-".join(map(str, ("slice", number, *setting))),
                finish,
                dask.delayed(describe_slice)(prepared, setting),
                [
                    dask.delayed(fit_restart)(prepared, setting, (options.seed, number, restart))
                    for restart in range(options.restarts)
                ],
                setting,
                region_id[:, index],
            )
            for setting in settings
        ]
    return tasks


def refuse_if_unusable(problems: dict[int, str]) -> None:
    if all(problems.values()):
        raise BrainscaleError(
            f"No slice can be used: {group_problems(problems)}. Choose other slices or fewer atoms, "
            "or relax the gene filters with --min-std and --min-detected."
        )


def group_problems(problems: dict[int, str]) -> str:
    """Such as "slice 0, 1 (fewer than 10 usable voxels)"."""
    groups: dict[str, list[int]] = {}
    for number, problem in problems.items():
        groups.setdefault(problem, []).append(number)
    groups.pop("", None)
    return "; ".join(f"slice {listing(numbers, 20)} ({problem})" for problem, numbers in groups.items())
