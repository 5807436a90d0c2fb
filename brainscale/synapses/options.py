"""Options of the synapse commands."""

from typing import Annotated, Literal

from pydantic import AfterValidator, Field, PositiveFloat, PositiveInt

from brainscale.options import CommaList, Input, Options, Shown, Takes, WritingStep

SMOOTHING_NM = 80
REACH_NM = 300
BACKGROUND_NM = 600
THRESHOLD = 2.5
THRESHOLDS_FILE = "thresholds.csv"
STABLE = 0.75
"""The least stability of a subtype that can be trusted."""


def _three(values: tuple) -> tuple:
    if len(values) != 3:
        raise ValueError("give three numbers, as z,y,x")
    return values


def _two_or_three(values: tuple) -> tuple:
    if len(values) not in (2, 3):
        raise ValueError("give three numbers as z,y,x, or two as y,x for a 2-D image")
    return values


def _odd(value: int) -> int:
    if value % 2 == 0:
        raise ValueError("give an odd number, so that the window has a centre")
    return value


Lengths = Annotated[CommaList[PositiveFloat], AfterValidator(_two_or_three), Shown("[Z,]Y,X")]
Counts = Annotated[CommaList[PositiveInt], AfterValidator(_three), Shown("Z,Y,X")]
Voxel = Annotated[CommaList[int], AfterValidator(_three), Shown("Z,Y,X")]
ModelInput = Annotated[Input, Takes(("synapse model",))]


class ImageOptions(Options):
    channels: CommaList[str] = Field(
        (), description="Channel names, in the file's order. Where the file names them: those to use."
    )
    voxel_nm: Lengths | None = Field(None, description="Voxel size in nanometres, if not in the file.")
    axes: str | None = Field(None, description="Order of the file's axes, such as ZCYX; N runs over cubes.")
    series: str | None = Field(
        None, description="Which of the images in a CZI, LIF or ND2 file, by name; * stands for any text."
    )


class CubeOptions(ImageOptions):
    centre: Voxel | None = Field(
        None, description="The cubes' central voxel, counted from 0; else it is found."
    )
    cube_nm: Lengths | None = Field(
        None, description="Size of cubes cut from a volume.  [default: 700,1000,1000, or the model's]"
    )
    edges: Literal["refuse", "pad", "skip"] = Field(
        "refuse", description="A cube past the volume's edge: stop, use the part inside, or list and skip it."
    )


class LabelOptions(Options):
    label_column: str | None = Field(None, description="The column of classes.  [default: label]")
    specimen_column: str | None = Field(None, description="The column of specimens.  [default: specimen]")
    partial_labels: bool = Field(
        False, description="The labels cover only some cubes, named by id. In an array, ids count from 1."
    )


class ValidationOptions(Options):
    cv: Literal["loo"] | Annotated[int, Field(ge=2)] = Field(
        10, description="Number of folds, or loo to leave out one cube (or specimen) at a time."
    )
    repeats: int = Field(3, ge=1, le=100, description="Shuffles of the folds to average over.")
    group_by_specimen: bool = Field(True, description="Hold out whole specimens, where the labels give them.")
    window: Annotated[int, Field(ge=3), AfterValidator(_odd)] = Field(
        7, description="Width in voxels of the window of the paper's features."
    )
    pre: CommaList[str] = Field((), description="Presynaptic channels.  [default: the known proteins]")
    post: CommaList[str] = Field((), description="Postsynaptic channels.  [default: the known proteins]")
    non_synapse: str | None = Field(
        None, description="The class that is no synapse, if its name does not say."
    )
    review: int = Field(12, ge=0, le=200, description="How many cubes to list for a second look.")
    seed: int = Field(0, ge=0, lt=2**31, description="Seed of the random numbers.")


class EvaluationOptions(ValidationOptions):
    model: CommaList[str] = Field((), description="Models to score, such as default,paper.  [default: all]")
    search: bool = Field(True, description="Search over features and proteins, with nested validation.")
    proteins: bool = Field(True, description="Score each protein alone.")
    learning_curve: bool = Field(True, description="Score smaller training sets.")
    stress: bool = Field(True, description="Score cubes with a channel blanked or a second synapse added.")
    shuffle_labels: bool = Field(False, description="A control: every model should fall to chance.")


class TrainingOptions(ValidationOptions):
    model: str = Field(
        "default", description="The model to train: default, paper, or any that evaluate scores."
    )


class ModelOptions(Options):
    failed_channels: CommaList[str] = Field(
        (), description="The model's channels that are absent or failed to stain; the others stand in."
    )
    brightness: Literal["check", "match", "keep"] = Field(
        "check",
        description="If brightness is unlike the training images': stop, rescale each channel, or go on.",
    )


class PredictionOptions(ModelOptions):
    review: int = Field(12, ge=0, le=200, description="How many cubes to list for a second look.")


class SearchOptions(ModelOptions):
    threshold: float | None = Field(
        None,
        gt=0,
        description="A punctum's least height, in tenths of a bright one's.  [default: 2.5]",
    )
    smoothing_nm: float = Field(
        SMOOTHING_NM, gt=0, le=1000, description="Standard deviation of the smoothing."
    )
    separation_nm: float = Field(
        200, gt=0, le=1000, description="Of maxima this close, the brighter is kept."
    )
    block: Counts | None = Field(None, description="Voxels that one task reads.  [default: up to 64,512,512]")
    pictures: int = Field(8, ge=0, le=100, description="Pictures of the tissue to show in the report.")
    gallery: int = Field(200, ge=0, le=2000, description="Random candidates to show there, for labelling.")
    seed: int = Field(0, ge=0, lt=2**31, description="Seed of the choice of both.")


class DetectionOptions(SearchOptions, PredictionOptions):
    detect_in: CommaList[str] = Field(
        (),
        description="Channels whose puncta are candidates.  [default: the model's, else PSD95 and the like]",
    )


class SheetOptions(Options):
    condition_column: str | None = Field(None, description="The sheet's conditions.  [default: condition]")
    specimen_column: str | None = Field(None, description="The sheet's animals.  [default: specimen]")


class CountOptions(SearchOptions):
    pre: CommaList[str] = Field((), description="The presynaptic channel.  [default: the known protein]")
    post: CommaList[str] = Field((), description="The postsynaptic channel.  [default: the known protein]")
    reach_nm: float = Field(
        REACH_NM, gt=0, le=1500, description="How near a punctum's peak the presynaptic signal must be."
    )
    pre_threshold: float | None = Field(None, ge=0, description="In grey levels above the background.")
    post_threshold: float | None = Field(None, ge=0, description="In grey levels above the background.")
    reference: str | None = Field(
        None, description="The condition to compare with.  [default: one named like control, else the first]"
    )


_NEGATIVES = "Take unmarked candidates as non-synapses: auto does if the labels have only one class."


class MarkOptions(Options):
    negatives: Literal["auto", "draw", "none"] = Field("none", description=_NEGATIVES)
    detect_in: CommaList[str] = Field(
        (), description="Channels whose puncta those candidates are.  [default: PSD95 and the like]"
    )


class SubtypeOptions(Options):
    only: CommaList[str] = Field((), description="Classes to cluster.  [default: all but the non-synapses]")
    clusters: int | None = Field(None, ge=2, le=50, description="Number of subtypes; else it is chosen.")
    max_clusters: int = Field(8, ge=2, le=50, description="The most subtypes to try.")
    resamples: int = Field(20, ge=2, le=1000, description="Refits from which stability is measured.")
    seed: int = Field(0, ge=0, lt=2**31, description="Seed of the random numbers.")


class SynapseSimulationOptions(Options):
    count: int = Field(150, ge=1, le=50_000, description="Number of cubes.")
    clutter: float = Field(3, ge=0, le=20, description="Stray puncta of each protein per cubic micrometre.")
    neighbours: float = Field(0.1, ge=0, le=1, description="Share of cubes with a second synapse.")
    failures: float = Field(0.02, ge=0, le=1, description="Share of cubes in which one stain failed.")
    specimens: int = Field(1, ge=1, le=1000, description="Specimens, each with its own staining strengths.")
    seed: int = Field(0, ge=0, description="Seed of the random numbers.")


class CubesStep(CubeOptions, WritingStep):
    """A command that reads cubes, or cuts them from a volume."""

    arguments = ("cubes",)
    lister = "brainscale.synapses.readers.studies:listed_files"
    argument_help = (
        "CUBES is an npz or npy file, a Zarr array or a folder with a TIFF for each cube; or a volume, "
        "from which cubes are cut at given positions; or the sheet or folder of a study whose labels name "
        "files."
    )

    cubes: Annotated[Input, Takes(("synapse cubes",))] = Field(
        description="Cubes (npz, Zarr, a folder of TIFFs), or a volume to cut them from."
    )
    positions: Input | None = Field(None, description="CSV of the z, y, x at which to cut a volume, from 0.")


class LabelledStep(LabelOptions, CubesStep):
    """A command whose cubes may have labels."""

    labels: Input | None = Field(
        None,
        description="CSV with a label for each cube, and z, y, x for a volume; or points from napari or "
        "Fiji.",
    )


class ImportCubesStep(LabelledStep):
    """Store CUBES, with their labels, as chunked Zarr."""

    command = "synapses import"
    runner = "brainscale.synapses.steps.cubes:ImportCubes"
    kind = "synapse cubes"
    is_store = True

    pre: CommaList[str] = ValidationOptions.model_fields["pre"]  # type: ignore[assignment]
    post: CommaList[str] = ValidationOptions.model_fields["post"]  # type: ignore[assignment]


class LearningStep(MarkOptions, LabelledStep):
    """A command that fits models, and so needs two classes."""

    negatives: Literal["auto", "draw", "none"] = Field("auto", description=_NEGATIVES)


class EvaluateStep(EvaluationOptions, LearningStep):
    """Score the paper's models and the default model on labelled CUBES, by cross-validation."""

    command = "synapses evaluate"
    runner = "brainscale.synapses.steps.analyses:Evaluate"
    kind = "synapse evaluation"


class TrainStep(TrainingOptions, LearningStep):
    """Validate one model on labelled CUBES, then fit it to all of them and save it as model.npz."""

    command = "synapses train"
    runner = "brainscale.synapses.steps.analyses:Train"
    kind = "synapse model"
    offers = ("model.npz", "held_out.csv", "review.csv")


class PredictStep(PredictionOptions, CubesStep):
    """Classify any number of CUBES with a trained model. Channels match by name."""

    command = "synapses predict"
    runner = "brainscale.synapses.steps.analyses:Predict"
    kind = "synapse predictions"
    offers = ("predictions.csv", "review.csv")

    model: ModelInput = Field(description="The folder that `synapses train` wrote, or its model.npz.")


class SearchStep(ImageOptions, WritingStep):
    """A command that finds puncta."""

    lister = "brainscale.synapses.readers.studies:listed_files"

    model: ModelInput | None = Field(
        None, description="The folder that `synapses train` wrote, or its model.npz."
    )
    mask: Input | None = Field(None, description="An image that is above zero where to count.")
    thresholds: Annotated[Input, Takes(("synapse counts", "synapse detections"))] | None = Field(
        None, description="An earlier result whose thresholds to use, or a CSV of channel and threshold."
    )


class CountStep(CountOptions, SheetOptions, SearchStep):
    """Count the synapses in each of a study's IMAGES with shared thresholds, and compare its conditions.

    IMAGES is a sheet with the column `file`, and optionally `condition`, `specimen`, `batch` and `mask`; or a
    folder of images; or one image. A synapse is a postsynaptic punctum with presynaptic signal beside it.
    """

    command = "synapses count"
    runner = "brainscale.synapses.steps.counting:Count"
    kind = "synapse counts"
    offers = ("images.csv", "synapses.csv", "comparison.csv", "thresholds.csv")
    arguments = ("images",)
    group_help = "Count and classify synapses in multi-channel protein images."

    images: Input = Field(description="A sheet, a folder of images, or one image.")
    thresholds_from: Input | None = Field(None, description="Other images, from which to set the thresholds.")
    controls: Input | None = Field(
        None,
        description="Negative controls, such as images without primary antibody, that thresholds must clear.",
    )


class DetectStep(DetectionOptions, SearchStep):
    """Find candidate synapses in a VOLUME, classify them if there is a model, and give densities.

    VOLUME is a TIFF, OME-TIFF, OME-Zarr or PNG, or a folder with a file for each channel or section.
    To compare images, use `synapses count`.
    """

    command = "synapses detect"
    runner = "brainscale.synapses.steps.analyses:Detect"
    kind = "synapse detections"
    offers = ("candidates.csv", "review.csv", "thresholds.csv", "points.csv")
    arguments = ("volume",)

    volume: Input = Field(description="A multi-channel volume or 2-D image.")


class ClusterStep(SubtypeOptions, LabelledStep):
    """Group CUBES into subtypes by their proteins, and say how stable each subtype is."""

    command = "synapses cluster"
    runner = "brainscale.synapses.steps.analyses:Cluster"
    kind = "synapse subtypes"


class SimulateSynapsesStep(SynapseSimulationOptions, WritingStep):
    """Simulate labelled cubes (cubes.zarr, labels.csv) and a volume (volume.ome.tif, positions.csv).

    With --study, also 2-D images of animals in two conditions (images/, sheet.csv).
    """

    command = "synapses simulate"
    runner = "brainscale.synapses.steps.cubes:SimulateSynapses"
    kind = "simulated synapses"
    offers = ("cubes.zarr", "labels.csv", "volume.ome.tif", "positions.csv", "sheet.csv")

    volume: Counts = Field((24, 128, 128), description="The volume's size in voxels.")
    study: float | None = Field(
        None, gt=0, le=3, description="Add a study in which knockouts have this many times the synapses."
    )


STEPS = (
    CountStep,
    ImportCubesStep,
    EvaluateStep,
    TrainStep,
    PredictStep,
    DetectStep,
    ClusterStep,
    SimulateSynapsesStep,
)
