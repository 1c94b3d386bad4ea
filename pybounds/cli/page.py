"""The HTML report: one page that needs nothing else. All that came from a user is escaped."""

import math
from collections.abc import Iterator, Sequence
from html import escape

from pybounds.cli import charts, grid
from pybounds.errors import Refusal
from pybounds.judge import text
from pybounds.judge.report import Report
from pybounds.judge.verdict import Verdict
from pybounds.proofs.store import load

_STYLE = f"""
body {{ font: 15px/1.45 system-ui, sans-serif; color: #1c2430; }}
body {{ max-width: 1320px; margin: 2rem auto; padding: 0 1rem; }}
h2 {{ border-top: 1px solid #d5dae1; margin: 2rem 0 .3rem; padding-top: 1rem; }}
h2, td, dd, p {{ overflow-wrap: anywhere; }}
table {{ border-collapse: collapse; }}
th, td {{ text-align: left; padding: .2rem 1.2rem .2rem 0; border-bottom: 1px solid #e8ebef; }}
a {{ color: inherit; }}
dl {{ display: grid; grid-template-columns: max-content 1fr; gap: .15rem 1rem; }}
dt, figcaption {{ color: #56616f; }} dd {{ margin: 0; white-space: pre-wrap; }}
.verdict {{ font-weight: 600; color: {charts.colour(charts.OUTSIDE)}; white-space: nowrap; }}
.pass {{ color: #17703a; }} .unchecked, .not_run {{ color: #8a6400; }}
.charts {{ display: flex; flex-wrap: wrap; gap: 1rem; }}
figure {{ margin: 0; flex: 0 1 420px; }} figcaption {{ font-size: 13px; }}
figcaption i {{ display: inline-block; width: .8em; height: .8em; margin: 0 .25em 0 .5em; }}
svg text {{ font-size: 11px; fill: #56616f; }} svg image {{ image-rendering: pixelated; }}
.frame {{ fill: none; stroke: #aab2bd; }} .limit {{ stroke: #1c2430; stroke-dasharray: 4 3; }}
circle {{ fill: none; stroke: {charts.colour(charts.OUTSIDE)}; }}
polyline {{ fill: none; stroke: {charts.colour(charts.DARK)}; }}
.point {{ fill: {charts.colour(charts.DARK)}; stroke: none; }}
summary {{ cursor: pointer; margin: .4rem 0; }}
"""
_POLICY = "default-src 'none'; img-src data:; style-src 'unsafe-inline'"
_KEY = [
    (charts.LIGHT, "near 0"),
    (charts.DARK, "near 1"),
    (charts.OUTSIDE, "outside"),
    (charts.UNCHECKED, "unchecked"),
]


def page(reports: Sequence[Report], problems: Sequence[str] = ()) -> str:
    passed = sum(map(bool, reports))
    return "\n".join(
        [
            '<!doctype html><html lang="en"><head><meta charset="utf-8">',
            '<meta name="viewport" content="width=device-width, initial-scale=1">',
            f'<meta http-equiv="Content-Security-Policy" content="{_POLICY}">',
            f"<title>pybounds: {passed} of {len(reports)} "
            f"pass</title><style>{_STYLE}{grid.STYLE}</style></head><body>",
            f"<h1>pybounds: {passed} of {len(reports)} pass</h1>",
            *(f'<p class="verdict">{escape(problem)}</p>' for problem in problems),
            _table(reports, linked=True) if len(reports) > 1 else "",
            *(part for place, report in enumerate(reports) for part in _section(place, report)),
            "</body></html>",
        ]
    )


def _verdict(report: Report) -> str:
    return f'<span class="verdict {report.verdict}">{report.verdict}</span>'


def _table(reports: Sequence[Report], *, linked: bool = False) -> str:
    rows = ["<table><tr><th>name</th><th>verdict</th><th>worst ratio</th><th>certified</th></tr>"]
    for place, report in enumerate(reports):
        name = f'<a href="#result-{place}">{escape(report.name)}</a>' if linked else escape(report.name)
        cells = [name, _verdict(report), *text.figures(report)]
        rows.append(f"<tr>{''.join(f'<td>{cell}</td>' for cell in cells)}</tr>")
    return "".join(rows) + "</table>"


def _list(entries: Sequence[tuple[str, str]]) -> str:
    items = (f"<dt>{escape(label)}</dt><dd>{escape(content)}</dd>" for label, content in entries)
    return f"<dl>{''.join(items)}</dl>"


def _section(place: int, report: Report) -> Iterator[str]:
    yield f'<h2 id="result-{place}">{escape(report.name)} {_verdict(report)}</h2>'
    yield f"<p>{escape(text.finding(report))}</p>"
    yield _list(
        [
            *text.findings(report, verbose=True),
            *(("read", f"{k}={v}") for k, v in report.details.get("read", {}).items()),
        ]
    )
    if report.probes:
        yield _figure(grid.grid(report.probes), f"Each probe's worst error over allowance.{_key()}", "wide")
    yield f'<div class="charts">{"".join(_figures(report))}</div>'
    if report.probes:
        yield f"<details><summary>{len(report.probes)} probes</summary>{_table(report.probes)}</details>"
    if report.theorems:
        grounds = [entry for entry in text.grounds(report, verbose=True) if entry[0] != "theorems"]
        yield "<details><summary>Theorems and assumptions</summary>"
        yield _list(grounds) + _list([(name, _meaning(name)) for name in report.theorems]) + "</details>"


def _meaning(theorem: str) -> str:
    try:
        return " ".join(str(load().theorem(theorem)["doc"]).split("\n\n")[0].split())
    except Refusal:
        return ""


def _figure(chart: str, caption: str, kind: str = "chart") -> str:
    return f'<figure class="{kind}">{chart}<figcaption>{caption}</figcaption></figure>'


def _key() -> str:
    return "".join(f'<i style="background:{charts.colour(rgb)}"></i>{label}' for rgb, label in _KEY)


def _figures(report: Report) -> Iterator[str]:
    shown = f" on the probe {escape(report.details.get('probe', 'normal'))}" if report.probes else ""
    for part in report.parts or [report]:
        if (picture := part.picture()) is not None:
            of = f" in {escape(part.name)}" if report.parts else ""
            yield _figure(charts.heat_map(picture), f"Error over allowance{of}{shown}.<br>{_key()}")
            yield _figure(charts.histogram(picture), "Elements to the right of the dashed line are outside.")
    measured = (report.details.get("errors") or {}).get("trend", [])
    ordinary = [p for p in report.probes if p.details.get("probe") == "normal" and p.verdict == Verdict.PASS]
    points = [(point["sizes"], point["normalised"]) for point in measured]
    points = points or [(probe.details["sizes"], probe.worst_ratio) for probe in ordinary]
    if len(points) > 1:
        points.sort(key=lambda point: math.prod(point[0].values()))
        varied = [name for name in points[0][0] if len({sizes[name] for sizes, _ in points}) > 1]
        labelled = [("×".join(str(sizes[name]) for name in varied), value) for sizes, value in points]
        chart = charts.trend(labelled, " × ".join(varied), "normalised error" if measured else "worst ratio")
        yield _figure(chart, "The trend with size, measured on normal inputs.")
