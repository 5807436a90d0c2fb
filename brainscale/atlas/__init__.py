"""The atlas: an xarray Dataset of expression by place, gene and slice, with its regions.

A place is a voxel of a volume, a spot, a cell, or a row of a table. `model` builds an atlas, `storage` opens
and writes it, `places` says which places count, and `expression` is how analyses read its values.
"""

# ruff: noqa: F401
from brainscale.atlas.columns import column_names, place_column, place_columns, specimens, with_columns
from brainscale.atlas.expression.group_sums import GroupSums, add_partial_sums
from brainscale.atlas.expression.interface import Counts, Expression, LogCounts, PlaceRun
from brainscale.atlas.expression.normalization import (
    FEWEST_GENES_FOR_DEPTH,
    log_entries,
    log_normalized,
    median_depth,
)
from brainscale.atlas.expression.tiles import expression_chunks
from brainscale.atlas.grid import Grid
from brainscale.atlas.model import (
    anatomy,
    check_atlas,
    find_genes,
    gene_labels,
    grid_atlas,
    match_genes,
    places_atlas,
    with_annotation,
    with_regions,
)
from brainscale.atlas.neighbours import NearestPlaces, group_matrix, nearest_places, pooling_matrix
from brainscale.atlas.nifti import nifti_bytes
from brainscale.atlas.ontology import Ontology
from brainscale.atlas.places import foreground, positioned_places, spread_over, tissue_places
from brainscale.atlas.storage import (
    AtlasLike,
    as_atlas,
    open_atlas,
    stage_atlas,
    write_atlas,
)
from brainscale.atlas.tissue import Tissue
