"""Makes the README's screenshots. Given a folder, it also puts every page there, in each theme and width.

Run `cargo build`, `source scripts/setup` and then `python scripts/screenshots.py [FOLDER]`.
"""

import itertools
import sqlite3
import sys
import tempfile
from pathlib import Path
from typing import Any

ROOT = Path(__file__).resolve().parents[1]
sys.path.append(str(ROOT / "tests"))

from browsing import PHONE, WIDE, Person, chromium  # noqa: E402
from project import Project  # noqa: E402
from scenes import Scene  # noqa: E402

TRAVEL = "/run?caller=travel-agent&name=travel"
LISTS = {"activity": "/", "inbox": "/inbox", "runs": "/runs", "evidence": "/evidence"}


def survey(browser: Any, scene: Any, token: str | None, mood: str, paths: dict[str, str]) -> None:
    for folder, theme, (width, viewport) in itertools.product(
        sys.argv[1:], ["light", "dark"], [("wide", WIDE), ("narrow", PHONE)]
    ):
        person = Person(browser, scene.url, token, viewport, color_scheme=theme)
        for name, path in paths.items():
            person.open(path).evaluate("scrollTo(0, 0)")
            person.page.screenshot(path=f"{folder}/{mood}-{name}-{theme}-{width}.png", full_page=True)
        person.context.close()


def main(browser: Any, scene: Any) -> None:
    survey(browser, scene, None, "empty", {"sign-in": "/"})
    survey(browser, scene, scene.viewer, "empty", LISTS)
    scene.delegation()
    scene.travel()
    scene.traffic(42)
    ids = scene.troubles()
    for name, path, theme in [("activity", "/", "light"), ("run", TRAVEL, "dark")]:
        page = Person(browser, scene.url, scene.viewer, color_scheme=theme).open(path)
        page.screenshot(path=ROOT / f"docs/inspector-{name}.png")
    actions = {state: f"/actions/{id}" for state, id in ids.items()}
    runs = {
        "travel": f"{TRAVEL}#task-4",
        "midway": f"{TRAVEL}&step=7",
        "grants": "/run?caller=support-agent&name=audit",
    }
    survey(browser, scene, scene.viewer, "busy", LISTS | actions | runs)
    survey(browser, scene, scene.lead, "busy", {"acting": "/inbox"})
    scene.project.run("halt", "--caller", "support-agent", "--note", "Looking into the refunds.")
    scene.project.run("runs", "end", "travel")
    scene.project.run("erase", "--run", "travel")
    failing = {
        "filter": "/?tool=nothing",
        "address": "/?since=soon",
        "missing": "/actions/act_0",
        "erased": f"{TRAVEL}#task-4",
    }
    with sqlite3.connect(scene.project.store) as store:
        store.execute(
            "UPDATE records SET payload = replace(payload, '1900', '19') WHERE payload LIKE '%3318%'"
        )
    Person(browser, scene.url, scene.viewer).fetch("/evidence/verify", {"now": True})
    survey(
        browser,
        scene,
        scene.viewer,
        "failing",
        failing | {"altered": actions["succeeded"], "log": "/", "evidence": "/evidence"},
    )


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch, chromium() as browser:
        project = Project(Path(scratch))
        try:
            main(browser, Scene(project))
        finally:
            project.close()
