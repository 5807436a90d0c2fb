"""The variables of the synapse results: each one's dimensions and meaning, declared once."""

from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor

import pandas as pd
import xarray as xr

from brainscale.schema import Variable
from brainscale.synapses.cubes.dataset import CUBES

_VARIABLES_AT_ONCE = 64

_REVIEW = {
    "review_id": Variable(("review",), "Id of a cube worth a second look, the most pressing first"),
    "review_label": Variable(("review",), "Its given label; empty if it has none"),
    "review_predicted": Variable(("review",), "The model's class"),
    "review_confidence": Variable(("review",), "The probability of that class"),
    "review_reason": Variable(("review",), "Why it is listed"),
    "review_cubes": Variable(("review", "channel", "z", "y", "x"), "Its images"),
    "display_max": Variable(("channel",), "The brightness to draw as white: a typical cube's peak"),
}

EVALUATION = (
    CUBES
    | _REVIEW
    | {
        "side": Variable(("channel",), "pre, post or empty"),
        "fold": Variable(("shuffle", "synapse"), "The fold that held the cube out"),
        "probability": Variable(("model", "shuffle", "synapse", "class"), "Held-out probability"),
        "score": Variable(("model", "metric"), "Held-out score, as a mean over shuffles"),
        "score_low": Variable(("model", "metric"), "Lower end of its 95% bootstrap interval"),
        "score_high": Variable(("model", "metric"), "Upper end"),
        "roc": Variable(
            ("model", "task", "false_positive_rate"), "True positive rate; NaN for an impossible task"
        ),
        "confusion": Variable(("model", "class", "predicted"), "Cubes, as a mean over shuffles"),
        "bin_count": Variable(("model", "bin"), "Cubes in each tenth of confidence, as a mean over shuffles"),
        "bin_confidence": Variable(("model", "bin"), "Their mean confidence"),
        "bin_accuracy": Variable(("model", "bin"), "Their accuracy"),
        "forward_rank": Variable(("channel",), "When forward search on all cubes added the protein, from 1"),
        "forward_chosen": Variable(("channel",), "Whether that search kept it"),
        "forward_inner_accuracy": Variable(("channel",), "What the search saw on adding it; optimistic"),
        "forward_share": Variable(("channel",), "Share of the training folds whose own search kept it"),
        "learning_accuracy": Variable(
            ("main_model", "part", "train_size"), "Accuracy on training and test cubes"
        ),
        "stress_accuracy": Variable(("main_model", "condition"), "Held-out accuracy on altered cubes"),
    }
)

PREDICTIONS = (
    CUBES
    | _REVIEW
    | {
        "label": Variable(("synapse",), "The most probable class, model-labelled"),
        "probability": Variable(("synapse", "class"), "Probability of each class"),
        "novelty": Variable(("synapse",), "Distance from the training cubes; the furthest of those has 1"),
        "failed": Variable(("synapse", "channel"), "Whether the stain is taken to have failed"),
        "count": Variable(("class",), "Cubes whose most probable class this is"),
        "expected_count": Variable(("class",), "Sum of the class's probabilities"),
    }
)

THRESHOLDS = {
    "threshold": Variable(
        ("channel",), "The least height above the background; NaN for a channel not in use"
    ),
    "threshold_origin": Variable(("channel",), "What set it"),
    "noise_floor": Variable(("channel",), "The height that noise stays under"),
    "bright_punctum": Variable(("channel",), "The height of a bright punctum; 0 if none passes the noise"),
    "is_hidden": Variable(("channel",), "Whether it is in use, and noise hides too many of its puncta"),
}

PREVIEWS = {
    "pictures": Variable(("picture", "layer", "row", "column"), "Slabs of tissue from above, from 0 to 255"),
    "picture_image": Variable(("picture",), "The image, counted from 0"),
    "picture_start": Variable(("picture", "axis"), "The slab's first voxel"),
    "picture_stop": Variable(("picture", "axis"), "The voxel after its last"),
    "picture_layer": Variable(("channel",), "0 for a channel drawn in green, 1 in magenta, -1 if not drawn"),
    "sample_cubes": Variable(("sample", "channel", "dz", "dy", "dx"), "Images around random candidates"),
    "sample_image": Variable(("sample",), "The image, counted from 0"),
    "sample_position": Variable(("sample", "axis"), "The candidate's voxel"),
    "sample_found_in": Variable(("sample",), "The channel whose punctum it is"),
    "sample_verdict": Variable(("sample",), "What it was taken for"),
    "black": Variable(("channel",), "The brightness that is drawn as black"),
    "white": Variable(("channel",), "The brightness that is drawn in full"),
}

_PUNCTA = {
    "position": Variable(("synapse", "axis"), "The voxel at the punctum's centre, from 0"),
    "found_in": Variable(("synapse",), "The channel whose punctum it is"),
    "intensity": Variable(
        ("synapse", "channel"), "Smoothed height above the background, at or beside its peak"
    ),
    "size": Variable(("synapse", "channel"), "The extent above half of that height, in µm³ or, in 2-D, µm²"),
    "is_inner": Variable(
        ("synapse",), "Whether it is centred clear of the faces and sides, as densities ask"
    ),
}

DETECTIONS = (
    PREDICTIONS
    | THRESHOLDS
    | PREVIEWS
    | _PUNCTA
    | {
        "peak": Variable(("synapse",), "Its height, in tenths of a bright punctum's"),
        "density": Variable(("class",), "Count per µm³ or, in 2-D, per µm²"),
        "density_low": Variable(("class",), "Lower end of its 95% Poisson interval"),
        "density_high": Variable(("class",), "Upper end"),
    }
)

_SPLIT = ("image", "type", "region")

COUNTS = (
    THRESHOLDS
    | PREVIEWS
    | _PUNCTA
    | {
        "sheet": Variable(("image", "sheet_column"), "The sheet's cells"),
        "pre": Variable(("image",), "Presynaptic puncta"),
        "post": Variable(("image",), "Postsynaptic puncta"),
        "synapses": Variable(("image",), "Pairs of all types, with those that chance made"),
        "chance": Variable(("image",), "How many pairs there would be if no punctum had a true partner"),
        "true_synapses": Variable(
            ("image",),
            "The pairs beyond chance, and the synapses that neighbours hide; NaN if too crowded or noisy",
        ),
        "false_share": Variable(("image",), "The share of the pairs that chance made"),
        "density": Variable(("image",), "True synapses per µm³ or, in 2-D, per µm²"),
        "pair_density": Variable(("image",), "The same of all pairs"),
        "split_pre": Variable(_SPLIT, "Presynaptic puncta"),
        "split_post": Variable(_SPLIT, "Postsynaptic puncta"),
        "split_synapses": Variable(_SPLIT, "Pairs"),
        "split_chance": Variable(_SPLIT, "Pairs if no punctum had a true partner"),
        "split_false_share": Variable(_SPLIT, "The share of the pairs that chance made"),
        "split_true_synapses": Variable(_SPLIT, "True synapses"),
        "split_density": Variable(_SPLIT, "True synapses per µm³ or µm²"),
        "split_pair_density": Variable(_SPLIT, "Pairs per µm³ or µm²"),
        "split_size": Variable(_SPLIT, "The pairs' mean postsynaptic size"),
        "split_intensity": Variable(_SPLIT, "Their mean postsynaptic intensity"),
        "split_pre_size": Variable(_SPLIT, "Their mean presynaptic size"),
        "split_pre_intensity": Variable(_SPLIT, "Their mean presynaptic intensity"),
        "split_tissue": Variable(("image", "region"), "The region's tissue, in µm³ or µm²"),
        "split_inner_tissue": Variable(("image", "region"), "The part of it clear of the faces and sides"),
        "split_dendrite_um": Variable(("image", "region"), "With a channel of dendrites: their length"),
        "split_class_count": Variable(("image", "region", "class"), "With a model: pairs of each class"),
        "split_class_density": Variable(("image", "region", "class"), "Their share of the density"),
        "type_pre": Variable(("type", "channel"), "Whether the channel is on the type's presynaptic side"),
        "type_post": Variable(("type", "channel"), "Whether it is on its postsynaptic side"),
        "brightness": Variable(("image", "channel"), "The image's bright puncta, over the study's"),
        "punctum_width": Variable(("image", "channel"), "The σ of its smoothed bright puncta, in nm"),
        "bleed_through": Variable(
            ("image", "channel"),
            "How much of the other side's fine detail it has, as a share of a bright punctum",
        ),
        "noise": Variable(("image", "channel"), "The height that its own noise stays under, once smoothed"),
        "moved": Variable(("image", "channel", "axis"), "How far the channel was moved into register, in nm"),
        "offset": Variable(
            ("image", "channel"),
            "How far a partner channel still lies from its best match, in nm",
        ),
        "tissue": Variable(("image",), "The tissue that was searched, in µm³ or µm²"),
        "inner_tissue": Variable(("image",), "The part of it clear of the faces and sides"),
        "image_voxel_nm": Variable(("image", "axis"), "The voxel size; a 2-D image has a depth of 0"),
        "background": Variable(("image", "channel"), "Mean brightness of the darker half of the tissue"),
        "saturated": Variable(("image", "channel"), "Share of the tissue at the detector's greatest value"),
        "class_count": Variable(("image", "class"), "With a model: synapses of each class, model-labelled"),
        "class_density": Variable(("image", "class"), "Their density"),
        "source": Variable(("synapse",), "The synapse's image, counted from 0"),
        "synapse_type": Variable(("synapse",), "Its type, counted from 0"),
        "synapse_regions": Variable(("synapse", "region"), "Whether it lies in each region"),
        "probability": Variable(("synapse",), "The probability that the pair is a true synapse"),
        "label": Variable(("synapse",), "With a model: its most probable class, model-labelled"),
        "confidence": Variable(("synapse",), "The probability of that class"),
        "comparison_measure": Variable(("comparison",), "What is compared"),
        "comparison_condition": Variable(("comparison",), "The condition"),
        "comparison_reference": Variable(("comparison",), "The condition that it is compared with"),
        "comparison_fold": Variable(("comparison",), "The ratio of their means"),
        "comparison_low": Variable(("comparison",), "Lower end of its 95% interval"),
        "comparison_high": Variable(("comparison",), "Upper end"),
        "comparison_p": Variable(("comparison",), "Two-sided p of a ratio of 1"),
        "comparison_unit": Variable(
            ("comparison",), "What was taken as independent: specimen, batch or image"
        ),
        "comparison_type": Variable(("comparison",), "The type of synapse"),
        "comparison_region": Variable(("comparison",), "The region"),
        "comparison_own_fold": Variable(("comparison",), "The ratio with each image's own thresholds"),
        "comparison_own_p": Variable(("comparison",), "Its p"),
        "comparison_adjusted_p": Variable(("comparison",), "The larger p, adjusted for the number of rows"),
        "comparison_verdict": Variable(
            ("comparison",), "finding, chance, noise, untested, or the other cause that could explain it"
        ),
        "comparison_is_finding": Variable(("comparison",), "Whether the verdict is finding"),
    }
)

SUBTYPES = (
    CUBES
    | _REVIEW
    | {
        "assigned": Variable(("synapse",), "The cube's subtype"),
        "agreement": Variable(("synapse",), "Share of the refits that put it there too"),
        "embedding": Variable(("synapse", "component"), "The first two principal components of its profile"),
        "size": Variable(("subtype",), "Number of cubes"),
        "stability": Variable(("subtype",), "Mean Jaccard index with its match in a refit"),
        "profile": Variable(("subtype", "channel"), "Mean central brightness, over that of all the cubes"),
        "tried_stability": Variable(("clusters",), "Stability of the least stable subtype"),
        "tried_silhouette": Variable(("clusters",), "Mean silhouette"),
        "tried_silhouette_null": Variable(("clusters",), "What data without subtypes stays under"),
    }
)


def loaded(result: xr.Dataset, names: Iterable[str]) -> xr.Dataset:
    """Return those of the named variables that the result has, in memory and with their coordinates.

    A task reads its result from the store. In a bucket each variable is a request, so all are sent at once.
    """
    part = result[[name for name in names if name in result.variables]]
    with ThreadPoolExecutor(_VARIABLES_AT_ONCE) as pool:
        list(pool.map(xr.Variable.load, part.variables.values()))
    return part


def prefixed_table(result: xr.Dataset, prefix: str) -> pd.DataFrame:
    """The one-dimensional variables whose names start with the prefix, such as `review_`."""
    names = [name for name in DETECTIONS | COUNTS if name.startswith(prefix) and name in result]
    return pd.DataFrame({n.removeprefix(prefix): result[n].values for n in names if result[n].ndim == 1})
