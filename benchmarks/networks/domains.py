"""Domains beside BANKSY's, and cell types beside Leiden's, on real data with its authors' labels.

python -m benchmarks.networks.domains agreement pieces unlike types speed [--peers PYTHON]

PYTHON is the interpreter of an environment that has pybanksy, which brings Scanpy and igraph. Without it,
only brainscale's figures are given. The peers' labels are kept in the cache, so each is computed once.
"""

import argparse
import resource
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from itertools import combinations
from pathlib import Path

import anndata
import numpy as np
import pandas as pd
from scipy import sparse
from scipy.spatial import KDTree
from sklearn.metrics import adjusted_mutual_info_score, adjusted_rand_score

import brainscale
from benchmarks.common import CACHE, DATA, TRIAL, sized
from brainscale.networks.report.domain_tables import leading_genes

SCRIPT = Path(__file__).with_name("peer_script.py")
WITH_REGIONS = ["dlpfc_visium", "mpfc_starmap", "hypothalamus_merfish", "v1_starmap_1k"]
WITH_TYPES = ["mpfc_starmap", "mop_reference", "hypothalamus_merfish"]

LAYERS = ["L1", "L2", "L3", "L4", "L5", "L6", "WM"]
VISIUM_PIECES = [*LAYERS, "L6 WM", "L1 L2 L3", "L3 L4 L5", "L5 L6", "L5 L6 WM"]
MPFC_PIECES = ["L2/3", "L5", "L6", "L1 L2/3", "L2/3 L5", "L5 L6", "L2/3 L5 L6"]
V1_PIECES = ["L2/3", "L4", "L5", "L6", "cc", "L1 L2/3", "L2/3 L4", "L4 L5", "L5 L6", "L6 cc", "L2/3 L4 L5"]
MERFISH_PIECES = ["BST", "MPA", "MPN", "PV", "PVH", "V3", "fx", "BST fx", "MPA MPN", "MPN PV V3", "PVH PVT"]
# Each data set's pieces, as lists of its authors' regions. All its labelled sections are cut so.
PIECES = {
    "dlpfc_visium": VISIUM_PIECES,
    "mpfc_starmap": MPFC_PIECES,
    "v1_starmap_1k": V1_PIECES,
    "hypothalamus_merfish": MERFISH_PIECES,
}
# Each is also cut into so many windows along either axis. These chose nothing in the method.
WINDOWS = {"dlpfc_visium": 3, "mpfc_starmap": 2, "v1_starmap_1k": 2, "hypothalamus_merfish": 3}
# Two sections to fit together, each with the regions that it is cut to. Some have no region in common.
UNLIKE = [
    ("mpfc_starmap", {"BZ14": "L1 L2/3 L5", "BZ9": "L5 L6"}),
    ("mpfc_starmap", {"BZ5": "L1 L2/3 L5", "BZ9": "L6"}),
    ("mpfc_starmap", {"BZ5": "L1 L2/3", "BZ9": "L5 L6"}),
    ("mpfc_starmap", {"BZ14": "L2/3 L5", "BZ9": "L6"}),
    ("dlpfc_visium", {"151673": "L1 L2 L3 L4 L5", "151675": "L5 L6 WM"}),
    ("dlpfc_visium", {"151673": "L1 L2 L3 L4 L5 L6", "151675": "WM"}),
    ("dlpfc_visium", {"151673": "L1 L2 L3", "151675": "L5 L6 WM"}),
    ("dlpfc_visium", {"151674": "L5 L6", "151676": "L1 L2 L3"}),
    ("dlpfc_visium", {"151673": "L3", "151675": "L5"}),
]


def source(name: str) -> Path:
    return DATA / "spatial" / f"{name}.h5ad"


def peer_labels(python: str | None, method: str, name: str, *count: int) -> pd.Series | None:
    """What a peer calls each place, or None without an environment for it."""
    if python is None:
        return None
    file = CACHE / f"{method}-{name}.csv"
    if not file.exists():
        CACHE.mkdir(parents=True, exist_ok=True)
        command = [python, SCRIPT, method, source(name), file, *map(str, count)]
        subprocess.run(command, check=True, stdout=subprocess.DEVNULL)
    return read_labels(file)


def read_labels(file: Path) -> pd.Series:
    """A peer's labels by the places' names, which stay text even if they are numbers."""
    return pd.read_csv(file, header=0, names=["place", "label"], dtype=str).set_index("place")["label"]


def rand_by_section(obs: pd.DataFrame, found: pd.Series | None) -> float:
    """The adjusted Rand index with the authors' regions, averaged over sections.

    Places that were given no domain count as one more.
    """
    if found is None:
        return np.nan
    places = obs.assign(found=pd.factorize(found.reindex(obs.index))[0]).dropna(subset="region")
    sections = places.groupby(places.get("section", np.zeros(len(places))), observed=True)
    return float(np.mean([adjusted_rand_score(part["region"], part["found"]) for _, part in sections]))


def agreement(python: str | None, seeds: int) -> None:
    rows = {}
    for name in sized(WITH_REGIONS, ["v1_starmap_1k"]):
        data = anndata.read_h5ad(source(name))
        atlas, count, runs = brainscale.read_atlas(data).compute(), data.obs["region"].nunique(), []
        for seed in range(seeds):
            default, given = (
                brainscale.to_anndata(brainscale.find_networks(atlas, domains=domains, seed=seed)).obs
                for domains in (None, count)
            )
            found = {"Strongest network": default["network"], "Domains": default["domain"]}
            scores = {column: rand_by_section(data.obs, labels) for column, labels in found.items()}
            runs.append(
                {"K": count, "Found": default["domain"].nunique(), **scores}
                | {"Given K": rand_by_section(data.obs, given["domain"])}
            )
        banksy = rand_by_section(data.obs, peer_labels(python, "banksy-lean", name, count))
        rows[name] = runs[0] | {"BANKSY, given K": banksy}
        for column in ("Domains", "Given K"):
            rows[name][f"{column}, worst seed"] = min(run[column] for run in runs)
    table = pd.DataFrame(rows).T
    table.loc["mean"] = table.mean()
    print("Adjusted Rand index with the authors' regions", table.round(3).to_string(), sep="\n")


def piece_of(data: anndata.AnnData, section: str, regions: str) -> anndata.AnnData:
    """The places of one section that lie in these regions, whose names are parted by spaces."""
    return data[(data.obs["section"] == section) & data.obs["region"].isin(regions.split())].copy()


def all_pieces() -> Iterator[tuple[dict[str, str], anndata.AnnData]]:
    """The labels of each piece, and its places. Windows with under 100 places are left out."""
    for name in sized(PIECES, ["v1_starmap_1k"]):
        data = anndata.read_h5ad(source(name))
        for section in data.obs.dropna(subset="region")["section"].unique():
            labels = {"Data": name, "Section": section}
            for regions in PIECES[name]:
                cut = "Several regions" if " " in regions else "One region"
                yield labels | {"Cut": cut, "Piece": regions}, piece_of(data, section, regions)
            whole = data[(data.obs["section"] == section) & data.obs["region"].notna()]
            grid = pd.DataFrame(whole.obsm["spatial"]).apply(pd.cut, bins=WINDOWS[name], labels=False)
            for (column, row), places in grid.groupby([0, 1]):
                if len(places) >= 100:
                    yield labels | {"Cut": "Window", "Piece": f"{column},{row}"}, whole[places.index].copy()


def pieces() -> None:
    """Fit a small piece of one section alone, as if no more had been imaged.

    K counts the regions that fill 5% of it. `Largest` is the largest domain's share of the places.
    """
    rows, finer, further = [], [], []
    for labels, piece in all_pieces():
        result = brainscale.find_networks(brainscale.read_atlas(piece))
        found = brainscale.to_anndata(result).obs["domain"]
        count = int(np.sum(piece.obs["region"].value_counts(normalize=True) >= 0.05))
        # Against one region, the index is 1 for one domain and 0 for any more, which says nothing new.
        rand = rand_by_section(piece.obs, found) if count > 1 else np.nan
        largest = found.value_counts(normalize=True).max()
        rows.append(labels | {"K": count, "Found": found.nunique(), "Largest": largest, "Rand": rand})
        if found.nunique() > count:
            finer.append((piece, found.nunique()))
        if labels["Cut"] == "One region":
            domains = brainscale.result_tables(result)["domains"].sort_values("places")
            further += [labels | {"Leading genes": genes} for genes in domains["top_genes"][:-1]]
    table = pd.DataFrame(rows)
    print(table.round(2).to_string(index=False))
    table = table.assign(**{"Pieces": 1, "Within one": abs(table["Found"] - table["K"]) <= 1})
    for by in (["Cut", "Data"], "Cut"):
        sums, means = (
            table.groupby(by)[["Pieces", "Within one"]],
            table.groupby(by)[["K", "Found", "Largest", "Rand"]],
        )
        print(sums.sum().join(means.mean()).round(2).to_string())

    if further:
        print(with_recurrence(pd.DataFrame(further)).to_string(index=False))
    print(f"In the {len(finer)} pieces with more domains than regions, by count splitting:")
    for is_control in (False, True):
        folds = np.concatenate([replicated_folds(*fitted, is_control) for fitted in finer])
        print(
            f"{'Random patches' if is_control else 'Domains'}: {np.sum(folds >= 1.5)} of {len(folds)} have a "
            f"fold of 1.5 or more in the other half; the median is {np.median(folds):.2f}"
        )


def with_recurrence(domains: pd.DataFrame) -> pd.DataFrame:
    """Mark the domains that share three of their eight leading genes with one of these in another section."""
    sections, genes = domains["Section"].to_numpy(), domains["Leading genes"].str.get_dummies("; ").to_numpy()
    return domains.assign(Recurs=((genes @ genes.T >= 3) & (sections[:, None] != sections)).any(axis=1))


def replicated_folds(piece: anndata.AnnData, count: int, is_control: bool) -> np.ndarray:
    """Find domains and their five leading genes in a random half of the counts, and see those in the other.

    Each domain but the largest gives the fold of those genes' summed share, inside it against outside. The
    control has `count` patches about random places instead, whose genes are chosen in the same way.
    """
    rng, counts = np.random.default_rng(0), piece.X.toarray().astype(int)
    first = rng.binomial(counts, 0.5)
    second, position = counts - first, np.asarray(piece.obsm["spatial"], float)
    if is_control:
        domain = KDTree(rng.choice(position, count, replace=False)).query(position)[1]
    else:
        half = anndata.AnnData(
            sparse.csr_matrix(first, dtype=np.float32), piece.obs, obsm={"spatial": position}
        )
        found = brainscale.to_anndata(brainscale.find_networks(brainscale.read_atlas(half))).obs["domain"]
        domain = found.reindex(piece.obs_names).cat.codes.to_numpy()
    folds = []
    for minor in pd.Series(domain[domain >= 0]).value_counts().index[1:]:
        is_inside = domain == minor
        genes = leading_genes(first[is_inside].sum(axis=0), first.sum(axis=0))[0][:5]
        inside, outside = (
            second[rows][:, genes].sum() / second[rows].sum() for rows in (is_inside, ~is_inside)
        )
        folds.append(inside / outside if len(genes) else 1)
    return np.array(folds)


def unlike_pairs() -> Iterator[tuple[str, str, anndata.AnnData]]:
    """The data set's name, the pair's name, and the places of both sections."""
    for name, cuts in sized(UNLIKE, UNLIKE[:1]):
        data = anndata.read_h5ad(source(name))
        pieces = [piece_of(data, section, regions) for section, regions in cuts.items()]
        yield name, " | ".join(cuts.values()), anndata.concat(pieces)
    if TRIAL:
        return
    first, second = (anndata.read_h5ad(source(name)) for name in ("dlpfc_visium", "dlpfc_artifact_visium"))
    donors = [first[first.obs["section"] == "151673"], second]
    yield "dlpfc_visium", "Two whole sections, of two donors", anndata.concat(donors)

    # Xenium has no labels, so its regions are the domains of the whole section.
    atlas = brainscale.read_atlas(DATA / "spatial" / "xenium").compute()
    cells = brainscale.to_anndata(atlas)
    cells.obs["region"] = brainscale.to_anndata(brainscale.find_networks(atlas)).obs["domain"]
    grid = pd.DataFrame(cells.obsm["spatial"]).apply(pd.cut, bins=3, labels=False)
    cells.obs["section"] = (3 * grid[0] + grid[1]).astype(str).to_numpy()
    for pair in combinations(sorted(set(cells.obs["section"])), 2):
        yield "xenium", " | ".join(pair), cells[cells.obs["section"].isin(pair)].copy()


def unlike() -> None:
    """Fit two sections together that hold different regions. They should share domains only as they do those.

    What two sections share is the sum, over the labels, of the lesser of each label's two shares. What was
    set aside is the typical fold between them within a domain: a geometric mean, weighted by counts.
    """
    rows = []
    for name, pair, both in unlike_pairs():
        result = brainscale.find_networks(brainscale.read_atlas(both))
        labels = {"Regions shared": both.obs.get("region")}
        labels["Domains shared"] = brainscale.to_anndata(result).obs["domain"]
        row = {
            kind: pd.crosstab(both.obs["section"], label, normalize="index").min().sum()
            for kind, label in labels.items()
            if label is not None
        }
        fold, counts = result["section_fold"].values[0], result["leaf_counts"].values.sum(axis=0)
        row["Set aside"] = np.exp(
            np.average(abs(np.log(fold)), weights=counts * (result["model_scales"] > 0))
        )
        genes = brainscale.result_tables(result)["section_genes"].groupby("slice")["symbol"]
        raised = " | ".join(" ".join(symbols[:3]) for _, symbols in genes)
        rows.append({"Data": name, "Sections": pair} | row | {"Raised genes": raised})
    table = pd.DataFrame(rows)
    print(table.round(2).to_string(index=False))
    windows = table[table["Data"] == "xenium"]
    print("Xenium: domains shared, less regions shared")
    print((windows["Domains shared"] - windows["Regions shared"]).describe().round(2).to_string())


def types(python: str | None) -> None:
    rows = {}
    for name in sized(WITH_TYPES, ["mpfc_starmap"]):
        data = anndata.read_h5ad(source(name))
        truth = data.obs["cell_type"].dropna()
        ours = brainscale.to_anndata(brainscale.find_networks(brainscale.read_atlas(data), pool=0)).obs
        for method, labels in {
            "brainscale": ours["domain"],
            "Leiden": peer_labels(python, "leiden", name),
        }.items():
            if labels is not None:
                found = pd.factorize(labels.reindex(truth.index))[0]
                rows[name, method] = {
                    "Types": truth.nunique(),
                    "Found": labels.nunique(),
                    "Rand": adjusted_rand_score(truth, found),
                    "Mutual information": adjusted_mutual_info_score(truth, found),
                }
    print(
        "Adjusted agreement with the authors' cell types", pd.DataFrame(rows).T.round(3).to_string(), sep="\n"
    )


def seconds(*command: object) -> np.ndarray:
    """The wall-clock and the CPU seconds of a command."""

    def clocks() -> np.ndarray:
        used = resource.getrusage(resource.RUSAGE_CHILDREN)
        return np.array([time.perf_counter(), used.ru_utime + used.ru_stime])

    start = clocks()
    subprocess.run(list(map(str, command)), check=True, stdout=subprocess.DEVNULL)
    return clocks() - start


def speed(python: str | None) -> None:
    """Whole processes, from the instrument's folder to a label for each cell."""
    section, ours = (
        sized(DATA / "spatial" / "xenium", source("v1_starmap_1k")),
        (sys.executable, "-m", "brainscale"),
    )
    with tempfile.TemporaryDirectory() as name:
        store, output, labels = (Path(name) / part for part in ("atlas.zarr", "networks", "banksy.csv"))
        importing = seconds(*ours, "import", section, "-o", store)
        # The first run may have to compile.
        runs = [seconds(*ours, "networks", store, "-o", output, "--overwrite") for _ in range(sized(2, 1))]
        fitting = np.min(runs, axis=0)
        print("import: {:.1f} s ({:.1f} s of CPU)".format(*importing))
        print("networks: {:.1f} s ({:.1f} s of CPU)".format(*fitting))
        for method in ("banksy", "banksy-lean") if python else ():
            theirs = seconds(python, SCRIPT, method, section, labels)
            both = (
                read_labels(labels).to_frame().join(brainscale.to_anndata(output).obs).dropna(subset="domain")
            )
            print(
                f"{method}: {theirs[0]:.1f} s ({theirs[1]:.1f} s of CPU), {theirs[0] / fitting[0]:.1f} times "
                f"networks and {theirs[0] / (importing + fitting)[0]:.1f} times both; adjusted mutual "
                f"information with ours {adjusted_mutual_info_score(both['label'], both['domain']):.2f}"
            )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="+", choices=["agreement", "pieces", "unlike", "types", "speed"])
    parser.add_argument("--peers", help="The Python of an environment with pybanksy.")
    parser.add_argument("--seeds", type=int, default=sized(3, 1), help="How many seeds to try for agreement.")
    asked = parser.parse_args()
    if "agreement" in asked.parts:
        agreement(asked.peers, asked.seeds)
    if "pieces" in asked.parts:
        pieces()
    if "unlike" in asked.parts:
        unlike()
    if "types" in asked.parts:
        types(asked.peers)
    if "speed" in asked.parts:
        speed(asked.peers)


if __name__ == "__main__":
    main()
