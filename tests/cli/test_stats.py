"""`fa-cache stats`, and what `--json` says of each piece."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from fa_cache.local import stats
from fa_cache.local.cache import LocalCache
from support.projects import Parent, append, commit, tiny_call


def test_hits_misses_bytes_and_time_saved_add_up(machine, demo):
    assert "no build has been counted yet" in machine.cli("stats").out
    asked, remote, local = (
        machine.cli(command, *demo.flags, "--json").json["pieces"]
        for command in ("status", "fetch", "fetch")
    )
    for pieces, origin in ((asked, "store"), (remote, "store"), (local, "local")):
        for piece in pieces:
            blob = demo.store / f"v1/blobs/{piece['sha256']}.tar.zst"
            assert (piece["origin"], piece["bytes"]) == (origin, blob.stat().st_size)
            assert piece["seconds"] is None if pieces is asked else piece["seconds"] >= 0
    machine.set(PIP_NO_INDEX=1, PIP_FIND_LINKS="")
    machine.cli("fetch", *demo.flags, "--archs", "80;90", expect=3)

    size, counted = sum(piece["bytes"] for piece in remote), machine.cli("stats", "--json").json
    assert (counted["hits"], counted["hit_bytes"]) == (4, 2 * size)
    assert (counted["misses"], counted["compiled"], counted["imported"]) == (1, 0, [])
    assert counted["downloaded"] == [{"from": str(demo.store), "pieces": 2, "bytes": size}]
    assert counted["core_seconds_saved"] > 100
    shown = machine.cli("stats", "--reset").text
    assert "80%: 4 pieces" in shown and "min of one core" in shown
    assert machine.cli("stats", "--json").json["hits"] == 0


def test_a_projects_hit_saves_what_its_builder_measured(machines, tiny):
    """Configuring again counts for nothing."""
    busy = "import time\\nwhile time.process_time() < 1: pass"
    append(tiny / "CMakeLists.txt", f'execute_process(COMMAND python3 -c "{busy}")\n')
    commit(tiny)
    builder, user = (machines(name, FA_CACHE_STORES=tiny.parent / "store") for name in "ab")
    parent = Parent(builder, tiny_call(tiny))
    parent.configure()
    (piece,) = builder.cli("build", "--request", parent.request, "--publish", "--json").json[
        "pieces"
    ]
    assert piece["origin"] == "compiler" and piece["seconds"] >= 1 and piece["bytes"] > 0
    assert piece["published"]
    counted = builder.cli("stats", "--json").json
    assert (counted["hits"], counted["misses"], counted["compiled_bytes"]) == (0, 1, piece["bytes"])
    builder.cli("build", "--request", parent.request, "--mode", "rebuild")
    assert builder.cli("publish").out.endswith(": 1 present\n")

    parent = Parent(user, tiny_call(tiny))
    assert parent.hits() and parent.hits()
    counted = user.cli("stats", "--json").json
    assert counted["hits"] == 1 and counted["core_seconds_saved"] >= 1


def test_builds_side_by_side_lose_no_count(tmp_path):
    local, one = LocalCache(tmp_path), {(stats.HIT, ""): stats.Total(1, 2, 3)}
    with ThreadPoolExecutor(8) as pool:
        list(pool.map(lambda _: stats.add(local, one), range(40)))
    assert stats.read(local).totals == {(stats.HIT, ""): (40, 80, 120)}


@pytest.mark.parametrize("text", ["", "[]", '{"since": 1, "totals": [["hit", "", 1e999, 1, 1]]}'])
def test_damaged_totals_start_again(tmp_path, text):
    (tmp_path / "stats.json").write_text(text)
    stats.add(LocalCache(tmp_path), one := {(stats.HIT, ""): stats.Total(1, 2, 3)})
    assert stats.read(LocalCache(tmp_path)).totals == one
