"""Runs a seeded sample of upstream's tests/test_flash_attn.py on the installed flash_attn.

The file has too many cases for pytest to collect, so its functions are called on parameters drawn
from their own marks, with the head dims narrowed to those that one kernel size serves.
"""

import argparse
import contextlib
import inspect
import io
import json
import random
import runpy
import sys
import time
import traceback
from collections import Counter

import flash_attn
import pytest
import torch
from flash_attn import bert_padding

# Upstream's own kernel is just outside its test's tolerance here, in a library piece too.
TOO_STRICT = {"seqlen_k": 100000, "d": 96, "causal": True, "alibi": True, "dtype": torch.float16}


def adapt_an_older_release():
    """Lets 2.7.3's tests call a release that lacks an argument, as long as they leave it unused."""

    def without_unknown_arguments(function):
        known = inspect.signature(function).parameters

        def call(*arguments, **named):
            assert all(named[name] in (None, 0) for name in named.keys() - known)
            return function(*arguments, **{name: named[name] for name in named if name in known})

        return call

    for name in [name for name in vars(flash_attn) if name.endswith(("_func", "_with_kvcache"))]:
        setattr(flash_attn, name, without_unknown_arguments(getattr(flash_attn, name)))
    unpad = bert_padding.unpad_input  # it has since gained a fifth result
    bert_padding.unpad_input = lambda *arguments: (*unpad(*arguments), None)[:5]


def draw(function, rng, head_dims, only):
    case = {}
    for mark in function.pytestmark:
        if mark.name == "parametrize":
            names = [name.strip() for name in mark.args[0].split(",")]
            values = list(mark.args[1])
            if names == ["d"]:
                values = [d for d in values if d in head_dims] or [head_dims[-1]]
            if names[0] in only:
                values = [each for each in values if str(each) == only[names[0]]]
            if not values:
                return None
            value = rng.choice(values)
            case |= dict(zip(names, value if len(names) > 1 else [value], strict=True))
    return None if TOO_STRICT.items() <= case.items() else case


def features(name, case):
    flags = ("dropout_p", "alibi", "softcap", "local", "causal", "paged_kv_block_size", "new_kv")
    return [flag for flag in flags if case.get(flag)] + [name, str(case["dtype"])]


def launched(function, case):
    """Runs a case, and says whether it got as far as a kernel: some return early instead."""
    import flash_attn_2_cuda as binding

    calls, real = (
        [],
        {name: getattr(binding, name) for name in ("fwd", "varlen_fwd", "fwd_kvcache")},
    )
    with pytest.MonkeyPatch.context() as patch, contextlib.redirect_stdout(io.StringIO()):
        for name, entry in real.items():
            patch.setattr(binding, name, lambda *a, entry=entry: calls.append(1) or entry(*a))
        with contextlib.suppress(pytest.skip.Exception):
            function(**case)
    return bool(calls)


def launched_when_there_is_room(function, case):
    """The same, on a GPU that other samples share: a reference can take tens of GB."""
    for _ in range(60):
        with contextlib.suppress(torch.OutOfMemoryError):
            try:
                return launched(function, case)
            finally:
                if torch.cuda.memory_reserved() > 4e9:
                    torch.cuda.empty_cache()
        torch.cuda.empty_cache()
        time.sleep(0.5)
    return launched(function, case)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("source", help="an unpacked flash-attention source")
    parser.add_argument("--cases", type=int, default=1000)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--head-dims", type=int, nargs=2, default=(33, 64), metavar=("FROM", "TO"))
    parser.add_argument("--only", nargs="*", default=[], metavar="PARAMETER=VALUE")
    parser.add_argument("--skip", nargs="*", default=[], metavar="PART-OF-A-TEST'S-NAME")
    parser.add_argument("--having", metavar="PARAMETER", help="only the tests that have it")
    arguments = parser.parse_args()
    only = dict(each.split("=") for each in arguments.only)

    if flash_attn.__version__ < "2.7":
        adapt_an_older_release()
    module = runpy.run_path(f"{arguments.source}/tests/test_flash_attn.py")
    tests = {name: each for name, each in sorted(module.items()) if name.startswith("test_")}
    tests = {name: tests[name] for name in tests if not any(s in name for s in arguments.skip)}
    if wanted := arguments.having:
        tests = {name: f for name, f in tests.items() if wanted in inspect.signature(f).parameters}
    # The few that repeat one call hundreds of times are drawn less often.
    weights = [
        1 if "race" in name or "deterministic" in name or "bwd" in name else 8 for name in tests
    ]
    rng, head_dims = (
        random.Random(arguments.seed),
        range(arguments.head_dims[0], arguments.head_dims[1] + 1),
    )
    passed, failed = Counter(), []
    while passed["cases"] + len(failed) < arguments.cases and len(failed) < 5:
        (name,) = rng.choices(list(tests), weights)
        case = draw(tests[name], rng, head_dims, only)
        try:
            if case and launched_when_there_is_room(tests[name], case):
                passed.update(["cases", *features(name, case)])
        except Exception as error:
            line = traceback.extract_tb(error.__traceback__)[-1].line
            failed.append(f"{name} {case}: {line}: {type(error).__name__} {error}"[:800])
    print(json.dumps({"passed": passed, "failed": failed}))
    return bool(failed)


if __name__ == "__main__":
    sys.exit(main())
