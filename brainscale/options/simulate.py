"""Options of the atlas simulator."""

from typing import Self

from pydantic import Field, model_validator

from brainscale.options.base import Input, Options, Output, WritingStep


class SimulationOptions(Options):
    genes: int = Field(600, ge=20, le=100_000, description="Number of genes.")
    networks: int = Field(8, ge=0, le=100, description="Number of planted 3-D networks.")
    noise: float = Field(0.3, ge=0, le=3, description="Standard deviation of each value's logarithm.")
    artefacts: float = Field(0.12, ge=0, le=3, description="The same, for each gene's staining in a section.")
    gaps: float = Field(0.15, ge=0, le=1, description="Share of genes that lose a section, and a patch.")
    seed: int = Field(0, ge=0, description="Seed of the random numbers.")


class SimulateStep(SimulationOptions, WritingStep):
    """Simulate a brain-like atlas with planted markers and networks."""

    command = "simulate"
    runner = "brainscale.pipeline.simulate:run"

    annotation: Input | None = Field(None, description="A volume of region ids, in place of the small brain.")
    ontology: Input | None = Field(None, description="The annotation's regions: CSV, or Allen's JSON.")
    write_gene_sets: Output | None = Field(
        None, description="Also write matching gene sets to this GMT file."
    )

    @model_validator(mode="after")
    def _ontology_has_annotation(self) -> Self:
        if self.ontology and not self.annotation:
            raise ValueError("An ontology needs its annotation. Give both, or neither")
        return self
