"""Publishing from within a build, to the first of the stores that can be written."""

from __future__ import annotations

import time
from collections.abc import Sequence

from fa_cache.config.values import split_format
from fa_cache.model.manifest import Blob, Manifest
from fa_cache.session import Session
from fa_cache.upkeep.publish import Sender, own_pieces, publish_location, signing_key
from fa_cache.util import log, wording
from fa_cache.util.errors import FaCacheError, UsageError, describe_error, with_fix

# After a try that fails, this many times as long passes before the next. So a store that refuses at
# once is tried with each piece, and one that is silent takes a tenth of a build at most.
_PAUSE_FACTOR = 9


class Publisher:
    """Raises UsageError at once if there is no store to publish to."""

    def __init__(self, session: Session) -> None:
        location = publish_location(session, None)
        if foreign := split_format(location)[0]:
            raise UsageError(
                f"a {foreign}+ store is written by `fa-cache publish`", "name another first"
            )
        self.session = session
        self.target = session.open(location)
        self.signer = signing_key(session)
        self._sent: set[Blob] = set()

    def send(self, used: Sequence[Manifest]) -> None:
        """Sends those of `used` that this machine built or imported, now or in an earlier run."""
        if not (blobs := {manifest.blob for manifest in used} - self._sent):
            return
        own = own_pieces(self.session, self.signer, used[0].package)
        force = self.session.settings.mode == "rebuild"
        sender = Sender(self.target, self.session.verified, self.signer, force=force)
        outcomes = sender.send([manifest for manifest in own if manifest.blob in blobs])
        if failed := [each.manifest.label for each in outcomes if each.action == "failed"]:
            raise FaCacheError(f"cannot publish {', '.join(failed)}")
        self._sent |= blobs
        if labels := [each.manifest.label for each in outcomes if each.action != "present"]:
            what = labels[0] if len(labels) == 1 else wording.plural(len(labels), "piece")
            log.say(f"published {what} to {self.target.url}")


class BestEffortPublisher:
    """A `Publisher` whose faults are warnings. What it fails to send goes with the next piece."""

    def __init__(self, session: Session) -> None:
        self._publisher: Publisher | None = None
        self._not_before = 0.0
        self._last_fault = ""
        try:
            self._publisher = Publisher(session)
        except (FaCacheError, OSError) as error:
            log.warn(with_fix(f"nothing will be published: {describe_error(error)}", error))

    def send(self, used: Sequence[Manifest]) -> None:
        if not self._publisher or (start := time.monotonic()) < self._not_before:
            return
        try:
            self._publisher.send(used)
            self._last_fault = ""
        except (FaCacheError, OSError) as error:
            now, fault = time.monotonic(), with_fix(describe_error(error), error)
            self._not_before = now + _PAUSE_FACTOR * (now - start)
            if fault != self._last_fault:
                later = "the build goes on, and `fa-cache publish` sends what is left"
                log.warn(f"not published: {fault}\n  {later}")
            self._last_fault = fault
