"""The `enrich` step."""

import re

import xarray as xr

from brainscale import store
from brainscale.atlas import open_atlas
from brainscale.enrichment.analysis import enrich
from brainscale.enrichment.matching import GeneSets
from brainscale.enrichment.queries import Universe
from brainscale.enrichment.tables import enrichment_table, mapping_table, match_table
from brainscale.errors import listing
from brainscale.kernels.symbols import describe_dates
from brainscale.options.enrichment import EnrichmentOptions, EnrichStep
from brainscale.pipeline.reports import write_report
from brainscale.pipeline.steps import Findings, produce
from brainscale.readers.gene_sets import read_gmt, read_orthologues, read_symbol_table
from brainscale.readers.tables import read_gene_list
from brainscale.simulate.atlas import simulated_gene_sets

KIND = "enrichment"

_GMT = re.compile(r"\.gmt(\.txt|\.tsv)?(\.gz)?$", re.IGNORECASE)
_SHOWN = 10


def run(step: EnrichStep) -> Findings:
    def write(workspace: store.Workspace) -> None:
        result = enrich(
            store.open_result(step.queries) if _is_store(step.queries) else _read_lists(step.queries),
            _read_collections(step.gene_sets),
            universe=_read_universe(step.universe) if step.universe else None,
            symbol_table=read_symbol_table(step.symbol_table) if step.symbol_table else None,
            orthologues=read_orthologues(step.orthologues) if step.orthologues else None,
            **step.options(EnrichmentOptions),
        )
        store.write_dataset(result, workspace.staged / "enrichment.zarr", KIND)
        store.write_csv(enrichment_table(result), workspace.staged / "enrichment.csv")
        store.write_csv(match_table(result), workspace.staged / "matches.csv")
        store.write_csv(mapping_table(result), workspace.staged / "gene_mapping.csv")
        write_report(workspace, result, after=step.queries if _is_store(step.queries) else None)

    result = store.open_result(produce(step, KIND, write)).compute(scheduler="threads")
    best = enrichment_table(result).sort_values("p", kind="stable").drop_duplicates("gene_set").head(_SHOWN)
    enriched = (result["least_q"].values < 0.05).any(axis=0).sum()
    return Findings(
        f"{enriched:,} of {result.sizes['query']:,} queries have a set at q < 0.05: {step.output}",
        best[["query", "gene_set", "overlap", "query_size", "set_size", "p", "q"]],
        _notes(result) + ([_renaming_note(result)] if step.symbol_table else []),
    )


def _is_store(source: str) -> bool:
    return store.locate(source).is_dir()


def _stem(source: str) -> str:
    path = store.locate(source)
    return _GMT.sub("", path.name) if _GMT.search(path.name) else path.stem


def _read_lists(source: str) -> GeneSets:
    is_gmt = _GMT.search(store.locate(source).name)
    return read_gmt(source) if is_gmt else {_stem(source): read_gene_list(source)}


def _read_universe(source: str) -> Universe:
    if _is_store(source):
        return open_atlas(source)
    return list(dict.fromkeys(gene for genes in _read_lists(source).values() for gene in genes))


def _read_collections(sources: tuple[str, ...]) -> dict[str, GeneSets]:
    collections: dict[str, GeneSets] = {}
    for number, source in enumerate(dict.fromkeys(sources), 1):
        name = _stem(source)
        sets = simulated_gene_sets(open_atlas(source)) if _is_store(source) else read_gmt(source)
        collections[f"{name} ({number})" if name in collections else name] = sets
    return collections


def _renaming_note(result: xr.Dataset) -> str:
    pairs = zip(result["symbol"].values, result["current_symbol"].values, strict=True)
    renamed = [f"{old} to {new}" for old, new in pairs if old.casefold() != new.casefold()]
    if renamed:
        return f"The symbol table renamed {len(renamed):,} genes: {listing(renamed, 3)}."
    remedy = (
        "" if result["entrez"].any() else " These genes have no Entrez ids, so it needs their former symbols."
    )
    return f"The symbol table renamed no gene.{remedy}"


def _notes(result: xr.Dataset) -> list[str]:
    notes = ["This data is simulated."] if result.attrs["simulated"] else []
    for row in match_table(result).to_dict("records"):
        notes.append(
            f"{row['collection']}: {row['sets']:,} sets, which name {row['matched']:,} of the "
            f"{row['genes']:,} genes ({row['match_rate']:.0%}). See gene_mapping.csv."
        )
        if row["damaged"]:
            notes.append(f"Left out of {row['collection']}: {describe_dates(row['damaged'].split(';'))}")
    if (lists := result.attrs.get("lists")) and lists["unmatched"]:
        notes.append(
            f"{len(lists['unmatched']):,} of the {lists['listed']:,} genes on the lists are not in the "
            f"universe, and were left out: {listing(lists['unmatched'])}."
        )
        if lists["damaged"]:
            notes.append(f"Among them, {describe_dates(lists['damaged'])}")
    if len(empty := result["query"].values[result["query_size"].values == 0]):
        notes.append(f"With no gene in the universe, so nothing to test: {listing(empty)}.")
    return notes
