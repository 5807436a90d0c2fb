"""The codes of a networks result in words, for the terminal and the page alike."""

import xarray as xr

from brainscale.networks import verdicts
from brainscale.networks.exclusions import gene_statuses
from brainscale.networks.variables import slice_noun
from brainscale.schema import place_noun


def verdict_meanings(result: xr.Dataset) -> dict[str, str]:
    """For each verdict that fails a network, the words that complete "Not a finding, since ..."."""
    noun = place_noun(result.attrs)
    return {
        verdicts.CHANCE: "the same run finds about as much once the data is shuffled",
        verdicts.SPECK: f"one {noun} holds over {verdicts.MOST_PEAK_SHARE:.0%} of it",
        verdicts.DEPTH: f"it follows each {noun}'s total signal, and its genes take hardly a larger share "
        "of that",
        verdicts.UNSTABLE: "other random starts do not find it",
        verdicts.NO_GENES: "no gene is clearly higher in it",
        verdicts.ABSENT: f"too few {noun}s show its genes",
    }


def verdict_words(verdict: str) -> str:
    """A stored verdict as a reader sees it. Its "depth" would be read as depth in the cortex."""
    return "follows total signal" if verdict == verdicts.DEPTH else verdict


def gene_status_words(result: xr.Dataset) -> list[str]:
    """For each value of `gene_status`. They speak of spots and sections where the atlas has those."""
    return gene_statuses(place_noun(result.attrs), slice_noun(result))
