"""The guard on every release: what it stored still opens, and what it offered is still there.

These tests drive both sides from outside, so no change of structure is a reason to edit them.
"""

import pytest

from support.release import LATEST, RELEASES, used_release


@pytest.fixture(scope="session", params=RELEASES)
def release(request, isolated):
    return used_release(request.param)


@pytest.fixture(scope="session")
def latest(isolated):
    """The release whose loader and binding still hit too."""
    return used_release(LATEST)


@pytest.fixture
def user(machine):
    """A machine that may not compile, cannot, and cannot download the source either."""
    nowhere = machine.root / "nowhere"
    del machine.env["TINY_BUILDS"]  # as on the machine that built the release's pieces
    return machine.without_compiler().set(
        FA_CACHE_MODE="require", CXX=nowhere, PIP_NO_INDEX=1, PIP_FIND_LINKS=nowhere
    )
