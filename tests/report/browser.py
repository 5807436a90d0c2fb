"""Open reports in the Chromium on PATH, and note every complaint and request."""

import shutil
from contextlib import contextmanager
from dataclasses import dataclass, field

from playwright.sync_api import Page, sync_playwright

_QUIET = [
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--host-resolver-rules=MAP * ~NOTFOUND",
]


def chromium_path():
    return shutil.which("chromium") or shutil.which("chromium-browser")


@contextmanager
def chromium():
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=chromium_path(), args=_QUIET)
        try:
            yield browser
        finally:
            browser.close()


@dataclass
class Visit:
    page: Page
    problems: list = field(default_factory=list)
    """Console messages, uncaught errors, dialogs, and requests for anything but the file itself."""


def visit(browser, path, address="", width=1320, height=900):
    page = browser.new_page(viewport={"width": width, "height": height}, offline=True)
    seen, url = Visit(page), path.resolve().as_uri()
    page.on("console", lambda message: seen.problems.append(f"console: {message.text}"))
    page.on("pageerror", lambda error: seen.problems.append(f"error: {error.stack}"))
    page.on("dialog", lambda dialog: (seen.problems.append(f"dialog: {dialog.message}"), dialog.dismiss()))
    page.on("request", lambda r: r.url.startswith(url) or seen.problems.append(f"request: {r.url}"))
    page.goto(url + address)
    page.locator("article.drawn:visible, #summary:visible").first.wait_for()
    return seen
