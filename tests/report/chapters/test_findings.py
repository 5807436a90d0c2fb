"""What holds for every chapter: the page has each finding, counts it rightly, and calls a cell a cell."""

import re
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache

import pandas as pd
import pytest
from playwright.sync_api import expect

from brainscale import registry
from tests.report.browser import visit
from tests.report.chapters.conftest import RUNS

# Laid out for paper, a table has all its rows in the page, in one or more parts, and a gallery all its cubes.
_LISTS = """() => {
  dispatchEvent(new Event("beforeprint"));
  const rowsOf = (parts) => [...(parts[0]?.rows ?? [])].map((row, at) => Object.fromEntries([
    ["is_grey", row.matches(".failing")],
    ...parts.flatMap((part) => [...part.rows[at].cells])
      .map((cell) => [cell.dataset.column, cell.textContent]),
  ]));
  const cubesOf = (list) => [...list.querySelectorAll("b")]
    .map((b) => ({ is_grey: false, Cube: b.textContent }));
  const nodes = document.querySelectorAll("article:not([hidden]) :is(.table, .synaptograms)");
  const lists = [...nodes].map((list) => ({
    title: titleOf(list).split(" · ").at(-1),
    rows: list.matches(".table") ? rowsOf([...list.querySelectorAll(".on-paper tbody")]) : cubesOf(list),
  }));
  dispatchEvent(new Event("afterprint"));
  return lists;
}"""
# These store or export data, and write no report.
_WITHOUT_FINDINGS = {
    *("import", "fetch allen", "fetch ibl", "simulate", "export"),
    *("synapses import", "synapses simulate"),
}


@dataclass(frozen=True)
class Listing:
    """One sort of finding: where the CSV files have it, where the page does, and which words count it."""

    result: str
    """One of the `RUNS`."""
    csv: tuple[str, str, str]
    """The file's stem; a `DataFrame.query` for its findings; and a row's name, for `str.format`."""
    page: tuple[str, str, str]
    """The same for the page, with the start of a table's title. Grey rows are never findings."""
    sentence: str
    """A pattern whose group is the count. Several matches add up, and one without a number is one."""
    count: Callable = len
    """What the sentence counts, from the page's rows."""


def _sum_of(column):
    return lambda rows: rows[column].astype(int).sum()


def _cubes_to_review(result, title):
    return Listing(result, ("review", "", "{id}"), (title, "", "{Cube}"), r"pictured below: (\d+)")


def _scores(result):
    page = "Scores", "~Model.str.contains('chance|alone')", "{Model} {Accuracy}"
    return Listing(result, ("metrics", "", "{model} {accuracy:.3f}"), page, r"(\d+) models?$")


def _networks(result):
    csv = "brain_networks", "verdict == 'pass'", "{brain_network}"
    return Listing(result, csv, ("All networks", "", "{Network}"), r"(\d+) of \d+ networks pass")


def _domains(result):
    csv = "domains", "places > 0", "{domain} {places}"
    return Listing(result, csv, ("Leading genes of each", "", "{Domain} {Cells}"), r"fall into (\d+)")


def _genes_of_map(sign, verb):
    csv = "genes", f"map == 'mixed' and q < 0.05 and r {sign} 0", "{gene}"
    return Listing("association", csv, ("Genes", f"Verdict == '{verb}s'", "{Gene}"), rf"(\d+) {verb}s? it")


LISTINGS = {
    "patches": Listing(
        "quality", ("patches", "", "{section} {places}"), ("Patches", "", "{Section} {Cells}"), r"(\d+) patch"
    ),
    "sections": Listing(
        "quality",
        ("sections", "flag.notna()", "{section}"),
        ("By section", "`Stands out by` != ''", "{Section}"),
        r"in (\d+) sections?:",
    ),
    "markers": Listing(
        "markers",
        ("regions", "best_gene.notna()", "{region} {best_gene}"),
        ("All regions", "Verdict == 'marker gene'", "{Region} {Best gene}"),
        r"(\d+) with a marker gene",
    ),
    "shared panel": Listing(
        "markers",
        ("shared_panel", "", "{gene}"),
        ("Genes of the shared panel", "", "{Gene}"),
        r"panel of (\d+) genes? tells the regions",
    ),
    "labels": Listing(
        "labels",
        ("regions", "column == 'region'", "{region} {places}"),
        ("Regions found", "Column == 'region'", "{Region} {Cells}"),
        r"(\d+) of \d+ cells were given",
        _sum_of("Cells"),
    ),
    "similar": Listing(
        "similar", ("similar", "", "{gene}"), ("All genes", "", "{Gene}"), r"against (\d+) genes"
    ),
    "networks": _networks("networks"),
    "domains": _domains("networks"),
    "projected networks": _networks("projection"),
    "projected domains": _domains("projection"),
    "settings": Listing(
        "grid",
        ("grid", "", "{pool:g} {atoms:g} {score:.3f}"),
        ("All settings", "", "{Neighbours pooled} {Networks fitted} {Overall score}"),
        r"(\d+) settings",
    ),
    "enrichment": Listing(
        "enrichment",
        ("enrichment", "q < 0.05", "{query} {gene_set}"),
        ("Enriched sets", "", "{Query} {Gene set}"),
        r"without it, (\d+) ha(?:s|ve) a set",
        lambda rows: rows["Query"].nunique(),
    ),
    "enriched queries": Listing(
        "enrichment",
        ("queries", "q_across_queries < 0.05", "{query}"),
        ("Which queries stand out", "", "{Query}"),
        r"(\d+) of \d+ queries stands? out",
    ),
    "following": _genes_of_map(">", "follow"),
    "opposing": _genes_of_map("<", "oppose"),
    "conserved": Listing(
        "comparison",
        ("networks", "result == 'first' and verdict == 'conserved'", "{network} {best_match}"),
        ("Networks of networks", "Verdict == 'conserved'", "{Network} {Best match}"),
        r"networks of networks: (\d+) conserved",
    ),
    "matches": Listing(
        "matches",
        ("matches", "result == 'first' and verdict == 'match'", "{label} {best_match}"),
        ("The labels of mouse", "Verdict == 'match'", "{Label} {Match in rat}"),
        r"(\d+) clear match(?:es)? in rat",
    ),
    "changed genes": Listing(
        "differences",
        ("genes", "q < 0.05", "{fold:.3g}"),
        ("Genes", "", "{Fold}"),
        r"(\d+) findings among \d+ tests of genes",
    ),
    "particular changes": Listing(
        "differences",
        ("particular", "q < 0.05", "{gene} in {region}, against the rest"),
        ("Changes that are particular", "", "{Test}"),
        r"(\d+) findings among \d+ tests of changes",
    ),
    "ratios": Listing(
        "counts",
        ("comparison", "is_finding", "{condition} {fold:.3g}"),
        ("Conditions compared", "", "{Condition} {Ratio}"),
        r"That is a finding|(\d+) more finding",
    ),
    "images": Listing(
        "counts",
        ("images", "", "{synapses}"),
        ("Images", "", "{Pairs}"),
        r"from (\d+) pairs",
        _sum_of("Pairs"),
    ),
    "models": _scores("evaluation"),
    "doubtful labels": _cubes_to_review("evaluation", "Labels worth"),
    "trained model": _scores("model"),
    "doubtful training labels": _cubes_to_review("model", "Labels worth"),
    "classes": Listing(
        "predictions",
        ("counts", "", "{class} {count}"),
        ("Classes", "", "{Class} {Count}"),
        r"(\d+) \S+ \(\d+%\)",
        _sum_of("Count"),
    ),
    "doubtful cubes": _cubes_to_review("predictions", "Cubes worth"),
    "candidates": Listing(
        "detections",
        ("densities", "", "{class} {count}"),
        ("Classes", "", "{Class} {Count}"),
        r"(\d+) candidates\.",
        _sum_of("Count"),
    ),
    "subtypes": Listing(
        "subtypes",
        ("subtypes", "", "{subtype} {size}"),
        ("Each subtype", "", "{Subtype} {Cubes}"),
        r"(\d+) subtypes among",
    ),
}


def test_every_command_that_reports_has_its_findings_checked():
    checked = {RUNS[listing.result][0] for listing in LISTINGS.values()}
    assert checked == {step.command for step in registry.steps()} - _WITHOUT_FINDINGS


@pytest.fixture(scope="module")
def opened(folder_of, browser):
    """Gives the page of a result, open at its own chapter, and that chapter's lists."""
    visits = []

    @cache
    def open_(result):
        visits.append(visit(browser, folder_of(result) / "report.html", "#c1" * (result == "enrichment")))
        return visits[-1].page, visits[-1].page.evaluate(_LISTS)

    yield open_
    for seen in visits:
        seen.page.close()
    assert [problem for seen in visits for problem in seen.problems] == []


def _findings(rows, query):
    return rows.query(query, engine="python") if query else rows


def _on_the_page(listing, lists):
    """The position of the listing's table among the page's lists, and its rows that are findings."""
    title, query, _ = listing.page
    at = next(at for at, one in enumerate(lists) if one["title"].startswith(title))
    rows = pd.DataFrame(lists[at]["rows"]).replace(r"^(\d+),(\d{3})$", r"\1\2", regex=True)
    return at, _findings(rows[~rows["is_grey"]], query)


def _names(rows, pattern):
    return [pattern.format(**row) for row in rows.to_dict("records")]


@pytest.mark.parametrize("listing", LISTINGS.values(), ids=LISTINGS)
def test_each_finding_in_the_csv_files_is_on_the_page(listing, opened, folder_of):
    page, lists = opened(listing.result)
    (stem, query, name), (at, rows) = listing.csv, _on_the_page(listing, lists)
    saved = _names(_findings(pd.read_csv(folder_of(listing.result) / f"{stem}.csv"), query), name)
    assert saved
    assert sorted(_names(rows, listing.page[2])) == sorted(saved)

    # A reader reaches the last one too, by turning the table's pages or by opening the gallery.
    shown = page.locator("article:visible :is(.table, .synaptograms)").nth(at)
    for more in page.get_by_role("button", name="Show all").all():
        more.dispatch_event("click")
    back, forth = (shown.locator(f"[aria-label='{way} rows']:enabled") for way in ("Previous", "Next"))
    while back.count():
        back.dispatch_event("click")
    first_cell = re.escape(rows.iloc[-1].drop("is_grey").iloc[0])
    row = shown.locator("td:first-child, figcaption b").filter(has_text=re.compile(f"^{first_cell}$"))
    while forth.count() and not row.count():
        forth.dispatch_event("click")
    expect(row.first).to_be_visible()


@pytest.mark.parametrize("listing", LISTINGS.values(), ids=LISTINGS)
def test_each_count_in_the_findings_equals_the_rows_listed(listing, opened):
    page, lists = opened(listing.result)
    words = "\n".join(page.locator("article:visible :is(.scope, .findings)").all_inner_texts())
    words = re.sub(r"(?<=\d),(?=\d)| simulated data", "", words)
    said = sum(int(number or 1) for number in re.findall(listing.sentence, words, re.MULTILINE))
    assert said == listing.count(_on_the_page(listing, lists)[1]) > 0


@pytest.mark.parametrize("result", [name for name, run in RUNS.items() if not run[0].startswith("synapses")])
def test_cells_are_called_cells(result, opened):
    words = opened(result)[0].inner_text("article:visible")
    assert re.findall(r"(?i).{0,40}\b(?:spot|voxel|place)s?\b.{0,20}", words) == []
