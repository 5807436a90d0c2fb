"""The methods paragraph of an association, for a paper."""

import xarray as xr

from brainscale.association.models import CHANCE_TAIL, SURROGATES
from brainscale.association.null.by_place import DETAIL_WEIGHT, MOST_DESIGN_EFFECT
from brainscale.association.null.by_region import DOUBLING_COUNT, FIT_ALLOWANCE
from brainscale.association.null.domains import DOMAINS, PRINCIPAL_COMPONENTS
from brainscale.association.null.parcels import BY_PLACE, BY_REGION, SHAPE
from brainscale.association.report.wording import NOUNS, tested_kinds
from brainscale.association.variables import EARLIER_NULL, NO_NULL
from brainscale.atlas import FEWEST_GENES_FOR_DEPTH
from brainscale.report.chapter import data_sentence, joined, span
from brainscale.schema import place_noun

REFERENCES = {
    "Clifford et al., 1989": "Clifford P, Richardson S, Hémon D (1989). Assessing the significance of the "
    "correlation between two spatial processes. Biometrics 45:123–134.",
    "Fulcher et al., 2021": "Fulcher BD, Arnatkeviciute A, Fornito A (2021). Overcoming false-positive "
    "gene-category enrichment in the analysis of spatially resolved transcriptomic brain atlas data. Nature "
    "Communications 12:2669.",
}


def methods(result: xr.Dataset) -> list[str]:
    """The sentences that apply to this result, in order."""
    options, sentences = result.attrs["options"], [data_sentence(result.attrs)]
    if result.attrs["log_counts"]:
        is_scaled = (
            result.sizes["gene"] >= FEWEST_GENES_FOR_DEPTH or result.attrs["null_model"] == EARLIER_NULL
        )
        scaled = "scaled to the median depth and " if is_scaled else ""
        sentences.append(f"Counts, with any normalization undone, were {scaled}transformed by log(1 + x).")
    limits = [f"the {options['hemisphere']} hemisphere"] if options["hemisphere"] else []
    if limits or options["regions"]:
        sentences.append(f"The analysis was limited to {joined([*limits, *options['regions']])}.")
    if result.sizes["map"]:
        sentences += [*_correlation(result), *_tests(result), *_models(result)]
    if "set_level" in result:
        sentences.append(
            "A gene set's map was the mean of its genes, each standardized over the tissue, and regions were "
            "ranked by their mean of it."
        )
    return sentences


def _correlation(result: xr.Dataset) -> list[str]:
    options, covariates = result.attrs["options"], result.attrs["covariates"]
    origins = dict.fromkeys(result["map_origin"].values)
    sentences = [f"A map was given as {origin}." for origin in origins if "onto the atlas" in origin]
    if options.get("zeros") == "missing":
        sentences.append("Zeros in the maps were taken as not measured.")
    partial = f", partial on {joined(covariates)}," if covariates else ""
    nouns = joined(NOUNS[kind] for kind in tested_kinds(result) if kind != "set")
    return [
        *sentences,
        f"{options['correlation'].capitalize()}'s correlation{partial} was taken between each map and each "
        f"{nouns}, over the {place_noun(result.attrs)}s at which both were measured (at most "
        f"{span(result['map_places'].values)}).",
    ]


def _tests(result: xr.Dataset) -> list[str]:
    nulls, kinds = set(result["null"].values), tested_kinds(result)
    untested = ["No p values were given where no null was available."] if NO_NULL in nulls else []
    if nulls == {NO_NULL}:
        return untested
    is_earlier = result.attrs["null_model"] == EARLIER_NULL
    sentences = _earlier_null() if is_earlier else _fitted_null(nulls - {NO_NULL})
    if "set" in kinds:
        sentences.append(
            "A gene set's score was the mean correlation of its genes, and was tested against the same null "
            "over maps, rather than by taking genes as independent (Fulcher et al., 2021)."
        )
    if "set" in kinds and not is_earlier:
        sentences.append(
            "It was also compared with random sets of genes matched in their null variance, by a stratified "
            "van der Waerden test, and the larger of the two p values was kept."
        )
    families = ", and over all ".join(f"{NOUNS[kind]}s" for kind in kinds)
    adjusted = f"For each map, p values were adjusted over all {families} (Benjamini and Hochberg, 1995)."
    return [*sentences, adjusted, *untested]


def _fitted_null(nulls: set[str]) -> list[str]:
    sentences = [
        "Each map's spatial covariance was fitted by restricted maximum likelihood, as a sum of components "
        "for noise, sections, smooth and mirror-symmetric fields, and values by region, by any larger "
        "structures, and along a Ward tree of the atlas's expression."
    ]
    if BY_PLACE in nulls:
        sentences.append(
            "Further components stood for the tissue's rim and, in testing networks, for where each led. "
            f"Up to {DOMAINS} k-means clusters of the genes' first {PRINCIPAL_COMPONENTS} principal "
            "components counted as regions too. Map and gene were pooled in patches and whitened by that "
            "covariance. Their product was given a z test, with its variance raised up to "
            f"{MOST_DESIGN_EFFECT} times for a map that went by anatomy, or a sign-flip test "
            "over the patches if that gave a larger p. A single gene's plain correlation was also given a z "
            "test. Its variance was from that covariance (Clifford et al., 1989), or from 128 spatial blocks "
            "if that was larger, plus the square of its part between the clusters. The gene's two p values "
            f"were combined by Bonferroni's method, with weights of {DETAIL_WEIGHT:g} and "
            f"{1 - DETAIL_WEIGHT:g}."
        )
    if SHAPE in nulls:
        sentences.append(
            "A label's outline and each gene were pooled in patches and whitened by that covariance, and "
            "their product was tested by flipping its signs patch by patch, or by a z test if that gave a "
            "larger p."
        )
    if BY_REGION in nulls:
        sentences.append(
            "Where a map had one value in each region, each region counted once: map and gene were partly "
            "whitened, and their product was given a t test with its variance multiplied by "
            f"{FIT_ALLOWANCE} × (1 + n/{DOUBLING_COUNT}) for n regions, or sign-flip tests over the regions "
            "and over the forks of that tree if those gave a larger p."
        )
    return [*sentences, "Tests were two-sided, and a product counted only if it had the correlation's sign."]


def _earlier_null() -> list[str]:
    return [
        "Two-sided p values allowed for spatial autocorrelation. For a smooth map, the variance of the "
        "correlation was estimated from both autocovariances (Clifford et al., 1989). Where a map had one "
        "value in each region, or stepped at their borders, that part was tested against normal values by "
        "region, whose spatial covariance was chosen by restricted maximum likelihood."
    ]


def _models(result: xr.Dataset) -> list[str]:
    if "gene_model_column" not in result or not (result["gene_model_column"].values >= 0).any():
        return []
    most, sampled = result.attrs["model_places"], ""
    if result["map_places"].max() > most:
        sampled = f" on {most:,} random {place_noun(result.attrs)}s"
    chance = (
        f"Chance was the upper {1 - CHANCE_TAIL:.0%} prediction limit of the Fisher-transformed scores of "
        f"{SURROGATES} surrogates, made by flipping a map's signs in the eigenvectors of its covariance."
    )
    if result.attrs["null_model"] == EARLIER_NULL:
        chance = f"Chance was the best such score of {SURROGATES} maps drawn from the null model."
    return [
        f"Linear models of up to {result.attrs['options']['model_size']} terms were built by forward "
        f"selection{sampled}, and scored by their correlation with the map on held-out "
        f"{joined(dict.fromkeys(result['held_out'].values))}, with the selection repeated in each fold.",
        chance,
    ]
