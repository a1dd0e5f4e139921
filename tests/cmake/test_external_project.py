"""Miss, publish and hit through fa_cache_external_project, and what tells the two apart."""

import shutil

import pytest

from fa_cache.artifact import binary
from support.projects import HOST_ONLY, Parent, commit, edit_answer, git, tiny_call, write


def test_a_miss_compiles_and_another_machine_hits_through_s3(machines, tiny, minio):
    store = f"s3://{minio.bucket()}/team/fa"
    builder = machines("builder", **minio.env)
    first = Parent(builder, tiny_call(tiny, "", "80 90"))
    said = first.configure().text
    assert "miss for tiny" in said and "compiling with" in said
    assert (first.hit, first.answer(), builder.builds) == (False, 42, 1)
    built = binary.inspect(first.request / "install")
    assert built.archs == {"lib/libtiny.so": {"sm_80", "sm_90"}}
    builder.cli("publish", "--to", store)

    user = machines("user", FA_CACHE_STORES=store, **minio.env).without_compiler()
    second = Parent(user, tiny_call(tiny, "", "80 90"))
    assert (second.make(), second.hit, user.builds) == (42, True, 0)
    library = "install/lib/libtiny.so"
    assert (second.request / library).read_bytes() == (first.request / library).read_bytes()


@pytest.mark.parametrize(
    "archs", ["90 80", "9.0,8.0", "SM_90 sm_80 80", "80-90", "Ampere Hopper", "90"]
)
def test_another_order_spelling_or_subset_of_the_archs_hits(machine, tiny, cuda_store, archs):
    assert Parent(machine, tiny_call(tiny, "", archs)).hits(f"-DFA_CACHE_STORES={cuda_store}")


@pytest.mark.parametrize("archs", ["86", "80 90 100", "90a", "8.0+PTX"])
def test_an_arch_that_the_build_does_not_hold_misses(machine, tiny, cuda_store, archs):
    parent = Parent(machine, tiny_call(tiny, "", archs))
    assert (
        "it holds sm_80, sm_90 and not" in parent.configure(f"-DFA_CACHE_STORES={cuda_store}").text
    )
    assert not parent.hit


def test_the_parents_cuda_architectures_are_the_default(machine, tiny, cuda_store):
    parent = Parent(machine.set(FA_CACHE_STORES=cuda_store), tiny_call(tiny, "", archs=""))
    assert parent.hits("-DCMAKE_CUDA_ARCHITECTURES=90-real;80")


@pytest.mark.parametrize(
    ("lists", "variables", "arch"),
    [
        ("enable_language(CUDA)", {"TORCH_CUDA_ARCH_LIST": "9.0"}, "sm_90"),
        ('set(CMAKE_CUDA_ARCHITECTURES 75 CACHE STRING "ours")', {"CUDAARCHS": "90"}, "sm_75"),
        ("set(CMAKE_CUDA_ARCHITECTURES OFF)", {"TORCH_CUDA_ARCH_LIST": "9.0"}, "sm_90"),
        ("set(CMAKE_CUDA_ARCHITECTURES OFF)\nset(TORCH_CUDA_ARCH_LIST 8.6)", {}, "sm_86"),
        ("", {"CUDAARCHS": "OFF", "FLASH_ATTN_CUDA_ARCHS": "80"}, "sm_80"),
    ],
)
def test_the_compilers_default_and_off_are_no_choice_of_arch(machine, tiny, lists, variables, arch):
    parent = Parent(machine.set(**variables), f"{lists}\n{tiny_call(tiny, archs='')}")
    assert f", {arch}: 0 of 1" in parent.configure().text


def test_paths_in_arguments_do_not_tie_a_piece_to_its_folders(machine, tiny):
    extra = HOST_ONLY + ' "-DA=${CMAKE_BINARY_DIR}/x" "-DB=${CMAKE_SOURCE_DIR}"'
    Parent(machine, tiny_call(tiny, extra)).make()
    moved = shutil.move(tiny, tiny.with_name("moved here"))
    assert Parent(machine, tiny_call(moved, extra), name="other parent").make() == 42
    assert machine.builds == 1


@pytest.mark.parametrize(
    ("change", "extra", "answer"),
    [
        (lambda source: commit(source, {"include/tiny.h": "int tiny_answer();"}), "", 42),
        (lambda source: edit_answer(source, 7), "", 7),
        (lambda source: (source / "include" / "stdc-predef.h").touch(), "", 42),
        (lambda source: None, "-DTINY_OFFSET=1", 43),
        (lambda source: None, "KEY torch-2.9", 42),
    ],
    ids=["commit", "edit", "untracked file", "argument", "key"],
)
def test_what_can_change_the_result_misses(machine, tiny, store, change, extra, answer):
    change(tiny)
    parent = Parent(machine.set(FA_CACHE_STORES=store), tiny_call(tiny, f"{HOST_ONLY} {extra}"))
    assert (parent.make(), parent.hit, machine.builds) == (answer, False, 1)


def test_a_dirty_build_never_passes_for_its_commit(machine, tiny):
    edit_answer(tiny, 7)
    assert Parent(machine, tiny_call(tiny), name="dirty").make() == 7
    assert Parent(machine, tiny_call(tiny), name="dirty-again").hits()
    git(tiny, "checkout", ".")
    assert Parent(machine, tiny_call(tiny), name="clean").make() == 42


@pytest.mark.quick
def test_a_git_url_hits_with_no_clone_and_compiles_from_one(machines, tiny, store):
    git(tiny, "tag", "--annotate", "v1", "--message", "v1")
    call = tiny_call(f"GIT_REPOSITORY file://{tiny} GIT_TAG v1")
    user = machines("user", FA_CACHE_STORES=store)
    assert Parent(user, call).hits()
    assert not list(user.cache.glob("sources/git-*"))

    builder = machines("builder")
    assert (Parent(builder, call).make(), builder.builds) == (42, 1)


@pytest.mark.quick
def test_require_fails_on_a_miss_and_compiles_nothing(machine, tiny):
    ran = Parent(machine, tiny_call(tiny)).configure("-DFA_CACHE_MODE=require", expect=False)
    assert "miss for tiny" in ran.text and "compiling is not allowed" in ran.text
    assert machine.builds == 0


def test_rebuild_compiles_despite_a_hit_once_and_caches_it(machine, tiny, store):
    parent = Parent(machine.set(FA_CACHE_STORES=store), tiny_call(tiny))
    assert (parent.make("-DFA_CACHE_MODE=rebuild"), parent.hit) == (42, False)
    assert (parent.make(), machine.builds) == (42, 1)
    assert Parent(machine, tiny_call(tiny), name="second").hits("-DFA_CACHE_STORES=none")


@pytest.mark.parametrize("option", ["-DFA_CACHE_MODE=off", "-DFA_BUILD_WITH_CACHE=OFF"])
def test_off_neither_reads_nor_writes_the_cache(machine, tiny, store, serve, option):
    server = serve(store)
    parent = Parent(machine.set(FA_CACHE_STORES=server.url), tiny_call(tiny))
    assert (parent.make(option), parent.hit, machine.builds) == (42, False, 1)
    edit_answer(tiny, 7)
    assert parent.answer() == 7
    assert not server.log and not machine.cache.exists()


@pytest.mark.parametrize("blocked", ["cache", "cache/locks"])
def test_a_cache_that_cannot_be_written_does_not_break_the_build(machine, tiny, blocked):
    write(machine.root, {blocked: "a file is in the way"})
    parent = Parent(machine, tiny_call(tiny))
    assert "cannot be used" in parent.configure().text
    assert parent.answer() == 42


@pytest.mark.quick
def test_a_compile_error_is_shown_and_nothing_is_cached(machine, tiny):
    edit_answer(tiny, "undeclared_thing")
    parent = Parent(machine, tiny_call(tiny))
    parent.configure()
    said = parent.build(expect=False).text
    assert "compiling failed" in said and "undeclared_thing" in said
    assert not (machine.cache / "v1").exists()


def test_a_declared_library_that_is_not_installed_is_an_error(machine, tiny):
    call = tiny_call(tiny).replace("lib/libtiny.so", "lib/libtiny.so lib/libother.so")
    parent = Parent(machine, call)
    parent.configure()
    assert "it lacks lib/libother.so" in parent.build(expect=False).text
    assert not (machine.cache / "v1").exists()


def test_text_stays_text_and_secret_arguments_stay_out_of_manifests(machine, tiny):
    odd = r"hunter2 \"quoted\" \${HOME} `id` \\ é"
    echo = 'file(WRITE "$ENV{TINY_BUILDS}.odd" "${ODD}|${LIST}")\n'
    commit(tiny, {"CMakeLists.txt": (tiny / "CMakeLists.txt").read_text() + echo})
    assert Parent(machine, tiny_call(tiny, f'{HOST_ONLY} "-DODD={odd}" "-DLIST=a;b"')).make() == 42
    assert (
        machine.temporary / "builds.log.odd"
    ).read_text() == 'hunter2 "quoted" ${HOME} `id` \\ é|a;b'
    assert "hunter2" not in machine.cli("list", "--json").out


@pytest.mark.parametrize(
    "setting",
    [
        "STORES=http://me:hunter2@127.0.0.1:1/fa",
        "STORES=http://me:hunter2/x@127.0.0.1:1/fa",
        "PREBUILT=http://me:hunter2@127.0.0.1:1/a.whl",
        "PREBUILT=http://127.0.0.1:1/t/hunter2/a.conda",
    ],
)
def test_a_password_given_with_d_is_refused_and_not_saved(machine, tiny, setting):
    parent = Parent(machine, tiny_call(tiny))
    ran = parent.configure(f"-DFA_CACHE_{setting}", expect=False)
    assert "holds a secret" in ran.text
    assert "hunter2" not in ran.text + (parent.folder / "CMakeCache.txt").read_text()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("SOURCE_DIRECTORY x LIBRARIES a.so", "unknown argument 'SOURCE_DIRECTORY'"),
        ("SOURCE_DIR . LIBRARIES a.so ARCH 80", "unknown argument 'ARCH'"),
        ("LIBRARIES a.so", "give SOURCE_DIR, or GIT_REPOSITORY with GIT_TAG"),
        ("SOURCE_DIR .", "list what it installs in LIBRARIES"),
        ("SOURCE_DIR nowhere ARCHS 80 LIBRARIES a.so", "nowhere does not exist"),
        ("SOURCE_DIR . ARCHS eighty LIBRARIES a.so", "`eighty` is not a GPU arch"),
        ("SOURCE_DIR . LIBRARIES a.so", "no arch was given and no GPU was found"),
        ("SOURCE_DIR . ARCHS 80 LIBRARIES ../a.so", "leaves its folder"),
        ("SOURCE_DIR . CMAKE_ARGS -DA=$<CONFIG> LIBRARIES a.so", "generator expression"),
        ("SOURCE_DIR . ARCHS 80 PYTHON ${unset} LIBRARIES a.so", "PYTHON names no interpreter"),
        ("SOURCE_DIR . ARCHS 80 PYTHON /nowhere LIBRARIES a.so", "there is no Python at /nowhere"),
        ("SOURCE_DIR . ARCHS 80 PATCHES a.patch LIBRARIES a.so", "a.patch: No such file"),
    ],
)
def test_a_bad_call_names_its_cause(machine, arguments, message):
    parent = Parent(
        machine.set(CUDA_VISIBLE_DEVICES=""), f"fa_cache_external_project(tiny {arguments})"
    )
    assert message in parent.configure(expect=False).text


def test_an_empty_build_type_in_the_arguments_is_the_release_that_is_keyed(machine, tiny):
    commit(tiny, {"src/answer.c": "int tiny_answer(void) { return NDEBUG; }"})
    assert Parent(machine, tiny_call(tiny, f"{HOST_ONLY} -DCMAKE_BUILD_TYPE=")).make() == 1


def test_what_a_build_writes_into_a_downloaded_source_does_not_reach_the_next(machine, tiny):
    generate = 'if(FAST)\nfile(WRITE "${CMAKE_SOURCE_DIR}/src/fast.h" "")\nendif()\n'
    code = '#if __has_include("fast.h")\n#define N 1\n#else\n#define N 2\n#endif\n'
    lists = (tiny / "CMakeLists.txt").read_text() + generate
    commit(
        tiny, {"CMakeLists.txt": lists, "src/answer.c": code + "int tiny_answer() { return N; }"}
    )
    url = f"GIT_REPOSITORY file://{tiny} GIT_TAG main"
    assert Parent(machine, tiny_call(url, f"{HOST_ONLY} -DFAST=ON"), name="fast").make() == 1
    assert Parent(machine, tiny_call(url), name="plain").make() == 2


@pytest.mark.parametrize("argument", ["-C ", "-DCMAKE_PROJECT_INCLUDE="])
def test_a_script_that_an_argument_names_is_checked_and_watched_even_with_a_lock(
    machine, tiny, argument
):
    script = machine.root / "offset.cmake"
    script.write_text('set(TINY_OFFSET 1 CACHE STRING "" FORCE)')
    call = tiny_call(tiny, f"LOCK_FILE ../fa-cache.lock {HOST_ONLY} {argument}{script}")
    parent = Parent(machine.set(FA_CACHE_STORES=machine.root / "store"), call)
    assert parent.make() == 43
    machine.cli("publish")
    machine.cli("lock", "--request", parent.request)
    assert "only the engine can check" in parent.configure().text and parent.hit
    script.write_text('set(TINY_OFFSET 5 CACHE STRING "" FORCE)')
    assert parent.answer() == 47


def test_code_for_this_cpu_alone_is_not_cached(machine, tiny):
    parent = Parent(machine.set(CFLAGS="-march=native"), tiny_call(tiny))
    parent.configure()
    assert "not cached: it is for this CPU" in parent.build().text and parent.answer() == 42
