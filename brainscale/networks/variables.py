"""What the results of `networks` and `network-grid` hold.

`slice` is a variable of each network, so the dimension of slices is called `section` there.
"""

from brainscale.schema import Variable

_CRITERIA = {
    "networks": "Number of networks",
    "objective": "Mean over genes of half the squared error, plus the penalty in that form",
    "error": "Mean over genes of the squared error: the share of the signal left unexplained",
    "density": "Share of the weights that are not zero",
    "anatomy_mi": "Adjusted mutual information of each voxel's strongest atom and its region",
}

NETWORKS = {
    "atoms": Variable(
        ("network", "voxel"), "The network's map in its slice, of unit norm; 0 in unused voxels"
    ),
    "weights": Variable(("network", "gene"), "Weight of the unit-norm gene; 0 if it is not in the network"),
    "cosine": Variable(("network", "gene"), "Cosine of the gene and the map; 0 if it is not in the network"),
    "slice": Variable(("network",), "The network's slice"),
    "stability": Variable(("network",), "Mean cosine of its map with its match in the other restarts"),
    "gene_stability": Variable(("network",), "Mean cosine of its weights with those of the same matches"),
    "region_share": Variable(("network", "structure"), "Share of the squared map in the region"),
    "region_cover": Variable(("network", "structure"), "Share of the region's voxels where it is strongest"),
    "gene_status": Variable(("section", "gene"), "Index into the attribute gene_statuses; 0 is kept"),
    "gene_norm": Variable(("section", "gene"), "Norm of the gene before scaling; 0 if it was dropped"),
    "voxel_status": Variable(("voxel", "section"), "Index into the attribute voxel_statuses; 0 is kept"),
    "problem": Variable(("section",), "Why the slice has no networks; empty if it has"),
    "voxels": Variable(("section",), "Number of voxels kept"),
    "genes": Variable(("section",), "Number of genes kept"),
    "filled": Variable(("section",), "Number of values estimated from their neighbours"),
    "isolated": Variable(("section",), "Number of gaps with no measured neighbour, given the gene's mean"),
    "linked_to": Variable(("network",), "The brain-wide network that it is part of; empty if none"),
    "amplitude": Variable(("network",), "Factor of its atom in the brain-wide network's map"),
    "brain_weights": Variable(("brain_network", "gene"), "Mean weight over the slices; 0 if not a member"),
    "brain_coherence": Variable(("brain_network",), "Mean correlation of a slice's weights with the others'"),
} | {name: Variable(("section",), description) for name, description in _CRITERIA.items()}

GRID = {
    "problem": Variable(("slice",), "Why the slice was not used; empty if it was"),
    "score": Variable(("sparsity", "ratio"), "Mean of the criteria, each scaled from worst 0 to best 1"),
} | {
    name: Variable(("slice", "sparsity", "ratio"), description)
    for name, description in (
        _CRITERIA | {name: f"Mean {name} of the networks" for name in ("stability", "gene_stability")}
    ).items()
}
