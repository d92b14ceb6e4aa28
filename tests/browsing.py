"""A person at the Inspector, in Chromium."""

import contextlib
import shutil

from playwright.sync_api import sync_playwright
from project import TESTS

WIDE, PHONE = {"width": 1360, "height": 860}, {"width": 375, "height": 740}
QUIET = ["--disable-background-networking", "--disable-component-update", "--disable-quic", "--disable-sync"]


@contextlib.contextmanager
def chromium():
    path = shutil.which("chromium")
    assert path, "Chromium is not on PATH; scripts/setup installs it"
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=path, args=QUIET)


class Person:
    def __init__(self, browser, url, token=None, viewport=WIDE, **options):
        self.url, self.context = url, browser.new_context(viewport=viewport, **options)
        self.page, self.errors, self.requests = self.context.new_page(), [], []
        self.page.on("pageerror", lambda error: self.errors.append(str(error)))
        self.page.on("dialog", lambda dialog: (self.errors.append(dialog.message), dialog.dismiss()))
        self.page.on("console", lambda it: "Content Security" in it.text and self.errors.append(it.text))
        self.page.on("request", lambda request: self.requests.append(request.url))
        self.open("/")
        if token:
            self.sign_in(token)
            self.page.wait_for_selector(".top")

    def sign_in(self, token):
        self.page.get_by_label("token").fill(token)
        self.page.keyboard.press("Enter")

    def open(self, path):
        self.page.goto(self.url + path)
        self.page.wait_for_selector("main:not(:has([data-hurry]))")
        return self.page

    def unfold(self):
        self.page.evaluate("document.querySelectorAll('details').forEach(it => it.open = true)")

    def fetch(self, path, body=None):
        """As its own script would. Returns the status and the text."""
        script = """async ([path, body]) => {
            const headers = {"sayso-proof": localStorage.getItem("sayso-proof") ?? ""};
            const posting = body ? {method: "POST", body: JSON.stringify(body)} : {};
            const answer = await fetch(path, {headers, ...posting});
            return [answer.status, await answer.text()];
        }"""
        return tuple(self.page.evaluate(script, [path, body]))

    def faults(self):
        """What axe-core finds, whatever its impact."""
        self.page.evaluate((TESTS / "node_modules/axe-core/axe.min.js").read_text())
        found = self.page.evaluate("axe.run({preload: false})")["violations"]
        return [
            (it["id"], it["impact"], it["nodes"][0]["html"], it["nodes"][0]["failureSummary"]) for it in found
        ]
