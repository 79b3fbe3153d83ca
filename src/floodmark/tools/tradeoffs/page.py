"""This module renders the measurements as an SVG chart, and as a self-contained HTML page."""

from collections.abc import Iterator, Sequence
from html import escape
from itertools import groupby

from floodmark.tools.profiles import PROFILES
from floodmark.tools.tradeoffs.results import MEASURES, SETUP, Measure, Measurements, Row

_LABELS, _COLUMN, _ROW, _HEAD, _GAP = 190, 118, 19, 64, 11
_LOSS_FIELDS = ("lost_with_leader", "lost_with_isr", "forked_offsets")
_CHART_STYLE = """
svg.chart{--paper:#fff;--ink:#1d2733;--soft:#5b6877;--line:#dde3ea;--bar:#3d7fb8;--harm:#c2452d;
font:12px system-ui,sans-serif}
@media(prefers-color-scheme:dark){svg.chart{--paper:#11171e;--ink:#e3e9f0;--soft:#98a6b5;
--line:#2b3643;--bar:#5fa3dc;--harm:#f0836a}}
.chart text{fill:var(--ink)}.chart .soft{fill:var(--soft)}.chart .bold{font-weight:600}
.chart line{stroke:var(--line)}.chart rect{fill:var(--bar)}.chart .harm{fill:var(--harm)}
.chart .paper{fill:var(--paper)}
"""
_PAGE_STYLE = """
:root{color-scheme:light dark}
body{font:15px/1.5 system-ui,sans-serif;max-width:62rem;margin:2rem auto;padding:0 1rem;
background:#fff;color:#1d2733}
@media(prefers-color-scheme:dark){body{background:#11171e;color:#e3e9f0}}
figure{margin:1.5rem 0;overflow-x:auto}dt{font-weight:600;margin-top:.7rem}dd{margin:0}
"""


def chart(results: Measurements) -> str:
    """Draw the measures of speed in an upper panel, and those of failures in a lower one."""
    panels = [MEASURES[:6], MEASURES[6:]]
    height = _HEAD + len(results.rows) * _ROW + (len(PROFILES) + 1) * _GAP
    width = _LABELS + _COLUMN * max(map(len, panels))
    drawn = "".join(
        f'<g transform="translate(8 {number * height})">{"".join(_panel(results.rows, each))}</g>'
        for number, each in enumerate(panels)
    )
    size = f'width="{width + 8}" height="{height * len(panels)}"'
    return (
        f'<svg xmlns="http://www.w3.org/2000/svg" class="chart" {size}>'
        f"<title>What each profile costs and risks</title><style>{_CHART_STYLE}</style>"
        f'<rect class="paper" {size}/>{drawn}</svg>\n'
    )


def _text(x: float, y: float, words: str, style: str = "") -> str:
    return f'<text x="{x:.0f}" y="{y:.0f}" class="{style}">{escape(words)}</text>'


def _panel(rows: list[Row], measures: Sequence[Measure]) -> Iterator[str]:
    lefts = [_LABELS + number * _COLUMN for number in range(len(measures))]
    for group, members in groupby(zip(lefts, measures, strict=True), lambda each: each[1].group):
        yield _text(next(members)[0], 22, group, "bold")
    for left, measure in zip(lefts, measures, strict=True):
        yield _text(left, 40, measure.title) + _text(left, 55, measure.unit, "soft")
    y = _HEAD
    for name, own in groupby(rows, lambda row: row.profile):
        profile = PROFILES[name]
        yield f'<line x2="{lefts[-1] + _COLUMN - 12}" y1="{y}" y2="{y}"/>'
        yield _text(0, y + _ROW, name, "bold")
        shape = f"factor {profile.replication_factor}, min {profile.min_insync_replicas}"
        yield _text(0, y + 2 * _ROW, shape, "soft")
        yield _text(0, y + 3 * _ROW, "unclean" * profile.unclean + "fsync" * profile.fsync, "soft")
        for row in own:
            y += _ROW
            style = "bold" if row.acks == profile.acks else "soft"
            yield _text(_LABELS - 68, y, f"acks={row.acks}", style)
            for left, measure in zip(lefts, measures, strict=True):
                yield _bar(left, y, row, measure, rows)
        y += _GAP


def _bar(left: int, y: int, row: Row, measure: Measure, rows: list[Row]) -> str:
    value, most = getattr(row, measure.field), max(getattr(each, measure.field) for each in rows)
    length = (_COLUMN - 52) * value / (most or 1)
    style = "harm" if measure.field in _LOSS_FIELDS else ""
    bar = f'<rect x="{left}" y="{y - 10}" width="{length:.1f}" height="11" rx="2" class="{style}"/>'
    return bar + _text(left + length + 4, y, measure.style.format(value), "" if value else "soft")


def page(results: Measurements) -> str:
    methods = "".join(
        f"<dt>{escape(each.group)}: {escape(each.title)}</dt><dd>{escape(each.method)}</dd>"
        for each in MEASURES
    )
    return (
        '<!doctype html><html lang="en"><meta charset="utf-8">'
        '<meta name="viewport" content="width=device-width,initial-scale=1">'
        f"<title>Floodmark trade-offs</title><style>{_PAGE_STYLE}</style>"
        "<h1>What each profile costs and risks</h1>"
        f"<p>All was measured in one run of {results.seconds:.0f} s, at {results.time}, on "
        f"{escape(results.machine)}, with {results.rounds} round(s) for throughput. "
        f"Each profile's own <code>acks</code> is in bold.</p>"
        f"<figure>{chart(results)}</figure><h2>Method</h2><p>{escape(SETUP)}</p><dl>{methods}</dl>"
        "</html>\n"
    )
