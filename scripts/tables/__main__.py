"""Writes the tables in the README and the docs from the files in results/. With --check, only compares."""

import re
import sys

import causal
import cifar
import photos
import speed
import turbo
from common import ROOT

PAGES = (ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md")))
TABLES = {table.__name__: table for topic in (causal, cifar, photos, speed, turbo) for table in topic.TABLES}


def main() -> None:
    for page in PAGES:
        text = page.read_text(encoding="utf-8")
        fresh = re.sub(
            r"<!-- table: (\w+) -->.*?<!-- end -->",
            lambda found: f"<!-- table: {found[1]} -->\n{TABLES[found[1]]()}\n<!-- end -->",
            text,
            flags=re.DOTALL,
        )
        if "--check" not in sys.argv:
            page.write_text(fresh, encoding="utf-8")
        elif fresh != text:
            sys.exit(f"{page.name} does not match results/; run scripts/tables")


if __name__ == "__main__":
    main()
