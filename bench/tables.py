"""Rewrites the tables in README.md and docs/ from bench/results.

A table stands between `<!-- bench NAME -->` and `<!-- end -->`. The name `headline` takes single
cases from several benchmarks. With --check, nothing is written and a stale table is an error.
"""

import json
import re
import sys
from pathlib import Path
from typing import Any

ROOT = Path(__file__).parents[1]
TABLE = re.compile(r"(<!-- bench (\w+)(?:: (.*?))? -->\n).*?(<!-- end -->)", re.DOTALL)
OURS = "physio_ext"


def figure(value: float) -> str:
    return f"{value:,.0f}" if value >= 100 else f"{value:#.3g}"


def comparison(row: dict[str, Any]) -> dict[str, Any]:
    """A row that `harness.main` recorded, as cells."""
    ours, rival = row["times"][OURS], row["times"][row["rival"]]
    low, high = ours["quartiles_ms"]
    return {
        "Case": row["case"],
        "Ours, ms": figure(ours["median_ms"]),
        "Spread": f"{(high - low) / ours['median_ms']:.0%}",
        "Floor, ms": figure(row["floor_ms"]) if row["floor_ms"] else "",
        "Fastest rival, ms": f"{figure(rival['median_ms'])} ({row['rival']})",
        "Speed-up": f"{row['speedup']:.1f}×",
        "Peak MB, ours / rival": f"{ours['peak_mb']:,.0f} / {rival['peak_mb']:,.0f}",
    }


def load(name: str) -> dict[str, Any]:
    return json.loads((ROOT / "bench" / "results" / f"{name}.json").read_text())


def markdown(rows: list[dict[str, Any]]) -> str:
    columns = [column for column in rows[0] if any(row[column] != "" for row in rows)]
    lines = [columns, ["---"] * len(columns), *([row[c] for c in columns] for row in rows)]
    return "".join(f"| {' | '.join(map(str, line))} |\n" for line in lines)


def headline(picks: str) -> str:
    """`picks` is `title = NAME / case`, separated by semicolons."""
    rows = []
    for title, name, case in re.findall(r"\s*(.+?) = (\w+) / ([^;]+);?", picks):
        cells = next(comparison(row) for row in load(name)["rows"] if row["case"] == case)
        rows.append(
            {"Job": title} | {c: cells[c] for c in ("Ours, ms", "Fastest rival, ms", "Speed-up")}
        )
    return markdown(rows)


def render(match: re.Match[str]) -> str:
    opening, name, picks, closing = match.groups()
    if name == "headline":
        return opening + headline(picks) + closing
    results = load(name)
    facts = results["environment"]
    versions = ", ".join(f"{package} {version}" for package, version in facts["versions"].items())
    caption = (
        f"{facts['processor']}, {facts['threads']} threads, {facts['instruction_set']}; {versions}."
    )
    rows = [comparison(row) if "times" in row else row for row in results["rows"]]
    return f"{opening}{markdown(rows)}\n<sub>{caption}</sub>\n{closing}"


if __name__ == "__main__":
    for page in ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md")):
        old = page.read_text(encoding="utf-8")
        if (new := TABLE.sub(render, old)) != old:
            if "--check" in sys.argv:
                sys.exit(f"{page.name} has a stale table; run python bench/tables.py")
            page.write_text(new, encoding="utf-8")
