"""Options for getting data into a store, describing it, and getting it out again."""

from typing import Literal

from pydantic import Field, field_validator

from brainscale.options.base import Input, Options, Output, Step, WritingStep


class ImportOptions(Options):
    unit: str | None = Field(
        None,
        description="What the values are: 'energy' for Allen expression energy, 'counts', or any other text. "
        "Allen zips and whole-number tables are recognized without it.",
    )
    axes: str | None = Field(
        None,
        description="Volumes: where the three axes point, such as PIR (posterior, inferior, right), for "
        "headers that give no orientation or only a default one.",
    )
    skip_bad: bool = Field(False, description="Volumes: list and leave out files that cannot be used.")
    label_column: str | None = Field(None, description="AnnData and tables: the column of region labels.")
    section_column: str | None = Field(
        None,
        description="AnnData and tables: the column that says which section a place is in. By default, "
        "one named like section, library_id, slice or sample.",
    )
    mm_per_unit: float | None = Field(
        None, gt=0, description="AnnData and tables: millimetres per unit of position (0.001 for µm)."
    )
    normalize: Literal["none", "depth", "log"] = Field(
        "none",
        description="AnnData and tables: 'depth' scales each place to 10,000 counts; 'log' adds log(1 + x).",
    )
    layer: str | None = Field(None, description="AnnData: read this layer, or 'raw', in place of X.")
    positions_key: str | None = Field(
        None, description="AnnData: the obsm entry of positions, if not 'spatial'."
    )
    symbol_column: str | None = Field(None, description="AnnData: the var column of gene symbols.")
    genes_in_rows: bool = Field(False, description="Tables: rows are genes, and columns are places.")

    @field_validator("axes")
    @classmethod
    def _three_directions(cls, axes: str | None) -> str | None:
        if axes is None:
            return None
        axes = axes.upper()
        if len(axes) != 3 or not all(set(pair) & set(axes) for pair in ("AP", "SI", "LR")):
            raise ValueError("give one each of A or P, S or I, and L or R, such as PIR")
        return axes


class ImportStep(WritingStep, ImportOptions):
    """Make an atlas store from your files.

    SOURCE is a folder of volumes (NIfTI, NRRD, MetaImage, Allen grid zips), an AnnData file
    (.h5ad or .zarr), or a table of places by genes (.csv or .tsv, gzipped or not).
    """

    command = "import"
    runner = "brainscale.pipeline.importing:run_import"
    arguments = ("source",)

    source: Input
    annotation: Input | None = Field(None, description="Volumes: a volume of region ids on the same grid.")
    ontology: Input | None = Field(
        None, description="The regions' names and parents: a table, or Allen's JSON."
    )
    gene_table: Input | None = Field(
        None, description="A table of gene, and any of experiment, entrez and file."
    )
    genes: Input | None = Field(None, description="Import only the genes in this list.")
    labels: Input | None = Field(None, description="AnnData and tables: a table of place names and labels.")
    positions: Input | None = Field(None, description="AnnData and tables: a table of place names, x and y.")


class InfoStep(Step):
    """Describe a store or a result folder and, for an atlas, the quality of its data."""

    command = "info"
    runner = "brainscale.pipeline.info:run_info"
    arguments = ("store",)

    store: Input
    output: Output | None = Field(
        None, description="A folder for the quality tables, and pictures of expression under the annotation."
    )
    overwrite: bool = Field(False, description="Replace an earlier quality summary in that folder.")
    quality: bool = Field(True, description="Read all expression for the quality summary.")


class ExportStep(WritingStep):
    """Save an atlas as an AnnData file (.h5ad), with a row for each place."""

    command = "export"
    runner = "brainscale.pipeline.importing:run_export"
    arguments = ("atlas",)
    uses_cluster = False

    atlas: Input
    genes: Input | None = Field(None, description="Export only the genes in this list.")
    all_voxels: bool = Field(
        False, description="Include the voxels of a grid that the annotation leaves out."
    )
