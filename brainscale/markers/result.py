"""The last step of `find_markers`: gather all scores into one Dataset, and judge them against chance."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np
import xarray as xr

from brainscale.atlas import Tissue, anatomy
from brainscale.design.folds.places import ROWS, SIDES
from brainscale.markers.options import MarkerOptions
from brainscale.markers.regions import Background, Region, pieces
from brainscale.markers.scoring.scored_genes import ScoredGenes
from brainscale.markers.scoring.verdicts import GeneVerdicts
from brainscale.markers.variables import MARKERS
from brainscale.markers.weighted.lasso_and_panel_fits import SUBSTITUTES, path_fractions
from brainscale.markers.weighted.problem import Problem
from brainscale.schema import declare

# What each variable holds for a region that has no value for it.
_BLANKS: dict[str, Any] = {
    "path_size": 0,
    "panel_is_optimal": False,
    "panel_marks": False,
    "lasso_marks": False,
    "panel_members": -1,
    "substitute_gene": -1,
}
# The variables that the tasks of `weighted/` give for each region.
_BY_REGION = [
    name
    for name, variable in MARKERS.items()
    if variable.dims[:1] == ("region",)
    and name.startswith(("eigen", "ridge", "lasso", "lambda", "path", "panel", "subs"))
]


def _why_untested(units: str, is_most_of_the_tissue: bool) -> str:
    if units == SIDES:
        return "no second side can check the first"
    if units == ROWS and not is_most_of_the_tissue:
        return "the region has one row, so none is left to check it on"
    part = "the tissue outside the region" if is_most_of_the_tissue else "the region"
    return f"{part} is too small to split into {units}"


class ResultBuilder:
    """Collects notes on the regions while the work is planned, and builds the result once it is done."""

    def __init__(
        self,
        atlas: xr.Dataset,
        tissue: Tissue,
        regions: Sequence[Region],
        backgrounds: Sequence[Background],
        scored: ScoredGenes,
        options: MarkerOptions,
    ) -> None:
        self._atlas, self._tissue, self._regions, self._backgrounds = atlas, tissue, regions, backgrounds
        self._scored, self._options = scored, options
        self._notes: list[list[str]] = [[] for _ in regions]
        self._coords = {
            "region": np.array([region.label for region in regions], dtype=object),
            "gene": atlas["gene"].values[scored.genes],
            "lambda_fraction": path_fractions(options.lambda_fraction),
            "size": np.arange(1, options.panel_size + 1),
            "member": np.arange(options.panel_size),
            "rank": np.arange(1, SUBSTITUTES + 1),
        }

    def note(self, regions: Iterable[int], text: str) -> None:
        """Add a sentence to the `note` of each of these regions."""
        for region in regions:
            self._notes[region].append(text)

    def build(
        self,
        problems: Sequence[Problem],
        by_region: Mapping[int, Mapping[str, Any]],
        verdicts: GeneVerdicts,
        others: Mapping[str, Any],
        left_out: Mapping[int, str],
        correlation: np.ndarray | None,
    ) -> xr.Dataset:
        """The Dataset that `variables.MARKERS` describes.

        `by_region` has the variables of each region's weighted sets, and `others` those of the pairs
        of genes and of any shared panel. `left_out` has the reason for each gene that was dropped, and
        `correlation` each gene's agreement with a second atlas. Both go by the atlas's index of the gene.
        """
        atlas, genes = self._atlas, self._scored.genes
        values = self._weighted_sets(problems, by_region) | self._places()
        values |= {name: value for name, value in self._scored.scores.by_region.items() if name in MARKERS}
        values |= {n: v.astype(object) if v.dtype.kind == "U" else v for n, v in others.items()}
        values |= {name: value for name, value in verdicts._asdict().items() if name in MARKERS}
        values |= self._offered_sets(values)
        self._note_verdicts(values, verdicts.can_test)
        values |= {name: atlas[name].values[genes] for name in ("symbol", "entrez", "experiment")}
        values["average_reference"] = self._scored.average_reference
        values["left_out_gene"] = atlas["gene"].values[list(left_out)]
        values["left_out_reason"] = np.array(list(left_out.values()), dtype=object)
        values["note"] = np.array([" ".join(notes) for notes in self._notes], dtype=object)
        if correlation is not None:
            values["correlation"] = correlation[genes]
        return anatomy(atlas).assign_coords(self._coords).assign(declare(MARKERS, **values))

    def _places(self) -> dict[str, Any]:
        """The variables that say which places each region and its background have."""
        regions, backgrounds = self._regions, self._backgrounds
        piece, holds = pieces(
            [r.places for r in regions] + [d.places for d in backgrounds], len(self._tissue)
        )
        background_of = np.zeros(len(regions), int)
        for index, background in enumerate(backgrounds):
            background_of[background.regions] = index
        voxels = np.array([len(region.places) for region in regions])
        tissue_voxels = np.array([len(background.places) for background in backgrounds])[background_of]
        return {
            "region_name": np.array([region.name for region in regions], dtype=object),
            "region_structure": np.array([region.structure for region in regions], dtype=np.int64),
            "voxels": voxels,
            "tissue_voxels": tissue_voxels,
            "uniform_reference": voxels / tissue_voxels,
            "place_voxel": self._tissue.voxel,
            "place_slice": self._tissue.slice,
            "place_piece": piece,
            # A piece is the places that share all their regions and backgrounds. For each region, a piece
            # has 2 inside it, 1 elsewhere in its background, and 0 outside both.
            "piece_membership": holds[: len(regions)].astype(np.int8) + holds[len(regions) :][background_of],
        }

    def _offered_sets(self, values: Mapping[str, Any]) -> dict[str, np.ndarray]:
        """Which lassos and panels are offered. They must beat chance, in a region with an enriched gene."""
        has_gene = values["is_enriched"].any(axis=1)
        if self._options.cross_validate:
            return {f"{kind}_marks": values[f"{kind}_marks"] & has_gene for kind in ("lasso", "panel")}
        return {f"{kind}_marks": np.isfinite(values[f"{kind}_score"]) for kind in ("lasso", "panel")}

    def _note_verdicts(self, values: Mapping[str, Any], can_test: np.ndarray) -> None:
        """Give a note to each region that lacks a marker or a panel."""
        is_validated, held_out = self._options.cross_validate, values["held_out"]
        has_gene, has_marker = values["is_enriched"].any(axis=1), values["is_marker"].any(axis=1)
        for region in np.flatnonzero(values["voxels"] < values["tissue_voxels"]).tolist():
            tried = f" on held-out {held_out[region]}" if is_validated else ""
            if is_validated and not can_test[region]:
                is_most = 2 * values["voxels"][region] > values["tissue_voxels"][region]
                cause = _why_untested(held_out[region], is_most)
                self.note([region], f"Not tested, so no marker is offered: {cause}.")
                continue
            if not has_gene[region]:
                self.note([region], f"No marker: no gene is clearly higher than in the rest{tried}.")
                continue
            has_pair = values["pair_genes"][region, 1] >= 0
            if has_marker[region] and has_pair:
                self.note(
                    [region],
                    "A gene that it shares with a rival has more contrast than its marker, so a pair of "
                    "genes is offered too.",
                )
            if not has_marker[region]:
                if held_out[region] == SIDES:  # Two rows are too few to choose a second gene.
                    ending = " on both sides"
                elif has_pair:
                    ending = ", so a pair of genes is offered"
                else:
                    ending = ", and no second gene makes up for that"
                self.note([region], f"No single marker: no gene is clearly above every rival region{ending}.")
            if self._options.panel_size and not values["panel_marks"][region]:
                self.note([region], f"The panel marks nothing: it does not beat chance{tried}.")

    def _weighted_sets(
        self, problems: Sequence[Problem], by_region: Mapping[int, Mapping[str, Any]]
    ) -> dict[str, Any]:
        """The variables of the eigenvector, lasso and panel, as arrays over all regions and genes."""
        values = {
            name: np.full([len(self._coords[dim]) for dim in MARKERS[name].dims], _BLANKS.get(name, np.nan))
            for name in _BY_REGION
        }
        for problem in problems:
            for region in problem.regions:
                for name, value in by_region[region].items():
                    if name == "eigen_note":
                        self.note([region], str(value))
                    elif MARKERS[name].dims == ("region", "gene"):
                        values[name][region] = 0
                        values[name][region, problem.genes] = value
                    elif name in values:
                        values[name][region] = value
        for name, dtype in (("path_gene", int), ("path_weight", float)):
            paths = [by_region[region][name] for region in sorted(by_region) if name in by_region[region]]
            values[name] = np.concatenate([np.zeros(0, dtype), *paths])
        return values
