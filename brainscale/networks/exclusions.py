"""Why a gene, a place or a whole slice is left out of a fit.

A result stores codes: `gene_status` and `voxel_status` are small integers, and `problem` is a short name.
Their words stand here too, since a run with no usable slice is refused before there is anything to report.
"""

from collections.abc import Mapping
from typing import Any

import xarray as xr

from brainscale.errors import BrainscaleError, listing
from brainscale.networks.variables import slice_names, slice_noun
from brainscale.schema import place_noun

# A gene or a place with a larger share of gaps would be mostly guessed.
MOST_MISSING = 0.2
# A smaller slice has too little to tell two networks apart.
LEAST_PLACES = 10
LEAST_GENES = 4

# Values of `gene_status`. The first two serve `voxel_status` too.
KEPT, MISSING, LOW_VARIANCE, RARE, UNUSED_GENE, UNSAVED = range(6)
# Further values of `voxel_status`.
BACKGROUND, UNUSED_VOXEL, EMPTY = range(2, 5)

# Values of `problem`, which is empty for a slice that has networks.
NOT_CHOSEN = "not chosen"
TOO_FEW_PLACES = "too few places"
TOO_FEW_GENES = "too few genes"
TOO_MANY_ATOMS = "too many atoms"
NO_MAP = "no map"

VOXEL_STATUS = (
    "kept",
    f"missing in over {MOST_MISSING:.0%} of genes",
    "background",
    "slice not used",
    "no counts",
)


def gene_statuses(place: str = "voxel", section: str = "slice") -> list[str]:
    """The words for each value of `gene_status`, with these nouns for a place and for a slice."""
    return [
        "kept",
        f"missing in over {MOST_MISSING:.0%} of {place}s",
        "low variance",
        "rarely detected",
        f"{section} not used",
        "not in the saved networks",
    ]


def size_problem(genes: int, places: int, atoms: int | None = None) -> str:
    """The code of why so few usable genes and places cannot be fitted; empty if they can."""
    if places < LEAST_PLACES:
        return TOO_FEW_PLACES
    if genes < LEAST_GENES:
        return TOO_FEW_GENES
    if atoms and atoms > min(genes, places):
        return TOO_MANY_ATOMS
    return ""


def problem_in_words(problem: str, options: Mapping[str, Any], place: str = "voxel") -> str:
    """Why a slice has no networks. The run's `options` say how many were asked for."""
    atoms = options.get("atoms") or max(options.get("atom_counts") or [0])
    return {
        TOO_FEW_PLACES: f"fewer than {LEAST_PLACES} usable {place}s",
        TOO_FEW_GENES: f"fewer than {LEAST_GENES} genes pass the filters",
        TOO_MANY_ATOMS: f"fewer usable genes or {place}s than the {atoms} atoms",
        NO_MAP: "no network has a map there",
    }[problem]


def describe_problems(dataset: xr.Dataset, problems: Mapping[int, str], options: Mapping[str, Any]) -> str:
    """Codes by slice number as one phrase, such as "slice 0, 1 (fewer than 10 usable voxels)"."""
    names, names_by_problem = slice_names(dataset), dict[str, list[str]]()
    for number, problem in problems.items():
        if problem:
            names_by_problem.setdefault(problem, []).append(names[number])
    noun, place = slice_noun(dataset), place_noun(dataset.attrs)
    return "; ".join(
        f"{noun} {listing(affected, 20)} ({problem_in_words(problem, options, place)})"
        for problem, affected in names_by_problem.items()
    )


def refuse_if_unusable(
    atlas: xr.Dataset,
    problems: Mapping[int, str],
    options: Mapping[str, Any],
    remedy: str = (
        "Choose other --slices or fewer --atoms, or relax the gene filters, --min-std and --min-detected."
    ),
) -> None:
    """Stop if every chosen slice has a problem. `problems` has a code, or "", for each slice number."""
    if all(problems.values()):
        why = describe_problems(atlas, problems, options) or f"none has any {place_noun(atlas.attrs)}"
        raise BrainscaleError(f"No {slice_noun(atlas)} can be used: {why}. {remedy}")
