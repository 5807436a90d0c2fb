"""The variables of a markers result."""

from brainscale.schema import ATLAS, Variable

_REGION = ("region",)
_PAIR = ("region", "gene")

MARKERS = {name: ATLAS[name] for name in ("symbol", "entrez", "experiment")} | {
    "correlation": Variable(("gene",), "Pearson correlation with the second atlas"),
    "left_out_gene": Variable(("left_out",), "A gene that was left out"),
    "left_out_reason": Variable(("left_out",), "Why"),
    "region_name": Variable(_REGION, "Full name"),
    "region_structure": Variable(_REGION, "Id in the ontology; 0 for a union or a mask"),
    "voxels": Variable(_REGION, "Places in the region"),
    "tissue_voxels": Variable(_REGION, "Places in its Ω, the region included"),
    "note": Variable(_REGION, "Why a score is absent or doubtful"),
    "place_voxel": Variable(("place",), "Index along `voxel` of a place of the tissue"),
    "place_slice": Variable(("place",), "Its index along `slice`"),
    "membership": Variable(("region", "place"), "2 in the region, 1 elsewhere in its Ω, 0 outside that"),
    "gene_status": Variable(
        _PAIR, "0 used; left out around this region: 1 too patchy, 2 too rarely non-zero"
    ),
    "measured_fraction": Variable(_PAIR, "Share of the region that was measured; the rest is filled in"),
    "localization": Variable(_PAIR, "Share of the gene's energy in the region; NaN where it is unusable"),
    "fitting": Variable(_PAIR, "Cosine of the gene and the region; NaN where it is unusable"),
    "uniform_reference": Variable(_REGION, "Localization of a constant; its root is a constant's fitting"),
    "average_reference": Variable(_REGION, "Localization of the mean of the raw genes"),
    "eigen_weights": Variable(_PAIR, "Generalized eigenvector, on raw genes, with an energy of 1 over Ω"),
    "eigen_score": Variable(_REGION, "Its localization"),
    "eigen_score_heldout": Variable(_REGION, "Its localization on held-out places"),
    "ridge": Variable(_REGION, "The ridge that it was fitted with"),
    "lasso_weights": Variable(_PAIR, "Lasso weights at the chosen Λ, on raw genes"),
    "lasso_score": Variable(_REGION, "Its cosine with the region"),
    "lasso_score_heldout": Variable(_REGION, "That of its pooled held-out predictions"),
    "lambda_max": Variable(_REGION, "The Λ from which on the lasso is zero"),
    "path_score": Variable(("region", "lambda_fraction"), "The lasso's cosine along Λ/Λmax"),
    "path_size": Variable(("region", "lambda_fraction"), "Its number of genes"),
    "path_gene": Variable(("path_entry",), "Their indices: `path_size` entries per region and Λ, in order"),
    "path_weight": Variable(("path_entry",), "Their weights, on raw genes"),
    "panel_weights": Variable(_PAIR, "Panel weights, on raw genes"),
    "panel_score": Variable(_REGION, "Its cosine with the region"),
    "panel_score_heldout": Variable(_REGION, "That of its pooled held-out predictions"),
    "panel_is_optimal": Variable(_REGION, "Whether every subset of the genes was tried"),
    "panel_frequency": Variable(_PAIR, "Share of the folds whose panel gives this gene a weight"),
    "panel_curve": Variable(("region", "size"), "Score of the best panel of each size"),
    "panel_curve_heldout": Variable(("region", "size"), "Its held-out score"),
    "panel_members": Variable(("region", "size", "member"), "Its genes' indices, strongest first; -1 pads"),
    "substitute_gene": Variable(("region", "member", "rank"), "Index of a gene to use instead; -1 pads"),
    "substitute_score": Variable(("region", "member", "rank"), "The largest panel's score with it"),
    "shared_members": Variable(("shared_member",), "Indices of the genes of the shared panel"),
    "shared_weights": Variable(_PAIR, "Each region's weights on the shared panel, on raw genes"),
    "shared_score": Variable(_REGION, "Their cosine with the region"),
    "shared_score_heldout": Variable(_REGION, "That of their pooled held-out predictions"),
}
