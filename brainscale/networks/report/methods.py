"""The methods paragraph of networks, of their grid search and of their projection."""

import numpy as np
import xarray as xr

from brainscale.networks import verdicts
from brainscale.networks.exclusions import MOST_MISSING
from brainscale.networks.projection.recognition import LEAST_CORRELATION
from brainscale.networks.variables import has_domains, is_mixture, is_projected, is_shared, slice_noun
from brainscale.report.chapter import data_sentence, span
from brainscale.schema import place_noun

REFERENCES = {
    "Li et al., 2017": "Li Y, Chen H, et al. (2017). Discover mouse gene coexpression landscapes using "
    "dictionary learning and sparse coding. Brain Structure and Function 222:4253–4270.",
}


def network_sentences(result: xr.Dataset) -> list[str]:
    """The paragraph of a result of `networks` or `project`, from the options that it recorded."""
    options, used, part = result.attrs["options"], result["networks"].values > 0, slice_noun(result)
    if is_projected(result):
        sentences = _projection_sentences(result)
    else:
        setting = span(result["pool"].values[used]) if is_mixture(result) else f"λ = {options['sparsity']:g}"
        sentences = [*learning_sentences(result, setting), _count_sentence(result)]
        if verdicts.has_verdicts(result):
            sentences.append(_verdict_sentence(result))
    if has_domains(result):
        sentences += _domain_sentences(result)
    if used.sum() > 1 and not is_shared(result):
        overlap = ""
        if result.attrs["linked_by"] != "genes":
            overlap = (
                f"they lay at most two {part}s apart, their maps had a cosine of at least "
                f"{options['link_overlap']:g}, and "
            )
        sentences += [
            f"Networks of different {part}s were linked where "
            f"{overlap}their gene weights had a correlation of at "
            f"least {options['link_genes']:g}.",
            f"Unlinked networks of one {part} with nearly the same map were then joined, and offered again.",
        ]
    if result["anatomy_mi"].notnull().any():
        sentences.append(
            "Agreement with anatomy is the adjusted mutual information of the strongest network and the "
            "region."
        )
    return sentences


def learning_sentences(result: xr.Dataset, setting: str) -> list[str]:
    """What a run and a grid of runs share. `setting` gives the sparsity or, for counts, the pool."""
    options = result.attrs["options"]
    starts = f"There was one random start (seed {options['seed']})."
    if options["restarts"] > 1:
        starts = (
            f"Of {options['restarts']} random starts (seed {options['seed']}), the one with the lowest "
            "objective was kept; a network's stability is the mean cosine of its map with its match in the "
            "others."
        )
    method = _mixture_sentences if is_mixture(result) else _paper_sentences
    return [data_sentence(result.attrs), *method(result, setting), starts]


def _paper_sentences(result: xr.Dataset, sparsity: str) -> list[str]:
    options, noun, part = result.attrs["options"], place_noun(result.attrs), slice_noun(result)
    spread = f"a standard deviation under {options['min_std']:g}" if options["min_std"] else "no variance"
    rare = (
        f", or were detected in under {options['min_detected']:.0%} of them"
        if options["min_detected"]
        else ""
    )
    rule = "bounded by" if options["form"] == "constraint" else "penalized by"
    return [
        f"In each {part}, genes were left out if they were missing in over {MOST_MISSING:.0%} of the {noun}s"
        f"{', ' if rare else ' or '}had {spread}{rare}. So were {noun}s missing in over {MOST_MISSING:.0%} "
        "of the genes. Other gaps were filled from neighbours, or else with the gene's mean, and each gene "
        "was scaled to unit norm.",
        f"Each {part} was factorized by dictionary learning with non-negative sparse codes (Li et al., "
        f"2017), with the sum of each gene's weights {rule} {sparsity}.",
    ]


def _mixture_sentences(result: xr.Dataset, pool: str) -> list[str]:
    noun, chosen = place_noun(result.attrs), "their dispersion"
    if uses_positions(result):
        chosen = "their spatial autocorrelation"
        if pool == "0":
            chosen += " and dispersion"
    genes = "Up to 1,000"  # A grid search does not record the number.
    if "pattern_genes" in result:
        genes = span(result["pattern_genes"].values[result["networks"].values > 0])
    if result["problem"].size == 1:
        scope = "the section"
    elif result.attrs["options"]["joint"]:
        scope = "all sections together, with an offset for each"
    else:
        scope = "each section"
    pooling = [] if pool == "0" else [f"Each {noun} was pooled with its nearest neighbours ({pool})."]
    return [
        "Counts were scaled to the median depth and transformed by log(1 + x), and each gene's mean and its "
        "expected trend with depth were removed in each section.",
        f"{genes} genes were chosen by {chosen}, scaled, and reduced to their leading patterns.",
        *pooling,
        f"Gene profiles were fitted by k-means to {scope}, without labels, and a network's map is "
        f"its share of each {noun} in a mixture of nearby profiles. A gene's weight is its correlation with "
        "the map.",
    ]


def uses_positions(result: xr.Dataset) -> bool:
    """Whether a fit to counts looked at where the places lie."""
    return result.attrs["options"].get("pool") != 0 and result.attrs["layout"] == "spots"


def _count_sentence(result: xr.Dataset) -> str:
    """How many networks there were, and why so many."""
    options, counts = result.attrs["options"], result["networks"].values
    why = f", one for every {options['ratio']:g} genes" if options["ratio"] else ""
    if is_mixture(result) and not options["atoms"]:
        why = ", a number that followed from the patterns stronger than in shuffled data"
    if is_shared(result):
        return f"There were {result.sizes['brain_network']:,} networks{why}."
    each = f" in a {slice_noun(result)}" if np.count_nonzero(counts) > 1 else ""
    return f"There were {span(counts[counts > 0])} networks{each}{why}."


def _domain_sentences(result: xr.Dataset) -> list[str]:
    noun, asked = place_noun(result.attrs), result.attrs["options"]["domains"]
    sharpened = ""
    if result["pool"].values.any():
        sharpened = ", and borders were sharpened on the unpooled counts with a hidden Potts model"
    if is_projected(result):
        unseen = ", except in regions that no mixture of them explained" if sharpened else ""
        return [
            f"Each {noun} was assigned to the nearest of the saved domains{unseen}{sharpened}.",
            "A domain was withheld in a section unless its genes' levels there followed the saved ones, and "
            f"their folds had a correlation of at least {LEAST_CORRELATION:g} with the saved folds.",
        ]
    level = f"into {asked}, as chosen" if asked else "at the level that the data supported, without labels"
    renamed = ", and were then named or merged by the user" if result.attrs["domain_names"] else ""
    return [
        f"Each {noun} was given a component of a Gaussian mixture with one shared covariance{sharpened}.",
        f"Domains were cut from Ward's tree of those components {level}{renamed}.",
    ]


def _verdict_sentence(result: xr.Dataset) -> str:
    (close, least), (closer, more) = verdicts.LEAST_FOLDS.items()
    return (
        f"A network failed if one {place_noun(result.attrs)} held over {verdicts.MOST_PEAK_SHARE:.0%} of its "
        "energy, if it was not clearly stronger than the strongest in shuffled data, if it correlated with "
        f"total signal at {close} (or {closer}) while its genes' share of that rose less than {least}-fold "
        f"(or {more}-fold), if no gene followed it, or if its stability was under {verdicts.LEAST_STABILITY}."
    )


def _projection_sentences(result: xr.Dataset) -> list[str]:
    noun, part = place_noun(result.attrs), slice_noun(result)
    if is_mixture(result):
        method = (
            f"Counts were normalized as in the saved fit, pooled over {int(result['pool'].max())} "
            f"neighbours, and each {noun} was expressed as a mixture of the saved profiles, with an offset "
            "for each section."
        )
    else:
        method = (
            f"In each {part}, genes were scaled to unit norm, and the maps were fitted by non-negative "
            "least squares."
        )
    return [
        data_sentence(result.attrs),
        "Saved networks were projected onto them, with genes matched by Entrez id or name and gene "
        "weights held fixed.",
        method,
    ]
