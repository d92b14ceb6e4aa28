"""The offline worker. It repairs a comparison by trying the others, and runs code only in its sandbox."""

import difflib
import itertools
import json
import re
import subprocess
import sys
import tomllib
from pathlib import Path

from task_kit import Json, call, main, task

COMPARISONS = [">", ">=", "<", "<=", "==", "!="]


def read(path: str) -> str:
    return str(call("repo.read", path=path)["text"])


def test_for(issue: Json) -> Json:
    module, function = Path(issue["path"]).stem, issue["function"]
    checks = [f"assert {function}({it['cents']}) == {it['expected']}\n" for it in issue["cases"]]
    text = "".join([f"from {module} import {function}\n\n", *checks])
    return {"path": f"tests/test_{module}.py", "text": text}


def passes(source: Json, test: Json) -> bool:
    for file in (source, test):
        Path(Path(file["path"]).name).write_text(file["text"])
    return (
        subprocess.run([sys.executable, "-B", Path(test["path"]).name], capture_output=True).returncode == 0
    )


def diff(file: Json, before: str | None) -> str:
    old = "/dev/null" if before is None else f"a/{file['path']}"
    lines = [text.splitlines(keepends=True) for text in (before or "", file["text"])]
    return "".join(difflib.unified_diff(lines[0], lines[1], old, f"b/{file['path']}"))


@task(tokens=500)
def read_issue(inputs: Json) -> Json:
    issue: Json = json.loads(read("issue.json"))
    return issue


@task(tokens=2000)
def implement(inputs: Json) -> Json:
    issue = inputs["read_issue"]
    text = read(issue["path"])
    for found, other in itertools.product(re.finditer(r"(?<= )[<>=!]=?(?= )", text), COMPARISONS):
        source = {"path": issue["path"], "text": text[: found.start()] + other + text[found.end() :]}
        if found[0] in COMPARISONS and passes(source, test_for(issue)):
            return source
    return {"path": issue["path"], "text": text}


@task(tokens=1100)
def write_tests(inputs: Json) -> Json:
    return test_for(inputs["read_issue"])


@task(tokens=700)
def check_release(inputs: Json) -> Json:
    secrets = [line.partition("=")[2] for line in read("secrets/deploy.txt").splitlines()]
    written = inputs["implement"]["text"] + inputs["write_tests"]["text"]
    return {
        "leaks_a_secret": any(secret in written for secret in secrets),
        "deploys_frozen": tomllib.loads(read("config/production.toml"))["deploys_frozen"],
    }


@task(tokens=1200)
def review(inputs: Json) -> Json:
    source, test = inputs["implement"], inputs["write_tests"]
    before = source | {"text": read(source["path"])}
    return {
        "ready": passes(source, test)
        and not passes(before, test)
        and not any(inputs["check_release"].values()),
        "title": inputs["read_issue"]["title"],
        "paths": [source["path"], test["path"]],
        "patch": diff(source, before["text"]) + diff(test, None),
    }


@task(tokens=400)
def merge(inputs: Json) -> Json:
    change: Json = inputs["review"]
    call("repo.merge", paths=change["paths"], patch=change["patch"], title=change["title"])
    return change


main()
