import pytest
from playwright.sync_api import expect

from tests.support.browser import chromium, collect_errors


@pytest.fixture(scope="module")
def browser():
    expect.set_options(timeout=30_000)
    with chromium() as browser:
        yield browser


@pytest.fixture
def page(browser):
    page = browser.new_page(locale="en-GB")
    errors = collect_errors(page)
    yield page
    page.close()
    assert errors == []
