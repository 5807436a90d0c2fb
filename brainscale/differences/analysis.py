"""`find_differences`: what differs between the conditions of an atlas, or of a table of animals.

An atlas's places are sorted by sample, region and group in `pseudobulk/grouping.py`. `shares.py` then tests
the numbers of places, and `pseudobulk/graph.py` the genes. A table is read and tested in `animal_tables/`.
Either way the tests come in *scopes*, such as all the genes in one region, which `result.py` joins.
"""

from collections.abc import Sequence
from typing import Any, TypeAlias

import numpy as np
import pandas as pd
import xarray as xr

from brainscale import conventions, store
from brainscale.atlas import AtlasLike, Expression, anatomy, column_names, with_regions
from brainscale.atlas.model import declares_logarithms
from brainscale.cluster.memory import Estimate
from brainscale.design.models import comparison_model, design_notes
from brainscale.design.options import DesignOptions
from brainscale.design.study_design import StudyDesign
from brainscale.differences.animal_tables.measures import table_scopes
from brainscale.differences.animal_tables.reading import AnimalTable
from brainscale.differences.gene_sets import GivenSets, SetsToTest, sets_to_test
from brainscale.differences.options import DifferenceOptions
from brainscale.differences.pseudobulk.gene_tests import GeneTestSettings
from brainscale.differences.pseudobulk.graph import gene_scopes
from brainscale.differences.pseudobulk.grouping import Grouping
from brainscale.differences.pseudobulk.split_domains import JoinedDomains, join_split_domains
from brainscale.differences.result import assemble
from brainscale.differences.shares import share_scopes
from brainscale.differences.variables import DIFFERENCES, Topic
from brainscale.errors import BrainscaleError
from brainscale.readers.annotation import GivenAnnotation, annotate
from brainscale.readers.files import Source
from brainscale.readers.tables.columns import first_named
from brainscale.schema import REGIONS_FROM_COUNTS, declare
from brainscale.store import Checkpoints, Location

KIND = "differences"
Data: TypeAlias = AtlasLike | pd.DataFrame

# The arrays of genes by samples that the fit of one region holds at once.
_ARRAYS_IN_A_FIT = 16


@DifferenceOptions.keywords
@DesignOptions.keywords
def find_differences(
    atlas: Data,
    *,
    annotation: GivenAnnotation | None = None,
    ontology: Source | None = None,
    label_column: str | None = None,
    networks: xr.Dataset | Location | None = None,
    gene_sets: GivenSets | None = None,
    symbol_table: pd.DataFrame | None = None,
    orthologues: pd.DataFrame | None = None,
    checkpoints: Checkpoints | Location | None = None,
    condition_column: str | Sequence[str] = (),
    reference: str | Sequence[str] = (),
    specimen_column: str | None = None,
    batch_column: str | None = None,
    covariate_column: str | Sequence[str] = (),
    by: str | None = None,
    regions: str | Sequence[str] = (),
    min_places: int | None = None,
    min_count: float = 5,
    min_set_size: int = 3,
    max_set_size: int | None = None,
    value_column: str | Sequence[str] = (),
    region_column: str | None = None,
    shares: bool | None = None,
) -> xr.Dataset:
    """The genes, cell types and regions that differ between conditions, with the animal as the unit.

    `atlas` has an animal and a condition for each place. It may also be a table of animals by regions or
    measures, as a DataFrame or a file. `networks` is a result of `find_networks`, and `gene_sets` is the path
    of a GMT file, a collection, or several: each is tested as a whole. `result_tables` gives the tables.

    `annotation`, `ontology` and `label_column` replace the atlas's regions, as in `annotate`. Learned domains
    that a condition has split are joined, and named like `d7+d8`.

    >>> import brainscale as bs
    >>> study = bs.simulate_sections(study=4, animals=8, sections=1, genes=60, networks=0)
    >>> genes = bs.result_tables(bs.find_differences(study))["genes"]
    >>> genes.loc[0, ["region", "condition", "reference"]].tolist()
    ['L5', 'KO', 'WT']
    """
    design_options, options = DesignOptions.of(locals()), DifferenceOptions.of(locals())
    if is_table(atlas):
        if networks is not None or gene_sets is not None:
            raise BrainscaleError(
                "--networks and --gene-sets need an atlas. Make one with `brainscale import`."
            )
        refuse_regions_of_table(annotation, ontology, label_column)
        result = _of_table(AnimalTable.read(atlas, design_options, options), options)
    else:
        atlas = with_usual_regions(
            annotate(atlas, annotation, ontology, label_column=label_column), design_options, options
        )
        grouping = grouping_of(atlas, design_options, options)
        estimate(atlas, grouping).enforce()
        sets = sets_to_test(atlas, networks, gene_sets, symbol_table, orthologues, options)
        result = _of_atlas(
            atlas, grouping, sets, options, Checkpoints.of(checkpoints, design_options, options, atlas)
        )
    used = design_options.model_dump(mode="json") | options.model_dump(mode="json")
    return result.assign_attrs(kind=KIND, options=used)


def refuse_regions_of_table(*given: object) -> None:
    """Refuse the options that give an atlas its regions, if any is set for a table."""
    if any(option is not None for option in given):
        raise BrainscaleError(
            "--annotation, --ontology and --label-column are for atlases. A table takes --region-column."
        )


def is_table(data: Data) -> bool:
    """An atlas is a Dataset or a folder, and a table is a DataFrame or a file."""
    if isinstance(data, store.LOCATIONS):
        is_file = store.type_of(path := store.existing(data)) == "file"
        if is_file and path.suffix.lower() in (".h5ad", ".h5"):
            raise BrainscaleError(f"{path} is no atlas yet. Make one of it with `brainscale import`.")
        return is_file
    return isinstance(data, pd.DataFrame)


def with_usual_regions(
    atlas: xr.Dataset, design_options: DesignOptions, options: DifferenceOptions
) -> xr.Dataset:
    """An atlas that has no regions takes them from a column such as `region`, unless that has another role.

    Without them, a condition that was sampled more from one region would differ in all that region's genes.
    """
    if atlas["region_id"].values.any():
        return atlas
    roles = (
        *design_options.condition_column,
        *design_options.covariate_column,
        design_options.batch_column,
        options.by,
    )
    taken = {conventions.column_key(name) for name in roles if name}
    free = [name for name in column_names(atlas) if conventions.column_key(name) not in taken]
    column = first_named(free, (*conventions.REGIONS, "brain_region", "layer"))
    return atlas if column is None else with_regions(atlas, column)


def grouping_of(atlas: xr.Dataset, design_options: DesignOptions, options: DifferenceOptions) -> Grouping:
    """The places' samples, regions and groups. A study that can answer nothing is refused."""
    if options.value_column or options.region_column or options.shares is not None:
        raise BrainscaleError(
            "--value-column, --region-column and --shares are for tables, and this is an atlas."
        )
    grouping = Grouping.of(atlas, design_options, options)
    require_a_test(grouping.design)
    return grouping


def require_a_test(design: StudyDesign) -> None:
    """Refuse a design in which no comparison can have a p, and say why."""
    if not design.factors:
        raise BrainscaleError(
            "The column of conditions is empty. Fill it in, or name another with --condition-column."
        )
    for factor in design.factors:
        if len(factor.levels) == 1:
            raise BrainscaleError(
                f"The column {factor.name!r} holds only {factor.levels[0]!r}, so there is nothing to "
                "compare. Name another with --condition-column."
            )
    problems = [comparison_model(design, comparison).problem for comparison in design.comparisons]
    if all(problems):
        raise BrainscaleError(f"{design.comparisons[0].title} cannot be tested: {problems[0]}.")


def estimate(atlas: xr.Dataset, grouping: Grouping) -> Estimate:
    """The memory of one task: the sums of every section and of one group, and one region's fit."""
    genes, (_, regions, samples) = atlas.sizes["gene"], grouping.shape
    section_rows = len(grouping.strata.drop_duplicates(["section", "group", "region", "sample"]))
    # Bytes per gene: a float32 and a flag for each row of a section, float32 sums, and a float64 fit.
    needed = genes * (5 * section_rows + 4 * regions * samples + 8 * _ARRAYS_IN_A_FIT * samples)
    data = f"The sums of {genes:,} genes in {samples:,} samples"
    return Estimate(data, needed, remedy="fewer --regions, or a --by with fewer groups")


def _of_table(table: AnimalTable, options: DifferenceOptions) -> xr.Dataset:
    require_a_test(table.design)
    result = assemble(table.design, *table_scopes(table, options))
    return result.assign_attrs(
        _design_attributes(table.design, table.notes), values="table", by=table.group_name
    )


def _of_atlas(
    atlas: xr.Dataset,
    grouping: Grouping,
    sets: SetsToTest,
    options: DifferenceOptions,
    checkpoints: Checkpoints,
) -> xr.Dataset:
    """Test the genes and sets and, unless the places are bulk samples, the shares of regions and groups."""
    design, min_places = grouping.design, grouping.min_places(options)
    stored = Expression.of(atlas, grouping.where)
    counts = stored.counts()
    if counts is None and declares_logarithms(atlas):  # From 8 to 9 in log₂ is a fold of 2, not 1.1.
        raise BrainscaleError(
            "The atlas holds logarithms that cannot be turned back into counts, and their ratios would not "
            "be folds. Import the values from before the logarithm was taken, and without --normalize log."
        )
    settings = GeneTestSettings(
        design, counts is not None, min_places, options.min_count, sets.members, options.min_set_size
    )
    expression = stored if counts is None else counts
    joined = JoinedDomains(grouping, grouping, [])
    if atlas.attrs.get(REGIONS_FROM_COUNTS) and not grouping.is_bulk:
        joined = join_split_domains(grouping, expression, min_places, options.min_count)
    scopes = gene_scopes(expression, joined.for_genes, settings, checkpoints)
    census, sized_regions = joined.for_shares.census, joined.for_shares.regions
    if not grouping.is_bulk:
        unlabelled = census[:, -1] if census[:, -1].any() else None
        scopes += share_scopes(
            design, census[:, :-1], sized_regions, unlabelled, min_places, options.min_count
        )
    names = {
        Topic.GENE: atlas["gene"].values.tolist(),
        Topic.SET: sets.names,
        Topic.SIZE: sized_regions,
        Topic.SHARE: grouping.groups,
    }
    drawn = _section_to_draw(atlas, joined.for_genes)
    result = assemble(design, scopes, names, sets.collections).merge(drawn)
    return result.assign_attrs(
        drawn.attrs | _design_attributes(design, [*grouping.notes, *sets.notes]),
        values="amounts" if counts is None else "counts",
        by=options.by or "",
        genes=atlas.sizes["gene"],
        joined_domains=joined.names,
        min_places=min_places,
        places=int(census.sum()),
    )


def _section_to_draw(atlas: xr.Dataset, grouping: Grouping) -> xr.Dataset:
    """The anatomy of the section with the most regions. Folds are by region, so one section will do."""
    strata = grouping.strata
    in_regions = strata[strata["region"] < len(grouping.regions)].drop_duplicates(["section", "region"])
    section = int(np.bincount(in_regions["section"], minlength=1).argmax())
    ends = [strata["places"][strata["section"] < stop].sum() for stop in (section, section + 1)]
    region = np.full(atlas.sizes["voxel"], -1, np.int32)
    region[grouping.where[:, section]] = strata["region"].to_numpy()[grouping.stratum[slice(*ends)]]
    region[region == len(grouping.regions)] = -1
    voxels = np.flatnonzero(atlas["present"].values[:, section])
    drawn = anatomy(atlas.isel(slice=[section], voxel=voxels))
    kept = [name for name in drawn.data_vars if str(name).startswith(("structure_", "slice_"))]
    drawn = drawn[[*kept, *(name for name in ("present", "position", "region_id") if name in drawn)]]
    drawn = drawn.assign(declare(DIFFERENCES, drawn_region=region[voxels, None]))
    return drawn.assign_coords(region=np.array(grouping.regions, object))


def _design_attributes(design: StudyDesign, notes: Sequence[str]) -> dict[str, Any]:
    """What the report needs to put the design into words."""
    models = [comparison_model(design, comparison) for comparison in design.comparisons]
    return {
        "levels": [list(factor.levels) for factor in design.factors],
        "covariates": [
            f"{covariate.name} (as a number)" if covariate.is_number else covariate.name
            for covariate in design.covariates
        ],
        "batch": design.batch.name if design.batch and any(model.within_batches for model in models) else "",
        "unit_of_test": "batch"
        if any(model.unit == "batch" and not model.problem for model in models)
        else "animal",
        "animals_are_named": design.animal is not None,
        "notes": [*design_notes(design), *notes],
    }
