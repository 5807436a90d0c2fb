"""Options and default lengths of the detector, which `synapses detect` and `synapses count` share."""

from pydantic import Field

from brainscale.options import CommaList
from brainscale.synapses.options.classification import ModelOptions, PredictionOptions
from brainscale.synapses.options.reading import AxisCounts

# The standard deviation of the Gaussian that smooths clean images, about that of a small punctum.
SMOOTHING_NM = 80
# How far from a postsynaptic peak its presynaptic signal may lie: across the cleft and into the bouton.
REACH_NM = 300
# The reaches that are tried in turn where tissue is too crowded for that.
SHORTER_REACHES_NM = (200, 150, 100)
MOST_REACH_NM = 1500
# The radius of the ring on which a punctum's local background is measured. It clears a large punctum.
BACKGROUND_NM = 600
# That of the ring for a partner's signal. Boutons are larger, and crowd a narrower ring where they are dense.
PARTNER_BACKGROUND_NM = 1000
# Chance is measured at decoy points this far from a punctum: beyond its own partner, but in the same tissue.
DECOY_NM = (1200, 2000)
# A channel is moved back by up to this much along each axis. Further off, a match may be of other structures.
MAX_SHIFT_NM = 1500
# From this size of pixel, puncta are as sharp as noise, and a true partner looks like bleed-through.
COARSE_PIXEL_NM = 200
# The default least height of a punctum, in tenths of the height of a bright one.
THRESHOLD_TENTHS = 2.5
# The table in a result's folder from which `--thresholds` reads.
THRESHOLDS_FILE = "thresholds.csv"


class SearchOptions(ModelOptions):
    """How puncta are found, and how much of the tissue the report shows."""

    threshold: float | None = Field(
        None,
        gt=0,
        description="A punctum's least height, in tenths of a bright one's.  [default: 2.5]",
    )
    smoothing_nm: float | None = Field(
        None,
        gt=0,
        le=1000,
        description="Standard deviation of the smoothing.  [default: 80; in noise, up to the puncta's size]",
    )
    separation_nm: float = Field(
        200, gt=0, le=1000, description="Of maxima this close, the brighter is kept."
    )
    block: AxisCounts | None = Field(
        None, description="Voxels that one task reads.  [default: up to 64,512,512]"
    )
    one_region: bool = Field(False, description="Take all that is above zero in a mask as one region.")
    pictures: int | None = Field(
        None, ge=0, le=1000, description="Pictures of the tissue in the report.  [default: of every image]"
    )
    gallery: int = Field(200, ge=0, le=2000, description="Random candidates to show there, for labelling.")
    seed: int = Field(0, ge=0, lt=2**31, description="Seed of the choice of both.")


class DetectionOptions(SearchOptions, PredictionOptions):
    """The options of `detect_synapses`."""

    detect_in: CommaList[str] = Field(
        (),
        description="Channels whose puncta are candidates.  [default: the model's, else PSD95 and the like]",
    )


class CountOptions(SearchOptions):
    """The options of `count_synapses`: how puncta are paired, and what is compared."""

    pre: CommaList[str] = Field((), description="The presynaptic channels.  [default: the known proteins]")
    post: CommaList[str] = Field((), description="The postsynaptic channels.  [default: the known proteins]")
    pair: CommaList[str] = Field(
        (), description="Types of synapse as PRE:POST, for channels that are no known partners."
    )
    dendrite_channel: str | None = Field(
        None, description="Count only along this channel's dendrites (MAP2), and give synapses per length."
    )
    independent_images: bool = Field(
        False, description="Each image is of another animal or culture, so p needs no column of animals."
    )
    unmix: bool = Field(True, description="Measure bleed-through between partner channels, and remove it.")
    align: bool = Field(True, description="Measure any shift between partner channels, and undo it.")
    max_shift_nm: float = Field(
        MAX_SHIFT_NM, ge=MAX_SHIFT_NM, description="The greatest shift that is undone, along each axis."
    )
    coarse_pixels: bool = Field(
        False, description="Count in pixels of 200 nm or more, although densities then come out too low."
    )
    skip_bad: bool = Field(False, description="Go on without the images that cannot be read.")
    reach_nm: float | None = Field(
        None,
        gt=0,
        le=MOST_REACH_NM,
        description="How near a punctum's peak the presynaptic signal must be.  [default: 300; less in "
        "crowded tissue]",
    )
    pre_threshold: float | None = Field(None, ge=0, description="In grey levels above the background.")
    post_threshold: float | None = Field(None, ge=0, description="In grey levels above the background.")
