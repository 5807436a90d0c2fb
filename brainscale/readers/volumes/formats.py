"""NIfTI, NRRD and MetaImage files, decoded to values and what the header says of them."""

from __future__ import annotations

import bz2
import gzip
import io
import math
import tempfile
import zlib
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from brainscale.readers.files import VOLUME_LIMIT, BadFile, check_size, damaged

# Gives the bytes of a data file that a header names.
Sibling = Callable[[str], bytes]

LPS_TO_RAS = np.diag([-1.0, -1.0, 1.0])
_MM_PER_UNIT = {"meter": 1e3, "m": 1e3, "cm": 10.0, "nm": 1e-6} | dict.fromkeys(
    ("micron", "microns", "um", "µm", "micrometer"), 1e-3
)
_ENDLESS = "its compressed data does not end where the header says"
_NRRD_PREAMBLE = 2**20  # Room for what `byte skip` passes over.
_META_TYPES = {
    "MET_CHAR": "i1",
    "MET_UCHAR": "u1",
    "MET_SHORT": "i2",
    "MET_USHORT": "u2",
    "MET_INT": "i4",
    "MET_UINT": "u4",
    "MET_LONG": "i4",
    "MET_ULONG": "u4",
    "MET_LONG_LONG": "i8",
    "MET_ULONG_LONG": "u8",
    "MET_FLOAT": "f4",
    "MET_DOUBLE": "f8",
}


@dataclass(frozen=True)
class Image:
    """A volume in the axis order of its file. None stands for what the header leaves out.

    Column k of `directions` is the unit vector of axis k, in RAS space like `origin`. Lengths
    are millimetres if the header names their unit, and as written if not. `doubt` says why
    the header's orientation cannot be relied on.
    """

    values: NDArray[Any]
    directions: NDArray[np.float64] | None
    spacing: NDArray[np.float64] | None
    origin: NDArray[np.float64]
    doubt: str = ""


def decode_nifti(data: bytes, name: str, sibling: Sibling) -> Image:
    import nibabel

    kind = nibabel.Nifti2Image if data[4:7] == b"n+2" else nibabel.Nifti1Image
    if kind is nibabel.Nifti1Image and data[344:347] != b"n+1":
        raise damaged(name, "it has no NIfTI header")
    try:
        image: Any = kind.from_bytes(data)
        shape = _volume_shape(image.shape, image.get_data_dtype().itemsize, name)
        values = np.asanyarray(image.dataobj).reshape(shape, order="F")
        scale = _MM_PER_UNIT.get(image.header.get_xyzt_units()[0], 1.0)
    except (
        OSError,
        ValueError,
        KeyError,
        nibabel.spatialimages.HeaderDataError,
        nibabel.wrapstruct.WrapStructError,
    ) as error:
        raise damaged(name, str(error).splitlines()[0]) from None
    if not (image.header["sform_code"] or image.header["qform_code"]):
        return Image(values, None, scale * np.array(image.header.get_zooms()[:3]), np.zeros(3))
    return _placed(values, scale * image.affine[:3, :3], scale * image.affine[:3, 3], name)


def decode_nrrd(data: bytes, name: str, sibling: Sibling) -> Image:
    import nrrd

    try:
        stream = io.BytesIO(data)
        header = nrrd.read_header(stream)
        itemsize = 8 if any(word in header["type"] for word in ("double", "64", "long")) else 4
        shape = _volume_shape(tuple(header["sizes"]), itemsize, name)
        detached = header.pop("data file", None) or header.pop("datafile", None)
    except (nrrd.NRRDError, ValueError, KeyError, StopIteration) as error:
        raise damaged(name, f"its NRRD header is unreadable: {error}") from None
    payload = sibling(detached) if detached else stream.read()
    try:
        values = _nrrd_values(header, payload, math.prod(shape) * itemsize, name)
    except (nrrd.NRRDError, ValueError, KeyError, EOFError, zlib.error) as error:
        raise damaged(name, error) from None
    values = values.reshape(shape, order="F")
    scale = _MM_PER_UNIT.get(next(iter(header.get("space units", header.get("units", ()))), ""), 1)
    if header.get("space directions") is None:
        spacing = scale * header["spacings"][:3] if "spacings" in header else None
        return Image(values, None, spacing, np.zeros(3))
    steps = scale * np.asarray(header["space directions"], dtype=float)[:3, :3].T
    origin = scale * header.get("space origin", np.zeros(3))[:3]
    if steps.shape != (3, 3) or len(origin) != 3:
        raise damaged(name, "its header's axes do not span space")
    words = header.get("space", "").upper().split("-")
    code = (words[0] if len(words[0]) in (3, 4) and len(words) == 1 else [w[:1] for w in words])[:3]
    if "".join(code) not in ("RAS", "LAS", "LPS"):
        return Image(values, None, np.linalg.norm(steps, axis=0), np.zeros(3))
    to_ras = np.diag([1.0 if letter in "RAS" else -1.0 for letter in code])
    return _placed(values, to_ras @ steps, to_ras @ origin, name)


def decode_metaimage(data: bytes, name: str, sibling: Sibling) -> Image:
    """Read from bytes, which ITK's readers cannot: these files come in zips and object stores."""
    stream = io.BytesIO(data)
    header: dict[str, str] = {}
    while "ElementDataFile" not in header:
        line = stream.readline(4096).decode("utf-8-sig", "replace")
        if not line or len(header) > 1000:
            raise damaged(name, "its MetaImage header names no ElementDataFile")
        key, _, value = line.partition("=")
        header[key.strip()] = value.strip()

    def field(*keys: str) -> NDArray[np.float64] | None:
        text = next((header[key] for key in keys if key in header), None)
        return None if text is None else np.array(text.split(), dtype=float)

    def flag(*keys: str) -> bool:
        return any(header.get(key, "").lower() == "true" for key in keys)

    try:
        order = ">" if flag("BinaryDataByteOrderMSB", "ElementByteOrderMSB") else "<"
        dtype = np.dtype(order + _META_TYPES[header["ElementType"]])
        sizes = (*map(int, header["DimSize"].split()), int(header.get("ElementNumberOfChannels", 1)))
        shape = _volume_shape(sizes, dtype.itemsize, name)
        skip = int(header.get("HeaderSize", 0))
        spacing = field("ElementSpacing", "ElementSize")
        origin = field("Offset", "Position", "Origin")
        matrix = field("TransformMatrix", "Rotation", "Orientation")
        if matrix is not None:
            matrix = matrix.reshape(len(sizes) - 1, len(sizes) - 1)[:3, :3].T
    except (KeyError, ValueError) as error:
        raise damaged(name, f"its MetaImage header lacks or misstates {error}") from None

    location = header["ElementDataFile"]
    payload = stream.read() if location.upper() == "LOCAL" else sibling(location)
    size = math.prod(shape) * dtype.itemsize
    if flag("CompressedData"):
        payload = _inflate(payload, size, name)
    elif skip:
        payload = payload[skip if skip > 0 else -size :]
    if len(payload) != size:
        raise damaged(name, f"{len(payload):,} bytes of data where the header declares {size:,}")
    values = np.frombuffer(payload, dtype).reshape(shape, order="F")

    # ITK goes by the matrix. Tools disagree on whether the letters name where an axis
    # starts or where it points, so letters alone settle nothing but the default.
    letters = header.get("AnatomicalOrientation", "???").upper()
    doubt = ""
    if matrix is None or np.array_equal(matrix, np.eye(3)):
        matrix = np.eye(3) if letters == "RAI" else matrix
        if letters not in ("RAI", "???"):
            doubt = f"its AnatomicalOrientation, {letters}, has no TransformMatrix to match"
    return Image(
        values,
        None if matrix is None else LPS_TO_RAS @ matrix,
        None if spacing is None else spacing[:3],
        np.zeros(3) if origin is None or len(origin) < 3 else LPS_TO_RAS @ origin[:3],
        doubt,
    )


DECODERS: dict[str, Callable[[bytes, str, Sibling], Image]] = {
    ".nii.gz": decode_nifti,
    ".nii": decode_nifti,
    ".nrrd": decode_nrrd,
    ".nhdr": decode_nrrd,
    ".mhd": decode_metaimage,
    ".mha": decode_metaimage,
}


def _volume_shape(sizes: tuple[int, ...], itemsize: int, name: str) -> tuple[int, ...]:
    shape = tuple(map(int, sizes))
    if len(shape) < 3 or min(shape) < 1 or math.prod(shape[3:]) != 1:
        raise BadFile(
            f"{name} has shape {' x '.join(map(str, shape))}, but one 3-D volume is needed. "
            "Save each volume as a file of its own."
        )
    # Values are held as float32 at least, however small they are in the file.
    check_size(math.prod(shape) * max(itemsize, 4), VOLUME_LIMIT, name)
    return shape[:3]


def _placed(values: NDArray[Any], steps: NDArray[Any], origin: NDArray[Any], name: str) -> Image:
    spacing = np.linalg.norm(steps, axis=0)
    if not np.isfinite(steps).all() or np.linalg.det(steps) == 0:
        raise damaged(name, "its header's axes do not span space")
    return Image(values, steps / spacing, spacing, origin)


def _inflate(payload: bytes, size: int, name: str) -> bytes:
    """Unpack a zlib or gzip stream, but never to more than one byte past `size`."""
    inflater = zlib.decompressobj(zlib.MAX_WBITS | 32)
    try:
        data = inflater.decompress(payload, size + 1)
    except zlib.error as error:
        raise damaged(name, error) from None
    if not inflater.eof:
        raise damaged(name, _ENDLESS)
    return data


def _nrrd_values(header: dict[str, Any], payload: bytes, size: int, name: str) -> NDArray[Any]:
    """Unpack here, as pynrrd would do so without limit, and let pynrrd decode the result."""
    import nrrd

    if header["encoding"] in ("gzip", "gz", "bzip2", "bz2"):
        unpack: Any = gzip.open if header["encoding"][0] == "g" else bz2.open
        try:
            payload = unpack(io.BytesIO(payload)).read(size + _NRRD_PREAMBLE)
        except OSError as error:
            raise damaged(name, error) from None
        if len(payload) == size + _NRRD_PREAMBLE:
            raise damaged(name, _ENDLESS)
        header = {**header, "encoding": "raw"}
    with tempfile.TemporaryFile() as file:
        file.write(payload)
        file.seek(0)
        return nrrd.read_data(header, file)
