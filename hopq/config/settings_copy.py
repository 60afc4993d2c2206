"""The copy of a settings file that `--config` leaves in HOPQ_HOME, and the file that it came from.

Daemons start from the copy, so that they need nothing outside the home. But a person may edit
either file, so a reload takes whichever has changed since the copy was made.
"""

import hashlib
import os
from pathlib import Path

from broker.protocol.base import Model
from hopq.config import toml_file
from hopq.config.home import Home, write_private
from hopq.errors import InvalidInput


class _Origin(Model):
    path: str  # in hexadecimal, because a path need not be UTF-8
    digest: str  # of what was copied
    owners: tuple[int, ...]  # of the file, and of the link if the path is one


def store(home: Home, data: bytes, original: Path | None) -> None:
    """Makes `data` the home's settings, and notes the file that it was read from."""
    write_private(home.settings, data)
    path = original and Path(os.path.abspath(original))
    if path and path != home.settings and path.is_file():
        origin = _Origin(path=os.fsencode(path).hex(), digest=_digest(data), owners=_owners(path))
        write_private(home.settings_origin, origin.model_dump_json().encode())
    else:
        home.settings_origin.unlink(missing_ok=True)


def newest(home: Home) -> Path:
    """Returns the original if it has changed since it was copied, and else the home's file.

    Raises InvalidInput if the two have changed in different ways.
    """
    try:
        origin = _Origin.model_validate_json(home.settings_origin.read_bytes())
        original = Path(os.fsdecode(bytes.fromhex(origin.path)))
    except (FileNotFoundError, ValueError):
        return home.settings
    if not os.path.isfile(original) or (latest := _digest_of(original)) == origin.digest:
        return home.settings
    of_copy = _digest_of(home.settings) if home.settings.exists() else origin.digest
    # In a folder such as /tmp, anyone could have put a file in the place of one that was deleted.
    if set(_owners(original)) - {0, home.path.stat().st_uid, *origin.owners}:
        if of_copy == latest:
            return home.settings
        raise InvalidInput(
            f"{original} has another owner than when it was copied; "
            f"if you trust it, copy it to {home.settings} yourself"
        )
    if of_copy not in (origin.digest, latest):
        raise InvalidInput(
            f"both {original} and its copy {home.settings} have been edited; "
            "copy the one that you want over the other"
        )
    return original


def _owners(path: Path) -> tuple[int, ...]:
    return path.stat().st_uid, path.lstat().st_uid


def _digest_of(path: Path) -> str:
    return _digest(toml_file.read_bytes(path))


def _digest(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()
