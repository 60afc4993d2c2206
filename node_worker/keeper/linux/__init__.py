"""Containment on Linux: a child subreaper, and a cgroup where one can be made."""
