"""Checks that the table of settings in docs/reference.md is what config/settings.py defines.

With --write, it rewrites the table instead.
"""

import re
import sys
from pathlib import Path

from fa_cache.config.settings import DEFINITIONS, Settings

PAGE = Path(__file__).resolve().parents[1] / "docs" / "reference.md"
HEAD = "| Setting | Default | Meaning |\n| --- | --- | --- |\n"


def row(name: str) -> str:
    definition, value = DEFINITIONS[name], Settings().spell(name)
    default = definition.default_in_words or (f"`{value}`" if value else "none")
    title = f"[`{name}`]({definition.see})" if definition.see else f"`{name}`"
    return f"| {title} | {default} | {definition.help} |\n"


def main() -> None:
    page = PAGE.read_text(encoding="utf-8")
    table = HEAD + "".join(map(row, DEFINITIONS))
    wanted, count = re.subn(re.escape(HEAD) + r"(\|.*\n)*", lambda _: table, page)
    if count != 1:
        sys.exit(f"{PAGE} must have one table that starts with:\n{HEAD}")
    if "--write" in sys.argv:
        PAGE.write_text(wanted, encoding="utf-8")
    elif page != wanted:
        sys.exit(f"{PAGE} does not match the settings: run tools/lint --fix")


if __name__ == "__main__":
    main()
