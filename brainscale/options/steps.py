"""Every step. Commands and pipeline files come from this list."""

from brainscale.options.base import Step
from brainscale.options.enrichment import EnrichStep
from brainscale.options.fetching import FetchAllenStep, FetchIblStep
from brainscale.options.importing import ExportStep, ImportStep, InfoStep
from brainscale.options.markers import MarkersStep, SimilarStep
from brainscale.options.networks import NetworkGridStep, NetworksStep
from brainscale.options.simulate import SimulateStep
from brainscale.options.synapses import SYNAPSE_STEPS

STEPS: list[type[Step]] = [
    ImportStep,
    FetchAllenStep,
    FetchIblStep,
    InfoStep,
    ExportStep,
    SimulateStep,
    MarkersStep,
    SimilarStep,
    NetworksStep,
    NetworkGridStep,
    EnrichStep,
    *SYNAPSE_STEPS,
]

GROUP_HELP = {
    "fetch": "Download a public atlas into a store.",
    "synapses": "Classify synapses from multi-channel protein images.",
}
