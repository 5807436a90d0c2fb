"""The chapter about an atlas, in the report of a pipeline that made one."""

import numpy as np
import pandas as pd

from brainscale.atlas import anatomy
from brainscale.report.chapter import Chapter, Subject, counted, counted_genes, counted_places, data_sentence
from brainscale.report.charts import table
from brainscale.report.viewer.block import viewer_blocks
from brainscale.schema import place_noun


def atlas_chapter(subject: Subject) -> Chapter:
    """The atlas's size, origin and annotation, its tissue in the viewer, and the sources that it left out."""
    atlas, attrs = subject.result, subject.result.attrs
    places = atlas[["present", "region_id"]].compute(scheduler="threads")
    ids = places["region_id"].values
    extent = counted_places(places["present"].sum(), atlas.sizes["slice"], attrs)
    scope = f"{counted_genes(atlas['symbol'].values)}, {extent}"
    labels = counted(len(np.unique(ids[ids != 0])), "region")
    annotation = f"{labels} label {counted(np.count_nonzero(ids), place_noun(attrs))}."
    left_out = pd.DataFrame({"Why": list(attrs.get("left_out", {}).values())})
    skipped = [f"{counted(len(left_out), 'source')} could not be imported."] if len(left_out) else []
    return Chapter(
        subject,
        "Atlas",
        scope,
        [data_sentence(attrs), annotation if ids.any() else "It has no annotation."],
        viewer_blocks(subject, anatomy=anatomy(atlas)),
        notes=skipped,
        left_out=[table("", "", left_out)] if len(left_out) else [],
    )
