"""A small mouse-like brain, drawn from ellipsoids."""

import numpy as np

from brainscale.atlas import Grid, Ontology

GRID = Grid((30, 24, 34), (0.4, 0.3, 0.3))

# Acronym, name and parent. The names are real, to be easy to read; the shapes are not.
_REGIONS = [
    ("root", "Simulated brain", ""),
    ("CH", "Cerebrum", "root"),
    ("CTX", "Cerebral cortex", "CH"),
    ("MO", "Motor area", "CTX"),
    ("SS", "Somatosensory area", "CTX"),
    ("VIS", "Visual area", "CTX"),
    ("OLF", "Olfactory areas", "CH"),
    ("HIP", "Hippocampus", "CH"),
    ("DG", "Dentate gyrus", "HIP"),
    ("STR", "Striatum", "CH"),
    ("ACB", "Nucleus accumbens", "STR"),
    ("BS", "Brain stem", "root"),
    ("TH", "Thalamus", "BS"),
    ("LG", "Lateral geniculate nucleus", "TH"),
    ("HY", "Hypothalamus", "BS"),
    ("PVH", "Paraventricular nucleus", "HY"),
    ("MB", "Midbrain", "BS"),
    ("SN", "Substantia nigra", "MB"),
    ("P", "Pons", "BS"),
    ("LC", "Locus coeruleus", "P"),
    ("MY", "Medulla", "BS"),
    ("CB", "Cerebellum", "root"),
    ("CBN", "Cerebellar nuclei", "CB"),
]


def small_brain() -> tuple[np.ndarray, Ontology]:
    """An annotation volume on `GRID`, with two mirrored hemispheres, and its ontology."""
    acronyms, names, parents = zip(*_REGIONS, strict=True)
    ids = {acronym: number for number, acronym in enumerate(acronyms, 1)}
    back, down, right = np.indices(GRID.shape)
    side = np.abs(right - (GRID.shape[2] - 1) / 2)

    def ellipsoid(centre: tuple[float, ...], radii: tuple[float, ...]) -> np.ndarray:
        parts = zip((back, down, side), centre, radii, strict=True)
        return np.sum([((place - middle) / radius) ** 2 for place, middle, radius in parts], axis=0) <= 1

    forebrain = ellipsoid((12.5, 11, 5.5), (9.5, 10, 10.5))
    interior = ellipsoid((13.5, 13.5, 2), (8.5, 8.5, 10.5))
    stem = ellipsoid((22, 17, 0), (8.4, 5, 7.5))
    # Later shapes are painted over earlier ones.
    shapes = [
        ("OLF", ellipsoid((3, 13, 2.5), (3.9, 5, 3.6))),
        ("MO", forebrain),
        ("SS", forebrain & (back >= 10)),
        ("VIS", forebrain & (back >= 16)),
        ("OLF", forebrain & (down >= 17)),
        ("STR", interior),
        ("TH", interior & (back >= 12)),
        ("HY", ellipsoid((14, 19, 0), (5, 3.6, 5.5))),
        ("HIP", interior & (back >= 12) & ~ellipsoid((15, 15.5, 0), (8, 6.5, 9.5)) & (down < 17)),
        ("P", stem & (back >= 19)),
        ("MY", stem & (back >= 24)),
        ("MB", ellipsoid((19.5, 12.5, 0), (3.2, 6.5, 7))),
        ("CB", ellipsoid((25, 9, 0), (3.8, 5.8, 12.5))),
        ("DG", ellipsoid((14.5, 8, 4.5), (2.2, 1.1, 2.2))),
        ("ACB", ellipsoid((8, 16, 3.5), (1.9, 1.6, 1.9))),
        ("LG", ellipsoid((15.5, 13, 7), (1.7, 1.3, 1.4))),
        ("PVH", ellipsoid((12.5, 18, 1), (1.7, 1.3, 1.2))),
        ("SN", ellipsoid((19.5, 16, 4), (1.7, 1.2, 1.8))),
        ("LC", ellipsoid((22.5, 16.5, 3), (1.2, 1.2, 1.2))),
        ("CBN", ellipsoid((25.5, 11, 4.5), (1.7, 1.3, 2.2))),
    ]
    annotation = np.zeros(GRID.shape, np.int64)
    for acronym, inside in shapes:
        annotation[inside] = ids[acronym]
    return annotation, Ontology(ids.values(), acronyms, names, [ids.get(parent, 0) for parent in parents])
