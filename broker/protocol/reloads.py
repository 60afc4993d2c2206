"""What an administrator is told about a reload of the settings."""

from broker.protocol.base import Model

# A duration or a size is text such as "30m", and a table such as `labels` is a mapping.
SettingValue = bool | int | float | str | tuple[str, ...] | dict[str, str | int]


class SettingChange(Model):
    """One setting whose value in the file differs from the value that was in force."""

    key: str  # such as partitions.debug.max_time; the value of `partitions` is a list of names
    old: SettingValue | None = None  # null means that it is not set
    new: SettingValue | None = None
    daemons: tuple[str, ...]  # those that it concerns: "scheduler", or "worker " and a node's name


class ReloadReport(Model):
    """What a reload has changed, or for a check what it would change."""

    file: str  # the file that the scheduler read, on its own host
    changed: tuple[SettingChange, ...] = ()
    needs_restart: tuple[SettingChange, ...] = ()  # the old values of these are still in force
    warnings: tuple[str, ...] = ()
    failures: tuple[str, ...] = ()  # what could not be done, such as reloading one of the workers
