import pandas as pd
import pytest

import brainscale
from brainscale import BrainscaleError
from brainscale.enrichment.matching import identify, match_collection

RENAMED = pd.DataFrame(
    [("Pak5", 1, "Pak7"), ("Tcf7l1", 2, "Tcf3"), ("Tcf3", 3, "Tcfe2a"), ("A", 4, "Twice"), ("B", 5, "Twice")],
    columns=["symbol", "entrez", "former"],
)
ORTHOLOGUES = pd.DataFrame(
    [
        ("TP53", 0, "Trp53", 9),
        ("MBP", 0, "Mbp", 0),
        ("SCD", 0, "Scd1", 0),
        ("SCD", 0, "Scd2", 0),
        ("CROSS", 0, "Other", 0),
        ("ELSE", 0, "Cross", 0),
    ],
    columns=["human_symbol", "human_entrez", "mouse_symbol", "mouse_entrez"],
)


def matched(symbols, listed, entrez=None, table=None, orthologues=None):
    genes = identify(symbols, entrez or [0] * len(symbols), table)
    match = match_collection(genes, "sets", {"set": listed}, orthologues)
    assert match.members.toarray()[0].tolist() == [bool(name) for name in match.names]
    return dict(zip(genes.table["symbol"], zip(match.names, match.routes, strict=True), strict=True))


def test_case_is_ignored_and_na_is_a_gene():
    assert matched(["Mbp", "NA", "Gfap"], ["MBP", "mbp", "NA"]) == {
        "Mbp": ("MBP", "symbol"),
        "NA": ("NA", "symbol"),
        "Gfap": ("", ""),
    }


def test_almost_no_match_is_an_error():
    with pytest.raises(BrainscaleError, match=r"Only 1 of 100 genes \(g0.*ENSMUSG0.*--orthologues"):
        matched([f"g{n}" for n in range(100)], [*(f"ENSMUSG{n}" for n in range(100)), "g5"])


def test_aliases_are_never_chained():
    assert matched(["Pak7", "Tcf3", "Tcfe2a", "Twice"], ["Pak5", "Tcf3", "A", "B"], table=RENAMED) == {
        "Pak7": ("Pak5", "symbol table"),
        "Tcf3": ("", ""),
        "Tcfe2a": ("Tcf3", "symbol table"),
        "Twice": ("", ""),
    }


def test_the_entrez_id_comes_before_the_symbol():
    found = matched(["Tcf3", "Unheard"], ["Tcf3", "Tcf7l1", "Pak5"], [3, 1], RENAMED)
    assert found == {"Tcf3": ("Tcf3", "symbol"), "Unheard": ("Pak5", "entrez")}


def test_a_reassigned_symbol_has_its_old_meaning_only_among_old_symbols():
    study = ["Pak7", "Tcf3", "Tcfe2a"]
    assert matched(study, ["Pak7", "Tcf3"], table=RENAMED) == {
        "Pak7": ("Pak7", "former symbol"),
        "Tcf3": ("Tcf3", "former symbol"),
        "Tcfe2a": ("", ""),
    }
    assert matched(study, ["Tcf3"], table=RENAMED)["Tcfe2a"] == ("Tcf3", "symbol table")
    assert identify(["Pak5", "Tcf3"], [0, 0], RENAMED).table["current"].tolist() == ["Pak5", "Tcf3"]


def test_a_users_list_names_genes_as_its_universe_does():
    options = {"universe": ["Pak7", "Tcf3", "Tcfe2a"], "symbol_table": RENAMED, "max_p": 1}
    result = brainscale.enrich({"mine": ["Tcf3"]}, {"old": ["Tcf7l1"], "new": ["Tcf3", "Pak5"]}, **options)
    assert result["gene_set"].values.tolist() == ["old"]


def test_a_collection_of_entrez_ids():
    assert matched(["Mbp", "Gfap"], ["40606", "7"], [40606, 0]) == {
        "Mbp": ("40606", "entrez"),
        "Gfap": ("", ""),
    }


def test_columns_of_one_gene_count_once():
    genes = identify(["Gad1", "GAD1", "Pak7", "Pak5", "Old", "New"], [0, 0, 0, 0, 77, 77], RENAMED)
    assert genes.of_column.tolist() == [0, 0, 1, 1, 2, 2]


def test_either_symbol_of_one_entrez_id_matches():
    assert matched(["Old", "New"], ["New"], [77, 77]) == {"Old": ("New", "symbol")}


def test_human_lists_match_through_orthologues():
    mouse, human = (
        ["Trp53", "Scd1", "Scd2", "Cross", "Other", "Unpaired"],
        ["TP53", "SCD", "CROSS", "UNPAIRED"],
    )
    assert matched(mouse, human)["Trp53"] == ("", "")
    assert matched(mouse, human, orthologues=ORTHOLOGUES) == {
        "Trp53": ("TP53", "orthologue"),
        "Scd1": ("SCD", "orthologue"),
        "Scd2": ("SCD", "orthologue"),
        "Cross": ("", ""),
        "Other": ("CROSS", "orthologue"),
        "Unpaired": ("UNPAIRED", "symbol"),
    }


def test_orthologues_leave_a_mouse_collection_alone_and_work_both_ways():
    found = matched(["Trp53", "Cross", "Other"], ["Trp53", "Cross"], orthologues=ORTHOLOGUES)
    assert found == {"Trp53": ("Trp53", "symbol"), "Cross": ("Cross", "symbol"), "Other": ("", "")}
    assert matched(["TP53", "MBP"], ["Trp53"], orthologues=ORTHOLOGUES)["TP53"] == ("Trp53", "orthologue")


def test_dates_are_reported_and_never_matched():
    genes = identify(["Sept2", "March1", "1-Mar", "Mbp"], [0] * 4, None)
    match = match_collection(genes, "sets", {"set": ["2-Sep", "1-Mar", "40606", "Mbp"]})
    assert match.damaged == ["2-Sep", "1-Mar", "40606"]
    assert match.names == ["", "", "", "Mbp"]


def test_the_allen_names(real_data):
    folder = real_data / "gene_sets"
    table = brainscale.read_symbol_table(folder / "allen_coronal_symbol_update.tsv")
    symbols, entrez = table["former"].tolist(), table["entrez"].tolist()
    plain = identify(symbols, [0] * len(symbols), None)
    brain_lists = brainscale.read_gmt(folder / "wgcna_BrainLists.gmt")
    assert sum(map(bool, match_collection(plain, "", brain_lists).names)) == 3032  # under 3,033 spellings

    process = brainscale.read_gmt(folder / "m5.go.bp.v2024.1.Mm.symbols.gmt")
    by_id = identify(symbols, entrez, brainscale.read_symbol_table(folder / "mouse_entrez_symbol_2024.tsv"))
    for genes in (by_id, identify(symbols, [0] * len(symbols), table)):
        names = dict(zip(genes.table["symbol"], match_collection(genes, "", process).names, strict=True))
        assert [names[symbol] for symbol in ("Pak7", "Tcf3", "Tcfe2a")] == ["Pak5", "Tcf7l1", "Tcf3"]

    pairs = brainscale.read_orthologues(folder / "mouse_human_homologene.tsv")
    assert matched(["Trp53", "Mbp"], ["TP53", "MBP"], orthologues=pairs)["Trp53"] == ("TP53", "orthologue")
