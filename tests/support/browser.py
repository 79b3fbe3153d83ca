"""The browser tests drive Debian's Chromium through Playwright."""

from contextlib import contextmanager

from playwright.sync_api import sync_playwright

from tests.support.programs import require_program


@contextmanager
def chromium():
    path = require_program("chromium")
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=path)
        yield browser
        browser.close()


def collect_errors(page):
    """Return a list that receives every console error and uncaught exception of the page."""
    found = []
    page.on("console", lambda each: each.type == "error" and found.append(each.text))
    page.on("pageerror", found.append)
    return found
