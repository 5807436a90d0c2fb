"""Options for evaluating, training and applying classifiers of cubes."""

from typing import Annotated, Literal

from pydantic import AfterValidator, Field

from brainscale.options import CommaList, Options


def _odd(value: int) -> int:
    if value % 2 == 0:
        raise ValueError("give an odd number, so that the window has a centre")
    return value


class ValidationOptions(Options):
    """What evaluation and training share: the folds, the sides of the synapse and the classes."""

    cv: Literal["loo"] | Annotated[int, Field(ge=2)] = Field(
        10, description="Number of folds, or loo to leave out one cube (or animal) at a time."
    )
    repeats: int = Field(3, ge=1, le=100, description="Shuffles of the folds to average over.")
    group_by_specimen: bool = Field(True, description="Hold out whole animals, where the labels give them.")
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
    """Which models and extra checks `evaluate_synapses` runs."""

    model: CommaList[str] = Field((), description="Models to score, such as default,paper.  [default: all]")
    search: bool = Field(True, description="Search over features and proteins, with nested validation.")
    proteins: bool = Field(True, description="Score each protein alone.")
    learning_curve: bool = Field(True, description="Score smaller training sets.")
    stress: bool = Field(True, description="Score cubes with a channel blanked or a second synapse added.")
    shuffle_labels: bool = Field(False, description="A control: every model should fall to chance.")


class TrainingOptions(ValidationOptions):
    """Which model `train_synapses` fits."""

    model: str = Field(
        "default", description="The model to train: default, paper, or any that evaluate scores."
    )


class ModelOptions(Options):
    """How to apply a trained model to images that differ from those it was trained on."""

    failed_channels: CommaList[str] = Field(
        (), description="The model's channels that are absent or failed to stain; the others stand in."
    )
    brightness: Literal["check", "match", "keep"] = Field(
        "check",
        description="If brightness is unlike the training images': stop, rescale each channel, or go on.",
    )


class PredictionOptions(ModelOptions):
    """The options of `predict_synapses`."""

    review: int = Field(12, ge=0, le=200, description="How many cubes to list for a second look.")
