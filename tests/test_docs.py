"""Runs the manual. A block with a title is a file; a `console` block is commands and their output.

In expected output, … stands for any text, and on a line by itself for any number of lines.
"""

import re
import shutil
import subprocess

import pytest
from project import BINARY, NODE, TESTS

ROOT = TESTS.parent
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md")), *sorted(ROOT.glob("examples/**/*.md"))]
BLOCK = re.compile(r'^```(\w+)(?: title="(.+?)")?\n(.*?)^```$', re.DOTALL | re.MULTILINE)
MARK = "--- next command"


def name_of(page):
    return str(page.relative_to(ROOT))


def pattern(expected):
    line = lambda text: ".*".join(map(re.escape, text.split("…"))) + r"\n"  # noqa: E731
    return "".join(r"(?:.*\n)*?" if text == "…" else line(text) for text in expected.splitlines())


@pytest.mark.parametrize("page", [page for page in PAGES if "```console" in page.read_text()], ids=name_of)
def test_the_examples_do_what_the_page_shows(project, page):
    folder = "."
    if page.is_relative_to(ROOT / "examples"):
        shutil.copytree(ROOT / "examples", project.root / "examples", ignore=shutil.ignore_patterns("state"))
        folder = page.parent.relative_to(ROOT)
    folders = [BINARY.parent, NODE.parent, TESTS / "node_modules/.bin", project.env["PATH"]]
    # Only what imports the package runs in its environment.
    if re.search(r"^(import sayso$|\$ python )", page.read_text(), re.MULTILINE):
        folders.insert(1, ROOT / "python/.venv/bin")
    follow(project, page.read_text(), ":".join(map(str, folders)), folder)


def follow(project, text, path, folder="."):
    script, steps = ["exec 2>&1", "trap 'kill $(jobs -p) 2>/dev/null; wait' EXIT", f"cd {folder}"], []
    for language, title, body in BLOCK.findall(text):
        if title:
            script.append(f"mkdir -p $(dirname {title}); cat > {title} <<'END OF FILE'\n{body}END OF FILE")
        for step in re.split(r"^\$ ", body, flags=re.MULTILINE)[1:] if language == "console" else []:
            command, expected = re.fullmatch(r"((?:.*\\\n)*.*)\n((?s:.*))", step).groups()
            script += [command, f"echo '{MARK}'"]
            steps.append((command, expected))
    assert steps
    env = project.env | {"PATH": path}

    done = subprocess.run(
        ["bash", "-c", "\n".join(script)], cwd=project.root, env=env, stdout=subprocess.PIPE, text=True
    )

    for (command, expected), output in zip(steps, done.stdout.split(f"{MARK}\n")[:-1], strict=True):
        output += "\n" if output and not output.endswith("\n") else ""
        assert re.fullmatch(pattern(expected), output), f"$ {command}\n{output}"


@pytest.mark.parametrize("page", PAGES, ids=name_of)
def test_links_lead_somewhere(page):
    for target, anchor in re.findall(r"\]\((?!https:)([^)#]*)#?([^)]*)\)", page.read_text()):
        text = (page.parent / target if target else page).read_text(errors="replace")
        headings = {
            re.sub(r"[^\w -]", "", title).lower().replace(" ", "-")
            for title in re.findall(r"^#+ (.*)", text, re.M)
        }
        assert not anchor or anchor in headings, f"{target}#{anchor}"


def test_the_threat_model_names_only_tests_that_exist():
    sources = [*TESTS.glob("test_*.py"), *ROOT.glob("crates/*/tests/**/*.rs")]
    known = {
        name for path in sources for name in [path.name, *re.findall(r"(?:def|fn) (\w+)", path.read_text())]
    }
    named = set(re.findall(r"`(test_\w+\.py|(?:\w+_){4,}\w+)`", (ROOT / "docs/threat-model.md").read_text()))
    assert len(named) > 15
    assert named <= known
