"""floodmark tradeoffs"""

from itertools import groupby
from pathlib import Path

import click

from floodmark.cli.options import OUTPUT_FILE, json_option
from floodmark.cli.output import note, print_json, print_table, say, write_output
from floodmark.tools.tradeoffs.page import chart, page
from floodmark.tools.tradeoffs.results import MEASURES, ROUNDS


@click.command()
@click.option("-o", "--output", type=OUTPUT_FILE, default="tradeoffs.html", show_default=True)
@click.option("--chart", "chart_file", type=OUTPUT_FILE, help="Also write the chart alone, as SVG.")
@click.option("--quick", is_flag=True, help=f"One round for throughput instead of {ROUNDS}.")
@json_option
def tradeoffs(output: Path, chart_file: Path | None, quick: bool, as_json: bool) -> None:
    """Measure every profile and acks on a cluster of its own, and write a page with charts.

    It takes up to three minutes. Run nothing else meanwhile.
    """
    from floodmark.tools.tradeoffs.trials import measure_all

    results = measure_all(note, rounds=1 if quick else ROUNDS)
    if as_json:
        print_json(results)
    for group, members in () if as_json else groupby(MEASURES, lambda each: each.group):
        measures = list(members)
        say(f"{group}:")
        print_table(
            ["PROFILE", "ACKS", *(f"{each.title.upper()} ({each.unit})" for each in measures)],
            [
                [row.profile, row.acks, *(m.style.format(getattr(row, m.field)) for m in measures)]
                for row in results.rows
            ],
        )
        say()
    write_output(output, page(results))
    if chart_file:
        write_output(chart_file, chart(results))
