"""The `info` step: what a store or a result folder holds, and how good an atlas's data is."""

from typing import NamedTuple

import pandas as pd
import xarray as xr

from brainscale import store
from brainscale.atlas import open_atlas
from brainscale.atlas.quality import quality
from brainscale.atlas.storage import KIND
from brainscale.atlas_steps.count_quality.analysis import COUNT_QUALITY, quality_of_counts, whole_counts
from brainscale.atlas_steps.options import InfoStep
from brainscale.atlas_steps.report.count_chapter import count_report
from brainscale.atlas_steps.report.count_tables import (
    count_facts,
    patch_table,
    place_table,
    section_table,
    standing_out,
)
from brainscale.atlas_steps.report.description import aligned, atlas_notes, describe_atlas
from brainscale.atlas_steps.report.quality_tables import (
    quality_facts,
    quality_tables,
)
from brainscale.atlas_steps.report.records import content_facts, provenance_facts
from brainscale.cluster import compute
from brainscale.errors import BrainscaleError
from brainscale.report.chapter import Subject
from brainscale.results.reports import REPORT
from brainscale.schema import place_noun
from brainscale.steps import Findings, Runner


class Info(Runner[InfoStep]):
    """Runs `info`. Only the quality summary of an atlas reads expression."""

    def run(self) -> Findings:
        step = self.step
        record = store.read_record(step.store)
        if step.output and (record["kind"] != KIND or not step.quality):
            raise BrainscaleError("--output is for the quality summary of an atlas. Leave it out here.")
        title = f"{step.store}: {record['kind']}, complete, format version {record['format_version']}"
        if record["kind"] != KIND:
            return Findings(
                "\n".join([title, *aligned(provenance_facts(record) | content_facts(step.store, record))])
            )

        atlas = open_atlas(step.store)
        described = describe_atlas(atlas, title)
        lines = [described.headline, "Origin", *aligned(provenance_facts(record))]
        if not step.quality:
            return Findings("\n".join(lines), notes=described.notes)

        summaries: list[_Summaries] = []

        def write(workspace: store.Workspace) -> None:
            summaries.append(_summarize(atlas))
            _write_quality(atlas, summaries[0], workspace)
            if summaries[0].counts is not None:
                subject = Subject(
                    store.locate(step.store).name, summaries[0].counts, workspace.provenance, atlas=atlas
                )
                _write_counts(subject, atlas_notes(atlas), workspace)

        if step.output:
            recipe = store.Recipe({"command": step.command}, step.inputs())
            store.produce(step.output, "quality", write, recipe=recipe, overwrite=step.overwrite)
        summary = summaries[0] if summaries else _summarize(atlas)
        facts = quality_facts(atlas, summary.coverage)
        if not summary.shows_coverage:
            del facts["coverage"]
        if summary.counts is None:
            lines += ["Quality", *aligned(facts)]
            offer = "these by gene and slice, and a picture of expression under the annotation"
        else:
            lines += ["Quality", *aligned(count_facts(summary.counts) | facts), *standing_out(summary.counts)]
            offer = f"a report, and these by section and {place_noun(atlas.attrs)}"
        closing = (
            f"The tables and pictures are in {step.output}." if step.output else f"Add -o DIR for {offer}."
        )
        return Findings("\n".join(lines), notes=[*described.notes, closing])


class _Summaries(NamedTuple):
    """The results of `quality` and, for counts in spots or cells, of `count_quality`."""

    coverage: xr.Dataset
    counts: xr.Dataset | None

    @property
    def shows_coverage(self) -> bool:
        """Counts are nearly always measured everywhere, which is not worth a line or a picture."""
        return self.counts is None or bool((self.coverage["measured"] < self.coverage["places"]).any())


def _summarize(atlas: xr.Dataset) -> _Summaries:
    counts = whole_counts(atlas)
    (coverage,) = compute(quality(atlas), title="Checking quality")
    return _Summaries(coverage, None if counts is None else quality_of_counts(counts))


def _write_quality(atlas: xr.Dataset, summary: _Summaries, workspace: store.Workspace) -> None:
    """Write the store, and the tables and pictures that any atlas has, into the output folder."""
    from brainscale.atlas_steps.report.quality_figures import alignment_figure, coverage_figure

    tables = quality_tables(atlas, summary.coverage)
    if left_out := atlas.attrs.get("left_out"):
        tables["left_out"] = pd.DataFrame(left_out.items(), columns=["source", "reason"])
    for name, table in tables.items():
        store.write_csv(table, workspace.staged / f"{name}.csv")
    stored = summary.coverage
    if summary.counts is not None:
        stored = stored.assign(
            {name: summary.counts[name] for name in COUNT_QUALITY if name in summary.counts}
        )
        stored.attrs = {name: summary.counts.attrs[name] for name in ("flags", "size_column")}
    store.write_dataset(stored, workspace.staged / "quality.zarr", "quality")
    figures = {"coverage": coverage_figure(summary.coverage)} if summary.shows_coverage else {}
    if atlas.attrs["layout"] != "table":
        figures["alignment"] = alignment_figure(atlas, summary.coverage)
    for name, figure in figures.items():
        store.write_whole(workspace.staged / f"{name}.png", figure.png(dpi=130))


def _write_counts(subject: Subject, notes: list[str], workspace: store.Workspace) -> None:
    """Write the tables and the report of the result of `count_quality`."""
    for name, make in (("sections", section_table), ("patches", patch_table), ("places", place_table)):
        store.write_csv(make(subject.result), workspace.staged / f"{name}.csv")
    store.write_whole(workspace.staged / REPORT, count_report(subject, notes).encode())
