"""The base classes by which a command checks its input, estimates its memory and runs.

A `Step` (in `options`) holds what the user asked for, and names its `Runner`. The command line and pipelines
both go through that. Most analyses subclass `AtlasAnalysis`, and give only a `kind`, `estimate` and
`compute`.
"""

import pkgutil
from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, field
from functools import cached_property, partial
from typing import Any, ClassVar, Generic, TypeVar

# First, since SciPy takes a third longer to load from deep among our own imports.
import dask.array  # noqa: F401
import pandas as pd
import xarray as xr
from upath import UPath

from brainscale import store
from brainscale.atlas.storage import open_atlas_for_command
from brainscale.cluster import waiting_for_files
from brainscale.cluster.memory import Estimate
from brainscale.options import AtlasStep, Step, WritingStep
from brainscale.readers.annotation import annotate, circularity_note, is_stored_result, unnamed_regions_note
from brainscale.readers.ontology import read_ontology
from brainscale.results.kinds import Kind, open_result
from brainscale.results.saving import write_result
from brainscale.schema import RECORD_ATTRIBUTE
from brainscale.store.datasets import SMALL_ARRAY
from brainscale.store.outputs import refuse_taken

S = TypeVar("S", bound=Step)
W = TypeVar("W", bound=WritingStep)
A = TypeVar("A", bound=AtlasStep)

STAND_INS = "unknown_until_written"
"""An attribute of a previewed atlas: which of "genes" and "regions" are mere stand-ins."""


@dataclass(frozen=True)
class Findings:
    """What a command prints when it ends."""

    headline: str
    table: pd.DataFrame | None = None
    notes: list[str] = field(default_factory=list)


class Runner(Generic[S]):
    """Runs one step, or only plans it.

    While a study is planned, some inputs do not exist yet. `awaited` maps each such path to the runner of the
    earlier step that will write it.
    """

    kind: ClassVar[Kind]
    readers: ClassVar[Mapping[str, Callable[[str], Any]]] = {}
    """Of the options that name small files. A study reads these first, so that none stops it hours in."""

    def __init__(self, step: S, awaited: Mapping[str, "Runner"] | None = None) -> None:
        self.step, self.awaited = step, awaited or {}

    def check(self) -> None:
        """Refuse what the run would, as far as the inputs are known by now. Nothing large is read."""

    def estimate(self) -> Estimate:
        """The memory that the run needs on one worker."""
        return Estimate("small tables")

    def serial_seconds(self) -> float:
        """Roughly how long its tasks hold the GIL. It decides if worker processes are worth starting."""
        return 0

    def preview(self, file: str = "") -> Any:
        """What the step will write, or its `file`, for later steps to plan with; None if unknown."""
        return None

    def after_plan(self, step: S) -> "Runner":
        """The runner that carries out the `step` that this one planned.

        It is a new one, since earlier steps may have written the inputs again in the meantime.
        """
        return runner_of(step)

    def run(self) -> Findings:
        """Do the work, write the output, and give what to print."""
        raise NotImplementedError

    def waiting(self) -> AbstractContextManager[None]:
        """A context for tasks that each read a small file. If those lie in a bucket, more run at a time."""
        inputs = (
            store.locate(location) for locations in self.step.inputs().values() for location in locations
        )
        if any(map(store.in_bucket, inputs)):
            return waiting_for_files(self.estimate().needed)
        return nullcontext()

    def path(self, option: str) -> str | None:
        """The option's path, unless it is not given or not yet written."""
        path = getattr(self.step, option)
        return None if path in self.awaited else path

    def read(self, option: str) -> Any:
        """The small file that an option names, as its function in `readers` gives it; None if there is none
        yet.
        """
        path = self.path(option)
        return self.readers[option](path) if path else None

    def previewed(self, option: str) -> Any:
        """What an earlier step will have written at the option's path."""
        path = getattr(self.step, option)
        source = self.awaited[path]
        inside_output = store.locate(path).path.removeprefix(store.locate(source.step.output).path)
        return source.preview(inside_output.removeprefix("/"))


class Analysis(Runner[W]):
    """A step that computes a result of its `kind`, and saves it as `save_result` would."""

    def compute(self, checkpoints: store.Checkpoints) -> xr.Dataset:
        """The result, in memory."""
        raise NotImplementedError

    def write(self, workspace: store.Workspace) -> xr.Dataset:
        """Compute the result, write its folder into the workspace, and give it as written."""
        return write_result(self.compute(workspace.checkpoints), workspace)

    def run(self) -> Findings:
        written: list[xr.Dataset] = []
        folder = produce(self.step, lambda workspace: written.append(self.write(workspace)))
        result = self.kind.loaded(written[0] if written else open_result(folder))
        headline, table = self.kind.summary(result)
        simulated = "SIMULATED data: " if result.attrs.get("simulated") else ""
        return Findings(f"{simulated}{headline} Wrote {self.step.output}", table, self.kind.notes(result))


class AtlasAnalysis(Analysis[A]):
    """An analysis of the step's atlas."""

    readers: ClassVar[Mapping[str, Callable[[str], Any]]] = {"ontology": read_ontology}

    @cached_property
    def _stored_atlas(self) -> xr.Dataset:
        return open_atlas_for_command(self.step.atlas)

    @cached_property
    def atlas(self) -> xr.Dataset:
        """With the step's own regions. In a plan it may be a preview, which has no values."""
        path = self.path("atlas")
        atlas = self._stored_atlas if path else self.previewed("atlas")
        unknown = set(atlas.attrs.get(STAND_INS, ()))
        if self.step.annotation:
            unknown.discard("regions")
        if {self.step.annotation, self.step.ontology} & set(self.awaited):
            unknown.add("regions")
        elif self.step.annotation and not path and is_stored_result(self.step.annotation):
            unknown.add("regions")  # A preview's places are stand-ins, which no domains can be matched with.
        if "regions" not in unknown:
            atlas = annotate(
                atlas, self.step.annotation, self.step.ontology, label_column=self.step.label_column
            )
        return atlas.assign_attrs({STAND_INS: unknown})

    def knows(self, what: str) -> bool:
        """Whether the atlas's "genes" or "regions" are those that the run will find."""
        return what not in self.atlas.attrs[STAND_INS]

    def write(self, workspace: store.Workspace) -> xr.Dataset:
        result = self.compute(workspace.checkpoints)
        notes = list(result.attrs.get("notes", ()))
        of_regions = [*unnamed_regions_note(self.atlas), *circularity_note(self.atlas)]
        result.attrs["notes"] = notes + [note for note in of_regions if note not in notes]
        return write_result(result, workspace, self.atlas, stored_as=self._arrays_in(result))

    def _arrays_in(self, result: xr.Dataset) -> dict[str, UPath]:
        """The large arrays of the atlas's store that the result holds just as they were read."""
        atlas = self._stored_atlas
        # A copy of the store may lack the chunks of an array that is blank.
        names = set(result.data_vars) & set(atlas.data_vars) - {
            *atlas.attrs[RECORD_ATTRIBUTE].get("blank", ())
        }
        same = {name for name in names - {"place_name"} if result[name].data is atlas[name].data}
        if "present" in same:  # Its places are the atlas's, so their names need not be read to tell.
            same |= names & {"place_name"}
        folder = store.locate(self.step.atlas)
        return {str(name): folder / str(name) for name in same if atlas[name].size > SMALL_ARRAY}


def runner_of(step: Step, awaited: Mapping[str, Runner] | None = None) -> Runner:
    """Import and make the step's runner."""
    return pkgutil.resolve_name(step.runner)(step, awaited)


def run_step(step: Step) -> Findings:
    return runner_of(step).run()


def check_paths(step: Step) -> None:
    """Report a wrong input or a taken output before a cluster is started, or queued for."""
    given = [location for locations in step.inputs().values() for location in locations]
    inputs = list(map(store.locate, given))
    checks: list[Callable[[], object]] = [partial(store.existing, location) for location in given]
    # An output that is also an input has a message of its own.
    if isinstance(step, WritingStep) and step.kind and (output := store.locate(step.output)) not in inputs:
        checks.append(partial(refuse_taken, output, step.kind, step.overwrite, step.is_store))
    if checks:
        store.together(inputs[0] if inputs else output, *checks)


def recipe_of(step: WritingStep) -> store.Recipe:
    """What decides a step's result: its command, its options and the files that it reads."""
    options = step.model_dump(mode="json", exclude={"output", "overwrite", *step.input_fields()})
    listed = pkgutil.resolve_name(step.lister)(step) if step.lister else ()
    return store.Recipe({"command": step.command} | options, step.inputs(), listed)


def produce(step: WritingStep, write: Callable[[store.Workspace], object]) -> UPath:
    """`store.produce` for a step. `write` may be skipped, so read the findings from the returned path."""
    return store.produce(
        step.output,
        step.kind,
        write,
        recipe=recipe_of(step),
        overwrite=step.overwrite,
        is_store=step.is_store,
    )
