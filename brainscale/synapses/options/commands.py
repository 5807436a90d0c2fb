"""The `brainscale synapses` commands: each one's inputs, options, runner and kind of result.

The docstring of a command's class is its `--help`. The runners are in `synapses/steps/`.
"""

from typing import Annotated, Literal

from pydantic import Field

from brainscale.design.options import DesignOptions
from brainscale.options import CommaList, Input, Takes, WritingStep
from brainscale.synapses.options.classification import (
    EvaluationOptions,
    PredictionOptions,
    TrainingOptions,
    ValidationOptions,
)
from brainscale.synapses.options.detection import CountOptions, DetectionOptions
from brainscale.synapses.options.reading import (
    NEGATIVES_HELP,
    AxisCounts,
    CubeOptions,
    ImageOptions,
    LabelOptions,
    MarkOptions,
)
from brainscale.synapses.options.simulation import SynapseSimulationOptions
from brainscale.synapses.options.subtypes import SubtypeOptions

ModelInput = Annotated[Input, Takes(("synapse model",))]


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

    negatives: Literal["auto", "draw", "none"] = Field("auto", description=NEGATIVES_HELP)


class EvaluateStep(EvaluationOptions, LearningStep):
    """Score the paper's models and the default model on labelled CUBES, by cross-validation."""

    command = "synapses evaluate"
    runner = "brainscale.synapses.steps.classification:Evaluate"
    kind = "synapse evaluation"


class TrainStep(TrainingOptions, LearningStep):
    """Validate one model on labelled CUBES, then fit it to all of them and save it as model.npz."""

    command = "synapses train"
    runner = "brainscale.synapses.steps.classification:Train"
    kind = "synapse model"
    offers = ("model.npz", "held_out.csv", "review.csv")


class PredictStep(PredictionOptions, CubesStep):
    """Classify any number of CUBES with a trained model. Channels match by name."""

    command = "synapses predict"
    runner = "brainscale.synapses.steps.classification:Predict"
    kind = "synapse predictions"
    offers = ("predictions.csv", "review.csv")

    model: ModelInput = Field(description="The folder that `synapses train` wrote, or its model.npz.")


class SearchStep(ImageOptions, WritingStep):
    """A command that finds puncta."""

    lister = "brainscale.synapses.readers.studies:listed_files"

    model: ModelInput | None = Field(
        None, description="The folder that `synapses train` wrote, or its model.npz."
    )
    mask: Input | None = Field(
        None, description="Where to count: an image with a label for each region, or Fiji's ROIs."
    )
    thresholds: Annotated[Input, Takes(("synapse counts", "synapse detections"))] | None = Field(
        None, description="An earlier result whose thresholds to use, or a CSV of channel and threshold."
    )


class CountStep(CountOptions, DesignOptions, SearchStep):
    """Count the synapses in each of a study's IMAGES with shared thresholds, and compare its conditions.

    IMAGES is a sheet with the column `file`, and optionally `condition`, `animal`, `batch` and `mask`; or a
    folder of images; or one image. A postsynaptic punctum with presynaptic signal beside it is a pair, and
    the true synapses are the pairs beyond those that chance makes.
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
    runner = "brainscale.synapses.steps.detection:Detect"
    kind = "synapse detections"
    offers = ("candidates.csv", "review.csv", "thresholds.csv", "points.csv")
    arguments = ("volume",)

    volume: Input = Field(description="A multi-channel volume or 2-D image.")


class ClusterStep(SubtypeOptions, LabelledStep):
    """Group CUBES into subtypes by their proteins, and say how stable each subtype is."""

    command = "synapses cluster"
    runner = "brainscale.synapses.steps.subtypes:Cluster"
    kind = "synapse subtypes"


class SimulateSynapsesStep(SynapseSimulationOptions, WritingStep):
    """Simulate labelled cubes (cubes.zarr, labels.csv) and a volume (volume.ome.tif, positions.csv).

    With --study, also 2-D images of animals in two conditions (images/, sheet.csv).
    """

    command = "synapses simulate"
    runner = "brainscale.synapses.steps.simulation:SimulateSynapses"
    kind = "simulated synapses"
    offers = ("cubes.zarr", "labels.csv", "volume.ome.tif", "positions.csv", "sheet.csv")

    volume: AxisCounts = Field((24, 128, 128), description="The volume's size in voxels.")
    study: float | None = Field(
        None, gt=0, le=3, description="Add a study in which knockouts have this many times the synapses."
    )
