"""Programs and downloads that some tests need. With SAI_REQUIRE_TOOLS=1, a missing one fails."""

import os
import shutil

import pytest


def unavailable(reason):
    if os.environ.get("SAI_REQUIRE_TOOLS") == "1":
        pytest.fail(f"{reason} (and SAI_REQUIRE_TOOLS is set)")
    pytest.skip(reason)


def require_program(name):
    if not shutil.which(name):
        unavailable(f"{name} is not on PATH")
