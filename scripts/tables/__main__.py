"""Writes the tables and plots of the README and the docs from results/.

Name pages to write only their tables. With --check, nothing is written, and a table that differs is an error.
"""

import argparse
import re
import sys
from importlib import import_module
from pathlib import Path

from common import ROOT

from cafeboost.study.charts import encoded

TOPICS = [import_module(path.stem) for path in sorted(Path(__file__).parent.glob("[a-z]*.py"))]
TABLES = {table.__name__: table for topic in TOPICS for table in getattr(topic, "TABLES", ())}
PLOTS = [plot for topic in TOPICS for plot in getattr(topic, "PLOTS", ())]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("pages", nargs="*", type=Path)
    parser.add_argument("--check", action="store_true")
    options = parser.parse_args()
    unshown = set(TABLES)
    for page in options.pages or (ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))):
        text = page.read_text(encoding="utf-8")
        unshown -= set(re.findall(r"<!-- table: (\w+) -->", text))
        fresh = re.sub(
            r"<!-- table: (\w+) -->.*?<!-- end -->",
            lambda found: f"<!-- table: {found[1]} -->\n{TABLES[found[1]]()}\n<!-- end -->",
            text,
            flags=re.DOTALL,
        )
        if not options.check:
            page.write_text(fresh, encoding="utf-8")
        elif fresh != text:
            sys.exit(f"{page.name} does not match results/; run scripts/tables")
    if unshown and not options.pages:
        sys.exit(f"no page shows {', '.join(sorted(unshown))}; delete the table and its results")
    for plot in () if options.check or options.pages else PLOTS:
        (ROOT / "docs" / "results" / f"{plot.__name__.replace('_', '-')}.svg").write_bytes(encoded(plot(), "svg"))


if __name__ == "__main__":
    main()
