import json

from tests.support.commands import fail, succeed


def test_a_run_measures_every_row_and_writes_its_page(tmp_path):
    assert "Cannot write" in fail("tradeoffs", "-o", tmp_path / "absent/page.html", status=2)
    found = json.loads(succeed("tradeoffs", "--json", "--quick", cwd=tmp_path))
    rows = {(row["profile"], row["acks"]): row for row in found["rows"]}
    assert len(rows) == 15
    page = (tmp_path / "tradeoffs.html").read_text()
    assert "<svg" in page and "src=" not in page and "href=" not in page

    # The test checks only the figures that do not depend on this machine's speed.
    for profile, factor, is_unclean in (
        *(("finance", 5, False), ("balanced", 3, False), ("metrics", 1, False)),
        *(("available", 3, True), ("logs", 2, True)),
    ):
        row = rows[profile, "all"]
        assert round(row["disk_per_byte"] / rows["metrics", "all"]["disk_per_byte"]) == factor
        harm = [row[name] for name in ("lost_with_isr", "forked_offsets", "written_without_isr")]
        assert harm == ([550, 100, 100] if is_unclean else [0, 0, 0])
        assert row["lost_with_leader"] == 0
        assert factor == 1 or row["slow_inside_isr_ms"] >= 50
        assert row["throughput_mb_s"] > 0
