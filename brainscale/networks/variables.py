"""What the results of `networks`, `project` and `network-grid` hold, and small questions about them.

`slice` is a variable of each network, so in a networks result the dimension of slices is called `section`. A
map is an "atom", as in dictionary learning, and a place is a "voxel", whatever the atlas holds.
"""

import numpy as np
import xarray as xr

from brainscale.schema import Variable

SHARED = "one fit"
"""The attribute `linked_by` of a result whose slices all have the same networks."""

SLICE_SCORES = ("objective", "error", "density", "anatomy_mi")
"""How well each slice is fitted, as either method reports it."""

_SLICE_DESCRIPTIONS = {
    "networks": "Number of networks",
    "objective": "Mean over genes of half the squared error, plus the penalty in that form",
    "error": "Mean over genes of the squared error: the share of the signal left unexplained",
    "density": "Share of the weights that are not zero",
    "anatomy_mi": "Adjusted mutual information of each voxel's strongest atom and its region",
}

NETWORKS = {
    "atoms": Variable(
        ("network", "voxel"), "Its map in its slice: of unit norm, or for counts each place's share"
    ),
    "weights": Variable(("network", "gene"), "Weight of the gene; 0 if it is not in the network"),
    "cosine": Variable(("network", "gene"), "Cosine of the gene and the map; 0 if it is not in the network"),
    "slice": Variable(("network",), "The network's slice"),
    "stability": Variable(("network",), "Mean cosine of its map with its match in the other restarts"),
    "gene_stability": Variable(("network",), "Mean cosine of its weights with those of the same matches"),
    "rank": Variable(("network",), "The number that ends its name"),
    "verdict": Variable(("network",), "'pass', or the first test that it fails"),
    "peak_share": Variable(("network",), "Share of its energy in its strongest place"),
    "depth_correlation": Variable(("network",), "Correlation of its map with each place's total"),
    "fold": Variable(("network",), "Its median gene's share of the total inside the map, over that outside"),
    "strength": Variable(("network",), "How many genes' worth of variance it explains"),
    "needed": Variable(("network",), "The greatest strength in shuffled data, times a margin"),
    "region_share": Variable(("network", "structure"), "Share of the squared map in the region"),
    "region_cover": Variable(("network", "structure"), "Share of the region's voxels where it is strongest"),
    "gene_status": Variable(("section", "gene"), "Index into the attribute gene_statuses; 0 is kept"),
    "gene_norm": Variable(("section", "gene"), "Norm of the gene before scaling; 0 if it was dropped"),
    "voxel_status": Variable(("voxel", "section"), "Index into the attribute voxel_statuses; 0 is kept"),
    "problem": Variable(("section",), "The code of why the slice has no networks; empty if it has"),
    "voxels": Variable(("section",), "Number of voxels kept"),
    "genes": Variable(("section",), "Number of genes kept"),
    "filled": Variable(("section",), "Number of values estimated from their neighbours"),
    "isolated": Variable(("section",), "Number of gaps with no measured neighbour, given the gene's mean"),
    "pool": Variable(("section",), "Number of neighbours that each place was pooled with"),
    "pattern_genes": Variable(("section",), "Number of genes that the maps were drawn from"),
    "linked_to": Variable(("network",), "The brain-wide network that it is part of; empty if none"),
    "amplitude": Variable(("network",), "Factor of its atom in the brain-wide network's map"),
    "brain_weights": Variable(("brain_network", "gene"), "Mean weight over the slices; 0 if not a member"),
    "brain_coherence": Variable(("brain_network",), "Mean correlation of a slice's weights with the others'"),
    "brain_verdict": Variable(("brain_network",), "'pass', or the first test that it fails"),
    "brain_sections": Variable(("brain_network",), "Number of slices that it occurs in"),
    "brain_animals": Variable(("brain_network",), "Number of animals that it occurs in"),
    "saved_as": Variable(("brain_network",), "Its name in the result that was projected"),
    "place_domain": Variable(("voxel", "section"), "Index of the place's domain; -1 for none"),
    "place_leaf": Variable(("voxel", "section"), "Index of its leaf in the tree of domains; -1 for none"),
    "leaf_domain": Variable(("leaf",), "Index of the domain that the leaf is part of"),
    "leaf_level": Variable(("leaf",), "The least number of domains at which one starts at this leaf"),
    "leaf_explained": Variable(("leaf",), "Share of the variance between leaves that is kept at that level"),
    "leaf_recommended": Variable(("leaf",), "Whether a domain of the recommended level starts at this leaf"),
    "leaf_counts": Variable(("leaf", "gene"), "The gene's counts, summed over the leaf's places"),
    "leaf_places": Variable(("leaf", "section"), "Number of the leaf's places in the section"),
    "leaf_withheld": Variable(
        ("leaf", "section"), "Number of places that were nearest to the saved leaf, but unlike its domain"
    ),
    "leaf_regions": Variable(
        ("leaf", "structure"), "Number of the leaf's places that have this finest region"
    ),
    "section_fold": Variable(
        ("section", "gene"), "Its fold over the other sections, within leaves; 1 unless the maps use it"
    ),
    "model_leaf_weights": Variable(("leaf", "pattern"), "The leaf's linear discriminant, of pooled scores"),
    "model_leaf_intercepts": Variable(("leaf",), "The constant of that discriminant"),
    "model_leaf_means": Variable(("leaf", "pattern"), "The mean unpooled scores of the leaf's places"),
    "model_level": Variable(("gene",), "Mean of the gene's log counts; 0 unless the maps use it"),
    "model_scales": Variable(("gene",), "What its centred log counts are multiplied by"),
    "model_axes": Variable(("gene", "pattern"), "Orthonormal directions in those scaled values"),
    "model_evening": Variable(("pattern",), "What the score on each is multiplied by"),
    "model_profiles": Variable(("profile", "pattern"), "The scores of a pure place of each network, by rank"),
    "model_rise": Variable(("profile",), "Mean log fold of its leading genes"),
    "model_depth": Variable(("gene",), "The gene's part of the depth that counts were scaled to"),
} | {name: Variable(("section",), description) for name, description in _SLICE_DESCRIPTIONS.items()}

# The two settings that a grid search varies, for each method. They are its dimensions.
PAPER_SETTINGS, MIXTURE_SETTINGS = ("sparsity", "ratio"), ("pool", "atoms")
GRID_SCORES = _SLICE_DESCRIPTIONS | {
    "stability": "Mean stability of the networks",
    "gene_stability": "Mean gene_stability of the networks",
    "passing": "Share of the networks that pass",
}


def is_mixture(result: xr.Dataset) -> bool:
    """Whether it was found by the method for counts, rather than by the paper's dictionary learning."""
    return result.attrs["options"]["method"] == "mixture"


def is_shared(result: xr.Dataset) -> bool:
    """Whether each slice's networks are parts of the same ones: from a joint fit, or projected."""
    return result.attrs["linked_by"] == SHARED


def is_projected(result: xr.Dataset) -> bool:
    """Whether it holds saved networks that were mapped in a new sample."""
    return "saved_as" in result


def has_domains(result: xr.Dataset) -> bool:
    """Whether it has a tree of domains. The paper's method gives none, nor did releases up to 0.2.1."""
    return "leaf_level" in result


def section_of_networks(result: xr.Dataset) -> np.ndarray:
    """For each network, the index of its slice along `section`."""
    return result.get_index("section").get_indexer(result["slice"].values)


def slice_noun(dataset: xr.Dataset) -> str:
    """What users call it: a volume has slices, and spots and cells lie in sections."""
    return "slice" if dataset.attrs["layout"] == "grid" else "section"


def slice_names(dataset: xr.Dataset) -> dict[int, str]:
    """Each slice's name, or else its number, by number. It takes an atlas, a grid search or a result."""
    numbers = dataset["section" if "section" in dataset.dims else "slice"].values.tolist()
    names = dataset["slice_name"].values if "slice_name" in dataset else numbers
    return dict(zip(numbers, map(str, names), strict=True))


def grid_variables(settings: tuple[str, ...]) -> dict[str, Variable]:
    """The variables of a grid search over this pair of settings."""
    return {
        "problem": Variable(("slice",), "The code of why the slice was not used; empty if it was"),
        "score": Variable(settings, "Mean of the criteria, each scaled from worst 0 to best 1"),
    } | {name: Variable(("slice", *settings), description) for name, description in GRID_SCORES.items()}
