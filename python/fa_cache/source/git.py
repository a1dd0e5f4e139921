"""A repository at a ref, resolved without a clone."""

from __future__ import annotations

import os
import posixpath
import re
from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from pathlib import Path, PurePosixPath
from typing import NamedTuple

from fa_cache.config import pins
from fa_cache.source.download import Download
from fa_cache.source.revision import Revision
from fa_cache.util import files, log
from fa_cache.util.errors import FaCacheError, UsageError
from fa_cache.util.programs import LONGEST_RUN, output
from fa_cache.util.redaction import redact

COMMIT = re.compile(r"[0-9a-f]{40}|[0-9a-f]{64}")
LINK, SUBMODULE = "120000", "160000"  # git's modes
# Set while git runs a hook, and they would point our commands at that repository.
_REPOSITORY_VARIABLES = ("GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE", "GIT_PREFIX")
_SECONDS_TO_ANSWER = 120  # for a server to name a ref's commit, over any protocol


def git(
    *arguments: str | Path,
    fix: str = "",
    stdin: bytes = b"",
    env: Mapping[str, str] | None = None,
    seconds: float = LONGEST_RUN,
) -> str:
    """The output of git, which never asks a question, and gives up on a silent server."""
    ours = {name: value for name, value in os.environ.items() if name not in _REPOSITORY_VARIABLES}
    ours |= {"GIT_OPTIONAL_LOCKS": "0", "GIT_TERMINAL_PROMPT": "0"}  # never write, never ask
    ours.setdefault("GIT_HTTP_LOW_SPEED_LIMIT", "1")
    ours.setdefault("GIT_HTTP_LOW_SPEED_TIME", "60")
    return output(["git", *arguments], {**ours, **(env or {})}, fix, stdin, seconds)


def _authority(url: str) -> str:
    """All of a repository's URL that comes before its path."""
    match = re.match(r"[a-z][a-z0-9+.-]*://[^/]*|[^/:]+:", url)
    return match[0] if match else ""


def split_url(text: str) -> tuple[str, str]:
    """The URL and the ref of `git+URL@ref`. An `@` before the path belongs to the user's name."""
    url = text.removeprefix("git+")
    path, at, ref = url.removeprefix(_authority(url)).partition("@")
    return (url[: len(url) - len(at + ref)], ref) if at and path else (url, "HEAD")


def pinned_to(text: str, revision: Revision | None) -> str:
    """The source `text` with no secret in it, and if it is a URL, with its commit or its hash."""
    if text.startswith("git+") and revision:
        text = f"git+{split_url(text)[0]}@{revision.hash}"
    elif "://" in text and revision:
        address, _, stated = text.partition("#sha256=")
        sha256 = stated or (pins.sdist_of(revision.commit) if revision.commit else revision.hash)
        return f"{redact(address)}#sha256={sha256}"
    return redact(text)


def beside_remote(folder: Path, relative: str) -> str:
    """The URL that `relative` leads to from the remote of the repository at `folder`."""
    fix = f"{relative} is no folder, so it is taken from this project's remote: use a full URL"
    url = git("-C", folder, "ls-remote", "--get-url", fix=fix).strip()
    start = _authority(url)
    path = posixpath.normpath(posixpath.join(url[len(start) :] or "/", relative))
    return start + path


def _remote_refs(url: str, *patterns: str) -> dict[str, str]:
    """What each of a repository's refs points to, or each that ends in one of `patterns`."""
    fix = "check the URL and your access"
    listing = git("ls-remote", "--", url, *patterns, fix=fix, seconds=_SECONDS_TO_ANSWER)
    return {name: commit for commit, name in map(str.split, listing.splitlines())}


def _ask_remote(url: str, ref: str) -> str | None:
    branch = ref.removeprefix("origin/")  # as a clone names it, and so pip and CMake
    refs = _remote_refs(url, branch, f"{branch}^{{}}")
    # Git's own order. `^{}` is the commit that an annotated tag points to.
    names = [f"{prefix}{ref}" for prefix in ("", "refs/", "refs/tags/", "refs/heads/")]
    names.append(f"refs/heads/{branch}")
    return next((refs.get(f"{name}^{{}}", refs[name]) for name in names if name in refs), None)


def _expand(url: str, abbreviation: str, scratch: Path) -> str:
    """The commit that a short hash names. No server tells that, so this clones the history."""
    with files.temporary(scratch) as clone:
        git("clone", "--quiet", "--bare", "--filter=tree:0", "--", url, clone)
        try:
            return git("-C", clone, "rev-parse", "--verify", f"{abbreviation}^{{commit}}").strip()
        except FaCacheError:
            raise UsageError(f"{url} has no commit {abbreviation}", "check the hash") from None


def resolve_ref(url: str, ref: str, sources: Path) -> str:
    """The commit that `ref` names. A branch or a tag can move, so it is asked for every time."""
    if COMMIT.fullmatch(ref.lower()):
        return ref.lower()
    if ref.startswith("-") or re.search(r"[\x00-\x1f\s*?\[\\]", ref) or not ref:
        raise UsageError(f"{ref!r} is not a git ref", "name a commit, a tag or a branch")
    memo = sources / "refs" / files.digest([redact(url), ref])
    known = memo.read_text() if memo.is_file() else ""
    if known.startswith(ref.lower()) and len(ref) >= 7:
        return known
    try:
        commit = _ask_remote(url, ref)
    except FaCacheError:
        if not COMMIT.fullmatch(known):
            raise
        log.warn(f"{url} cannot be reached; taking {ref} to be {known[:7]}, as it last was")
        return known
    if commit is None and not re.fullmatch(r"[0-9a-fA-F]{4,}", ref):
        raise UsageError(f"{url} has no branch or tag {ref}", "`git ls-remote` lists them")
    commit = commit or _expand(url, ref, sources)
    files.write_if_changed(memo, commit)
    return commit


def submodule_options(url: str) -> list[str]:
    """The options that let git fetch submodules from the local disk, if `url` is there too."""
    is_local = url.startswith("file://") or Path(url).exists()
    return ["-c", "protocol.file.allow=always"] if is_local else []


def update_submodules(options: Sequence[str | Path], *paths: str) -> None:
    """Checks out the submodules at `paths`, but not theirs, with no history if a server allows."""
    update = [*options, "submodule", "update", "--init"]
    modules = Path(git(*options, "rev-parse", "--absolute-git-dir").rstrip("\n"), "modules")
    try:
        git(*update, "--depth=1", "--", *paths)
    except FaCacheError:  # its repository may lack the pin, or be left from another URL
        for path in paths:
            with suppress(FaCacheError):
                found = git(*options, "-C", path, "rev-parse", "--absolute-git-dir").rstrip("\n")
                git(*options, "submodule", "deinit", "--quiet", "--force", "--", path)
                if Path(found).is_relative_to(modules):
                    files.remove(Path(found))
        git(*update, "--", *paths)


def redact_settings(folder: Path) -> bool:
    """Takes the passwords out of the URLs of each repository under `folder`. Says if it found any.

    Git saves the URL of a submodule, and a relative one inherits the password of the origin.
    """
    found = False
    for name in files.walk(folder, skip_unreadable=True):
        if "/.git/" in f"/{name}" and name.endswith("/config") and not (folder / name).is_symlink():
            text = os.fsdecode((folder / name).read_bytes())
            files.write_if_changed(folder / name, redact(text))
            found |= redact(text) != text
    return found


class SubmoduleChoice(NamedTuple):
    """The submodules that a build may need."""

    left_out: Collection[str] = ()
    only: Collection[str] | None = None  # if given, just those at, above or under these paths

    def wants(self, name: str) -> bool:
        path, scopes = PurePosixPath(name), map(PurePosixPath, self.only or ())
        overlaps = any(path.is_relative_to(each) or each.is_relative_to(path) for each in scopes)
        return name not in self.left_out and (self.only is None or overlaps)


ALL_SUBMODULES = SubmoduleChoice()


def _check_out_submodules(
    options: Sequence[str], clone: Path, choice: SubmoduleChoice, origin: str, inside: str = ""
) -> None:
    """Checks out the chosen submodules of a `clone`, or of its submodule `inside`, and theirs."""
    there: list[str | Path] = ["--literal-pathspecs", "-C", clone / inside, *options]
    there += [] if inside else ["-c", origin]
    entries = (e.partition("\t") for e in git(*there, "ls-files", "-z", "--stage").split("\0"))
    names = {name for about, _, name in entries if about.startswith(SUBMODULE)}
    if wanted := sorted(name for name in names if choice.wants(inside + name)):
        update_submodules(there, *wanted)
    for name in wanted:
        if (clone / inside / name / ".git").exists():
            _check_out_submodules(options, clone, choice, origin, f"{inside}{name}/")


def _check_out(url: str, commit: str, folder: Path, choice: SubmoduleChoice) -> None:
    log.say(f"fetching {url} at {commit[:7]}")
    options = ["-c", "core.autocrlf=false", *submodule_options(url)]
    # Not --object-format, which a git that has only SHA-1 refuses.
    hashes = {"GIT_DEFAULT_HASH": "sha1" if len(commit) == 40 else "sha256"}
    git("init", "--quiet", folder, env=hashes)
    # For one command at a time, so that a password in the URL is not saved in the clone.
    there: list[str | Path] = ["-C", folder, *options, "-c", origin := f"remote.origin.url={url}"]
    try:
        git(*there, "fetch", "--quiet", "--depth=1", "origin", commit)
    except FaCacheError:  # not every server gives out a commit by its hash
        tips = [name for name, at in _remote_refs(url).items() if at == commit and "^" not in name]
        branches = "+refs/heads/*:refs/remotes/origin/*"  # a pull request's commit is on none
        git(*there, "fetch", "--quiet", "--tags", "origin", branches, *tips[:1])
    git(*there, "checkout", "--quiet", "--detach", commit, fix=f"does {url} have this commit?")
    _check_out_submodules(options, folder, choice, origin)
    redact_settings(folder)


def _folder(commit: str, choice: SubmoduleChoice, sources: Path) -> Path:
    """The folder of this user's clone that has the chosen submodules."""
    lists = [sorted(each) for each in choice if each is not None]
    name = commit if choice == ALL_SUBMODULES else files.digest([commit, *lists])
    folder = sources / f"git-{name[:16]}"
    if folder.exists() and folder.stat().st_uid != files.user_id():  # git would refuse that one
        return sources / f"git-{files.digest([name, files.user_id()], 16)}"
    return folder


def git_source(
    url: str, ref: str, sources: Path, choice: SubmoduleChoice = ALL_SUBMODULES
) -> Download:
    """The repository `url` at `ref`, to be cloned into `sources` when its files are needed.

    Only the chosen submodules are fetched. A clone that has them all serves as well, unless the
    choice is a list, since a project may use whichever are there.
    """
    commit = resolve_ref(url, ref, sources)
    whole, part = (_folder(commit, each, sources) for each in (ALL_SUBMODULES, choice))
    if choice.only is None and whole.exists() and not part.exists():
        choice = ALL_SUBMODULES
    return Download(
        label=commit[:7],
        revision=Revision("git", commit),
        folder=_folder(commit, choice, sources),
        fetch=lambda folder: _check_out(url, commit, folder, choice),
    )
