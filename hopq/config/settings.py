"""The settings file, which holds the sections of the scheduler, the worker and monitoring."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from actors.model.settings import RebootPlan, SchedulerSettings
from hopq.config import text_file, toml_file
from hopq.config.home import Home
from monitoring.settings import MonitoringSettings
from node_worker.settings import WorkerSettings


class Settings(SchedulerSettings, WorkerSettings, MonitoringSettings):
    """Every section of the file. Each daemon accepts them all, so a cluster can share one file."""

    @property
    def reboot_plan(self) -> RebootPlan:
        node = self.node
        return RebootPlan(
            command=node.reboot,
            on_scheduler=node.reboot_on == "scheduler",
            boot_timeout=node.boot_timeout,
        )


@dataclass(frozen=True)
class SettingsFile:
    """A valid file as it was read. `data` is None if there is no file, so the defaults apply."""

    path: Path
    data: bytes | None
    settings: Settings

    def where(self, keys: Sequence[str]) -> str:
        """Returns words such as "settings.toml, line 7: access.admins"."""
        text = text_file.decode(self.data or b"", str(self.path))
        return toml_file.where(self.path, text, keys)


@dataclass(frozen=True)
class LocalTrust:
    """What a worker of a local cluster allows beyond its file, so that `hopq up` needs no file."""

    user: str | None = None  # who started the cluster; their tasks run as the worker's own account
    anyone: bool = False  # `run_as_self` and `allow_root` are true unless the file sets them

    def added_to(self, chosen: Settings) -> Settings:
        if self.user is None:
            return chosen
        node = chosen.node
        changes: dict[str, object] = {"own_users": (*node.own_users, self.user)}
        if self.anyone:
            changes |= dict.fromkeys({"run_as_self", "allow_root"} - node.model_fields_set, True)
        return chosen.model_copy(update={"node": node.model_copy(update=changes)})


def read(path: Path) -> SettingsFile:
    """Raises InvalidInput unless the file can be read and is valid."""
    data = toml_file.read_bytes(path)
    return SettingsFile(path, data, toml_file.parse(data, path, Settings))


def find(home: Home, path: Path | None = None) -> SettingsFile:
    """Reads `path`, else the home's file, else gives the defaults."""
    if path is None and not home.settings.exists():
        return SettingsFile(home.settings, None, Settings())
    return read(path or home.settings)


def load(home: Home, path: Path | None = None) -> Settings:
    """Returns the settings of the file that `find` reads."""
    return find(home, path).settings
