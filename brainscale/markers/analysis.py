"""`find_markers`: from an atlas to the marker genes, weighted sets and panels of its regions.

A first pass over expression scores each gene alone (`scoring/`). A second fits sets of genes to each region
(`weighted/`). Counts that are ranked by contrast stay sparse in both; other values are read as dense blocks.
"""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Literal

import numpy as np
import xarray as xr

from brainscale import cluster
from brainscale.atlas import AtlasLike, Expression, Tissue, as_atlas
from brainscale.atlas.model import declares_logarithms
from brainscale.cluster import shared
from brainscale.cluster.memory import free_bytes
from brainscale.cluster.placement import RoundRobin
from brainscale.design.folds.places import FOLDS, partition_by_side
from brainscale.design.whole_animals import refuse_property_of_animals
from brainscale.errors import BrainscaleError, listing
from brainscale.markers.genes import (
    choose_genes,
    idle_patterns_note,
    lost_forced_genes,
    panel_rules,
    rules_among,
)
from brainscale.markers.measures import CONTRAST, measure_for
from brainscale.markers.memory import MOST_ROWS_BYTES, estimate
from brainscale.markers.options import MarkerOptions
from brainscale.markers.panel.shared_panel import SharedPanel, place_classes
from brainscale.markers.regions import Background, Region, RegionFinder, choose_regions, with_partitions
from brainscale.markers.result import ResultBuilder
from brainscale.markers.rivals import find_rivals
from brainscale.markers.scoring.count_moments import score_counts
from brainscale.markers.scoring.dense_moments import score_dense
from brainscale.markers.scoring.experiment_agreement import filter_by_agreement
from brainscale.markers.scoring.gene_pairs import find_pairs
from brainscale.markers.scoring.scored_genes import ScoredGenes
from brainscale.markers.scoring.verdicts import GeneVerdicts
from brainscale.markers.sides import checked_sides, with_sides_joined
from brainscale.markers.weighted import graph
from brainscale.markers.weighted.count_shortlists import plan_counts, shortlisted
from brainscale.markers.weighted.kernels.greedy_panels import PanelRules
from brainscale.markers.weighted.problem import Problem, Resources
from brainscale.readers.annotation import GivenAnnotation, annotate, circularity_note
from brainscale.readers.files import Source
from brainscale.schema import place_noun
from brainscale.store import Checkpoints, Location

# The name of the shared panel's checkpoint.
_SHARED_UNIT = "shared-panel"


@MarkerOptions.keywords
def find_markers(
    atlas: AtlasLike,
    *,
    annotation: GivenAnnotation | None = None,
    ontology: Source | None = None,
    label_column: str | None = None,
    genes: Iterable[str] | None = None,
    masks: Mapping[str, np.ndarray] | None = None,
    second_atlas: AtlasLike | None = None,
    checkpoints: Checkpoints | Location | None = None,
    hemisphere: Literal["left", "right"] | None = None,
    midline: float | None = None,
    missing: Literal["fill", "zero"] = "fill",
    regions: str | Sequence[str] = (),
    against: str | None = None,
    within: float | None = None,
    measure: Literal["contrast", "fitting"] | None = None,
    hold_out: str | None = None,
    scale: Literal["unit", "raw"] = "unit",
    lambda_fraction: float = 0.01,
    panel_size: int = 5,
    shared_panel: int = 0,
    shared_column: str | Sequence[str] = (),
    shared_budget: float | None = None,
    force: str | Sequence[str] = (),
    exclude: str | Sequence[str] = (),
    eigen: bool = True,
    ridge: float | Literal["auto"] = 0.0,
    validate: bool = True,
    keep_fraction: float = 0.75,
) -> xr.Dataset:
    """Score every gene in every region, fit weighted sets to each, and try them all on held-out data.

    A marker is higher in its region than in each rival: every other label or, in an ontology, each sibling.
    A region that has none may get a pair of genes instead. In a table with a row for each side of each
    region, the two rows are one region.

    With E the place × gene matrix over the tissue Ω, and χ the region's unit-norm indicator:

    - the panel maximizes the cosine of Eα and χ over α ≥ 0 with at most `panel_size` genes;
    - the lasso minimizes ‖Eα − χ‖² + Λ‖α‖₁ over α ≥ 0;
    - the eigenvector maximizes the share of ‖Eα‖² that lies in the region.

    Where the measure is contrast, counts are first scaled to one depth and logged, and E and χ lose their
    means, so that the cosine is a correlation. There is then no eigenvector.

    `genes` restricts the genes, `masks` adds regions as volumes or `(voxel, slice)` arrays, and
    `second_atlas` keeps the genes that correlate best with it. Finished work is kept in the folder
    `checkpoints`, from which an equal call resumes. Work runs on the current Dask client.

    `annotation`, `ontology` and `label_column` replace the atlas's regions, as in `annotate`.

    >>> import brainscale as bs
    >>> atlas = bs.simulate_atlas(genes=30)
    >>> result = bs.find_markers(atlas, regions=["CTX", "CB"], panel_size=2)
    >>> bs.region_table(result)["region"].tolist()
    ['CTX', 'CB']
    >>> bool((result["panel_score_heldout"] > result["uniform_reference"] ** 0.5).all())
    True
    """
    atlas = annotate(atlas, annotation, ontology, label_column=label_column)
    settings = MarkerOptions.of(locals())
    atlas = with_sides_joined(atlas, settings)
    tissue = Tissue.of(atlas, settings.hemisphere, settings.midline)
    refuse_property_of_animals(atlas, atlas["region_id"].values, tissue.mask, "The label of the regions")
    finder = RegionFinder(atlas, tissue)
    chosen, backgrounds, notes = choose_regions(finder, settings, masks or {})
    if circular := circularity_note(atlas):
        # Every fold helped to draw the regions, so none can be held out.
        settings, notes = settings.model_copy(update={"cross_validate": False}), notes + circular
    columns, gene_notes = choose_genes(atlas, genes)
    rules = panel_rules(atlas, settings)
    counts = Expression.of(atlas, tissue.mask).counts()
    estimate(atlas, settings, len(columns), second_atlas is not None, counts is not None).enforce()
    if settings.shared_budget and counts is None:
        raise BrainscaleError(
            "--shared-budget is in counts, and this atlas holds other values. Leave it out."
        )
    settled_measure = measure_for(atlas, settings, counts is not None)
    if settings.ridge and settled_measure == CONTRAST:
        notes.append("There is no eigenvector for --ridge to act on: it needs --measure fitting.")
    settings = settings.model_copy(
        update={"measure": settled_measure, "eigen": settings.eigen and settled_measure != CONTRAST}
    )
    is_sparse = counts is not None and settled_measure == CONTRAST
    if counts is None and declares_logarithms(atlas):
        notes.append(
            "The atlas holds logarithms, so the folds here are ratios of logarithms, and no folds of "
            "expression. For those, import the values from before the logarithm was taken."
        )
    if sides := partition_by_side(atlas, tissue, settings.hold_out):
        sides, side_notes = checked_sides(atlas, tissue, sides, len(columns))
        backgrounds, notes = [replace(each, partition=sides) for each in backgrounds], notes + side_notes
    elif settings.cross_validate or (settings.eigen and settings.ridge == "auto"):
        backgrounds = with_partitions(
            atlas, tissue, chosen, backgrounds, settings.hold_out, per_region=is_sparse
        )
    if settings.shared_panel:
        classes = place_classes(atlas, tissue, chosen, settings.shared_column)
    correlation, disagreeing = None, dict[int, str]()
    if second_atlas is not None:
        correlation, disagreeing = filter_by_agreement(
            atlas, as_atlas(second_atlas), tissue, columns, settings.keep_fraction
        )
        columns = np.setdiff1d(columns, list(disagreeing))

    logs = counts.log_normalized() if counts and is_sparse else None
    rivalry = find_rivals(finder, chosen, backgrounds, settings)
    if logs:
        scored = score_counts(logs, columns, chosen, backgrounds, rivalry, place_noun(atlas.attrs))
    else:
        scored = score_dense(
            atlas,
            tissue,
            columns,
            chosen,
            backgrounds,
            settings.missing,
            settled_measure == CONTRAST,
            rivalry,
        )
    left_out = dict(sorted((disagreeing | scored.left_out).items()))
    labels = atlas["gene"].values
    if len(lost := lost_forced_genes(rules, scored.genes)):
        reason = left_out.get(int(lost[0]), "not in the gene list")
        raise BrainscaleError(f"The forced gene {labels[lost[0]]} cannot be used: it is {reason}.")

    if (settings.panel_size or settings.shared_panel) and not rules.allowed[scored.genes].any():
        raise BrainscaleError("Every usable gene is excluded, so no panel is possible. Exclude fewer.")

    # Two columns of counts under one symbol are two genes, not two experiments.
    symbol = rules.symbol[scored.genes]
    verdicts = GeneVerdicts.of(
        scored.scores, chosen, backgrounds, None if counts else symbol, settings.cross_validate
    )
    pairs = find_pairs(scored, rivalry, verdicts.first_of_pairs(scored.scores), symbol)
    pairs["rival_name"] = np.array(rivalry.labels, object)
    builder = ResultBuilder(atlas, tissue, chosen, backgrounds, scored, settings)
    problems = _problems(chosen, backgrounds, scored, rules, settings, atlas, builder)
    checkpoints = Checkpoints.of(checkpoints, settings, atlas, columns, masks)
    if logs:
        problems = shortlisted(problems, scored.sums)
        parts = plan_counts(_unfinished(problems, checkpoints), logs, scored)
    else:
        source = graph.LazyMatrix(
            scored.blocks, shared(tissue), scored.has_fillings, scored.sums, RoundRobin()
        )
        parts = graph.plan_problems(_unfinished(problems, checkpoints), source, _resources())
    regions_done = graph.gathered([r for problem in problems for r in problem.regions], parts, checkpoints)
    (by_region,) = cluster.compute(regions_done, title="Fitting regions")
    shared_variables = None
    if settings.shared_panel:
        panel = SharedPanel(atlas, counts, tissue, scored, settings)
        task = None if checkpoints.is_done(_SHARED_UNIT) else panel.plan(*classes, rules)
        (shared_variables,) = cluster.compute(
            checkpoints.task(_SHARED_UNIT, dict, task), title="Trying the shared panel"
        )
    result = builder.build(
        problems, by_region, verdicts, pairs | (shared_variables or {}), left_out, correlation
    )
    return result.assign_attrs(
        {"depth": logs.target, "is_scaled": logs.given_depth is None} if logs else {},
        kind="markers",
        notes=notes + gene_notes + idle_patterns_note(atlas, settings),
        measure=settled_measure,
        folds=" or ".join(dict.fromkeys(background.partition.name for background in backgrounds)),
        options=settings.model_dump(mode="json"),
    )


def _problems(
    regions: Sequence[Region],
    backgrounds: Sequence[Background],
    scored: ScoredGenes,
    rules: PanelRules,
    settings: MarkerOptions,
    atlas: xr.Dataset,
    builder: ResultBuilder,
) -> list[Problem]:
    """A problem for each background that has usable genes. What is amiss is noted in `builder`."""
    problems, labels, symbols = [], atlas["gene"].values, atlas["symbol"].values[scored.genes]
    folds = min(FOLDS, max(background.partition.units for background in backgrounds))
    for index, (background, is_usable) in enumerate(zip(backgrounds, scored.usable, strict=True)):
        usable = np.flatnonzero(is_usable)
        region_places = {region: regions[region].places for region in background.regions}
        if not len(usable):
            builder.note(
                region_places, "No scores: no gene is measured and non-zero often enough around this region."
            )
            continue
        builder.note(
            (region for region, places in region_places.items() if len(places) == len(background.places)),
            "Nothing to compare the region with, so its scores say only how evenly genes fill it.",
        )
        if len(lost := lost_forced_genes(rules, scored.genes[usable])):
            builder.note(
                region_places,
                f"The panel lacks {listing(labels[lost])}: too little is measured or non-zero here.",
            )
        among = rules_among(rules, scored.genes[usable])
        fold = background.partition.fold
        noun = "genes" if len(set(symbols[usable])) == len(usable) else "experiments"
        problems.append(
            Problem(index, background.places, usable, region_places, fold, folds, among, settings, noun)
        )
    return problems


def _resources() -> Resources:
    """What the cluster offers. The rows that one task holds may take a fifth of its share of the memory."""
    slots, sharing = cluster.capacity()
    free = free_bytes()
    return Resources(slots, free, min(MOST_ROWS_BYTES, free // (5 * sharing)), sharing)


def _unfinished(problems: Sequence[Problem], checkpoints: Checkpoints) -> list[Problem]:
    """Each region is a unit of work. Only those that no earlier run finished are planned."""
    unfinished = []
    for problem in problems:
        left = {
            region: places
            for region, places in problem.regions.items()
            if not checkpoints.is_done(f"region-{region}")
        }
        if left:
            unfinished.append(replace(problem, regions=left))
    return unfinished
