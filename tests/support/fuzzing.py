import copy
import os
import resource
import signal
from contextlib import contextmanager

import psutil
import pytest
from hypothesis import strategies as st

EXAMPLES = int(os.environ.get("FA_TEST_FUZZ", 200))
ODD = [
    "",
    "../..",
    "a;b",
    "${x}",
    "]]",
    '"',
    "\0",
    "\ud800",
    "9" * 50,
    "1.x",
    "git-",
    -1,
    1.5,
    10**30,
    [[]],
    {"": {}},
]
values = (
    st.sampled_from(ODD)
    | st.none()
    | st.booleans()
    | st.text(max_size=8)
    | st.lists(st.text(max_size=4), max_size=2)
)


@st.composite
def corrupted(draw, original):
    data = bytearray(original)
    for _ in range(draw(st.integers(1, 4))):
        at = draw(st.integers(0, len(data) - 1))
        patch = draw(
            st.binary(min_size=1, max_size=3) | st.sampled_from([b"..", b"/", b"7777777", b"\xff"])
        )
        data[at : at + len(patch)] = patch
    return bytes(data[: draw(st.none() | st.integers(0, len(data)))])


@st.composite
def mutated(draw, original):
    """A JSON document with one value, at any depth, replaced or removed."""
    node = document = copy.deepcopy(original)
    while True:
        key = draw(st.sampled_from(sorted(node) if isinstance(node, dict) else range(len(node))))
        if not (node[key] and isinstance(node[key], dict | list) and draw(st.integers(0, 3))):
            break
        node = node[key]
    if draw(st.integers(0, 4)):
        node[key] = draw(values)
    else:
        del node[key]
    return document


@st.composite
def with_odd_fields(draw, original, headers):
    """A binary with a few integers replaced. `headers` lists the (offset, size) to aim at."""
    data, random = bytearray(original), draw(st.randoms(use_true_random=True))
    for _ in range(random.randint(1, 4)):
        (start, size), width = random.choice(headers), random.choice([1, 2, 4, 4, 8])
        at, top = start + random.randrange(0, size, width), 256**width
        old = int.from_bytes(data[at : at + width], "little")
        near = [old - 1, old + 1, old * 2, old ^ 1 << random.randrange(8 * width), len(data)]
        new = random.choice([0, 1, -1, top // 2, top // 2 - 1, random.randrange(top), *near])
        data[at : at + width] = (new % top).to_bytes(width, "little")
    return bytes(data[: len(original)])


def with_checksums(data):
    """A tar whose mutated headers get past tarfile's first check."""
    data = bytearray(data)
    for at in range(0, len(data) - 511, 512):
        if data[at + 257 : at + 262] == b"ustar":
            data[at + 148 : at + 156] = b" " * 8
            data[at + 148 : at + 156] = b"%06o\0 " % sum(data[at : at + 512])
    return bytes(data)


@contextmanager
def within_bounds(seconds=5, memory=768 << 20):
    """Fails a block that takes more processor time, or more memory besides what is in use now."""

    def stop(*_):
        pytest.fail(f"it took more than {seconds} s")

    limits, handler = resource.getrlimit(resource.RLIMIT_AS), signal.signal(signal.SIGPROF, stop)
    resource.setrlimit(resource.RLIMIT_AS, (psutil.Process().memory_info().vms + memory, limits[1]))
    signal.setitimer(signal.ITIMER_PROF, seconds)
    try:
        yield
    finally:
        signal.setitimer(signal.ITIMER_PROF, 0)
        signal.signal(signal.SIGPROF, handler)
        resource.setrlimit(resource.RLIMIT_AS, limits)
