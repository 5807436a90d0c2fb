"""Small volumes in every format. Each writer takes a PIR array and the axis order to save it in."""

import io
import zipfile
import zlib

import nibabel
import nrrd
import numpy as np
from nibabel import orientations

SHAPE = (6, 4, 5)
PIR_AFFINE = np.array([[0, 0, 0.4, -3], [-0.2, 0, 0, 5], [0, -0.3, 0, 2], [0, 0, 0, 1]])
LPS = np.diag([-1.0, -1.0, 1.0])
META_TYPES = {"float32": "MET_FLOAT", "uint32": "MET_UINT", "uint16": "MET_USHORT", "float64": "MET_DOUBLE"}


def energy(seed, shape=SHAPE):
    """Like an Allen grid: -1 where not measured, and some true zeros."""
    values = np.random.default_rng(seed).gamma(2, size=shape).astype(np.float32)
    values[0], values[1, 0] = -1, 0
    return values


def regions(shape=SHAPE):
    ids = np.zeros(shape, np.uint32)
    ids[1:, 1:, :2], ids[1:, 1:, 2:] = 312782578, 312782582
    return ids


def measured(values):
    return np.where(values == -1, np.nan, values)


def volume_of(atlas, gene):
    return atlas.expression.sel(gene=gene).values.T.reshape(atlas.attrs["grid_shape"])


def turned(values, axes, affine=PIR_AFFINE):
    """By nibabel, which shares no code with the reader's own turning."""
    change = orientations.ornt_transform(orientations.axcodes2ornt("PIR"), orientations.axcodes2ornt(axes))
    turned_affine = affine @ orientations.inv_ornt_aff(change, values.shape)
    return orientations.apply_orientation(values, change), turned_affine


def write_nifti(path, values, axes="PIR", affine=PIR_AFFINE):
    nibabel.save(nibabel.Nifti1Image(*turned(values, axes, affine), dtype=values.dtype), path)
    return path


def write_nrrd(path, values, axes="PIR", affine=PIR_AFFINE, **header):
    values, affine = turned(values, axes, affine)
    place = {"space directions": (LPS @ affine[:3, :3]).T, "space origin": LPS @ affine[:3, 3]}
    nrrd.write(str(path), values, {"space": "left-posterior-superior", **place, **header})
    return path


def meta_header(values, data_file, **fields):
    """With no fields, the header that the Allen Institute writes."""
    fields = {
        "ObjectType": "Image",
        "NDims": 3,
        "BinaryData": True,
        "BinaryDataByteOrderMSB": False,
        "TransformMatrix": [1, 0, 0, 0, 1, 0, 0, 0, 1],
        "Offset": [0, 0, 0],
        "AnatomicalOrientation": "RAI",
        "ElementSpacing": [200, 200, 200],
        "DimSize": values.shape,
        "ElementType": META_TYPES[values.dtype.name],
        **fields,
        "ElementDataFile": data_file,
    }
    lines = (f"{key} = {' '.join(map(str, np.ravel(v)))}\n" for key, v in fields.items() if v is not None)
    return "".join(lines).encode()


def write_metaimage(path, values, axes="PIR", affine=PIR_AFFINE):
    """As ITK writes: the matrix is in LPS space, and the letters say where each axis starts."""
    values, affine = turned(values, axes, affine)
    spacing = np.linalg.norm(affine[:3, :3], axis=0)
    fields = {
        "TransformMatrix": (LPS @ affine[:3, :3] / spacing).T,
        "Offset": LPS @ affine[:3, 3],
        "AnatomicalOrientation": axes.translate(str.maketrans("RLAPSI", "LRPAIS")),
        "ElementSpacing": spacing,
    }
    data = values.tobytes(order="F")
    if path.suffix == ".mha":
        path.write_bytes(meta_header(values, "LOCAL", CompressedData=True, **fields) + zlib.compress(data))
    else:
        path.write_bytes(meta_header(values, f"{path.stem}.raw", **fields))
        path.with_suffix(".raw").write_bytes(data)
    return path


WRITERS = {
    ".nii.gz": write_nifti,
    ".nii": write_nifti,
    ".nrrd": write_nrrd,
    ".nhdr": write_nrrd,
    ".mhd": write_metaimage,
    ".mha": write_metaimage,
}


def allen_zip(values=None, experiment=None, kind="energy", **fields):
    content = io.BytesIO()
    with zipfile.ZipFile(content, "w", zipfile.ZIP_DEFLATED) as archive:
        if experiment:
            xml = f"<section-data-set><product><id>1</id></product><id>{experiment}</id></section-data-set>"
            archive.writestr("data_set.xml", xml)
        if values is not None:
            archive.writestr(f"{kind}.raw", values.tobytes(order="F"))
            archive.writestr(f"{kind}.mhd", meta_header(values, f"{kind}.raw", **fields))
    return content.getvalue()
