"""Any supported source as an atlas: `read_atlas`, which is also the work of `brainscale import`.

A folder of volumes goes to `volumes/folder.py`. All other sources hold places, such as spots or cells. They
are read by `samples/reading.py`, pooled if `--bin` asks for it, and laid out by `places/to_atlas.py`.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, Literal

import xarray as xr

from brainscale import store
from brainscale.conventions import CONTROL_COUNTS, WHOLE_ANIMAL_CONDITIONS, column_key
from brainscale.errors import BrainscaleError, listing
from brainscale.genes.date_symbols import describe_dates, spreadsheet_dates
from brainscale.readers.anndata.places import is_anndata
from brainscale.readers.blocks import PendingAtlas
from brainscale.readers.files import Source, named_path
from brainscale.readers.genes.identification import GeneTable, choose_genes
from brainscale.readers.genes.lists import read_gene_list
from brainscale.readers.ontology import read_ontology
from brainscale.readers.options import ImportOptions
from brainscale.readers.places.bins import binned
from brainscale.readers.places.parcels import place_parcels
from brainscale.readers.places.pending import PendingPlaces
from brainscale.readers.places.source import ImportSelection, PlaceSource, specimen_column
from brainscale.readers.places.to_atlas import atlas_of_places
from brainscale.readers.samples.reading import read_sample, read_samples
from brainscale.readers.source_kinds import (
    ANNDATA,
    INSTRUMENT,
    SHEET,
    TABLE,
    VOLUMES,
    IdentifiedSource,
    identify,
)
from brainscale.readers.volumes.folder import read_folder
from brainscale.schema import ALLEN_ENERGY, COUNTS

if TYPE_CHECKING:
    from anndata import AnnData

# The options that name further files, and so are not among the `ImportOptions`.
FILES = ("annotation", "ontology", "gene_table", "genes", "labels", "positions")

# The options that apply to some kinds of source only. Any other option applies to all.
_FOR_PLACES = {
    *("labels", "positions", "label_column", "section_column", "specimen_column", "id_column"),
    *("one_section", "keep_controls", "keep_off_tissue", "mm_per_unit", "normalize", "where", "bin"),
}
_OPTIONS_OF_KIND = {
    VOLUMES: {"annotation", "axes", "skip_bad"},
    ANNDATA: _FOR_PLACES | {"layer", "positions_key", "symbol_column"},
    TABLE: _FOR_PLACES | {"genes_in_rows", "annotation", "axes"},
    INSTRUMENT: _FOR_PLACES,
}
_OPTIONS_OF_KIND[SHEET] = (_OPTIONS_OF_KIND[ANNDATA] | _OPTIONS_OF_KIND[TABLE]) - {
    "positions",
    "annotation",
    "axes",
}
# What users may type for the two units that analyses know, as `column_key` spells it.
_UNITS = dict.fromkeys(("count", "counts"), COUNTS) | dict.fromkeys(
    ("energy", "allen", "allenenergy", "expressionenergy", "allenexpressionenergy"), ALLEN_ENERGY
)


@ImportOptions.keywords
def read_atlas(
    source: Source | AnnData,
    *,
    annotation: Source | None = None,
    ontology: Source | None = None,
    gene_table: Source | None = None,
    genes: Source | None = None,
    labels: Source | None = None,
    positions: Source | None = None,
    unit: str | None = None,
    axes: str | None = None,
    skip_bad: bool = False,
    label_column: str | None = None,
    section_column: str | None = None,
    one_section: bool = False,
    specimen_column: str | None = None,
    id_column: str | None = None,
    keep_controls: bool = False,
    keep_off_tissue: bool = False,
    mm_per_unit: float | None = None,
    normalize: Literal["none", "depth", "log"] = "none",
    where: str | Sequence[str] | Mapping[str, Any] = (),
    bin: float | None = None,
    layer: str | None = None,
    positions_key: str | None = None,
    symbol_column: str | None = None,
    genes_in_rows: bool | None = None,
) -> xr.Dataset:
    r"""Read volumes, an instrument's output, AnnData, a table or a sheet of samples as a lazy atlas.

    `source` is a path, or an AnnData in memory, which is copied from and never changed. The files from
    `annotation` to `positions` are those of `brainscale import`. Save the result with `write_atlas` before
    analysing it more than once. `where` may be a mapping, as in {"animal": [1, 2]}.

    >>> import brainscale as bs
    >>> with open("spots.csv", "w") as file:
    ...     print("spot,region,Gad1,Mbp", "a,CTX,5,0", "b,WM,0,9", "c,CTX,4,1", sep="\n", file=file)
    >>> atlas = bs.read_atlas("spots.csv")
    >>> atlas["symbol"].values.tolist(), atlas["expression"].shape, atlas.attrs["unit"]
    (['Gad1', 'Mbp'], (3, 2, 1), 'counts')
    """
    given = locals()
    atlas = open_source(source, {name: given[name] for name in FILES}, ImportOptions.of(given)).atlas
    if not is_anndata(source):
        atlas.encoding["source"] = str(source)  # As xarray's readers do. `compare` names its sides by it.
    return atlas


def open_source(
    source: Source | AnnData,
    files: Mapping[str, Source | None],
    options: ImportOptions,
    checkpoints: store.Checkpoints | None = None,
) -> PendingAtlas | PendingPlaces:
    """Read all of a source but the values of its expression.

    `files` has the paths of the options in `FILES`. With `checkpoints`, the checking of a folder of volumes
    can resume.
    """
    if is_anndata(source):
        found = IdentifiedSource(ANNDATA)
    else:
        store.existing(source)
        found = identify(named_path(source))
    kind = found.kind
    _refuse_misplaced_options(kind, files, options)

    if options.unit is not None:
        options = options.model_copy(update={"unit": _UNITS.get(column_key(options.unit), options.unit)})
    ontology_file, gene_table_file, genes_file = map(files.get, ("ontology", "gene_table", "genes"))
    ontology = read_ontology(ontology_file) if ontology_file else None
    gene_table = GeneTable(gene_table_file) if gene_table_file else None
    wanted = read_gene_list(genes_file) if genes_file else None
    if kind == VOLUMES:
        return read_folder(
            source, options, files.get("annotation"), ontology, gene_table, wanted, checkpoints
        )

    labels, positions = files.get("labels"), files.get("positions")
    if found.sheet is not None:
        places, selection, options = read_samples(found.sheet, labels, options, ontology)
    elif options.id_column is not None and not (labels or positions):
        raise BrainscaleError("--id-column is a column of --labels or --positions. Add one, or leave it out.")
    else:
        places, selection = read_sample(source, found, labels, positions, options, ontology)
    if kind == TABLE:
        ontology = place_parcels(places, selection, files.get("annotation"), ontology, options.axes)
    if options.bin is not None and places.bin_mm is None:
        places, selection = binned(places, selection, options, options.bin)
    if places.labels is None and (words := _possible_labels(places, options)):
        places.notes.append(f"No regions were labelled. For markers, add --label-column: {listing(words)}.")
    if places.xyz is None and kind != TABLE:
        remedy = "--positions-key" if kind == ANNDATA else "--positions"
        places.notes.append(f"No positions were found, so places have no neighbours. See {remedy}.")

    selection = _select_genes(places, selection, gene_table, wanted)
    return atlas_of_places(
        places, selection, options, ontology, None if is_anndata(source) else named_path(source)
    )


def _refuse_misplaced_options(kind: str, files: Mapping[str, Source | None], options: ImportOptions) -> None:
    """Refuse an option that is for another kind of source, which would otherwise be ignored in silence."""
    given = {name for name, file in files.items() if file is not None}
    for name, field in ImportOptions.model_fields.items():
        if getattr(options, name) not in (field.default, False):
            given.add(name)
    of_other_kinds = set().union(*_OPTIONS_OF_KIND.values()) - _OPTIONS_OF_KIND[kind]
    if misplaced := sorted(given & of_other_kinds):
        raise BrainscaleError(f"--{misplaced[0].replace('_', '-')} does not apply to {kind}. Leave it out.")


def _possible_labels(places: PlaceSource, options: ImportOptions) -> list[str]:
    """The columns of text that divide the places, but for those of whole animals, which `markers` refuses."""
    animals = specimen_column(places, options.specimen_column)
    has_several = animals is not None and places.columns[animals].nunique() > 1
    return [
        name
        for name, column in places.columns.items()
        if column.dtype.kind in "OUT"
        and name != animals
        and column_key(str(name)) not in WHOLE_ANIMAL_CONDITIONS
        and column.nunique() > 1
        and not (has_several and column.groupby(places.columns[animals], observed=True).nunique().max() == 1)
    ]


def _select_genes(
    places: PlaceSource, selection: ImportSelection, gene_table: GeneTable | None, wanted: list[str] | None
) -> ImportSelection:
    """Name the source's genes as the gene table does, and narrow the selection to those `wanted`."""
    offered = selection.columns
    genes = [places.genes[column] for column in offered]
    symbols = [gene.symbol for gene in genes]
    if dates := spreadsheet_dates(symbols):
        places.notes.append(f"Kept under these names: {describe_dates(dates)}")
    if gene_table is not None:
        genes, notes = gene_table.complete(symbols, genes)
        places.notes += notes
        for column, gene in zip(offered, genes, strict=True):
            places.genes[column] = gene
    chosen, notes = choose_genes(genes, wanted, places.source)
    places.notes += notes
    if len(chosen) < len(offered):  # Beside only some of the genes, the controls would seem too many.
        places.columns = places.columns.drop(columns=CONTROL_COUNTS, errors="ignore")
    return selection._replace(columns=[offered[index] for index in chosen])
