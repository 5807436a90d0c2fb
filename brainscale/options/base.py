"""What every options model shares."""

import os
from collections.abc import Mapping
from typing import Annotated, Any, ClassVar, Self, TypeVar, get_args

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, ValidationError

from brainscale.errors import BrainscaleError, suggest

Item = TypeVar("Item")


def _path_as_text(value: Any) -> Any:
    return str(value) if isinstance(value, os.PathLike) or hasattr(value, "storage_options") else value


def _split_commas(value: Any) -> Any:
    if isinstance(value, str):
        return [part.strip() for part in value.split(",") if part.strip()]
    return [value] if isinstance(value, int | float) else value


_READ = "a path or URL that the step reads"

Input = Annotated[str, Field(min_length=1), BeforeValidator(_path_as_text), _READ]
Output = Annotated[str, Field(min_length=1), BeforeValidator(_path_as_text)]
CommaList = Annotated[tuple[Item, ...], BeforeValidator(_split_commas)]
"""A list that can also be typed as `a,b,c`."""


def _is_input(annotation: Any) -> bool:
    return annotation is _READ or any(_is_input(part) for part in get_args(annotation))


class Options(BaseModel):
    """Settings of one analysis, shared by Python, the command line and pipeline files."""

    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False, defer_build=True)

    @classmethod
    def checked(cls, values: Mapping[str, Any]) -> Self:
        """Validate `values`, turning every mistake into one readable message."""
        try:
            return cls.model_validate(dict(values))
        except ValidationError as error:
            problems: dict[str, list[str]] = {}
            for detail in error.errors():
                name = str(detail["loc"][0]) if detail["loc"] else ""
                problems.setdefault(name, []).append(cls._describe(name, detail))
            raise BrainscaleError(" ".join(texts[0] for texts in problems.values())) from None

    @classmethod
    def _describe(cls, name: str, detail: Mapping[str, Any]) -> str:
        if detail["type"] == "extra_forbidden":
            return f"There is no option '{name}'.{suggest(name, cls.model_fields)}"
        if detail["type"] == "missing":
            return f"The option '{name}' is required."
        reason = detail["msg"].removeprefix("Value error, ").rstrip(".")
        return f"Option '{name}' is {detail['input']!r}: {reason}." if name else f"{reason}."


class Step(Options):
    """One command. The docstring is its help, and each field's description the help of an option."""

    command: ClassVar[str]
    """The words after `brainscale`, such as "synapses train"."""
    runner: ClassVar[str]
    """`module:function` that takes the step and returns its findings. Imported only to run."""
    arguments: ClassVar[tuple[str, ...]] = ()
    """The fields given by position on the command line."""
    uses_cluster: ClassVar[bool] = True

    @classmethod
    def input_fields(cls) -> list[str]:
        """The fields declared as `Input`, `Input | None` or `tuple[Input, ...]`."""
        return [
            name
            for name, field in cls.model_fields.items()
            if any(_is_input(part) for part in (field.annotation, *field.metadata))
        ]

    def inputs(self) -> dict[str, tuple[str, ...]]:
        """The paths that this step reads, by option."""
        values = {name: getattr(self, name) for name in self.input_fields()}
        return {name: (v,) if isinstance(v, str) else tuple(v) for name, v in values.items() if v}

    def options(self, model: type[Options]) -> dict[str, Any]:
        """The settings that belong to `model`, as keywords for its analysis."""
        return {name: getattr(self, name) for name in model.model_fields}


class WritingStep(Step):
    """A command that leaves a store or a result folder."""

    output: Output = Field(description="Where to write: a path or an object-store URL.")
    overwrite: bool = Field(False, description="Replace an earlier result, once the new one is whole.")
