"""Results with parts that are empty or undefined still give a page that draws."""

import re

import numpy as np
import pytest

import brainscale
from tests.report.browser import visit


def no_hits(boxes):
    return brainscale.enrich({"list": ["Gene3"]}, {"set": ["Gene4", "Gene5"]}, universe=boxes)


def only_the_root(boxes):
    return brainscale.find_markers(boxes, regions="root", panel_size=1, lambda_fraction=0)


def one_gene(boxes):
    return brainscale.find_markers(boxes, regions="BACK,REST", genes=["Gene4"])


def no_gene_around_a_region(boxes):
    silent = boxes.assign(expression=boxes["expression"].where(boxes["slice"] < 3, 0))
    return brainscale.find_markers(silent, regions="BACK,REST", within=0.2, validate=False, panel_size=1)


def no_annotation(boxes):
    bare = boxes.assign(region_id=0 * boxes["region_id"])
    return brainscale.find_networks(bare, atoms=2, restarts=1, slices=[0, 11], min_std=0)


def no_candidates(boxes):
    volume = brainscale.make_volume(
        np.random.default_rng(0).random((1, 6, 30, 30)), ["PSD95"], (70, 100, 100)
    )
    return brainscale.detect_synapses(volume, threshold=50)


def one_subtype(boxes):
    cubes = np.random.default_rng(0).random((30, 3, 5, 5, 5))
    made = brainscale.make_cubes(cubes, ["a", "b", "c"], (70, 100, 100)).assign_attrs(centre=[2, 2, 2])
    return brainscale.cluster_synapses(made, max_clusters=2, resamples=3)


def two_classes_and_one_protein(boxes):
    cubes = np.random.default_rng(0).random((12, 2, 7, 7, 7))
    made = brainscale.make_cubes(cubes, ["<a>", "b"], (70, 100, 100), labels=["x", "<y>"] * 6)
    quick = {"cv": 2, "repeats": 1, "proteins": False, "stress": False, "learning_curve": False}
    return brainscale.evaluate_synapses(made.assign_attrs(centre=[3, 3, 3]), model=["alone:<a>"], **quick)


@pytest.mark.parametrize(
    ("make", "phrase"),
    [
        (no_hits, "0 of 1 query"),
        (only_the_root, "No eigenvector score"),
        (one_gene, "2 regions, 1 gene"),
        (no_gene_around_a_region, "BACK: No scores"),
        (no_annotation, "stability is unknown"),
        (no_candidates, "0 candidates"),
        (one_subtype, "No split into subtypes"),
        (two_classes_and_one_protein, "6 <y>"),
    ],
)
def test_the_page_draws(make, phrase, boxes, browser, tmp_path):
    brainscale.save_report(tmp_path / "report.html", make(boxes), atlas=boxes)
    seen = visit(browser, tmp_path / "report.html")
    for leaf in seen.page.locator(".leaf").all():
        leaf.dispatch_event("click")
        assert "NaN" not in seen.page.inner_html(".detail")
    text = seen.page.inner_text("main")
    seen.page.close()
    assert phrase in text
    assert not re.search(r"\b(nan|NaN|undefined|null|<NA>)\b", text)
    assert seen.problems == []
