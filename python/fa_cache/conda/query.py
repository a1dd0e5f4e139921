"""Prints, as JSON, what a channel's index lists of one package. It is a script, for index.py.

rattler has a process of its own because it takes CAs and proxies from the environment, cannot be
stopped at a deadline, and has threads that may crash a Python that is shutting down.
"""

from __future__ import annotations

import asyncio
import json
import os
import sys
from typing import Any


async def _records(question: dict[str, Any]) -> list[dict[str, object]]:
    import rattler

    config = rattler.Config.from_toml(question["config"])
    client = rattler.Client.from_config(config, user_agent="fa-cache")
    found = await rattler.Gateway(question["cache"], client=client).query(
        [rattler.Channel(question["url"])],
        [question["subdir"]],
        [question["name"]],
        recursive=False,
        channel_relations="disabled",
    )
    return [
        {
            "file_name": each.file_name,
            "version": str(each.version),
            "number": each.build_number,
            "size": each.size or 0,
            "sha256": (each.sha256 or b"").hex(),
            "depends": "\n".join(each.depends),
        }
        for records in found
        for each in records
    ]


def main() -> None:
    question = json.load(sys.stdin)
    sys.path[:] = question["path"]
    try:
        answer: object = {"records": asyncio.run(_records(question))}
    except Exception as error:
        answer = {"error": str(error)}
    json.dump(answer, sys.stdout)
    sys.stdout.flush()
    os._exit(0)


if __name__ == "__main__":
    main()
