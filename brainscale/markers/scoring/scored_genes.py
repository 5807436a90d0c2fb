"""What the first pass over expression gives, whether it read dense values or sparse counts."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
from dask.delayed import Delayed

from brainscale.errors import BrainscaleError
from brainscale.markers.scoring.single_genes import PATCHY, USED, GeneScores, status_reasons

_NARROW = " If only a part was measured, as in sagittal experiments, try --hemisphere, --within or --against."


@dataclass(frozen=True)
class ScoredGenes:
    """The genes that passed the filters, their scores, and what the next pass needs of them."""

    genes: np.ndarray
    """The atlas's index of each gene that some region can use. Later steps number genes along this."""
    left_out: dict[int, str]
    """Why each other gene was dropped, by the atlas's index."""
    usable: np.ndarray
    """`(background, gene)`: whether the gene passed the filters there."""
    scores: GeneScores
    average_reference: np.ndarray
    """For each region, the localization of the mean of the raw genes."""
    sums: list[Delayed]
    """The `BlockSums` of each block of genes, which stay on the workers."""
    blocks: Sequence[Delayed] = ()
    """For dense values, each `GeneBlock` with its gaps filled."""
    has_fillings: bool = False
    """Whether any block is read from the store again, and so carries the values of its gaps."""

    @classmethod
    def of(
        cls,
        genes: np.ndarray,
        scores: GeneScores,
        average_reference: np.ndarray,
        sums: list[Delayed],
        noun: str,
        blocks: Sequence[Delayed] = (),
        has_fillings: bool = False,
    ) -> Self:
        """From the scores of these genes of the atlas. It is an error if none of them is usable.

        `noun` is what a place is called, for the reasons why genes were left out.
        """
        kept, words = (scores.status == USED).any(axis=0), status_reasons(noun)
        left_out = {
            int(genes[i]): ", or ".join(words[code] for code in sorted(set(scores.status[:, i].tolist())))
            for i in np.flatnonzero(~kept)
        }
        if not kept.any():
            remedy = _NARROW if (scores.status == PATCHY).any() else ""
            reasons = " or ".join(sorted(set(left_out.values())))
            raise BrainscaleError(f"No gene can be used: each is {reasons}.{remedy}")
        usable = scores.status[:, kept] == USED
        return cls(genes[kept], left_out, usable, scores, average_reference, sums, blocks, has_fillings)
