"""The atlas: expression by place, gene and slice, with its regions."""

from brainscale.atlas.grid import Grid
from brainscale.atlas.model import (
    anatomy,
    check_atlas,
    find_genes,
    foreground,
    gene_labels,
    grid_atlas,
    match_genes,
    places_atlas,
    with_annotation,
)
from brainscale.atlas.nifti import nifti_bytes
from brainscale.atlas.ontology import Ontology
from brainscale.atlas.storage import expression_chunks, open_atlas, stage_atlas, stored_at, write_atlas

__all__ = [
    "Grid",
    "Ontology",
    "anatomy",
    "check_atlas",
    "expression_chunks",
    "find_genes",
    "foreground",
    "gene_labels",
    "grid_atlas",
    "match_genes",
    "nifti_bytes",
    "open_atlas",
    "places_atlas",
    "stage_atlas",
    "stored_at",
    "with_annotation",
    "write_atlas",
]
