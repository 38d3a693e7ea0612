"""`python -m tests.bench.chart` draws docs/benchmarks.svg from one table of the page."""

import re
from pathlib import Path

DOCS = Path(__file__).parents[2] / "docs"
COLOURS = ["#2457c5", "#e08a1e", "#8a8a8a", "#bdbdbd"]
LEFT, WIDTH, BAR = 130, 560, 13


def draw():
    page = (DOCS / "benchmarks.md").read_text().partition("### One stream at full speed")[2]
    table = re.search(r"(^\|.*\n)+", page, re.MULTILINE)[0]
    header, _, *rows = (
        [cell.strip() for cell in line.split("|")[1:-1]] for line in table.splitlines()
    )
    rates = {label: [1000 / float(cell.split()[0]) for cell in cells] for label, *cells in rows}
    scale = WIDTH / max(map(max, rates.values()))
    parts = ['<text x="10" y="20" font-weight="bold">Thousands of events per CPU second</text>']
    for column, name in enumerate(header[1:]):
        x = LEFT + 140 * column
        parts.append(f'<rect x="{x}" y="32" width="12" height="12" fill="{COLOURS[column]}"/>')
        parts.append(f'<text x="{x + 17}" y="43">{name}</text>')
    y = 60
    for label, values in rates.items():
        parts.append(f'<text x="{LEFT - 8}" y="{y + 2 * BAR + 4}" text-anchor="end">{label}</text>')
        for colour, rate in zip(COLOURS, values, strict=True):
            size = f'width="{rate * scale:.0f}" height="{BAR - 1}"'
            parts.append(f'<rect x="{LEFT}" y="{y}" {size} fill="{colour}"/>')
            parts.append(f'<text x="{LEFT + rate * scale + 5:.0f}" y="{y + 10}">{rate:.0f}</text>')
            y += BAR
        y += BAR
    frame = f'viewBox="0 0 740 {y}" font-family="sans-serif" font-size="12"'
    background = '<rect width="100%" height="100%" fill="#fff"/>'
    return "\n".join(
        [f'<svg xmlns="http://www.w3.org/2000/svg" {frame}>', background, *parts, "</svg>\n"]
    )


if __name__ == "__main__":
    (DOCS / "benchmarks.svg").write_text(draw())
