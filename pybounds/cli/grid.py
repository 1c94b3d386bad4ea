"""The page's grid of probes against sizes, which shows at a glance where a kernel goes wrong."""

from collections.abc import Iterator, Sequence
from html import escape

from pybounds.cli import charts
from pybounds.judge import text
from pybounds.judge.report import Report
from pybounds.judge.verdict import Verdict, worst

STYLE = """
.grid { overflow-x: auto; margin: 1rem 0 .3rem; }
.grid table { border-collapse: separate; border-spacing: 2px; font-size: 12px; }
.grid th, .grid td { border: 0; padding: 0; font-weight: 400; white-space: nowrap; }
.grid thead th { vertical-align: bottom; }
.grid thead span { writing-mode: vertical-rl; rotate: 180deg; max-height: 15em; display: inline-block; }
.grid thead span { overflow: hidden; text-overflow: ellipsis; }
.grid tbody th { padding-right: .6em; text-align: right; position: sticky; left: 0; background: #fff; }
.grid td { min-width: 18px; height: 18px; text-align: center; color: #fff; background: #fafbfc; }
.grid th.failed { color: #cd1428; font-weight: 600; }
"""


def grid(probes: Sequence[Report]) -> str:
    """A row for each binding of the sizes, and a column for each probe. A blank cell was not run."""
    cells: dict[tuple[tuple[str, int], ...], dict[str, list[Report]]] = {}
    for probe in probes:
        sizes = tuple(probe.details.get("sizes", {}).items())
        cells.setdefault(sizes, {}).setdefault(_name(probe), []).append(probe)
    names = list(dict.fromkeys(map(_name, probes)))
    failed = {_name(probe) for probe in probes if _failed(probe)}
    head = "".join(_header(name, name in failed, "col") for name in names)
    rows = []
    for sizes, row in sorted(cells.items()):
        label = ", ".join(f"{name}={size}" for name, size in sizes) or "the given shapes"
        header = _header(label, any(_failed(probe) for each in row.values() for probe in each), "row")
        rows.append(f"<tr>{header}{''.join(_cells(row, names))}</tr>")
    return (
        "<div "
        f'class="grid"><table><thead><tr><td></td>{head}</tr></thead><tbody>{"".join(rows)}</tbody></table></div>'
    )


def _name(probe: Report) -> str:
    return str(probe.details.get("probe", probe.name))


def _failed(probe: Report) -> bool:
    return probe.verdict not in (Verdict.PASS, Verdict.UNCHECKED)


def _header(label: str, failed: bool, scope: str) -> str:
    marked = ' class="failed"' if failed else ""
    return f'<th scope="{scope}" title="{escape(label)}"{marked}><span>{escape(label)}</span></th>'


def _cells(row: dict[str, list[Report]], names: Sequence[str]) -> Iterator[str]:
    for name in names:
        if name not in row:
            yield "<td></td>"
            continue
        verdict = worst(probe.verdict for probe in row[name])
        probe = max(
            (each for each in row[name] if each.verdict == verdict), key=lambda each: each.worst_ratio
        )
        rgb = (
            charts.OUTSIDE
            if _failed(probe)
            else charts.shade(probe.worst_ratio)
            if probe
            else charts.UNCHECKED
        )
        mark = "×" * _failed(probe)
        yield (
            f'<td style="background:{charts.colour(rgb)}" title="{escape(text.headline(probe))}">{mark}</td>'
        )
