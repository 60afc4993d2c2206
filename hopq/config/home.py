"""HOPQ_HOME: the folder that holds the credentials files and the daemons' state."""

import contextlib
import os
import stat
import sys
from dataclasses import dataclass
from pathlib import Path
from typing import Literal, Self

from hopq.errors import InvalidInput

Role = Literal["client", "scheduler", "node"]

_FOLDERS = {"broker", "journal", "logs", "nodes", "replaced", "tls"}
# On Windows, recent Pythons turn 0o700 into an ACL that inherits nothing. That would lock a service
# out of a folder that an administrator made, so there the parent's ACL decides who has access.
_PRIVATE_FOLDER = 0o777 if sys.platform == "win32" else 0o700


@dataclass(frozen=True)
class Home:
    """Knows the path of everything in one HOPQ_HOME."""

    path: Path

    @classmethod
    def find(cls, path: str | os.PathLike[str] | None = None) -> Self:
        """Returns the home at `path`, else at HOPQ_HOME, else in the user's data folder."""
        chosen = path or os.environ.get("HOPQ_HOME")
        if not chosen:
            import platformdirs

            chosen = platformdirs.user_data_dir("hopq", appauthor=False)
        return cls(Path(chosen).expanduser().absolute())

    @property
    def settings(self) -> Path:
        return self.path / "settings.toml"

    @property
    def settings_origin(self) -> Path:
        """The record of the file that `settings` was copied from, if it is a copy."""
        return self.path / "settings-origin.json"

    @property
    def journal(self) -> Path:
        return self.path / "journal"

    @property
    def broker(self) -> Path:
        return self.path / "broker"

    @property
    def cluster_file(self) -> Path:
        """The record of what `hopq up` was asked to start. Only a local cluster has one."""
        return self.path / "cluster.json"

    @property
    def accounts(self) -> Path:
        return self.path / "accounts.json"

    @property
    def tls(self) -> Path:
        """The private RabbitMQ's certificates, kept apart so that its folder can be deleted."""
        return self.path / "tls"

    @property
    def replaced(self) -> Path:
        """Holds the files that a restore has moved out of its way."""
        return self.path / "replaced"

    def credentials(self, role: Role) -> Path:
        return self.path / ("credentials.toml" if role == "client" else f"{role}.credentials.toml")

    def is_local_client(self, credentials: Path) -> bool:
        """Returns whether `credentials` is the client's file of a cluster that `up` made here."""
        return credentials == self.credentials("client") and self.cluster_file.exists()

    def spool(self, node: str) -> Path:
        return self.path / "nodes" / node

    def spools(self) -> list[Path]:
        return sorted(self.path.glob("nodes/*/"))

    def log(self, part: str) -> Path:
        return self.path / "logs" / f"{part}.log"

    def create(self) -> None:
        make_private(self.path, _FOLDERS)


def make_private(folder: Path, own_folders: set[str]) -> None:
    """Creates `folder`, or makes an existing one, accessible to its owner alone.

    A folder that seems to have other uses is refused instead of changed: one that is another
    user's, is sticky like /tmp, or has subfolders other than `own_folders`.
    """
    try:
        folder.mkdir(_PRIVATE_FOLDER, parents=True, exist_ok=True)
        facts = folder.stat()
        if sys.platform == "win32" or not facts.st_mode & 0o077:
            return
        shared = facts.st_uid != os.getuid() or facts.st_mode & stat.S_ISVTX
        if shared or any(
            each.is_dir() and each.name not in own_folders for each in folder.iterdir()
        ):
            raise InvalidInput(
                f"{folder} is open to other users, and is not hopq's alone; "
                "name a new folder, or `chmod 700` this one"
            )
        folder.chmod(0o700)
    except OSError as error:
        raise InvalidInput(f"cannot use the folder {folder}: {error.strerror}") from error


def write_private(path: Path, data: bytes) -> None:
    """Writes a file atomically. No other user can read it at any moment."""
    # The name is random, so nobody who shares the folder can have put a file or a link there.
    draft = path.with_name(f".{path.name[:100]}.{os.urandom(6).hex()}")
    try:
        with open(draft, "xb", opener=lambda name, flags: os.open(name, flags, 0o600)) as file:
            file.write(data)
            file.flush()
            os.fsync(file.fileno())
        draft.replace(path)
    except BaseException:
        with contextlib.suppress(OSError):
            draft.unlink()
        raise
