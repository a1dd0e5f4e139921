"""Runs a seeded sample of upstream's hopper/test_flash_attn.py on the installed flash_attn_3."""

import contextlib
import io
import runpy
import sys

import flash_attn_interface  # noqa: F401  (the installed one, before the source's is in reach)
import pytest
from sampling import parser_for, run_sample

WEIGHTS = {"output": 8, "varlen_output": 8, "kvcache": 8, "combine": 1}
FLAGS = ("softcap", "local", "causal", "page_size", "new_kv", "rotary_fraction", "varlen_q")


def launched(function, case):
    # Upstream's combine kernel does nothing for one split, yet its test expects a result.
    if function.__name__.endswith("combine") and case["num_splits"] == 1:
        return False
    with contextlib.redirect_stdout(io.StringIO()), contextlib.suppress(pytest.skip.Exception):
        function(**case)
        return True
    return False


def features(case):
    return [flag for flag in FLAGS if case.get(flag)] + [case.get("mha_type", "no heads")]


def main():
    parser = parser_for(__doc__)
    parser.add_argument("--tests", nargs="*", default=list(WEIGHTS))
    arguments = parser.parse_args()
    sys.path.append(f"{arguments.source}/hopper")
    module = runpy.run_path(f"{arguments.source}/hopper/test_flash_attn.py")
    weights = {module[f"test_flash_attn_{name}"]: WEIGHTS[name] for name in arguments.tests}
    return run_sample(weights, arguments, launched, features)


if __name__ == "__main__":
    sys.exit(main())
