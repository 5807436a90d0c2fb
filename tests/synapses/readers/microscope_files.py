"""Writers of simulated CZI and LIF files, from volumes of (channel, z, y, x)."""

import struct
from xml.etree.ElementTree import Element, SubElement, tostring

import numpy as np
import pytest


def save_czi(path, volumes, **options):
    """The scenes lie side by side, and have no names."""
    with pytest.importorskip("pylibCZIrw.czi").create_czi(str(path), **options) as file:
        for scene, volume in enumerate(volumes):
            for channel, z in np.ndindex(volume.shape[:2]):
                file.write(
                    volume.values[channel, z], (1000 * scene - 70, 30), {"C": channel, "Z": z}, scene=scene
                )
        scales = {f"scale_{axis}": nm / 1e9 for axis, nm in zip("zyx", volume.attrs["voxel_nm"], strict=True)}
        file.write_metadata(channel_names=dict(enumerate(volume["channel"].values)), **scales)
    return path


def save_lif(path, named, order="ZC"):
    """`named` has pairs of a name and a volume. Stacks run downward, and `order` is that of their planes."""
    root, blocks = Element("LMSDataContainerHeader", Version="2"), b""
    children = SubElement(SubElement(root, "Element", Name="project"), "Children")
    for number, (name, volume) in enumerate(named):
        stored = np.ascontiguousarray(volume.values if order == "CZ" else volume.values.swapaxes(0, 1))
        strides = dict(zip(order + "YX", map(str, stored.strides), strict=True))
        element = SubElement(children, "Element", Name=name)
        described = SubElement(SubElement(SubElement(element, "Data"), "Image"), "ImageDescription")
        channels, axes = SubElement(described, "Channels"), SubElement(described, "Dimensions")
        for index, colour in zip(range(len(volume)), ("Green", "Red", "Blue"), strict=False):
            own = {"LUTName": colour, "BytesInc": str(index * int(strides["C"])), "Resolution": "16"}
            zeros = dict.fromkeys(("DataType", "ChannelTag", "Min", "Max", "IsLUTInverted", "BitInc"), "0")
            SubElement(channels, "ChannelDescription", own | zeros, NameOfMeasuredQuantity="", Unit="")
        for code, axis, size, nm in zip(
            "123", "XYZ", volume.shape[:0:-1], volume.voxel_nm[::-1], strict=True
        ):
            length = (size - 1) * nm / 1e9 * (-1 if axis == "Z" else 1)
            own = {"NumberOfElements": str(size), "Length": str(length), "BytesInc": strides[axis]}
            if size > 1:
                SubElement(axes, "DimensionDescription", own, DimID=code, Origin="0", Unit="m", BitInc="0")
        block = f"MemBlock_{number}"
        SubElement(element, "Memory", Size=str(stored.nbytes), MemoryBlockID=block)
        blocks += struct.pack("<IIBQBI", 0x70, 14 + 2 * len(block), 0x2A, stored.nbytes, 0x2A, len(block))
        blocks += block.encode("utf-16-le") + stored.tobytes()
    text = tostring(root, encoding="unicode").encode("utf-16-le")
    path.write_bytes(struct.pack("<IIBI", 0x70, len(text) + 5, 0x2A, len(text) // 2) + text + blocks)
    return path
