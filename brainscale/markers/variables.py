"""The variables of a markers result, each with its dimensions and meaning.

Ω is a region's background: the tissue that it is compared with. Λ is the lasso's penalty. The variables of
`SHARED` are present only with a shared panel.
"""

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
    "place_piece": Variable(("place",), "Its piece: the places that lie in the same regions and Ωs"),
    "piece_membership": Variable(("region", "piece"), "2 in the region, 1 elsewhere in its Ω, 0 outside"),
    "gene_status": Variable(
        _PAIR, "0 used; left out for this region: 1 too patchy, 2 too rarely non-zero, 3 mostly filled in"
    ),
    "measured_fraction": Variable(_PAIR, "Share of the region that was measured; the rest is filled in"),
    "localization": Variable(_PAIR, "Share of the gene's energy in the region; NaN where it is unusable"),
    "fitting": Variable(_PAIR, "Cosine of the gene and the region; NaN where it is unusable"),
    "contrast": Variable(_PAIR, "Their correlation, over the measured places; NaN where it is unusable"),
    "fold_change": Variable(_PAIR, "The gene's mean in the region over its mean outside"),
    "detected_inside": Variable(_PAIR, "Share of the region's measured places where it is not zero"),
    "detected_outside": Variable(_PAIR, "The same outside the region"),
    "holds_in": Variable(_PAIR, "Held-out units, such as animals, within which it is higher in the region"),
    "tested_in": Variable(_REGION, "Units that have both the region and other tissue"),
    "held_out": Variable(_REGION, "What was held out for this region's scores"),
    "best_contrast_heldout": Variable(_REGION, "Contrast of each training set's best gene, held out"),
    "is_enriched": Variable(_PAIR, "Whether the gene is clearly higher than in the rest of Ω as a whole"),
    "is_marker": Variable(_PAIR, "Whether it is also clearly higher than in each rival region"),
    "rival_name": Variable(("rival",), "A region that others are compared with"),
    "runner_up": Variable(_PAIR, "Index along `rival` of the one that has most of the gene; -1 for none"),
    "fold_over_runner_up": Variable(_PAIR, "The gene's mean in the region over its mean there"),
    "pair_genes": Variable(("region", "pair"), "A best gene that is no marker, and a second; -1 for none"),
    "pair_rivals": Variable(_REGION, "The rivals that the first does not tell it from, the highest first"),
    "pair_fold": Variable(_REGION, "The second gene's mean in the region over that in the first of them"),
    "pair_rivals_left": Variable(_REGION, "The rivals that neither gene tells it from"),
    "uniform_reference": Variable(_REGION, "Localization of a constant; its root is a constant's fitting"),
    "average_reference": Variable(_REGION, "Localization of the mean of the raw genes"),
    "eigen_weights": Variable(_PAIR, "Generalized eigenvector, on raw genes, with an energy of 1 over Ω"),
    "eigen_score": Variable(_REGION, "Its localization"),
    "eigen_score_heldout": Variable(_REGION, "Its localization on held-out places"),
    "ridge": Variable(_REGION, "The ridge that it was fitted with"),
    "lasso_weights": Variable(_PAIR, "Lasso weights at the chosen Λ, on raw genes"),
    "lasso_score": Variable(_REGION, "Its score by the attribute `measure`: contrast, or fitting"),
    "lasso_score_heldout": Variable(_REGION, "That of its pooled held-out predictions"),
    "lasso_marks": Variable(_REGION, "Whether it beats chance, held out"),
    "lambda_max": Variable(_REGION, "The Λ from which on the lasso is zero"),
    "path_score": Variable(("region", "lambda_fraction"), "The lasso's score along Λ/Λmax"),
    "path_size": Variable(("region", "lambda_fraction"), "Its number of genes"),
    "path_gene": Variable(("path_entry",), "Their indices: `path_size` entries per region and Λ, in order"),
    "path_weight": Variable(("path_entry",), "Their weights, on raw genes"),
    "panel_weights": Variable(_PAIR, "Panel weights, on raw genes"),
    "panel_score": Variable(_REGION, "Its score by the attribute `measure`: contrast, or fitting"),
    "panel_score_heldout": Variable(_REGION, "That of its pooled held-out predictions"),
    "panel_marks": Variable(_REGION, "Whether it beats chance, held out"),
    "panel_is_optimal": Variable(_REGION, "Whether every subset of the genes was tried"),
    "panel_frequency": Variable(_PAIR, "Share of the folds whose panel gives this gene a weight"),
    "panel_curve": Variable(("region", "size"), "Score of the best panel of each size"),
    "panel_curve_heldout": Variable(("region", "size"), "Its held-out score"),
    "panel_members": Variable(("region", "size", "member"), "Its genes' indices, strongest first; -1 pads"),
    "substitute_gene": Variable(("region", "member", "rank"), "Index of a gene to use instead; -1 pads"),
    "substitute_score": Variable(("region", "member", "rank"), "The largest panel's score with it"),
}

_MEMBER, _CLASS, _COLUMN = "shared_member", "shared_class", "shared_column"

SHARED = {
    "shared_members": Variable((_MEMBER,), "Indices of the shared panel's genes, in the order of choice"),
    "shared_frequency": Variable((_MEMBER,), "Share of the folds that chose the gene too"),
    "shared_reason": Variable(
        (_MEMBER,), "Why it is there: 0 forced, 1 accuracy, 2 a marker, 3 variation, 4 enriched"
    ),
    "shared_marks": Variable((_MEMBER,), "The class that it is among the best markers of; -1 for none"),
    "shared_level": Variable((_MEMBER,), "Its mean counts per place; NaN for other values"),
    "shared_budget": Variable((), "The most that those may add up to"),
    "shared_expressed_level": Variable((), "What they add up to for as many of the most expressed genes"),
    "shared_column": Variable((_COLUMN,), "What it tells apart: `region`, then other columns"),
    "shared_size": Variable(("shared_size",), "Numbers of its first genes that were tried"),
    "class_name": Variable((_CLASS,), "A region, or a value of another column"),
    "class_column": Variable((_CLASS,), "Its index along `shared_column`"),
    "shared_held_out": Variable((_COLUMN,), "What was held out"),
    "shared_accuracy": Variable(
        (_COLUMN, "shared_choice", "shared_size"),
        "Held-out balanced accuracy of the panel, of the most expressed genes and of random ones",
    ),
    "shared_fold_accuracy": Variable((_COLUMN, "shared_fold"), "That of the whole panel in each fold"),
    "shared_chance": Variable((_COLUMN,), "That of guessing"),
    "shared_beats_chance": Variable((_COLUMN,), "Whether the whole panel does better"),
    "shared_recommended": Variable((), "The fewest genes whose accuracy is within 0.01 of the best"),
    "shared_candidates": Variable((), "Distinct genes that it could be chosen from"),
    "shared_confusion": Variable((_CLASS, "called_class"), "Held-out places, by their class and their call"),
    "classifier_pools": Variable(("pool",), "Numbers of neighbours that a place is pooled with"),
    "classifier_counts": Variable((), "Whether it was trained on counts"),
    "classifier_scale": Variable((_MEMBER,), "Factor for the gene's values; 1 for counts"),
    "classifier_weights": Variable((_CLASS, _MEMBER, "classifier_view"), "Of the log probability"),
    "classifier_intercept": Variable((_CLASS,), "Its constant"),
    "classifier_centres": Variable((_CLASS, _MEMBER), "The class's mean of the widest view that it uses"),
    "classifier_is_pooled": Variable(
        (_COLUMN,), "Whether the column is told by pools too, or by the first view"
    ),
    "classifier_means": Variable((_CLASS, _MEMBER, "classifier_view"), "The class's mean of each view"),
    "classifier_amounts": Variable((_CLASS, _MEMBER), "Its mean of the widest view before the logarithm"),
    "classifier_shares": Variable((_CLASS,), "Its share of the training tissue"),
    "classifier_misfits": Variable(
        (_CLASS, "misfit_quantile"), "The median and 99th percentile of its training places' misfits"
    ),
    "classifier_within": Variable(
        (_COLUMN, _MEMBER, "classifier_view", "other_member", "other_view"), "The covariance within classes"
    ),
    "classifier_drift": Variable((), "The variance of a probe's log efficiency that the weights allow for"),
    "classifier_temperature": Variable((_COLUMN,), "The divisor that calibrates the log probabilities"),
    "classifier_spread": Variable((_COLUMN,), "Their variance within classes, on held-out tissue"),
    "classifier_misfit_limit": Variable((_COLUMN,), "The misfit beyond which a section is other tissue"),
    "classifier_totals": Variable(("trained_section", _MEMBER), "The gene's sum in a training section"),
    "classifier_whitening": Variable((_MEMBER, "whitened"), "Of 0.2: makes distances from centres Euclidean"),
    "classifier_limits": Variable(("limit",), "Of 0.2: the distances of an unfamiliar place, and section"),
}
MARKERS |= SHARED
