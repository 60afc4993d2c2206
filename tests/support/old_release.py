"""The code of hopq's first release, for tests of an upgrade."""

import tarfile
from pathlib import Path

_SAMPLE = Path(__file__).parents[1] / "samples" / "first-release.tar.xz"


def old_hopq(folder):
    """Unpacks it. Returns the variables with which `python -P -m hopq` is that release."""
    with tarfile.open(_SAMPLE) as archive:
        for member in filter(tarfile.TarInfo.isfile, archive):
            (folder / member.name).parent.mkdir(parents=True, exist_ok=True)
            (folder / member.name).write_bytes(archive.extractfile(member).read())
    return {"PYTHONPATH": str(folder)}
