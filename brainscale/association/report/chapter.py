"""The chapter of an association: a page for each map, and one for each gene set that was drawn."""

from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from brainscale.association.models import SURROGATES
from brainscale.association.ranking import GENES_DRAWN, ranking
from brainscale.association.report import tables, wording
from brainscale.association.report.layers import association_layers, closest_genes
from brainscale.association.report.methods import REFERENCES, methods
from brainscale.association.report.painter import Painter
from brainscale.association.report.scatter import scatter_plots
from brainscale.association.variables import FITTED_NULL, SIGNIFICANT
from brainscale.report.chapter import Chapter, Subject, counted, joined
from brainscale.report.charts import Block, Table, View, table
from brainscale.report.viewer.block import viewer_blocks
from brainscale.schema import place_noun

# These keep a report to a few megabytes. The maps share the rows; findings may take up more than the rest.
_MOST_MAPS, _MOST_SETS, _MOST_REGIONS = 100, 200, 60
_MOST_ROWS, _MOST_FINDINGS = 30_000, 150_000
# So many maps or sets get a sentence at the top of the chapter.
_AT_THE_TOP = 4
# A term of a model helps if it adds this much to the held-out r, and keeps a weight of this size.
_LEAST_HELP = 0.01
_CAPTIONS = {
    "gene": f"r is the correlation with the map, from −1 to 1. Only q < {SIGNIFICANT} is a finding: "
    "'follows' if the gene is high where the map is high, 'opposes' if it is low there. A large r can be "
    "chance if it rests on one broad pattern, and a small one can be certain if the detail agrees. "
    "'Percentile' is the per cent of the other genes that have a lower r.",
    "network": "Each network's own map against this one, over the sections in which it was found.",
    "set": "The mean r of the set's genes. Sets are in order of how far they stand from the average gene, "
    "given their size.",
}
_BOTH_TESTS = " A set must beat both unrelated maps and random sets of like genes, so p is the larger of two."


def association_chapter(subject: Subject) -> Chapter:
    result = subject.result
    count, kinds = result.sizes["map"], wording.tested_kinds(result)
    blocks: list[Block] = []
    findings, notes = [], []
    order, with_page = _findings_first(result), max(1, int(_MOST_MAPS * subject.room))
    if count:
        painter = Painter(result)
        pages = _map_pages(result.isel(map=order[:with_page]), painter)
        data = {"pages": pages, "sheets": painter.sheets}
        blocks.append(View("What follows or opposes each map", "", "association", data))
        findings.append(wording.headline(result))
    if count > 1:
        findings += [wording.map_sentence(result, index) for index in order[:_AT_THE_TOP].tolist()]
    if count > _AT_THE_TOP:
        blocks.append(_overview(result.isel(map=order), has_pages=count <= with_page))
    if count > with_page:
        notes.append(f"Only {with_page} of the {count:,} maps have a page. Those with findings come first.")
    if "set_level" in result and result.sizes["set_picture"]:
        painter = Painter(result)
        sets = _set_pages(result, painter, max(1, int(_MOST_SETS * subject.room)))
        caption = (
            "The mean of the set's genes, each in standard deviations from its own mean. 'Random genes "
            "reach' is what as many other genes of this atlas pass in that region one time in twenty. "
            "That is a guide and no test: among many regions, any set stands out in a few."
        )
        data = {"pages": sets, "sheets": painter.sheets}
        blocks.append(View("Where each gene set lies", caption, "association", data))
        if not count:
            findings += [page["findings"][0] for page in sets[:_AT_THE_TOP]]
        if len(sets) < result.sizes["set"]:
            notes.append(f"{len(sets):,} of the {result.sizes['set']:,} gene sets have a picture here.")
    if count:
        against = joined(counted(result.sizes[kind], wording.NOUNS[kind]) for kind in kinds)
        title, scope = "Association", f"{counted(count, 'map')} against {against}"
    else:
        places = counted(result["analysed"].values.sum(), place_noun(result.attrs))
        title, scope = "Gene set maps", f"{counted(result.sizes['set'], 'gene set')} in {places}"
    items = [page["name"] for view in blocks[:1] if isinstance(view, View) for page in view.data["pages"]]
    blocks += viewer_blocks(
        subject,
        association_layers(result),
        closest_genes(result),
        where=result["analysed"].values,
        opening=items[0] if items else "",
    )
    return Chapter(
        subject,
        title,
        scope,
        findings,
        blocks,
        notes,
        sentences=methods(result),
        cited=REFERENCES,
        items=items,
    )


def _findings_first(result: xr.Dataset) -> np.ndarray:
    """The indices of the maps that have a finding, and then those of the others."""
    has_finding = np.zeros(result.sizes["map"], bool)
    for kind in wording.tested_kinds(result):
        has_finding |= (result[f"{kind}_q"].values < SIGNIFICANT).any(axis=1)
    return np.argsort(~has_finding, kind="stable")


def _map_pages(result: xr.Dataset, painter: Painter) -> list[dict[str, Any]]:
    """What `page.js` shows of each map."""
    kinds, drawn, pages = wording.tested_kinds(result), result["drawn_gene"].values.tolist(), []
    models = tables.model_table(result) if "gene_model_column" in result else None
    for index, name in enumerate(result["map"].values):
        values = result["map_values"].values[index]
        canvas, r, q = painter.cuts(values), result["gene_r"].values[index], result["gene_q"].values[index]
        leaders = [gene for gene in ranking(r, q)[:GENES_DRAWN].tolist() if gene in drawn]
        genes = result["gene_map"].values[[drawn.index(gene) for gene in leaders]]
        alone = result.isel(map=[index])
        blocks = [_test_table(alone, kind, result.sizes["map"] * len(kinds)) for kind in kinds]
        if models is not None:
            by_kind = models[models["map"] == name].groupby("model")
            blocks += [_model_table(str(plural), steps) for plural, steps in by_kind]
        findings = [wording.null_sentence(result, index)]
        if index >= _AT_THE_TOP:
            findings.insert(0, wording.map_sentence(result, index))
        check = " Lines are the atlas's regions: check that the map fits them." if painter.is_grid else ""
        said = zip(leaders, wording.verdicts(q[leaders], r[leaders]), strict=True)
        pages.append(
            {
                "name": name,
                "findings": findings,
                "picture": canvas.paint(values[None]),
                "caption": f"{canvas.sheet.description}. Grey was not measured.{check}",
                "genes": [[result["gene"].values[gene], f"r = {r[gene]:.2f}, {word}"] for gene, word in said],
                "genePictures": canvas.paint(np.maximum(genes, 0)) if leaders else None,
                "scatter": scatter_plots(result, index, leaders, genes) if leaders else None,
                "blocks": blocks,
            }
        )
    return pages


def _test_table(one_map: xr.Dataset, kind: tables.Tested, tables_in_all: int) -> Table:
    """One map's tests of this kind, findings first. If some are cut, the caption says which."""
    noun = wording.NOUNS[kind]
    tested = int(np.isfinite(one_map[f"{kind}_r"].values).sum())
    findings = int((one_map[f"{kind}_q"].values < SIGNIFICANT).sum())
    most = max(10, _MOST_ROWS // tables_in_all, min(findings, _MOST_FINDINGS // tables_in_all))
    tests = tables.ranked_tests(one_map, kind, most, findings_first=True)
    r = tests["score" if kind == "set" else "r"]
    frame = pd.DataFrame(
        {
            noun.capitalize(): tests.iloc[:, 1],
            "Mean r" if kind == "set" else "r": r,
            "Verdict": wording.verdicts(tests["q"].to_numpy(), r.to_numpy()),
            "q": tests["q"],
            "p": tests["p"],
        }
    )
    caption = _CAPTIONS[kind]
    if kind == "gene":
        frame["Percentile"] = tests["percentile"].round(1)
    if kind == "network":
        frame["Heaviest genes"] = tests["top_genes"]
    if kind == "set" and one_map.attrs["null_model"] == FITTED_NULL:
        frame["p, maps"], frame["p, genes"] = tests["p_maps"], tests["p_genes"]
        caption += _BOTH_TESTS
    if kind == "set":
        frame["Genes"] = tests["genes"]
        frame["Collection"] = tests["collection"] if tests["collection"].nunique() > 1 else ""
    if len(tests) < tested:
        caption += f" This table has the first {len(tests):,} of {counted(tested, noun)}"
        if findings > len(tests):
            caption += f", and so only that many of the {findings:,} findings"
        elif findings:
            caption += ", every finding among them"
        caption += ". The result's own tables have all."
    forms = {"Gene": "gene", "Percentile": "number"} | dict.fromkeys(("p", "q", "p, maps", "p, genes"), "p")
    failing = (tests["q"] >= SIGNIFICANT).to_numpy()
    return table(f"{noun.capitalize()}s", caption, frame, forms, page=10, failing=failing)


def _model_table(plural: str, steps: pd.DataFrame) -> Table:
    noun = plural[:-1].capitalize()
    gain = np.diff(np.maximum(steps["heldout"], 0), prepend=0)
    adds_little = (gain < _LEAST_HELP) | (steps["weight"].abs() < _LEAST_HELP)
    is_chance = steps["heldout"] <= steps["chance"]
    frame = pd.DataFrame(
        {
            "Step": steps["step"],
            noun: steps["name"],
            "Weight": steps["weight"],
            "r held out": steps["heldout"],
            "Chance reaches": steps["chance"],
            "Verdict": np.select([is_chance, adds_little], ["within chance", "adds little"], "beyond chance"),
            "r fitted": steps["fitted"],
        }
    )
    caption = (
        f"Each row adds the {noun.lower()} that helps most, and scores the model so far on "
        f"{steps['held_out'].iloc[0]} that it has not seen. Any smooth map can be predicted a little: "
        f"chance comes from the scores of {SURROGATES} unrelated ones. 'Adds little' is a step that gains "
        f"under {_LEAST_HELP}, or keeps no weight. Other {plural} could often stand in for these."
    )
    return table(f"The map from a few {plural}", caption, frame, {"Gene": "gene"}, page=20)


def _overview(result: xr.Dataset, has_pages: bool) -> Table:
    """A row for each map, with its numbers of findings."""
    maps = tables.map_table(result)
    places = f"{place_noun(result.attrs).capitalize()}s"
    frame = pd.DataFrame({"Map": maps["map"], places: maps["places"], "Tested": maps["null"]})
    forms = {"Map": "key" if has_pages else "text"}
    for kind in wording.tested_kinds(result):
        r, is_finding = result[f"{kind}_r"].values, result[f"{kind}_q"].values < SIGNIFICANT
        for verb, has_sign in (("follow", r > 0), ("oppose", r < 0)):
            heading = f"{wording.NOUNS[kind].capitalize()}s that {verb}"
            frame[heading] = np.where(maps["why_no_p"] == "", (is_finding & has_sign).sum(axis=1), np.nan)
            forms[heading] = "count"
    caption = f"How many have q < {SIGNIFICANT}. Up to one unrelated map in twenty has some by chance."
    return table("All maps", caption, frame, forms)


def _set_pages(result: xr.Dataset, painter: Painter, most: int) -> list[dict[str, Any]]:
    """What `page.js` shows of each gene set that was drawn."""
    ranked = tables.set_region_table(result).groupby(["collection", "gene_set"])
    several, canvas, pages = len(set(result["set_collection"].values)) > 1, painter.whole(), []
    for number, index in enumerate(result["drawn_set"].values[:most]):
        key = collection, name = result["set_collection"].values[index], result["set_name"].values[index]
        regions = (ranked.get_group(key) if key in ranked.groups else ranked.head(0)).head(_MOST_REGIONS)
        is_high = (regions["level"] > regions["chance"]) & (regions["level"] > 0)
        frame = pd.DataFrame(
            {
                "Region": regions["region"],
                "Name": regions["name"].where(regions["name"] != regions["region"], ""),
                "Level": regions["level"],
                "Random genes reach": regions["chance"],
                "Verdict": np.where(is_high, "stands out", "does not"),
                f"{place_noun(result.attrs).capitalize()}s": regions["places"],
            }
        )
        if is_high.any():
            top = regions[is_high].iloc[0]
            where = (
                f"stands out most in {top['region']}: {top['level']:.2f}, where random genes reach "
                f"{top['chance']:.2f}"
            )
        elif len(regions):
            where = "stands out in no region, as against random genes"
        else:
            where = "has no regions to rank"
        pages.append(
            {
                "name": f"{name} ({collection})" if several else name,
                "findings": [f"{name} ({counted(result['set_size'].values[index], 'gene')}) {where}."],
                "picture": canvas.paint(np.maximum(result["set_map"].values[number : number + 1], 0)),
                "caption": f"{canvas.sheet.description}. The palest is average or less.",
                "meaning": "standard deviations",
                "genes": [],
                "blocks": [table("", "", frame, page=8, failing=~is_high.to_numpy())] if len(frame) else [],
            }
        )
    return pages
