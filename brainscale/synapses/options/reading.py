"""Options that say how to read users' images, sheets, labels and marked points."""

from typing import Annotated, Literal

from pydantic import AfterValidator, Field, PositiveFloat, PositiveInt

from brainscale.options import CommaList, Options, Shown


def _three(values: tuple) -> tuple:
    if len(values) != 3:
        raise ValueError("give three numbers, as z,y,x")
    return values


def _two_or_three(values: tuple) -> tuple:
    if len(values) not in (2, 3):
        raise ValueError("give three numbers as z,y,x, or two as y,x for a 2-D image")
    return values


AxisLengths = Annotated[CommaList[PositiveFloat], AfterValidator(_two_or_three), Shown("[Z,]Y,X")]
AxisCounts = Annotated[CommaList[PositiveInt], AfterValidator(_three), Shown("Z,Y,X")]
Voxel = Annotated[CommaList[int], AfterValidator(_three), Shown("Z,Y,X")]
NEGATIVES_HELP = "Take unmarked candidates as non-synapses: auto does if the labels have only one class."


class ImageOptions(Options):
    """What an image file may fail to say about itself, or says wrongly."""

    channels: CommaList[str] = Field(
        (), description="Channel names, in the file's order. Where the file names them: those to use."
    )
    voxel_nm: AxisLengths | None = Field(None, description="Voxel size in nanometres, if not in the file.")
    axes: str | None = Field(None, description="Order of the file's axes, such as ZCYX; N runs over cubes.")
    series: str | None = Field(
        None, description="Which of a file's several images, by name; * stands for any text."
    )


class CubeOptions(ImageOptions):
    """How to read cubes, or to cut them from a volume."""

    centre: Voxel | None = Field(
        None, description="The cubes' central voxel, counted from 0; else it is found."
    )
    cube_nm: AxisLengths | None = Field(
        None, description="Size of cubes cut from a volume.  [default: 700,1000,1000, or the model's]"
    )
    edges: Literal["refuse", "pad", "skip"] = Field(
        "refuse", description="A cube past the volume's edge: stop, use the part inside, or list and skip it."
    )


class LabelOptions(Options):
    """Which columns of a table hold the cubes' classes and animals."""

    label_column: str | None = Field(None, description="The column of classes.  [default: label]")
    specimen_column: str | None = Field(
        None, description="The column of animals.  [default: animal, mouse, ...]"
    )
    partial_labels: bool = Field(
        False, description="The labels cover only some cubes, named by id. In an array, ids count from 1."
    )


class MarkOptions(Options):
    """How to get non-synapses to learn from, where only synapses were marked."""

    negatives: Literal["auto", "draw", "none"] = Field("none", description=NEGATIVES_HELP)
    detect_in: CommaList[str] = Field(
        (), description="Channels whose puncta those candidates are.  [default: PSD95 and the like]"
    )
