"""The report's chapter for a result of `similar`, and the pictures that it shows."""

import numpy as np
import pandas as pd
import xarray as xr

from brainscale.atlas import Tissue, anatomy
from brainscale.markers.report.methods import REFERENCES, tissue_sentences
from brainscale.markers.report.pictures import PICTURES, has_pictures, project_sets
from brainscale.markers.report.tables import left_out_table
from brainscale.report.chapter import Chapter, Subject, counted_genes, joined
from brainscale.report.charts import Block, View, score_text, table
from brainscale.report.pictures import Pictures, describe_sheet
from brainscale.report.planes import Sheet, whole_sheet
from brainscale.report.viewer.block import viewer_blocks
from brainscale.schema import declare

# With the given gene, these make a gallery of twelve.
_PICTURED_GENES = 11
# The most cells along one side of a picture.
_SIDE = 160


def with_gene_pictures(atlas: xr.Dataset, result: xr.Dataset) -> xr.Dataset:
    """The result with the anatomy, and pictures of the given gene and of those most like it."""
    settings = result.attrs["options"]
    tissue = Tissue.of(atlas, settings["hemisphere"], settings["midline"])
    places = anatomy(atlas).assign(place_voxel=("place", tissue.voxel), place_slice=("place", tissue.slice))
    genes = [result.attrs["query"], *result["gene"].values[:_PICTURED_GENES]]
    shown = places.assign_coords(gene=genes).assign_attrs(options=settings)
    sets = [(np.array([gene]), np.ones(1), -1) for gene in range(len(genes))]
    sheet = _sheet(places)
    pictures = Pictures.of(project_sets(atlas, shown, sheet, sets))
    variables = declare(PICTURES, picture=pictures.shades, picture_limits=pictures.limits)
    experiment = int(atlas["experiment"].sel(gene=genes[0]))
    attrs = {"picture_sheet": sheet.fingerprint, "query_experiment": experiment}
    return (
        result.drop_dims("picture_number", errors="ignore")
        .assign(places.variables)
        .assign(variables)
        .assign_attrs(places.attrs | attrs)
    )


def _sheet(result: xr.Dataset) -> Sheet:
    return whole_sheet(result, result["place_voxel"].values, result["place_slice"].values, _SIDE)


def similar_chapter(subject: Subject) -> Chapter:
    """The ranking of the genes, after a gallery of the best if the result holds pictures."""
    result, query = subject.result, subject.result.attrs["query"]
    genes, cosines = result["gene"].values, result["cosine"].values
    scored = [f"{gene} ({score_text(cosine)})" for gene, cosine in zip(genes[:3], cosines, strict=False)]
    frame = pd.DataFrame({"Rank": np.arange(len(genes)) + 1, "Gene": genes, "Cosine": cosines})
    blocks: list[Block] = [table("All genes", "", frame, {"Gene": "gene"}, page=15)]
    sentences = [f"Genes were ranked by their cosine with {query} over the tissue (Grange and Mitra, 2012)."]
    if "picture" in result and has_pictures(result, sheet := _sheet(result)):
        data = {name: result[name].values for name in ("picture", "picture_limits")} | {
            "sheet": describe_sheet(sheet),
            "genes": [query, *genes[:_PICTURED_GENES]],
            "captions": ["the given gene", *(f"cosine {score_text(c)}" for c in cosines[:_PICTURED_GENES])],
        }
        caption = f"{sheet.description}. Each gene has its own scale."
        blocks.insert(0, View("Side by side", caption, "gallery", data))
        sentences[:0] = tissue_sentences(result, subject.options, result.sizes["place"])
    if "present" in result:
        blocks[-1:-1] = viewer_blocks(subject, featured=[query, *genes], opening=query, dot_plot=False)
    left_out = left_out_table(result).set_axis(["Gene", "Why"], axis=1)
    return Chapter(
        subject,
        "Similar genes",
        f"{query} against {counted_genes(result['symbol'].values)}",
        [
            f"Most like {query}, by cosine: {joined(scored)}.",
            "The cosine is 1 for the same pattern, and well above 0 for any two widespread genes: the median "
            f"gene has {score_text(np.median(cosines))}. This is a ranking, not a test.",
        ]
        if scored
        else ["There is no other usable gene."],
        blocks,
        [],
        [table("", "", left_out, folded="Show the genes that were left out")] if len(left_out) > 5 else [],
        sentences,
        REFERENCES,
    )
