"""What a report says, which can be read without a browser."""

import base64
import html
import json
import re
import zlib

import pytest
import xarray as xr

import brainscale
from brainscale.enrichment.report.chapter import enrichment_chapter
from brainscale.report.chapter import Subject
from brainscale.report.charts import score_text
from brainscale.results.reports import study_report
from tests.report.conftest import AWKWARD, REGION, SCRIPT


def words(page):
    markup = re.sub(r"<(script|style)\b.*?</\1>", "", page, flags=re.S)
    return " ".join(html.unescape(re.sub(r"<[^>]+>", " ", markup)).split())


@pytest.fixture
def report(tmp_path):
    def write(*results, **options):
        brainscale.save_report(tmp_path / "report.html", *results, **options)
        return words((tmp_path / "report.html").read_text(encoding="utf-8"))

    return write


def test_findings_quote_the_best_held_out_region(report, markers):
    parts = markers.where(markers["uniform_reference"] <= 0.5)["panel_score_heldout"]
    best = markers.sel(region=parts.idxmax().item())
    text = report(markers, title=AWKWARD)
    assert f"best marked is {best['region_name'].item()} ({best['region'].item()})" in text
    assert f"{best['panel_score']:.3f} fitted, {best['panel_score_heldout']:.3f} held out" in text
    assert AWKWARD in text
    assert REGION in text
    assert "1 gene, non-zero in fewer than 10 voxels: Gene23." in text
    assert "root: No eigenvector" in text


def test_methods_follow_the_settings(report, boxes, markers):
    usual = report(markers)
    options = {
        "missing": "zero",
        "scale": "raw",
        "ridge": 0.1,
        "within": 0.5,
        "exclude": "NA",
        "panel_size": 3,
    }
    other = report(brainscale.find_markers(boxes, regions="BACK", validate=False, **options))
    for phrase in (
        "Λ = 0.02 Λmax",
        "up to 2 genes",
        "over pairs of sections",
        "unit norm",
        "One shared panel",
    ):
        assert phrase in usual
        assert phrase not in other
    for phrase in (
        "set to zero",
        "raw scale",
        "ridge of 0.1",
        "within 0.5 mm",
        "could hold NA",
        "optimistic",
    ):
        assert phrase in other
        assert phrase not in usual
    assert "arXiv:1205.2721" in usual
    assert "Brain Structure and Function" not in usual


def test_networks_and_enrichment_have_their_methods(report, networks, enrichment):
    text = report(networks, enrichment)
    for phrase in (
        "bounded by λ = 0.5",
        "deviation under 0.1",
        "Of 2 random starts",
        "Benjamini Y",
        "Li Y, Chen H",
    ):
        assert phrase in text
    assert "low variance: Gene23" in text


def test_data_is_credited_or_called_simulated(report, boxes, markers):
    real, simulated = report(markers), report(markers.assign_attrs(simulated=True))
    assert "© Allen Institute" in real
    assert "imulated" not in real
    assert "Nothing here was measured in a real brain" in simulated
    assert "Allen" not in simulated
    credited = boxes.assign_attrs(credit="From <our> lab.", unit="counts", normalization="log")
    for result in (
        brainscale.find_networks(credited, atoms=2, restarts=1, slices=[2]),
        brainscale.search_network_settings(credited, slices=[2], sparsities=[0.5], ratios=[8], restarts=1),
    ):
        assert "From <our> lab." in report(result)
        assert "log(1 + x)" in report(result)


def test_a_score_under_one_is_not_rounded_up_to_it():
    assert [score_text(score) for score in (0.9996, 1.0, 0.12345)] == ["0.999", "1.000", "0.123"]


def test_only_a_report_is_replaced(markers, tmp_path):
    mine = tmp_path / "index.html"
    mine.write_text("<p>mine</p>")
    for path in (mine, tmp_path):
        with pytest.raises(brainscale.BrainscaleError, match="not a brainscale report"):
            brainscale.save_report(path, markers)
    assert mine.read_text() == "<p>mine</p>"
    with pytest.raises(brainscale.BrainscaleError, match="takes the results"):
        brainscale.save_report(tmp_path / "new.html", markers[["voxels"]])


def test_commands_write_reports_that_name_no_folder(cli, boxes, tmp_path):
    atlas = tmp_path / "atlas.zarr"
    brainscale.write_atlas(boxes, atlas)
    (tmp_path / "sets.gmt").write_text(f"front\t\t{SCRIPT}\tGene3\tGene6\tGene9\n")
    cli("similar", atlas, SCRIPT, "-o", tmp_path / "similar")
    for name, seed in (("one", 0), ("two", 1)):
        cli("networks", atlas, "-o", tmp_path / name, "--slices", "2", "--atoms", "2", "--seed", seed)
    cli("enrich", tmp_path / "one", "-o", tmp_path / "enrich", "--gene-sets", tmp_path / "sets.gmt")
    pages = {name: (tmp_path / name / "report.html").read_text() for name in ("similar", "one", "enrich")}
    assert f"Most like {SCRIPT}, by cosine: Gene" in words(pages["similar"])
    assert "Coexpression networks and enrichment" in words(pages["enrich"])
    assert "atlas atlas.zarr" in words(pages["one"])
    assert not any(tmp_path.name in page for page in pages.values())

    # Both runs have the same names of networks, so only the record tells which one was tested.
    study = study_report({name: tmp_path / name for name in ("atlas.zarr", "one", "two", "enrich")}, "Study")
    assert "Coexpression networks: two" in words(study)
    assert [payload(study, n)["blocks"][0]["data"]["followers"] for n in (1, 2)] == [[3], []]


def payload(page, chapter):
    packed = zlib.decompress(base64.b64decode(re.search(f'id="data{chapter}">([^<.]*)', page)[1]))
    return json.loads(packed[8 : 8 + int.from_bytes(packed[:8], "little")])


def test_every_analysis_of_the_demo_has_a_report(local_demo):
    for step in (
        ".",
        "markers",
        "network-grid",
        "networks",
        "enrichment",
        "association",
        "classifier",
        "detections",
        "subtypes",
    ):
        text = words((local_demo / step / "report.html").read_text())
        assert "Simulated data." in text
        assert "The analysis used brainscale" in text
        assert not re.search(r"\b(nan|None)\b", text)
    figures = sorted(path.name for path in (local_demo / "markers" / "figures").iterdir())
    assert figures == ["coefficients.png", "comparison.png", "localization.png"]


def test_the_methods_claim_no_symbol_table_for_a_collection_of_entrez_ids():
    genes = xr.Dataset({"symbol": ("gene", list("abcd")), "entrez": ("gene", [1, 2, 3, 4])})
    panels = genes.assign(panel_weights=(("region", "gene"), [[1, 1, 0, 0]]))
    methods = enrichment_chapter(Subject("", brainscale.enrich(panels, {"set": ["1", "2"]}))).methods
    assert "by Entrez id" in methods
    assert "table of current symbols" not in methods


@pytest.mark.parametrize(
    ("first", "noun"),
    [("mouse", "animal"), ("cell_id", "cell"), ("barcode", "row")],
)
def test_the_rows_of_a_table_are_called_what_they_are(first, noun, tmp_path):
    rows = [f"{name},{number + 1},{9 - number}" for number, name in enumerate("abcdef")]
    (tmp_path / "table.csv").write_text("\n".join([f"{first},Gad1,Pvalb", *rows]))
    brainscale.save_report(tmp_path / "report.html", brainscale.read_atlas(tmp_path / "table.csv"))
    assert f"2 genes, 6 {noun}s" in words((tmp_path / "report.html").read_text(encoding="utf-8"))
