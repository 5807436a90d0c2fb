"""Options for simulating labelled cubes."""

from pydantic import Field

from brainscale.options import Options


class SynapseSimulationOptions(Options):
    """The options of `simulate_cubes`."""

    count: int = Field(150, ge=1, le=50_000, description="Number of cubes.")
    clutter: float = Field(3, ge=0, le=20, description="Stray puncta of each protein per cubic micrometre.")
    neighbours: float = Field(0.1, ge=0, le=1, description="Share of cubes with a second synapse.")
    failures: float = Field(0.02, ge=0, le=1, description="Share of cubes in which one stain failed.")
    specimens: int = Field(1, ge=1, le=1000, description="Animals, each with its own staining strengths.")
    seed: int = Field(0, ge=0, description="Seed of the random numbers.")
