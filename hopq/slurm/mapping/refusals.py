"""Slurm's words for the scheduler's refusals. Tools and people search for those words."""

import re

INVALID_PARTITION = "Invalid partition name specified"
DENIED = "Access/permission denied"

_INVALID_ACCOUNT = "Invalid account or account/partition combination specified"
# A refusal names the rule that it applies in brackets. The first pattern that matches is used.
_WORDS = {
    "there is no partition ": INVALID_PARTITION,
    "there is no project ": _INVALID_ACCOUNT,
    "there is no reservation ": "Requested reservation is invalid",
    "there is a reservation .+ already": "Duplicate reservation name",
    "has some of those nodes": "Requested reservation overlaps with another reservation",
    "no default partition": "No partition specified or system default partition",
    r"\(partitions\..+\.max_time\)": (
        "Requested time limit is invalid (missing or exceeds some limit)"
    ),
    r"\((partitions|projects)\..+\.(users|projects)\)": _INVALID_ACCOUNT,
    r"\(reservation\..+\)": "Access denied to requested reservation",
    r"\.max_priority\)": DENIED,
    r"\((partitions|projects)\..+\.(max_[a-z]+|[cg]pu_hours)\)": (
        "Job violates accounting/QOS policy (job submit limit, user's size and/or time limits)"
    ),
    " belong": DENIED,
}


def in_slurms_words(refusal: str) -> str:
    """Puts Slurm's words before a refusal, if Slurm has such a refusal too."""
    words = next((words for pattern, words in _WORDS.items() if re.search(pattern, refusal)), None)
    return f"{words}: {refusal}" if words else refusal
