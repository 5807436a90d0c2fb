"""The columns of a study's table: which hold its conditions, animals and batches, and their clean labels.

The table may be a sheet of samples or of images, a table of animals, or the columns of an atlas's places.
`readers/sheets.py` deals with a sheet as a file, and `study_design.py` makes a design of these columns.

Labels are typed by hand, so one rule holds for their spellings. Labels that differ only in case, in spaces,
or in a hyphen or underscore between words are *variants* of each other; a sign is never ignored, so `Cre+`
and `Cre-` are not. Variants of a condition or batch are merged. Variants are refused where they may really
be two things: animals (`a1` and `A1`), and genotypes in which case tells the alleles apart (`Aa` and `aa`).
"""

import re
import unicodedata
from collections import Counter
from collections.abc import Iterable, Sequence
from typing import Literal, TypeAlias

import numpy as np
import pandas as pd

from brainscale import conventions
from brainscale.atlas.labels import whole_number_labels
from brainscale.errors import BrainscaleError, listing, suggest

Role: TypeAlias = Literal["condition", "specimen", "batch"]
"""What a column means to the design. Results and options call an animal a specimen."""

# A hyphen is a separator only directly between two words. In `Cre- sham` and `day-1` it may be a minus sign.
_WORD_SEPARATOR = re.compile(r"(?<=\w)(?:[\s_]+|[‐–-])(?=[^\W\d])")
# A space between digits stays, since `cage 1 12` is not `cage 11 2`.
_SPACE_OR_FULL_STOP = re.compile(r"(?<!\d)\s|\s(?!\d)|\.$")
# One letter twice, or one name on both sides of a slash, in a key that is already in lower case.
_PAIR_OF_ALLELES = re.compile(r"([a-z])\1|([a-z]\w*)/\2")


def given_column(columns: Iterable[str], name: str, where: str) -> str:
    """The column that the user means by `name`, in any case or spacing. A name that is absent is refused."""
    known = list(columns)
    if name in known:
        return name
    if found := _columns_named(known, [name]):
        return found[0]
    hint = suggest(name, map(str, known)) or f" It has: {listing(known, 20) or 'none'}."
    raise BrainscaleError(f"There is no column {name!r} in {where}.{hint}")


def usual_column(columns: Iterable[str], role: Role, where: str) -> str | None:
    """The column that has a usual name for the role, or None.

    Of several names for the animal or batch, the earliest in `conventions` wins. Conditions with equal
    claims, such as `genotype` beside `treatment`, are refused, since only the user knows what to compare.
    """
    known = list(columns)
    if role != "condition":
        found = _columns_named(known, conventions.SPECIMENS if role == "specimen" else conventions.BATCHES)
        return found[0] if found else None
    for names in conventions.CONDITIONS_BY_RANK:
        found = _columns_named(known, names)
        if len(found) > 1:
            raise BrainscaleError(
                f"{where} has the columns {listing(found)}. Name the one to compare with --condition-column."
            )
        if found:
            return found[0]
    return None


def role_of(column: str) -> Role | None:
    """The role that a column of this name could have. `sex` is a condition here, but never by default."""
    if _columns_named([column], conventions.SPECIMENS):
        return "specimen"
    if _columns_named([column], (*conventions.CONDITIONS, "sex")):
        return "condition"
    if _columns_named([column], conventions.BATCHES):
        return "batch"
    return None


def clean_labels(cells: pd.Series, role: Role, where: str) -> pd.Series:
    """A column of any type as text in one spelling, with "" for a blank. It keeps its index and name.

    Only distinct values pass through Python, so the column may have a row for each of millions of places.
    """
    codes, values = pd.factorize(cells)
    texts = whole_number_labels(str(value).strip() for value in values)
    # As a treatment, "none" is a condition like any other.
    blanks = conventions.NO_VALUE if role == "specimen" else conventions.NO_VALUE - {"none"}
    texts = ["" if text.casefold() in blanks else text for text in texts]
    counts: Counter[str] = Counter()
    for text, count in zip(texts, np.bincount(codes[codes >= 0], minlength=len(texts)), strict=True):
        counts[text] += int(count)
    spellings = _commonest_spellings(counts)
    for text, commonest in spellings.items():
        if text != commonest and (role == "specimen" or _PAIR_OF_ALLELES.fullmatch(_spelling_key(text))):
            raise BrainscaleError(
                f"The column {cells.name!r} of {where} has both {commonest!r} and {text!r}. If they are the "
                "same, spell them alike. If not, rename one."
            )
    # A missing value has the code -1, which takes the last label.
    labels = np.array([*(spellings[text] for text in texts), ""], object)
    return pd.Series(labels[codes], cells.index, object, cells.name)


def refuse_blanks(labels: pd.Series, role: str, where: str) -> None:
    """Refuse a blank in the result of `clean_labels`. The message gives its place by the index."""
    blank = labels.index[labels == ""]
    if len(blank):
        what = "animal" if role == "specimen" else role
        raise BrainscaleError(
            f"{where}, {labels.index.name or 'row'} {blank[0]}: the {what} is blank. "
            f"Fill in the column {labels.name!r} on every row."
        )


def one_spelling(labels: Iterable[str]) -> list[str]:
    """The labels, with variants replaced by the commonest of them, or by the first in a tie.

    >>> one_spelling(["wild type", "Wild-type", "Cre+", "Cre-"])
    ['wild type', 'wild type', 'Cre+', 'Cre-']
    """
    texts = list(labels)
    spellings = _commonest_spellings(Counter(texts))
    return [spellings[text] for text in texts]


def _commonest_spellings(counts: Counter[str]) -> dict[str, str]:
    """For each label, the commonest of its variants."""
    by_key: dict[str, str] = {}
    return {label: by_key.setdefault(_spelling_key(label), label) for label, _ in counts.most_common()}


def _spelling_key(label: str) -> str:
    """What is left of a label without all that varies between its variants."""
    folded = " ".join(unicodedata.normalize("NFKC", label).casefold().split())
    return _SPACE_OR_FULL_STOP.sub("", _WORD_SEPARATOR.sub("", folded)) or label


def _columns_named(columns: Sequence[str], names: Sequence[str]) -> list[str]:
    """The columns that have one of the names, in any case or spacing, in the order of the names."""
    keys = [conventions.column_key(str(column)) for column in columns]
    wanted = map(conventions.column_key, names)
    return [column for name in wanted for column, key in zip(columns, keys, strict=True) if key == name]
