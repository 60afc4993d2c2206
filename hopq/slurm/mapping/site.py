"""The site's settings for Slurm's commands, in a file beside them."""

import os
import re
import sys
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, Field, field_validator

from broker.protocol.base import Section
from broker.protocol.specs import Labels, Name
from hopq.slurm.errors import IN_THE_SETTINGS, quoted

FILE = "hopq-slurm.toml"

# The rules of a partition, under hopq's names and Slurm's. As labels they would match no node.
_RULE = re.compile(
    r"(?i:(max|min|default|def)[_-].+|max(time|wall|nodes|cpus|gpus|mem|jobs|tasks|tres|prio).*"
    r"|(default|wall)?time(_?limit)?|default|defmem.*|users|projects|accounts|per_?user|total"
    r"|labels|(allow|deny)_?(accounts|groups|qos|users)|grp(tres|jobs|cpus).*|preempt_?mode)"
    r"|(Max|Min)[A-Z].*"
)


def _refuse_rules(labels: Any) -> Any:
    """Refuses a rule among a partition's labels. `preemptible = "yes"` may well be a label."""
    for key, value in labels.items() if isinstance(labels, dict) else ():
        if _RULE.fullmatch(key) or (key == "preemptible" and not isinstance(value, str)):
            raise ValueError(
                f"{quoted(key)} is a rule, but this file gives only the labels of a partition's "
                f"nodes; {IN_THE_SETTINGS}"
            )
    return labels


class SiteSettings(Section):
    """The contents of hopq-slurm.toml. Its partitions apply while the scheduler declares none."""

    cluster_name: Name = "hopq"
    default_partition: Name = "main"  # every node, unless a label or `partitions` defines it
    # None: "ignore" while the cluster has no partitions of its own, and then "refuse".
    unknown_partition: Literal["refuse", "ignore", "wait"] | None = None
    # Each partition's labels.
    partitions: dict[Name, Annotated[Labels, BeforeValidator(_refuse_rules)]] = Field(
        default_factory=dict
    )
    projects: None = None

    @field_validator("projects", mode="before")
    @classmethod
    def _refuse_projects(cls, _: object) -> None:
        raise ValueError(IN_THE_SETTINGS)


def folder() -> Path:
    """Returns the folder in which the running program is installed."""
    return Path(os.path.realpath(sys.argv[0])).parent


def load() -> SiteSettings:
    path = Path(os.environ.get("HOPQ_SLURM_SETTINGS") or folder() / FILE)
    if not os.environ.get("HOPQ_SLURM_SETTINGS") and not os.path.lexists(path):
        return SiteSettings.model_construct()
    from hopq.config import toml_file

    return toml_file.parse(toml_file.read_bytes(path), path, SiteSettings)
