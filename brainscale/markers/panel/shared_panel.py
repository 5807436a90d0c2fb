"""Plan a shared panel: one set of genes that tells all the regions apart.

A sample of places is drawn, with the classes as equal as they can be. In each training set, genes are
shortlisted by contrast and chosen (`selection`), and a linear discriminant is trained on them and tested on
the held-out fold. The most expressed genes and random ones are tested likewise, as baselines.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import dask
import numpy as np
import pandas as pd
import xarray as xr
from dask.delayed import Delayed

from brainscale import cluster
from brainscale.atlas import Counts, PlaceRun, Tissue, nearest_places, place_column, tissue_places
from brainscale.atlas.columns import find_column
from brainscale.atlas.labels import label_regions
from brainscale.cluster import shared
from brainscale.design.folds.places import Partition, best_partition, possible_partitions
from brainscale.errors import BrainscaleError
from brainscale.markers.expression import amount_runs
from brainscale.markers.genes import rules_among
from brainscale.markers.options import MarkerOptions
from brainscale.markers.panel.accuracy import CHOICES, Classes, FoldResults, conclude, train_classifier
from brainscale.markers.panel.cross_validation import (
    CANDIDATES,
    SAMPLED_PLACES,
    PlaceSample,
    TrainedPanel,
)
from brainscale.markers.panel.kernels.neighbourhood_features import POOLS
from brainscale.markers.panel.selection import (
    AS_GOOD,
    MARKERS_PER_CLASS,
    ChosenPanel,
    GeneVariation,
    ProbeBudget,
    Shortlist,
    choose,
    default_budget,
)
from brainscale.markers.regions import Background, Region
from brainscale.markers.rivals import Rivalry
from brainscale.markers.scoring.count_moments import score_counts
from brainscale.markers.scoring.dense_moments import score_dense
from brainscale.markers.scoring.scored_genes import ScoredGenes
from brainscale.markers.scoring.single_genes import BlockSums, region_sums
from brainscale.markers.scoring.verdicts import GeneVerdicts
from brainscale.markers.weighted.kernels.gram_problem import RegionSums
from brainscale.markers.weighted.kernels.greedy_panels import PanelRules
from brainscale.schema import place_noun
from brainscale.stats.contrast import ratio
from brainscale.stats.ranking import top_indices

# The name of the first column, and of the class for the rest of the tissue beside a single region.
REGION, OTHER = "region", "(other)"
# The numbers of a panel's first genes whose accuracy is measured, besides the whole panel's.
_SIZES = (1, 2, 3, 4, 5, 6, 8, 10, 12, 15, 20, 25, 30, 40, 50, 75, 100, 150, 200, 300, 400)
# The random baseline is the mean of this many panels. Above this size, one draw is as good as another.
_RANDOM_PANELS, _LARGEST_REPEATED = 3, 100
# So many of the most expressed genes are always candidates: they are measured with the least noise.
_MOST_EXPRESSED = 100
# Variation is sought among so many genes, and at least among so many for each probe.
_VARIABLE_GENES, _VARIABLE_PER_PROBE = 2000, 4
# A gene's variance is compared with that of so many genes of like level.
_GENES_OF_LIKE_LEVEL = 101
# A class with this share of its column is common.
_COMMON_SHARE = 0.1
# The widest pool that the choice of genes uses: two rings of Visium spots.
_CHOOSING_POOL = 18
# A column's classes form regions if neighbours share them with this Cohen's kappa, which layers and nuclei
# exceed by far and cell types miss by far. It is measured at so many places, with so many neighbours.
_LEAST_KAPPA, _PLACES_FOR_KAPPA, _NEIGHBOURS_FOR_KAPPA = 0.5, 2000, 4
# With very many classes, the sample grows to keep this many places for each.
_SAMPLED_PER_CLASS = 100
# A pool of neighbours is used only if a typical section has this many times its places. A section that is cut
# into blocks needs more, since the blocks' margins must leave half of the training places.
_POOLS_PER_SECTION, _POOLS_PER_CUT_SECTION = 10, 90


def place_classes(
    atlas: xr.Dataset, tissue: Tissue, regions: Sequence[Region], columns: Sequence[str]
) -> tuple[Classes, np.ndarray]:
    """The classes to tell apart, and `(column, place)`: each place's class in each column, or -1.

    The first column is the region, and `columns` names the others. A place that lies in several regions
    belongs to the smallest.
    """
    region = np.full(len(tissue), -1)
    for index in np.argsort([-len(each.places) for each in regions], kind="stable"):
        region[regions[index].places] = index
    names = [each.label for each in regions]
    if region.min() < 0 and len(np.unique(region)) == 2:
        region[region < 0], names = len(names), [*names, OTHER]
    found = {REGION: pd.Categorical.from_codes(region, names)}
    for column in dict.fromkeys(find_column(atlas, name) for name in columns):
        ids, ontology = label_regions(place_column(atlas, column, tissue.mask), None)
        codes = pd.Index(ontology.ids).get_indexer(ids)
        name = f"{column} (column)" if column == REGION else column
        found[name] = pd.Categorical.from_codes(codes, ontology.acronyms)
    labels, classes = [], list[tuple[int, str]]()
    for index, (column, values) in enumerate(found.items()):
        used = values.remove_unused_categories()
        if not 2 <= len(used.categories) <= max(2, len(tissue) // 2):
            raise BrainscaleError(
                "A shared panel tells groups of places apart. It needs at least two, of several places each, "
                f"but among the {len(tissue):,} labelled places '{column}' has {len(used.categories):,}."
            )
        labels.append(np.where(used.codes < 0, -1, used.codes.astype(np.int32) + len(classes)))
        classes += [(index, name) for name in used.categories]
    column_of, class_names = zip(*classes, strict=True)
    return Classes(list(found), list(class_names), np.array(column_of)), np.array(labels)


@dataclass(frozen=True)
class _Design:
    """The places that a panel is trained and tested on."""

    labels: np.ndarray
    """`(column, place)`: the class of each place that was drawn; else -1."""
    partition: Partition
    pools: list[int]
    is_pooled: tuple[bool, ...]

    @property
    def folds(self) -> list[int]:
        return np.unique(self.partition.fold).tolist()


@dataclass(frozen=True)
class SharedPanel:
    """Chooses a shared panel, and plans its test. Genes are indices among `scored.genes`."""

    atlas: xr.Dataset
    counts: Counts | None
    tissue: Tissue
    scored: ScoredGenes
    options: MarkerOptions

    def plan(self, classes: Classes, labels: np.ndarray, atlas_rules: PanelRules) -> Delayed:
        """A task that gives the panel's variables.

        `classes` and `labels` come from `place_classes`, and `atlas_rules` run over all of the atlas's genes.
        """
        members = [np.flatnonzero(labels[c] == i).astype(np.int32) for i, c in enumerate(classes.column)]
        everywhere = np.arange(len(self.tissue), dtype=np.int32)
        partitions = possible_partitions(
            self.atlas, self.tissue, self.options.hold_out, cut_small_regions=False
        )
        partition = best_partition(partitions, members[: np.count_nonzero(classes.column == 0)], everywhere)
        pools = self._pools(partition)
        is_pooled = tuple(bool(pools) and self._forms_regions(label) for label in labels)
        design = _Design(
            _drawn(labels, members, classes), partition, pools if any(is_pooled) else [], is_pooled
        )

        rules, levels = self._rules(atlas_rules), self._levels()
        allowed = np.flatnonzero(rules.allowed)
        expressed = allowed[np.argsort(-levels[allowed], kind="stable")]
        always = np.union1d(expressed[:_MOST_EXPRESSED], np.flatnonzero(rules.forced))
        shortlists = self._shortlists(allowed, always, members, classes, design)
        chosen, budget = self._choose(shortlists, rules, levels, design)
        final = chosen[None]
        if not len(final.genes):
            cause = "fits --shared-budget" if self.options.shared_budget else "differs between the regions"
            raise BrainscaleError(f"No gene {cause}, so there is no shared panel.")

        random, draws = np.random.default_rng(0), _RANDOM_PANELS if rules.size <= _LARGEST_REPEATED else 1
        baselines = [
            genes[: rules.size] for genes in (expressed, *(random.permutation(allowed) for _ in range(draws)))
        ]
        sizes = np.array([len(places) for places in members])
        shares = sizes / np.bincount(classes.column, sizes)[classes.column]
        settings = {
            "shared_members": final.genes,
            "shared_reason": final.reason,
            "shared_marks": final.marks,
            "shared_level": levels[final.genes] if self.counts else np.full(len(final.genes), np.nan),
            "shared_budget": budget.total if self.counts else np.nan,
            "shared_expressed_level": levels[expressed[: len(final.genes)]].sum() if self.counts else np.nan,
            "shared_held_out": [partition.name] * len(classes.columns),
            "shared_candidates": len(np.unique(rules.symbol[allowed])),
            "classifier_pools": np.array(design.pools, int),
            "classifier_is_pooled": np.array(is_pooled),
            "classifier_counts": self.counts is not None,
            "classifier_scale": self._scale(final.genes),
        }
        return self._test(classes, shares, chosen, baselines, design, rules, settings)

    def _rules(self, atlas_rules: PanelRules) -> PanelRules:
        rules = replace(rules_among(atlas_rules, self.scored.genes), size=self.options.shared_panel)
        if self.counts is None:
            return rules
        is_whole = ~self.counts.summary.missing[:, self.scored.genes].any(axis=0)
        if (rules.forced & ~is_whole).any() or not (rules.allowed & is_whole).any():
            raise BrainscaleError("A shared panel needs genes that were measured in every section.")
        return replace(rules, allowed=rules.allowed & is_whole)

    def _levels(self) -> np.ndarray:
        """Each gene's mean over the tissue; for counts, as they were measured."""
        if self.counts is None:
            return self.scored.scores.mean
        return self.counts.summary.total.sum(axis=0)[self.scored.genes] / len(self.tissue)

    def _scale(self, genes: np.ndarray) -> np.ndarray:
        """Counts have a scale of their own. Staining has none, so each gene is put on its mean."""
        return np.ones(len(genes)) if self.counts else 1 / self.scored.scores.mean[genes]

    def _choose(
        self,
        shortlists: Mapping[int | None, Shortlist],
        rules: PanelRules,
        levels: np.ndarray,
        design: _Design,
    ) -> tuple[dict[int | None, ChosenPanel], ProbeBudget]:
        """The panel of each training set, by the fold that it lacks, and the budget that they keep to."""
        sampled = np.unique(np.concatenate([shortlist.candidates for shortlist in shortlists.values()]))
        markers = [
            genes for shortlist in shortlists.values() for genes in shortlist.markers + shortlist.enriched
        ]
        varying = np.unique(np.concatenate([sampled, *markers, self._variable_genes(rules)]))
        total = np.inf
        if self.counts:
            total = self.options.shared_budget or default_budget(levels[rules.allowed], rules.size)
            if (forced := levels[rules.forced].sum()) > total and self.options.shared_budget:
                raise BrainscaleError(
                    f"The forced genes have {forced:.3g} counts per place, which is over --shared-budget."
                )
            # By default, what the user forced does not crowd out the rest.
            total += 0 if self.options.shared_budget else forced
        budget = ProbeBudget.of(levels, total, rules.size, varying)
        sample = self._sample(sampled, design, [pool for pool in design.pools if pool <= _CHOOSING_POOL][-1:])
        variation = dask.delayed(GeneVariation.of)(
            varying, self._sample(varying, replace(design, pools=[]), [])
        )
        limits = shared(rules), shared(budget)
        tasks = [
            dask.delayed(choose)(sample, sampled, fold, shared(shortlist), variation, *limits)
            for fold, shortlist in shortlists.items()
        ]
        return dict(zip(shortlists, cluster.compute(*tasks, title="Choosing the panel"), strict=True)), budget

    def _variable_genes(self, rules: PanelRules) -> np.ndarray:
        """The allowed genes that vary most for their level."""
        allowed, scores = np.flatnonzero(rules.allowed), self.scored.scores
        genes = allowed[np.argsort(scores.mean[allowed], kind="stable")]
        variance = pd.Series(scores.variance[genes] * self._scale(genes) ** 2)
        if self.counts:
            # Counting noise makes most of a gene's variance, and depends on its level alone.
            variance -= variance.rolling(_GENES_OF_LIKE_LEVEL, center=True, min_periods=1).quantile(0.25)
        count = max(_VARIABLE_GENES, _VARIABLE_PER_PROBE * rules.size)
        return genes[np.argsort(-variance.to_numpy(), kind="stable")[:count]]

    def _test(
        self,
        classes: Classes,
        shares: np.ndarray,
        chosen: Mapping[int | None, ChosenPanel],
        baselines: Sequence[np.ndarray],
        design: _Design,
        rules: PanelRules,
        settings: Mapping[str, Any],
    ) -> Delayed:
        """The task that scores the panel and its baselines on every fold, and trains the classifier."""
        folds, count, genes = design.folds, len(classes.names), chosen[None].genes
        panels = [{fold: panel.genes for fold, panel in chosen.items()}]
        panels += [dict.fromkeys(folds, baseline) for baseline in baselines]
        used = np.unique(np.concatenate([each for panel in panels for each in panel.values()]))
        sample = self._sample(used, design, design.pools)

        def trained(fold: int | None, panel: Mapping[Any, np.ndarray]) -> Delayed:
            return dask.delayed(TrainedPanel.of)(sample, fold, np.searchsorted(used, panel[fold]), shares)

        sizes = [*(size for size in _SIZES if size < rules.size), rules.size]
        by_panel = [[trained(fold, panel) for fold in folds] for panel in panels]
        fold_results = dask.delayed(FoldResults)(
            [[each.hits(sizes, count) for each in by_fold] for by_fold in by_panel],
            [[each.tried(count) for each in by_fold] for by_fold in by_panel],
            [each.outcome(count) for each in by_panel[0]],
            [chosen[fold].genes for fold in folds],
            np.array(sizes),
            np.minimum(np.arange(len(panels)), len(CHOICES) - 1),
        )
        totals = [dask.delayed(section_totals)(run.matrix) for run in self._runs(genes)]
        final = trained(None, panels[0]), sample, np.searchsorted(used, genes), totals
        return dask.delayed(_variables)(
            shared(classes), fold_results, *final, rules.forced_count, shared(settings)
        )

    def _forms_regions(self, label: np.ndarray) -> bool:
        """Whether neighbours mostly share their class, in the section that has most places of this column."""
        rows = np.flatnonzero(self.tissue.slice == np.bincount(self.tissue.slice[label >= 0]).argmax())
        rows = rows[label[rows] >= 0]
        asked = np.arange(0, len(rows), max(1, len(rows) // _PLACES_FOR_KAPPA))
        nearest = nearest_places(self.tissue.position[rows], _NEIGHBOURS_FOR_KAPPA, asked)
        is_same = (label[rows][nearest] == label[rows][asked, None])[nearest >= 0]
        by_chance = ((np.bincount(label[rows]) / len(rows)) ** 2).sum()
        return bool(len(is_same) and is_same.mean() - by_chance >= _LEAST_KAPPA * (1 - by_chance))

    def _pools(self, partition: Partition) -> list[int]:
        """The numbers of neighbours to pool, of those that the sections are large enough for."""
        if self.tissue.layout != "spots":
            return []
        sections = np.unique(self.tissue.slice)
        is_cut = (np.diff(partition.fold) != 0)[np.diff(self.tissue.slice) == 0].any()
        places = np.median(self.atlas["present"].values[:, sections].sum(axis=0))
        needed = _POOLS_PER_CUT_SECTION if is_cut else _POOLS_PER_SECTION
        return [pool for pool in POOLS if pool * needed <= places]

    def _shortlists(
        self,
        allowed: np.ndarray,
        always: np.ndarray,
        members: Sequence[np.ndarray],
        classes: Classes,
        design: _Design,
    ) -> dict[int | None, Shortlist]:
        """Score the allowed genes in every class, and shortlist them for each training set.

        `members` has each class's places, and the genes `always` are candidates whatever they score.
        """
        regions = [Region("", "", 0, places) for places in members]
        everywhere = np.arange(len(self.tissue), dtype=np.int32)
        backgrounds = [Background(everywhere, list(range(len(regions))), design.partition)]
        genes, rivalry = self.scored.genes[allowed], Rivalry.within_groups(regions, classes.column)
        if self.counts is None:
            missing = self.options.missing
            found = score_dense(
                self.atlas, self.tissue, genes, regions, backgrounds, missing, rivalry=rivalry
            )
        else:
            logs, noun = self.counts.log_normalized(), place_noun(self.atlas.attrs)
            found = score_counts(logs, genes, regions, backgrounds, rivalry, noun)
        # The panel itself takes only the markers that hold on held-out tissue, as `is_marker` has them.
        repeats = None if self.counts else pd.factorize(self.atlas["symbol"].values[found.genes])[0]
        is_marker = GeneVerdicts.of(found.scores, regions, backgrounds, repeats, True).is_marker
        index, sets = np.searchsorted(self.scored.genes, found.genes), [*design.folds, None]
        sizes = np.array([len(places) for places in members])
        is_common = sizes >= _COMMON_SHARE * np.bincount(classes.column, sizes)[classes.column]
        is_common &= ~np.array(design.is_pooled)[classes.column] & (self.counts is not None)
        common = np.array([each for each in np.argsort(-sizes, kind="stable") if is_common[each]], int)
        tasks = [
            dask.delayed(_shortlist)(found.sums, fold, index, always, is_marker, common) for fold in sets
        ]
        return dict(zip(sets, cluster.compute(*tasks, title="Shortlisting genes"), strict=True))

    def _runs(self, genes: np.ndarray) -> list[PlaceRun]:
        """These genes in each section that has tissue. A spot's neighbours count, labelled or not."""
        where = tissue_places(self.atlas) & self.tissue.mask.any(axis=0)
        return amount_runs(self.atlas, self.counts, where, self.scored.genes[genes], self.options.missing)

    def _sample(self, genes: np.ndarray, design: _Design, pools: list[int]) -> Delayed:
        """A task that gives the features of these genes in these pools, at the places that were drawn."""
        atlas, tissue, labels = self.atlas, self.tissue, design.labels
        place = np.full(atlas["present"].shape, -1, np.int32)
        place[tissue.voxel, tissue.slice] = np.arange(len(tissue))
        parts, pooling = [], (pools, max(design.pools, default=0), design.is_pooled)
        for run in self._runs(genes):
            in_tissue = place[run.voxel, run.section]
            rows = np.flatnonzero((in_tissue >= 0) & (labels[:, in_tissue] >= 0).any(axis=0))
            amounts = run.matrix if self.counts else run.matrix * self._scale(genes).astype(np.float32)
            position = atlas["position"].values[run.voxel, run.section]
            folds = np.where(in_tissue >= 0, design.partition.fold[in_tissue], -1)
            if len(rows):
                drawn = rows, labels[:, in_tissue[rows]].T
                parts.append(dask.delayed(PlaceSample.of)(amounts, position, folds, *drawn, *pooling))
        return dask.delayed(PlaceSample.joined)(parts)


def _shortlist(
    sums: Sequence[BlockSums],
    held_out: int | None,
    genes: np.ndarray,
    always: np.ndarray,
    is_marker: np.ndarray,
    common: np.ndarray,
) -> Shortlist:
    """One training set's candidates: each class's best by contrast, then each one's second best, and so on.

    `sums` and `is_marker` run over `genes`. That mask serves only where nothing is held out.
    """
    training_set, classes = -1 if held_out is None else held_out, range(len(sums[0].inside))
    contrasts = [region_sums(sums, c).standardized(held_out, centred=True).target for c in classes]
    best = [top_indices(contrast, CANDIDATES) for contrast in contrasts]
    rank = np.concatenate([np.arange(len(each)) for each in best])
    in_turn = genes[pd.unique(np.concatenate(best)[np.argsort(rank, kind="stable")])[:CANDIDATES]]
    candidates = np.union1d(genes if len(genes) <= CANDIDATES + _MOST_EXPRESSED else in_turn, always)
    is_enriched = np.concatenate([block.is_enriched[:, training_set] for block in sums], axis=1)
    if held_out is not None:
        is_marker = np.concatenate([block.is_particular[:, held_out] for block in sums], axis=1)
    markers, enriched, leading, marks_none = [], [], [], ~is_marker.any(axis=0)
    for index, contrast, is_particular in zip(classes, contrasts, is_marker, strict=True):
        top = top_indices(contrast * is_particular, MARKERS_PER_CLASS)
        markers.append(genes[top])
        leading.append(genes[top[contrast[top] >= AS_GOOD * contrast[top].max(initial=0)]])
        # By contrast, these would be abundant genes that are only a little higher in the class.
        share = _share_inside(region_sums(sums, index), held_out)
        others = top_indices(share * (is_enriched[index] & marks_none), MARKERS_PER_CLASS)
        enriched.append(genes[others[: MARKERS_PER_CLASS - len(top)]])
    in_some_class = np.isin(candidates, genes[is_enriched.any(axis=0)])
    return Shortlist(candidates, in_some_class, markers, enriched, leading, common)


def _share_inside(sums: RegionSums, held_out: int | None) -> np.ndarray:
    """The share of each gene's sum over the training set that lies in the class."""
    training = sums.is_training(held_out)
    return ratio(training @ sums.inside, training @ sums.total)


def section_totals(amounts: Any) -> np.ndarray:
    """Each gene's sum over a section's `(place, gene)` values, by which `label` knows the section again."""
    return np.asarray(amounts.astype(float).sum(axis=0))


def _drawn(labels: np.ndarray, members: Sequence[np.ndarray], classes: Classes) -> np.ndarray:
    """The labels of a random sample, in which the classes of a column are as equal as they can be."""
    drawn, sizes = np.full_like(labels, -1), np.array([len(places) for places in members])
    for column in range(len(labels)):
        column_classes = np.flatnonzero(classes.column == column)
        room = max(SAMPLED_PLACES, _SAMPLED_PER_CLASS * len(column_classes))
        # The smallest classes go first, and leave to the others the room that they cannot fill.
        for done, index in enumerate(column_classes[np.argsort(sizes[column_classes], kind="stable")]):
            count = min(sizes[index], room // (len(column_classes) - done))
            drawn[column, np.random.default_rng(index).choice(members[index], count, replace=False)] = index
            room -= count
    return drawn


def _variables(
    classes: Classes,
    folds: FoldResults,
    final: TrainedPanel,
    sample: PlaceSample,
    columns: np.ndarray,
    totals: Sequence[np.ndarray],
    forced: int,
    settings: Mapping[str, Any],
) -> dict[str, Any]:
    """The last task. `columns` are the panel's indices among the genes of the sample."""
    accuracy, drift = conclude(classes, folds, settings["shared_members"], forced)
    classifier = train_classifier(
        sample, columns, final, folds.outcomes, drift, settings["classifier_counts"]
    )
    return accuracy | classifier | dict(settings) | {"classifier_totals": np.array(totals)}
