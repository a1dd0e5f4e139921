"""What the main job says as it goes. A caller that wants other words passes another reporter."""

from __future__ import annotations

from contextlib import AbstractContextManager, nullcontext

from fa_cache.lookup import estimate, explain
from fa_cache.lookup.plan import INSTALLED, Plan
from fa_cache.session import Session
from fa_cache.util import log
from fa_cache.util.errors import CompileError


class Reporter:
    """Tells a person who is watching a build what was found, and what comes next."""

    counts_local_hits = True  # as savings, in `fa-cache stats`

    def subject(self, plan: Plan) -> str:
        """What is being built, for a message that we are waiting for another build of it."""
        return explain.title(plan.request)

    def announce(self, plan: Plan, session: Session) -> None:
        """Gives the verdict: a hit, or the compile that comes next."""
        if plan.missing:
            log.say(explain.describe_compile(plan, session))
            estimate.warn_if_overloaded(plan)
        else:
            log.say(explain.describe_hit(plan))

    def postponed(self, plan: Plan) -> None:
        log.say(f"{explain.title(plan.request)} is looked up again once its DEPENDS are built")

    def cannot_compile(self, plan: Plan, session: Session) -> None:
        """Says why a compile was needed, before the error that says why it is impossible."""
        if session.settings.mode == "auto":
            log.say(explain.describe_miss(plan, session))

    def compiling_for_import(self, plan: Plan) -> None:
        log.say(explain.describe_compile_for_import(plan))

    def compiling(self, plan: Plan) -> AbstractContextManager[None]:
        """Surrounds a compile."""
        return nullcontext()

    def built_meanwhile(self, plan: Plan) -> None:
        """Says that the build which we waited for has made all that was missing."""
        log.say(explain.describe_hit(plan))

    def falling_back(self, error: CompileError) -> None:
        log.warn(f"{error.label} is compiled another way, as are the pieces that it runs: {error}")


class BuildStepReporter(Reporter):
    """The reporter of a CMake call's build step, whose configure has given the verdict already.

    Only a call with DEPENDS is looked up again, and so may have news.
    """

    def announce(self, plan: Plan, session: Session) -> None:
        is_unchanged = not plan.missing and set(plan.origins.values()) <= {INSTALLED}
        if plan.request.waits_for_targets and not is_unchanged:
            super().announce(plan, session)


class SilentReporter(Reporter):
    """The reporter of a small job within another, which gives no verdict of its own."""

    counts_local_hits = False  # it takes the same pieces from the local cache again and again

    def announce(self, plan: Plan, session: Session) -> None:
        pass

    def cannot_compile(self, plan: Plan, session: Session) -> None:
        pass

    def built_meanwhile(self, plan: Plan) -> None:
        pass


class FirstCallReporter(SilentReporter):
    """The reporter of a first call. The program's user gets one line, and only for a compile."""

    def __init__(self, wanted: str) -> None:
        self._wanted = wanted

    def subject(self, plan: Plan) -> str:
        return self._wanted

    def compiling(self, plan: Plan) -> AbstractContextManager[None]:
        log.say(f"compiling {self._wanted} for its first call, {estimate.duration(plan)}")
        return log.only_warnings()
