import re

import pytest
from playwright.sync_api import expect

from floodmark.web.stories.catalogue import STORIES, recording
from tests.support.commands import fail, running, succeed

ENDINGS = {
    "commit": "read only once every in-sync replica has it",
    "failover": "all 5 records are on all 3 brokers",
    "slow-follower": "about 10 s",
    "session-expiry": "about 6 s",
    "min-insync": "a minimum of 2",
    "acks-1": "is a promise",
    "unclean-election": "loses 550 records",
    "commit-order": "loses 3 orders, and committing after doubles 2",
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


def test_the_same_crash_loses_orders_or_doubles_them_by_the_place_of_the_commit():
    first, after = (
        [scene.shots[-1].group for scene in lane.scenes] for lane in recording("commit-order").lanes
    )
    assert [group.committed for group in first] == [2, 7, 7, 7, 7, 8]
    assert [group.committed for group in after] == [2, 2, 2, 2, 2, 8]
    assert [order.invoices for order in first[-1].orders] == [1, 1, 1, 1, 0, 0, 0, 1]
    assert [order.invoices for order in after[-1].orders] == [1, 1, 2, 2, 1, 1, 1, 1]
    # An order in the consumer's memory is not lost until the crash, even if it is committed.
    assert [sum(order.is_lost for order in group.orders) for group in first] == [0, 0, 0, 3, 3, 3]


def test_the_picture_of_a_group_marks_lost_and_doubled_orders(page, tmp_path):
    succeed("demo", "commit-order", "--export", file := tmp_path / "story.html")
    page.set_viewport_size({"width": 360, "height": 700})
    page.goto(f"{file.as_uri()}?lang=zh")
    page.keyboard.press("End")
    first, after = page.locator(".picture").all()
    expect(first).to_have_accessible_name("已提交位移 8. 丢失 3 条")
    expect(after).to_have_accessible_name("已提交位移 8. 重复 2 条")
    expect(first.locator(".lost")).to_have_count(3)
    expect(after.locator(".doubled")).to_have_count(2)
    expect(page.locator(".moral code")).to_have_text("floodmark chaos")
    assert page.evaluate("document.documentElement.scrollWidth") <= 360
    page.keyboard.press("Home")
    expect(page.locator(".moral, .picture .lost, .picture .doubled")).to_have_text([""])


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
