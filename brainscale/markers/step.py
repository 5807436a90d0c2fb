"""How the commands `markers`, `label` and `similar` check their inputs, estimate their memory and run."""

import re

import xarray as xr

from brainscale import store
from brainscale.atlas import Grid, Tissue
from brainscale.cluster.memory import Estimate
from brainscale.errors import BrainscaleError, listing
from brainscale.markers import kinds, memory
from brainscale.markers.analysis import find_markers
from brainscale.markers.genes import choose_genes, panel_rules
from brainscale.markers.measures import CONTRAST, measure_for
from brainscale.markers.options import LabelStep, MarkerOptions, MarkersStep, SimilarStep, TissueOptions
from brainscale.markers.panel.labelling import check_layout, label_places, open_panel, panel_columns
from brainscale.markers.regions import RegionFinder, choose_regions
from brainscale.markers.sides import with_sides_joined
from brainscale.markers.similar.analysis import similar_genes
from brainscale.readers.annotation import read_mask
from brainscale.readers.genes.lists import read_gene_list
from brainscale.schema import COUNTS
from brainscale.steps import AtlasAnalysis

_READERS = {**AtlasAnalysis.readers, "genes": read_gene_list}


class Markers(AtlasAnalysis[MarkersStep]):
    """Runs `brainscale markers`."""

    kind, readers = kinds.MARKERS, _READERS

    def check(self) -> None:
        step, atlas = self.step, self.atlas
        if step.volumes:
            Grid.of(atlas)
        if self.knows("genes"):
            choose_genes(atlas, self.read("genes"))
            panel_rules(atlas, step)
        if self.knows("regions") and (step.regions or step.against):
            atlas = with_sides_joined(atlas, step)
            tissue = Tissue.of(atlas, step.hemisphere, step.midline)
            choose_regions(RegionFinder(atlas, tissue), step.model_copy(update={"within": None}), {})

    def estimate(self) -> Estimate:
        return memory.estimate(self.atlas, self.step, _gene_count(self), bool(self.step.second_atlas))

    def serial_seconds(self) -> float:
        """A rough time for the solvers, which hold Python's lock.

        Each region adds a little. The eigenvectors grow with the cube of the genes, and take about a minute
        for the 4,324 of Allen's coronal atlas.
        """
        step, regions = self.step, len(self.step.regions) or self.atlas.sizes["structure"]
        if measure_for(self.atlas, step, self.atlas.attrs["unit"] == COUNTS) == CONTRAST:
            return 0.03 * regions
        eigen_seconds = 60 * (_gene_count(self) / 4324) ** 3 if step.eigen else 0
        return 0.08 * regions + eigen_seconds

    def compute(self, checkpoints: store.Checkpoints) -> xr.Dataset:
        step, atlas = self.step, self.atlas
        if step.volumes:
            Grid.of(atlas)  # Refuses other layouts before the work is done.
        names = [re.sub(r"\.[^.]+(\.gz)?$", "", store.locate(path).name) for path in step.mask]
        if len(set(names)) < len(names):
            raise BrainscaleError(f"Masks go by their file names, which must differ: {listing(names)}.")
        return find_markers(
            atlas,
            genes=self.read("genes"),
            masks={name: read_mask(path, atlas) for name, path in zip(names, step.mask, strict=True)},
            second_atlas=step.second_atlas,
            checkpoints=checkpoints,
            **step.options(MarkerOptions),
        )


class Label(AtlasAnalysis[LabelStep]):
    """Runs `brainscale label`."""

    kind = kinds.LABELS

    def check(self) -> None:
        if path := self.path("panel"):
            check_layout(self.atlas, panel := open_panel(path))
            if self.knows("genes"):
                panel_columns(self.atlas, panel)
        elif not self.awaited[self.step.panel].step.shared_panel:
            raise BrainscaleError("--panel needs a shared panel: give its step --shared-panel.")

    def estimate(self) -> Estimate:
        if path := self.path("panel"):
            return memory.label_estimate(self.atlas, open_panel(path).sizes["shared_member"])
        return memory.label_estimate(self.atlas, self.awaited[self.step.panel].step.shared_panel)

    def compute(self, checkpoints: store.Checkpoints) -> xr.Dataset:
        return label_places(self.atlas, self.step.panel)


class Similar(AtlasAnalysis[SimilarStep]):
    """Runs `brainscale similar`."""

    kind, readers = kinds.SIMILAR, _READERS

    def estimate(self) -> Estimate:
        return memory.estimate(self.atlas, self.step, _gene_count(self))

    def compute(self, checkpoints: store.Checkpoints) -> xr.Dataset:
        step = self.step
        return similar_genes(self.atlas, step.gene, genes=self.read("genes"), **step.options(TissueOptions))


def _gene_count(runner: AtlasAnalysis) -> int:
    """How many genes will be used; an upper bound if the atlas's genes are not known yet."""
    if runner.knows("genes"):
        return len(choose_genes(runner.atlas, runner.read("genes"))[0])
    return min(runner.atlas.sizes["gene"], len(runner.read("genes") or runner.atlas["gene"]))
