"""Options for downloading public atlases."""

from typing import Literal

from pydantic import Field

from brainscale.options.base import CommaList, Input, Output, WritingStep

_SHA256 = r"^[0-9a-fA-F]{64}$"


class FetchStep(WritingStep):
    genes: Input | None = Field(None, description="Fetch only the genes in this list.")
    annotation: Input | None = Field(None, description="Use this annotation, and not Allen's current one.")
    ontology: Input | None = Field(None, description="Use this ontology, and not Allen's current one.")
    cache: Output | None = Field(
        None,
        description="A folder for the downloads, which workers can read.  "
        "[default: brainscale-cache, beside the output]",
    )
    base_url: str | None = Field(
        None,
        pattern=r"^https?://[^\s?#]+$",
        description="Ask this mirror for everything, and no other server.",
    )
    retries: int = Field(5, ge=0, le=20, description="How often a failed request is repeated.")
    backoff: float = Field(1.0, ge=0, description="Seconds before the first repeat; each later wait doubles.")
    timeout: float = Field(60.0, gt=0, description="Seconds of silence after which a request has failed.")


class FetchAllenStep(FetchStep):
    """Download the Allen Mouse Brain Atlas, with its annotation and ontology, into a store.

    Run the same command again after an interruption: it downloads only what is missing.
    """

    command = "fetch allen"
    runner = "brainscale.pipeline.fetching:run_fetch_allen"

    plane: Literal["coronal", "sagittal"] = Field(
        "coronal", description="Sagittal experiments cover five times the genes, but one hemisphere."
    )
    connections: int = Field(4, ge=1, le=8, description="Downloads at a time.")
    max_missing: float = Field(
        0.1,
        ge=0,
        le=1,
        description="If the service denies more than 20 grids and this share, call it an outage.",
    )
    exclude: CommaList[int] = Field((), description="Experiment ids to leave out, and list as left out.")


class FetchIblStep(FetchStep):
    """Download Allen's 4,345 coronal volumes as one 1.4 GB file from the International Brain Laboratory.

    The values have half precision. The annotation and ontology come from the Allen Institute.
    """

    command = "fetch ibl"
    runner = "brainscale.pipeline.fetching:run_fetch_ibl"

    gene_table: Input | None = Field(
        None, description="A table of gene, experiment and entrez, for Entrez ids."
    )
    sha256: str = Field(
        "86b4997133435f830c33941e443d86baf1ef4195a8eb6343f5a9df2523f8e69d",
        pattern=_SHA256,
        description="The hash that gene-expression.bin must have.",
    )
    table_sha256: str = Field(
        "90433973765b0361921c48dc70bce8291885c427d23d930b1eb6617348024572",
        pattern=_SHA256,
        description="The hash that gene-expression.pqt must have.",
    )
