import sys
from contextlib import ExitStack

import pytest

from support.kinds import KINDS


@pytest.fixture(scope="session")
def kinds(request, tmp_path_factory, isolated):
    """Gives a kind of store by its name. Its server starts when it is first asked for."""
    started = {}
    with ExitStack() as stack:

        def start(name):
            if name not in started:
                server = KINDS[name](tmp_path_factory.mktemp(name), request.getfixturevalue)
                started[name] = stack.enter_context(server)
            return started[name]

        yield start


@pytest.fixture(params=KINDS)
def kind(request, kinds, monkeypatch):
    """Each kind of store in turn, for a user who may write to it."""
    found = kinds(request.param)
    for name, value in found.env.items():
        monkeypatch.setenv(name, value)
    if constants := sys.modules.get("huggingface_hub.constants"):  # it reads its variables once
        monkeypatch.setattr(
            constants, "ENDPOINT", found.env.get("HF_ENDPOINT", "http://127.0.0.1:1")
        )
    return found
