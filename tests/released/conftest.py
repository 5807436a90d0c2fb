import tarfile
from functools import cache
from pathlib import Path

import pytest


@pytest.fixture(scope="session")
def archive_of(tmp_path_factory):
    """Gives the unpacked archive of a release. `make_archive.py` says what lies in its folder `study`."""

    @cache
    def unpack(release):
        folder = tmp_path_factory.mktemp("released")
        with tarfile.open(Path(__file__).with_name(f"{release}.tar.xz")) as archive:
            # Debian 12's Python has no filters, and later versions warn if none is chosen.
            archive.extraction_filter = getattr(tarfile, "data_filter", None)
            archive.extractall(folder)
        return folder

    return unpack
