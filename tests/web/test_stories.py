import re

import pytest
from playwright.sync_api import expect

from floodmark.web.stories.catalogue import STORIES
from tests.support.commands import fail, running, succeed

ENDINGS = {
    "commit": "read only once every in-sync replica has it",
    "failover": "all 5 records are on all 3 brokers",
    "slow-follower": "about 10 s",
    "session-expiry": "about 6 s",
    "min-insync": "a minimum of 2",
    "acks-1": "is a promise",
    "unclean-election": "loses 550 records",
}


@pytest.mark.parametrize("name", STORIES)
def test_an_export_plays_by_itself_offline_and_ends_on_its_summary(page, tmp_path, name):
    succeed("demo", name, "--export", file := tmp_path / "story.html")
    requests = []
    page.on("request", lambda each: requests.append(each.url))
    page.clock.install()
    page.goto(file.as_uri())
    expect(page.locator(".moral")).to_be_empty()
    captions = set()
    for _ in range(110):
        page.clock.fast_forward(1000)
        captions.update(page.locator(".caption").all_text_contents())
        if page.locator(".moral").text_content():
            break
    expect(page.locator(".moral")).to_contain_text(ENDINGS[name])
    assert len(captions - {""}) >= len(STORIES[name].lanes[0].steps)
    assert not re.search("None|undefined|NaN|-1\\b(?<!acks-1)", " ".join(captions))
    page.get_by_role("button", name="中文").click()
    expect(page.locator(".moral")).to_contain_text("。")
    assert requests == [file.as_uri()]


def test_the_served_demo_obeys_the_keyboard_on_a_narrow_screen(page, tmp_path):
    assert "unclean-election" in fail("demo", "nonsense", status=2)
    page.set_viewport_size({"width": 360, "height": 700})
    with running(tmp_path / "log", "demo", "--no-open", "--ui-port", 0) as demo:
        page.goto(demo.wait_for(r"http://\S+")[0])
        for key, shown in (("End", "7 / 7"), ("ArrowLeft", "7 / 7"), ("ArrowLeft", "6 / 7")):
            page.keyboard.press(key)
            expect(page.locator(".counter")).to_have_text(shown)
        expect(page.locator(".caption").nth(1)).to_contain_text("550 committed records: 351 to 900")
        page.keyboard.press("ArrowRight")
        expect(page.locator(".caption").nth(1)).to_contain_text(
            "“old-351”, and B now reads “new-351”"
        )
        page.keyboard.press("Home")
        page.keyboard.press("Space")
        expect(page.get_by_role("button", name="Pause")).to_be_visible()
        assert page.evaluate("document.documentElement.scrollWidth") <= 360
        page.get_by_role("link", name="failover").click()
        expect(page.locator("h1")).to_have_text("The leader dies")
