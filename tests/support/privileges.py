"""Some faults can be staged only by root. In CI they must run; elsewhere they are skipped."""

import os

import pytest


def require(condition, what):
    if not condition:
        (pytest.fail if os.environ.get("CI") else pytest.skip)(f"this test needs {what}")


def require_root():
    require(os.geteuid() == 0, "root")
