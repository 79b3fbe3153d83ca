"""The tables show medians, ratios and every round that is missing."""

from bench.report import markdown


def tables(*rounds):
    titles = {"floodmark": "Ours", "kafka": "Theirs"}
    return markdown({"setting": "A run.", "titles": titles, "rounds": rounds})


def good(system, rate, measure="commits", **more):
    others = dict.fromkeys(("resident_mb", "broker_cores", "client_cores", "idle_cores"), 0)
    figures = others | {"rate": rate, "cpu_us": 1e6 / rate} | more
    return {"measure": measure, "system": system, "round": 1, "figures": figures}


def test_a_row_has_the_median_the_spread_and_the_ratio_of_medians():
    text = tables(*(good("floodmark", n) for n in (9000, 1234, 4000)), good("kafka", 2000))
    assert "commits a second | 4,000 (1,230-9,000) | 2,000 | 2.00 |" in text
    assert "µs a commit | 250 (111-810) | 500 | 0.500 |" in text
    assert "Missing" not in text and "flat out" not in text


def test_a_paced_load_shows_its_latency_and_not_its_rate():
    ours = good("floodmark", 5000, "paced", p50_ms=4, p99_ms=30)
    text = tables(ours, good("kafka", 5000, "paced", p50_ms=8, p99_ms=20))
    assert "p50 from due to read, ms | 4 | 8 | 0.500 |" in text
    assert "p99 | 30 | 20 | 1.50 |" in text
    assert "records a second" not in text


def test_a_failed_round_shows_in_its_cell_and_with_its_reason():
    failed = {"measure": "commits", "round": 2, "error": "It broke."}
    text = tables(
        good("floodmark", 10), failed | {"system": "floodmark"}, failed | {"system": "kafka"}
    )
    assert "| 10 **1 of 2 rounds** | **0 of 1 rounds** |  |" in text
    assert "commits, kafka, round 2. It broke." in text
