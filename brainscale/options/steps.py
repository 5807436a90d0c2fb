"""Every step. Commands and pipeline files come from this list."""

from brainscale.options.base import Step
from brainscale.options.simulate import SimulateStep

STEPS: list[type[Step]] = [
    SimulateStep,
]

GROUP_HELP = {
    "fetch": "Download a public atlas into a store.",
    "synapses": "Classify synapses from multi-channel protein images.",
}
