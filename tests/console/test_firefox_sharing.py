"""The tests of `test_sharing.py`, which have a cluster of their own, run again in Firefox."""

from tests.console.test_firefox import module_page  # noqa: F401
from tests.console.test_sharing import *  # noqa: F403
