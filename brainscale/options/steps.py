"""Every step. Commands and pipeline files come from this list."""

from brainscale.options.base import Step
from brainscale.options.enrichment import EnrichStep
from brainscale.options.importing import ExportStep, ImportStep
from brainscale.options.networks import NetworkGridStep, NetworksStep
from brainscale.options.simulate import SimulateStep

STEPS: list[type[Step]] = [
    ImportStep,
    ExportStep,
    SimulateStep,
    NetworksStep,
    NetworkGridStep,
    EnrichStep,
]

GROUP_HELP = {
    "fetch": "Download a public atlas into a store.",
    "synapses": "Classify synapses from multi-channel protein images.",
}
