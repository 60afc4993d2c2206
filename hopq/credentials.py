"""A credentials file: the broker's URL, with the account that one part of hopq uses."""

import json
import os
from pathlib import Path

from broker.endpoint import Endpoint
from broker.protocol.base import Section
from hopq import toml_file
from hopq.errors import InvalidInput, NoCluster
from hopq.home import Home, Role, write_private

FORMAT = 1


class _Credentials(Section, extra="ignore"):
    format: int = FORMAT
    url: str


def locate(home: Home, role: Role, given: str | os.PathLike[str] | None = None) -> Path:
    if chosen := given or os.environ.get("HOPQ_CREDENTIALS"):
        return Path(chosen)
    for path in (home.credentials(role), home.credentials("client")):
        if os.path.lexists(path):
            return path
    raise NoCluster(
        f"no cluster is set up in {home.path}; start one with `hopq up`, "
        "or set HOPQ_CREDENTIALS to a remote one's credentials file"
    )


def read(path: Path) -> Endpoint:
    stored = toml_file.parse(toml_file.read_bytes(path), path, _Credentials)
    if stored.format > FORMAT:
        raise InvalidInput(f"{path} is from a newer hopq; upgrade hopq")
    try:
        return Endpoint.parse(stored.url)
    except ValueError as error:
        raise InvalidInput(f"{path}: url: {error}") from None


def write(path: Path, endpoint: Endpoint) -> None:
    url = json.dumps(endpoint.url(with_password=True))
    write_private(path, f"format = {FORMAT}\nurl = {url}\n".encode())
