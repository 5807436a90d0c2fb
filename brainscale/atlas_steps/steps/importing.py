"""The `import` step: read a source with `readers/sources.py`, and write it as a store."""

from itertools import chain

import xarray as xr
from upath import UPath

from brainscale import store
from brainscale.atlas import open_atlas
from brainscale.atlas_steps.options import ImportStep
from brainscale.atlas_steps.report.description import describe_atlas
from brainscale.atlas_steps.steps.atlas_maker import SECONDS_PER_VOLUME, AtlasMaker
from brainscale.readers.annotation import labelled
from brainscale.readers.blocks import PendingAtlas
from brainscale.readers.files import BadFile, named_path
from brainscale.readers.places.pending import PendingPlaces
from brainscale.readers.source_kinds import VOLUMES, further_files, identify
from brainscale.readers.sources import FILES, open_source
from brainscale.readers.volumes.folder import SKIP_BAD_HINT, volume_files
from brainscale.readers.volumes.volume import read_brain_volume
from brainscale.steps import Findings, Runner, produce, recipe_of
from brainscale.store.identity import Snapshot


def listed_files(step: ImportStep) -> list[UPath]:
    """What a sheet names, and what lies beside a matrix and is read with it."""
    return further_files(named_path(step.source))


class Import(AtlasMaker[ImportStep]):
    """Runs `import`. In a plan, a folder of volumes is only listed, and one volume is read for its grid."""

    _planned: tuple[PendingAtlas | PendingPlaces, Snapshot] | None = None
    """The source as the plan parsed it, and the state of its files before that."""

    def foresee(self) -> xr.Dataset:
        step = self.step
        if identify(named_path(step.source)).kind != VOLUMES:
            before = self._files_now()
            self._planned = self._open(), before
            return self._planned[0].atlas
        volumes = volume_files(store.locate(step.source), step.annotation)
        volume = read_brain_volume(step.annotation or volumes[0], axes=step.axes)
        return self.stand_in(
            len(volumes), volume.geometry.grid(), labelled(volume) if step.annotation else None
        )

    def serial_seconds(self) -> float:
        source = store.locate(self.step.source)
        return SECONDS_PER_VOLUME * len(source.fs.ls(source.path, detail=False)) if source.is_dir() else 0

    def after_plan(self, step: ImportStep) -> Runner:
        runner = Import(step)
        runner._planned, self._planned = self._planned, None
        return runner

    def _open(self, checkpoints: store.Checkpoints | None = None) -> PendingAtlas | PendingPlaces:
        files = {name: getattr(self.step, name) for name in FILES}
        return open_source(self.step.source, files, self.step, checkpoints)

    def _files_now(self) -> Snapshot:
        """The size and time of every file that the step reads."""
        recipe = recipe_of(self.step)
        given = map(store.locate, chain.from_iterable(recipe.inputs.values()))
        return Snapshot(store.locate(self.step.output), store.Recipe({}, listed=[*given, *recipe.listed]))

    def _reading(self, checkpoints: store.Checkpoints) -> PendingAtlas | PendingPlaces:
        """The source as the plan parsed it, if that still serves; or else parsed now."""
        if self._planned:
            reading, before = self._planned
            # A band is sized for the workers' memory, and a plan is made before they start.
            if isinstance(reading, PendingPlaces) and not reading.band and not before.changed():
                return reading
        return self._open(checkpoints)

    def run(self) -> Findings:
        step, written = self.step, list[xr.Dataset]()

        def write(workspace: store.Workspace) -> None:
            reading = self._reading(workspace.checkpoints)
            try:
                reading.stage(workspace)
            except BadFile as error:
                if reading.outline.attrs["layout"] != "grid":
                    raise
                raise BadFile(f"{error}\n{SKIP_BAD_HINT}") from None
            written.append(reading.outline)

        folder = produce(step, write)
        return describe_atlas(written[0] if written else open_atlas(folder), f"Imported {step.output}")
