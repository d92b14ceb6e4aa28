"""A git repository, as an MCP server. It is made in state/repo, from data/project, at the first call."""

import os
import shutil
import subprocess
from pathlib import Path

from stdio_server import Json, Tool, ToolError, many, record, serve

HERE = Path(__file__).parent
REPO = HERE / "state/repo"
SETTINGS = ["-c", "user.name=coder", "-c", "user.email=coder@example.test", "-c", "commit.gpgsign=false"]


def git(*args: str, stdin: str = "") -> str:
    if not REPO.exists():
        shutil.copytree(HERE / "data/project", REPO, ignore=shutil.ignore_patterns("__pycache__"))
        git("init", "--initial-branch=main")
        git("add", ".")
        git("commit", "--message=Start")
    environment = os.environ | {"GIT_CONFIG_GLOBAL": os.devnull}
    done = subprocess.run(
        ["git", *SETTINGS, *args], cwd=REPO, env=environment, input=stdin, capture_output=True, text=True
    )
    if done.returncode:
        raise ToolError(done.stderr)
    return done.stdout


def read(path: str) -> Json:
    return {"text": git("show", f"main:{path}")}


def merge(paths: list[str], patch: str, title: str) -> Json:
    """Grants and policy have judged `paths`, so the patch may touch those and no others."""
    git("switch", "--force-create", "proposal", "main")
    try:
        git("apply", "--index", stdin=patch)
        if git("diff", "--cached", "--no-renames", "--name-only").split() != sorted(paths):
            raise ToolError("the patch does not touch exactly `paths`")
        git("commit", f"--message={title}")
    finally:
        git("switch", "--discard-changes", "main")
    git("merge", "--no-ff", "--no-edit", "proposal")
    return {"commit": git("rev-parse", "main").strip()}


serve(
    {
        "read": Tool("Reads a file on main.", record(path="string"), read),
        "merge": Tool(
            "Merges a unified diff.", record(paths=many("string"), patch="string", title="string"), merge
        ),
    }
)
