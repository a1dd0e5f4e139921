"""The commands that work on a whole store."""

from __future__ import annotations

import shlex
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from urllib.parse import parse_qsl

from fa_cache import imports
from fa_cache.artifact.signature import create_key
from fa_cache.cli import clean
from fa_cache.cli.command import (
    LOCAL_NAMES,
    ONE_STORE_SETTINGS,
    STORE_SETTINGS,
    Arguments,
    Commands,
    add_command,
    duration_flag,
    filled_store,
    indented,
    named_store,
    settings_of,
    show,
)
from fa_cache.cli.pieces import ordered, piece_rows, requirements
from fa_cache.config.values import split_format
from fa_cache.model.manifest import Manifest
from fa_cache.session import Session, open_session
from fa_cache.stores.base import Can, StoreError
from fa_cache.stores.catalog import Catalog
from fa_cache.stores.listing import Listing
from fa_cache.upkeep import publish as publishing
from fa_cache.upkeep.groups import total_size
from fa_cache.upkeep.selection import stored_package
from fa_cache.util import log, wording
from fa_cache.util.redaction import redact

_STORE = "a path, a URL, or `local`"


def _location(session: Session, name: str | None) -> str | None:
    return str(session.local.root) if name in LOCAL_NAMES else name


def tally(url: str, outcomes: Sequence[publishing.Outcome], *, dry_run: bool = False) -> str:
    """One line that counts what was sent to `url`."""
    if not outcomes:
        return (
            f"{url}: nothing to send. `publish` sends what this machine built or imported, and "
            "`copy local STORE` what it downloaded too"
        )
    counts = Counter(_action(each.action, dry_run=dry_run) for each in outcomes)
    return f"{url}: " + ", ".join(f"{count} {action}" for action, count in sorted(counts.items()))


def _action(action: publishing.Action, *, dry_run: bool) -> str:
    return f"would be {action}" if dry_run and action in ("sent", "repaired") else action


def _show_outcomes(arguments: Arguments, url: str, outcomes: Sequence[publishing.Outcome]) -> int:
    dry_run = arguments.dry_run
    pieces = [
        {"name": each.manifest.label, "action": each.action, "manifest": each.manifest.document}
        for each in outcomes
    ]
    rows = []
    for action in sorted({each.action for each in outcomes}):
        if arguments.verbose or action != "present":
            manifests = [each.manifest for each in outcomes if each.action == action]
            each_piece = arguments.verbose or action == "failed"
            word = _action(action, dry_run=dry_run)
            rows += [[word, *row] for row in piece_rows(manifests, each_piece=each_piece)]
    lines = [tally(url, outcomes, dry_run=dry_run), *indented(rows)]
    show(arguments, {"store": url, "dry_run": dry_run, "pieces": pieces}, lines)
    return int(any(each.action == "failed" for each in outcomes))


def publish_package(
    session: Session,
    to: str | None,
    package: str = "",
    *,
    dry_run: bool = False,
    force: bool = False,
) -> tuple[str, list[publishing.Outcome]]:
    """Publishes this machine's pieces. Returns the store's URL, and what became of each."""
    locations: dict[Catalog, str] = {}
    for location in publishing.publish_locations(session, to):
        locations.setdefault(session.open(location), location)
    signer = publishing.signing_key(session)
    manifests = publishing.own_pieces(session, signer, package)

    def send(target: Catalog) -> tuple[str, list[publishing.Outcome]]:
        if foreign := split_format(locations[target])[0]:
            store = imports.open_foreign(foreign, target.store)
            return target.url, store.publish(manifests, session, dry_run=dry_run, force=force)
        sender = publishing.Sender(target, session.verified, signer, dry_run, force)
        return target.url, sender.send(manifests)

    return publishing.to_first_writable(list(locations), send)


def publish(arguments: Arguments) -> int:
    """Send what was built or imported here. It is safe to repeat, and repairs damage."""
    session = open_session(settings_of(arguments))
    to, package = _location(session, arguments.to), arguments.only_package
    if package:
        package = stored_package(package, publishing.own_pieces(session, None))
    url, outcomes = publish_package(
        session, to, package, dry_run=arguments.dry_run, force=arguments.force
    )
    return _show_outcomes(arguments, url, outcomes)


def _warn_if_mistyped(catalog: Catalog) -> None:
    if not catalog.store.folder and not catalog.has_marker():
        log.warn(f"no store was found at {catalog.url}: check the address and the login")


def _listing(catalog: Catalog) -> Listing:
    _warn_if_mistyped(catalog)
    listing = catalog.everything()
    for name, fault in listing.faults.items():
        log.warn(f"{catalog.url}/{name}: {fault.cause}")
    if listing.later:
        log.warn(f"{catalog.url}: {listing.describe_later()}")
    return listing


def list_pieces(arguments: Arguments) -> None:
    """List the pieces of a store, or of the local cache and every store in the settings."""
    session = open_session(settings_of(arguments))
    named = [named_store(session, arguments.store)] if arguments.store else []
    held: dict[str, list[Manifest]] = {}  # by URL
    for cache in () if named else session.caches:
        try:
            held[cache.catalog.url] = [*_listing(cache.catalog).manifests.values()]
        except StoreError as error:
            log.warn(f"cannot read the local cache {error.cause}")
    held |= {each.url: [*_listing(each).manifests.values()] for each in named or session.remotes}
    package = stored_package(arguments.only_package, (m for each in held.values() for m in each))
    documents, lines = [], []
    for url, manifests in held.items():
        shown = ordered(each for each in manifests if package in ("", each.package))
        documents.append({"store": url, "pieces": [each.document for each in shown]})
        lines.append(f"{url}: {wording.plural(len(shown), 'piece')}, {total_size(shown)}")
        lines += indented(piece_rows(shown, each_piece=arguments.verbose))
    show(arguments, {"stores": documents}, lines)


def verify(arguments: Arguments) -> int:
    """Read every piece of a store, and report what a build would have to reject."""
    from fa_cache.upkeep.verify import verify_store

    session = open_session(settings_of(arguments))
    catalog = filled_store(session, arguments.store)
    report = verify_store(catalog, session)
    checked = wording.plural(report.pieces, "piece")
    lines = [f"{catalog.url}: {checked} checked, {wording.plural(len(report.faults), 'fault')}"]
    lines += indented(piece_rows(report.manifests, each_piece=arguments.verbose))
    lines += [f"note  {note}" for note in report.notes]
    lines += [f"bad   {name}: {why}" for name, why in report.faults.items()]
    if report.faults:
        lines.append(
            "publish or copy the pieces again to repair them, or drop them: prune --damaged"
        )
    found = {"pieces": report.pieces, "faults": report.faults, "notes": report.notes}
    show(arguments, {"store": catalog.url, **found}, lines)
    return int(bool(report.faults))


def copy(arguments: Arguments) -> int:
    """Copy pieces between stores: a mirror, or a folder to carry to a site with no network."""
    from fa_cache.upkeep.mirror import Selection, copy_pieces

    session = open_session(settings_of(arguments))
    source, target = (
        named_store(session, arguments.origin),
        named_store(session, arguments.to, new_ok=True),
    )
    _warn_if_mistyped(source)
    selection = Selection(arguments.only_package, arguments.commit, arguments.only_archs)
    outcomes = copy_pieces(source, target, session, selection, dry_run=arguments.dry_run)
    return _show_outcomes(arguments, target.url, outcomes)


def prune(arguments: Arguments) -> None:
    """Delete pieces by age, total size or number of commits. It is safe beside builds."""
    from fa_cache.upkeep.prune import Policy, prune_store

    settings = settings_of(arguments)
    age = duration_flag("--older-than", arguments.older_than) if arguments.older_than else None
    size = settings.max_size if arguments.max_size else None
    policy = Policy(age, size, arguments.keep_commits, tuple(arguments.keep), arguments.damaged)
    session = open_session(settings)
    catalog = named_store(session, arguments.store)
    _warn_if_mistyped(catalog)
    pruned = prune_store(catalog, session, policy, dry_run=arguments.dry_run)
    verb = "would delete" if arguments.dry_run else "deleted"
    count = wording.plural(len(pruned.manifests), "piece")
    lines = [f"{catalog.url}: {verb} {count} and {wording.size(pruned.freed)}"]
    lines += indented(piece_rows(pruned.manifests, each_piece=arguments.verbose))
    pieces = [each.document for each in ordered(pruned.manifests)]
    document = {"store": catalog.url, "dry_run": arguments.dry_run, "pieces": pieces}
    show(arguments, {**document, "bytes": pruned.freed}, lines)


def _for_readers(catalog: Catalog, location: str) -> str:
    """A store's location with the options that reach it, and none that are this user's own."""
    query = location.partition("?")[2] if not catalog.store.folder else ""
    options = [f"{name}={value}" for name, value in parse_qsl(query) if name != "profile"]
    return "?".join(filter(None, [catalog.url, "&".join(options)]))


def index(arguments: Arguments) -> None:
    """Rebuild a store's derived files: its indexes, its page, and pip's indexes of its wheels."""
    from fa_cache.upkeep import page
    from fa_cache.wheels import index as wheel_index

    session = open_session(settings_of(arguments))
    location = publishing.publish_locations(session, _location(session, arguments.store))[0]
    catalog = filled_store(session, location)
    catalog.check_format()
    url = redact(arguments.url or catalog.url)
    simple, can_serve_pip = {}, arguments.url or Can.SERVE_PIP in catalog.store.can
    for path, wheels in wheel_index.write_indexes(catalog.store).items():
        commands = []
        if can_serve_pip:
            at = f"{url.rstrip('/')}/{path}" if arguments.url else catalog.store.public_url(path)
            options, projects = (
                ["--no-deps", "--index-url", redact(at)],
                {w.project for w in wheels},
            )
            commands = [shlex.join(["pip", "install", each, *options]) for each in sorted(projects)]
        name = path.partition("/")[2] or "every PyTorch"
        simple[f"{url}/{path}"] = page.WheelIndex(name, commands, sorted(w.file for w in wheels))
    if simple and not can_serve_pip:
        log.say(f"pip cannot read {url}: use `fa-cache install`, or give a site's address as --url")
    shown = url if arguments.url else redact(_for_readers(catalog, location))
    listing = catalog.rebuild_indexes()
    name = page.write(catalog.store, page.render(listing, [*simple.values()], shown, requirements))
    address, count = f"{catalog.url}/{name}", len(listing.manifests)
    lines = [f"{address}: {wording.plural(count, 'piece')}"]
    lines += [command for each in simple.values() for command in each.commands]
    show(
        arguments,
        {"store": catalog.url, "pieces": count, "page": address, "simple_indexes": list(simple)},
        lines,
    )


def keygen(arguments: Arguments) -> None:
    """Write a secret key for signing-key, and print its public half for trusted-keys."""
    path = arguments.out or Path(f"{arguments.name}.key")
    public = create_key(arguments.name, path)
    log.say(f"the secret key is in {path}; give the line below to every machine that reads")
    show(arguments, {"public_key": str(public), "secret_key_file": path}, [public])


def add_commands(commands: Commands) -> None:
    publisher = add_command(commands, "publish", publish, (*STORE_SETTINGS, "signing-key"))
    publisher.add_argument(
        "--to", metavar="STORE", help="default: the first writable of the stores"
    )
    publisher.add_argument(
        "--force", action="store_true", help="replace the store's builds with ours"
    )

    lister = add_command(commands, "list", list_pieces, STORE_SETTINGS)
    lister.add_argument("store", nargs="?", metavar="STORE", help=_STORE)
    verifier = add_command(commands, "verify", verify, ONE_STORE_SETTINGS)
    verifier.add_argument("store", nargs="?", metavar="STORE", help=f"{_STORE} (the default)")

    copier = add_command(commands, "copy", copy, (*ONE_STORE_SETTINGS, "signing-key"))
    copier.add_argument("origin", metavar="FROM", help=_STORE)
    copier.add_argument("to", metavar="TO", help=_STORE)
    copier.add_argument("--commit", default="", help="only this commit's or release's pieces")
    copier.add_argument(
        "--archs", dest="only_archs", metavar="ARCHS", default="", help="only these archs' pieces"
    )

    pruner = add_command(commands, "prune", prune, ONE_STORE_SETTINGS)
    pruner.add_argument("store", nargs="?", metavar="STORE", help=f"{_STORE} (the default)")
    pruner.add_argument(
        "--older-than", metavar="AGE", help="such as 30d: published, or last used here"
    )
    pruner.add_argument("--max-size", metavar="SIZE", help="such as 50GB; the oldest go first")
    pruner.add_argument(
        "--keep-commits", type=int, metavar="N", help="keep each package's newest N"
    )
    pruner.add_argument(
        "--keep",
        action="append",
        default=[],
        metavar="COMMIT",
        help="never delete this commit or release",
    )
    pruner.add_argument("--damaged", action="store_true", help="delete what verify finds damaged")

    clean.add_commands(commands)

    indexer = add_command(commands, "index", index, STORE_SETTINGS)
    indexer.add_argument("store", nargs="?", metavar="STORE", help="default: as for publish")
    indexer.add_argument("--url", help="the address that the page tells readers to use")

    generator = add_command(commands, "keygen", keygen, ())
    generator.add_argument("name", metavar="NAME", help="such as team-2026")
    generator.add_argument("--out", type=Path, metavar="FILE", help="default: NAME.key")

    for parser in (publisher, lister, copier):
        parser.add_argument(
            "--package",
            dest="only_package",
            default="",
            metavar="NAME",
            help="only this package's pieces",
        )
    for parser in (publisher, copier, pruner):
        parser.add_argument("--dry-run", action="store_true", help="only say what would be done")
