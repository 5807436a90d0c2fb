"""Maps as NIfTI volumes that overlay the atlas's source files."""

import gzip

import nibabel
import numpy as np

from brainscale.atlas.grid import Grid


def nifti_bytes(values: np.ndarray, grid: Grid) -> bytes:
    """A `(voxel, slice)` map as the content of a `.nii.gz` file. NaN becomes 0, as viewers expect."""
    image = nibabel.Nifti1Image(np.nan_to_num(grid.volume(values)).astype(np.float32), grid.affine)
    image.header.set_xyzt_units("mm")
    return gzip.compress(image.to_bytes(), compresslevel=1, mtime=0)
