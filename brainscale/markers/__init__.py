"""Marker genes, weighted sets and panels for brain regions."""

from brainscale.markers.analysis import find_markers
from brainscale.markers.maps import marker_maps, region_mask, weighted_maps
from brainscale.markers.similar import similar_genes

__all__ = ["find_markers", "marker_maps", "region_mask", "similar_genes", "weighted_maps"]
