"""Scatter plots of a map against its leading genes, which show what a correlation rests on."""

import numpy as np
import xarray as xr

from brainscale.association.null.parcels import BY_REGION
from brainscale.report.chapter import counted
from brainscale.report.charts import Lines, Plate, Series
from brainscale.schema import place_noun

# More points would only cover each other.
_MOST_POINTS = 800
# The most bars of a histogram.
_BARS = 24


def scatter_plots(result: xr.Dataset, index: int, genes: list[int], pictures: np.ndarray) -> Plate:
    """The map at `index` against these genes, whose z-scores are the `(gene, voxel, slice)` `pictures`."""
    values, noun = result["map_values"].values[index], place_noun(result.attrs)
    is_used = result["analysed"].values & ~np.isnan(values)
    values, scores = values[is_used], pictures[:, is_used]
    levels, level = np.unique(values, return_inverse=True)
    if np.array_equal(levels, [0, 1]):
        return _inside_and_outside(result, index, genes, scores, level == 1)
    is_painted = result["null"].values[index] == BY_REGION and result.attrs["layout"] != "table"
    if is_painted and len(levels) <= _MOST_POINTS:
        sums = np.array([np.bincount(level, np.nan_to_num(row)) for row in scores])
        counts = np.array([np.bincount(level, ~np.isnan(row)) for row in scores])
        values, scores = levels, sums / np.where(counts > 0, counts, np.nan)
        caption = f"Each point is the mean of the regions that have that value. r is over all {noun}s."
    elif len(values) > _MOST_POINTS:
        caption = f"A random {_MOST_POINTS} of the {counted(len(values), noun)}. r is over all of them."
        chosen = np.random.default_rng(0).choice(len(values), _MOST_POINTS, replace=False)
        values, scores = values[chosen], scores[:, chosen]
    else:
        caption = f"Each point is a {noun}."
    if result.attrs["covariates"]:
        caption += " The covariates are taken out of r, but not out of the points."
    charts = []
    for gene, row in zip(genes, scores, strict=True):
        name, r = result["gene"].values[gene], result["gene_r"].values[index, gene]
        points = Series("", values.astype(np.float32), x=row.astype(np.float32))
        y_label = str(result["map"].values[index])
        charts.append(
            Lines(f"{name}, r = {r:.2f}", f"{name}, in standard deviations", y_label, [points], lines=False)
        )
    return Plate("The map against its closest genes", caption, charts)


def _inside_and_outside(
    result: xr.Dataset, index: int, genes: list[int], scores: np.ndarray, is_inside: np.ndarray
) -> Plate:
    """For a map of 0 and 1, whose scatter would be two lines: each gene's histogram on either side."""
    noun, charts = place_noun(result.attrs), []
    for gene, row in zip(genes, scores, strict=True):
        name, r = result["gene"].values[gene], result["gene_r"].values[index, gene]
        is_measured = ~np.isnan(row)
        edges = np.histogram_bin_edges(row[is_measured], min(_BARS, int(np.sqrt(len(row))) + 1))
        series = []
        for label, side in (("inside", is_inside), ("outside", ~is_inside)):
            heights = np.histogram(row[side & is_measured], edges)[0]
            shares = np.repeat(100 * heights / max(1, heights.sum()), 2)
            series.append(Series(label, shares, x=np.repeat(edges, 2)[1:-1]))
        labels = f"{name}, in standard deviations", f"{noun.capitalize()}s (%)"
        charts.append(Lines(f"{name}, r = {r:.2f}", *labels, series, markers=False))
    caption = f"How each gene's values are spread over the {noun}s where the map is 1, and over the others."
    return Plate("The map against its closest genes", caption, charts)
