"""What the result of `associate` holds."""

from brainscale.schema import Variable

SIGNIFICANT = 0.05
"""A test is a finding if its q is below this."""
MOST_GAPS = 0.2
"""A gene is left out if it was not measured in over this share of a map's places."""
GENE_STATUSES = ("used", "constant where the map lies", f"not measured in over {MOST_GAPS:.0%} of the map")
NO_NULL = "none"
FITTED_NULL, EARLIER_NULL = "fitted covariance", "by kind of map"
"""The attribute `null_model` of today's results, and of those of release 0.2."""

_FIGURES = {
    "p": "Two-sided, against the map's null; NaN where it has none",
    "q": "Benjamini-Hochberg, over the map's tests of this kind",
    "chance": "The size of plain correlation that a map from the null passes one time in twenty",
}
_MODEL = {
    "column": "Index of the one that this step adds; -1 for none",
    "weight": "Its weight in the whole model, with it and the map in standard deviations",
    "fitted": "Correlation of the model so far with the map that it was fitted to",
    "heldout": "The same on held-out places, with the choice made without them too",
    "chance": "The held-out score that an unrelated map seldom passes, from 19 surrogates",
}

ASSOCIATION = {
    "map_values": Variable(
        ("map", "voxel", "slice"), "The map at the atlas's places; NaN where not measured"
    ),
    "map_origin": Variable(("map",), "What it was given as"),
    "map_places": Variable(("map",), "Number of places used"),
    "null": Variable(("map",), "How it was tested: by place, by region, shape, or none"),
    "problem": Variable(("map",), "Why it has no null; empty if it has"),
    "null_regions": Variable(("map",), "Number of its parcels, if it was tested by region; else 0"),
    "held_out": Variable(("map",), "What its models are scored on: animals, sections or strips of tissue"),
    "analysed": Variable(("voxel", "slice"), "The places analysed, of which each map uses those it covers"),
    "gene_r": Variable(("map", "gene"), "Correlation; NaN for a gene that was left out"),
    "gene_status": Variable(("map", "gene"), "Index into the attribute gene_statuses; 0 is used"),
    "network_r": Variable(("map", "network"), "Correlation, over the places where the network is defined"),
    "network_genes": Variable(("network",), "Its heaviest genes"),
    "set_r": Variable(("map", "set"), "Mean correlation of the set's genes"),
    "set_p_maps": Variable(
        ("map", "set"), "Against unrelated maps. set_p is the larger of this and the next"
    ),
    "set_p_genes": Variable(("map", "set"), "Against random sets of like genes"),
    "set_genes": Variable(("map", "set"), "Number of genes in that mean"),
    "set_name": Variable(("set",), "The gene set"),
    "set_collection": Variable(("set",), "Its collection"),
    "set_size": Variable(("set",), "Number of its genes that are usable over the places analysed"),
    "set_level": Variable(("set", "ranked"), "Mean in the region of its genes, in standard deviations"),
    "set_level_chance": Variable(("set", "ranked"), "What as many random genes reach one time in twenty"),
    "ranked_id": Variable(("ranked",), "Id of a region with enough places to be ranked"),
    "ranked_places": Variable(("ranked",), "Its number of places"),
    "drawn_set": Variable(("set_picture",), "Index of a set that has a map"),
    "set_map": Variable(("set_picture", "voxel", "slice"), "Mean of its genes, in standard deviations"),
    "drawn_gene": Variable(("gene_picture",), "Index of a gene that leads some map"),
    "gene_map": Variable(("gene_picture", "voxel", "slice"), "That gene, in standard deviations"),
}
for _kind in ("gene", "network", "set"):
    ASSOCIATION |= {f"{_kind}_{name}": Variable(("map", _kind), text) for name, text in _FIGURES.items()}
for _kind in ("gene", "network"):
    ASSOCIATION |= {f"{_kind}_model_{name}": Variable(("map", "step"), text) for name, text in _MODEL.items()}
