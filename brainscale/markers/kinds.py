"""What the results of `markers`, `label` and `similar` print, save and export."""

from collections.abc import Sequence
from typing import Any

import dask
import numpy as np
import pandas as pd
import xarray as xr
from upath import UPath

from brainscale import cluster, store
from brainscale.atlas import Grid, nifti_bytes
from brainscale.atlas.export import result_anndata
from brainscale.markers import variables
from brainscale.markers.measures import CONTRAST
from brainscale.markers.panel import labelling
from brainscale.markers.panel.classifier import has_classifier
from brainscale.markers.report import label_chapter, tables
from brainscale.markers.report.chapter import markers_chapter, scope_text
from brainscale.markers.report.layers import called_layers, label_layers
from brainscale.markers.report.pictures import PICTURES, with_pictures
from brainscale.markers.report.shared_panel import shared_findings, shared_notes, shared_tables
from brainscale.markers.report.similar_chapter import similar_chapter, with_gene_pictures
from brainscale.markers.similar import analysis as similar
from brainscale.markers.upgrade import upgrade_labels, upgrade_markers
from brainscale.markers.weighted.maps import SETS, marker_maps
from brainscale.report.chapter import counted, counted_genes, reason_notes
from brainscale.results.cell_groups import write_cell_groups
from brainscale.results.kinds import TERMINAL_ROWS, Kind
from brainscale.results.writing import Saving
from brainscale.schema import place_noun

# Each region has up to three NIfTI files, so for more regions they are written only on request.
_MOST_REGIONS_WITH_VOLUMES = 100


def _summary(result: xr.Dataset) -> tuple[str, pd.DataFrame]:
    """The sentences and the table of regions that the terminal shows."""
    table, options, measure = tables.region_table(result), result.attrs["options"], result.attrs["measure"]
    shown = table[["region"]].assign(**{f"{place_noun(result.attrs)}s": table["voxels"]})
    offers = zip(table["best_gene"], tables.pair_texts(table), strict=True)
    shown["best_gene"] = [", or ".join(filter(None, offer)) or "-" for offer in offers]
    shown["contrast"] = list(map(_score_text, table["best_contrast"], table["best_contrast_heldout"]))
    shown["runner_up"] = [
        f"{name} ({fold:.3g}×)" if name else "-"
        for name, fold in zip(table["runner_up"], table["fold_over_runner_up"], strict=True)
    ]
    if measure == CONTRAST:
        shown["fold_change"] = table["fold_change"]
    else:
        shown = shown.assign(**table[["best_fitting_gene", "best_fitting"]], at_chance=table["chance"])
    for kind in SETS:
        if f"{kind}_score" in table and table[f"{kind}_score"].notna().any():
            shown[kind] = list(map(_score_text, table[f"{kind}_score"], table[f"{kind}_score_heldout"]))
    if len(shown) > TERMINAL_ROWS:  # It will be cut short, so the best markers come first, and then pairs.
        keys = [-table["best_contrast"], shown["best_gene"] == "-", table["best_gene"] == ""]
        shown = shown.iloc[np.lexsort(keys)]
    genes, scope = counted_genes(result["symbol"].values), scope_text(options)
    sentences = [
        f"Markers of {counted(len(table), 'region')} among {genes}{scope}.",
        "Contrast is 0 at chance.",
    ]
    if (table["second_gene"] != "").any():
        sentences.append("Where a region shares its best gene with another, two genes mark it together.")
    if table.filter(like="_heldout").notna().any(axis=None):
        sentences.append(f"In brackets: scores on held-out {result.attrs['folds']}.")
    if "shared_members" in result:
        sentences += shared_findings(result)
    return " ".join(sentences), shown


def _score_text(fitted: float, heldout: float) -> str:
    """A fitted score with the held-out one in brackets, if there is one."""
    if np.isnan(fitted):
        return "-"
    if np.isnan(heldout):
        return _four_decimals(fitted)
    return f"{_four_decimals(fitted)} ({_four_decimals(heldout)})"


def _four_decimals(score: float) -> str:
    # A score just under 1 must not be rounded up to it.
    return f"{min(score, 0.9999) if score < 1 else score:.4f}"


def _gene_notes(result: xr.Dataset) -> list[str]:
    left_out = tables.left_out_table(result)
    return [*reason_notes(left_out["gene"], left_out["reason"], "gene"), *result.attrs["notes"]]


def _notes(result: xr.Dataset) -> list[str]:
    notes = [*_gene_notes(result), *tables.region_notes(result), *shared_notes(result)]
    if len(local := result["symbol"].values[result["gene_status"].values.any(axis=0)]):
        notes.append(f"Left out for some regions, as too patchy or rare there: {counted_genes(local)}.")
    return notes


def _tables(result: xr.Dataset) -> dict[str, pd.DataFrame]:
    makers = {
        "regions": tables.region_table,
        "top_genes": tables.gene_table,
        "lasso": tables.lasso_table,
        "left_out": tables.left_out_table,
    }
    if result.sizes["size"]:
        makers |= {"panels": tables.panel_table, "panel_sizes": tables.panel_size_table}
    if result["gene_status"].any():
        makers["left_out_locally"] = tables.locally_left_out_table
    shared = shared_tables(result) if "shared_members" in result else {}
    return {name: make(result) for name, make in makers.items()} | shared


def _write_files(saving: Saving) -> None:
    """Write the figures that apply and, for a volume, the NIfTI files."""
    from brainscale.markers.report import figures

    result, asked = saving.result, saving.options.get("volumes")
    makers: dict[str, Any] = {"comparison": figures.comparison_figure}
    if result.attrs["measure"] != CONTRAST:
        makers["localization"] = figures.localization_figure
    if result["eigen_score"].notnull().any():
        makers["coefficients"] = figures.coefficients_figure
    if has_classifier(result):
        makers["shared_panel"] = figures.shared_panel_figure
    for name, make in makers.items():
        store.write_whole(saving.folder / "figures" / f"{name}.png", make(result).png())
    is_few = result.sizes["region"] <= _MOST_REGIONS_WITH_VOLUMES and result.attrs["layout"] == "grid"
    if saving.atlas is not None and (is_few if asked is None else asked):
        _write_volumes(saving.atlas, result, saving.folder / "volumes")


def _write_volumes(atlas: xr.Dataset, result: xr.Dataset, folder: UPath) -> None:
    """Write each region's weighted sets as NIfTI files, on the workers."""
    labels = result["region"].values
    stems = dict(zip(labels, store.file_names(labels), strict=True))
    tasks = []
    for kind in SETS:
        if f"{kind}_score" not in result:
            continue
        regions = labels[result[f"{kind}_score"].notnull().values]
        if len(regions):
            maps = marker_maps(atlas, result, kind, regions.tolist()).data
            batches = np.split(regions, np.cumsum(maps.chunks[0])[:-1])
            for batch, values in zip(batches, maps.to_delayed().ravel(), strict=True):
                paths = [folder / f"{stems[region]}_{kind}.nii.gz" for region in batch]
                tasks.append(dask.delayed(_write_nifti)(values, Grid.of(atlas), paths))
    cluster.compute(*tasks, title="Writing volumes")


def _write_nifti(maps: np.ndarray, grid: Grid, paths: Sequence[UPath]) -> None:
    for values, path in zip(maps, paths, strict=True):
        store.write_whole(path, nifti_bytes(values, grid))


def _anndata(result: xr.Dataset, atlas: xr.Dataset | None) -> Any:
    """The result as AnnData: scores in `varm` and, given the atlas, the panels' maps in `obsm`."""
    data, voxel, section = result_anndata(result, atlas)
    data.uns["regions"], data.uns["rivals"] = result["region"].values, result["rival_name"].values
    for name, scores in result.data_vars.items():
        if scores.dims == ("region", "gene"):
            data.varm[name] = scores.values.T
    if "shared_members" in result:
        data.var["shared_panel"] = np.isin(np.arange(data.n_vars), result["shared_members"].values)
    if atlas is not None and result.sizes["size"]:
        data.obsm["panel_maps"] = marker_maps(atlas, result.compute()).values[:, voxel, section].T
    return data


def _similar_table(result: xr.Dataset) -> pd.DataFrame:
    return result[["cosine", "symbol"]].to_dataframe().reset_index()


def _similar_summary(result: xr.Dataset) -> tuple[str, pd.DataFrame]:
    return f"The genes most like {result.attrs['query']}.", _similar_table(result)[["gene", "cosine"]][:15]


MARKERS = Kind(
    "markers",
    variables.MARKERS | PICTURES,
    markers_chapter,
    needs=("fitting",),
    stem="markers",
    summary=_summary,
    tables=_tables,
    notes=_notes,
    with_atlas=with_pictures,
    files=_write_files,
    anndata=_anndata,
    assets=("brainscale.markers.report/page.js",),
    items=("region",),
    unreported=("path_gene", "path_weight", "membership", "place_piece", "piece_membership"),
    upgrade=upgrade_markers,
)
LABELS = Kind(
    "labels",
    labelling.VARIABLES,
    label_chapter.chapter,
    stem="labels",
    summary=label_chapter.summary,
    tables=label_chapter.tables,
    notes=label_chapter.notes,
    anndata=label_chapter.anndata,
    layers=label_layers,
    files=lambda saving: write_cell_groups(saving, called_layers),
    upgrade=upgrade_labels,
)
SIMILAR = Kind(
    "similar genes",
    similar.VARIABLES | PICTURES,
    similar_chapter,
    needs=("cosine",),
    stem="similar",
    summary=_similar_summary,
    tables=lambda result: {"similar": _similar_table(result), "left_out": tables.left_out_table(result)},
    notes=_gene_notes,
    with_atlas=with_gene_pictures,
)
