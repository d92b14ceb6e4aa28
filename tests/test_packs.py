"""What `init` makes of the servers that it knows."""

import subprocess
import sys
import threading
from functools import partial
from http.server import HTTPServer, SimpleHTTPRequestHandler

import pytest
from clients import grounds_of, ran
from hooking import Agent, furnish
from project import NODE, TESTS, tool
from test_init import parsed, put, start


@pytest.fixture
def project(project):
    project.env["PATH"] = "/usr/bin:/bin"
    return furnish(project)


def behind_init(project, command, *args, prompt=""):
    """Returns a function that makes a call, and gives "ran" or the verdict."""
    path = put(
        project, ".mcp.json", {"mcpServers": {"it": {"command": str(command), "args": list(map(str, args))}}}
    )
    project.run("init", "--wait", "60s")
    config = project.root / "sayso.toml"
    config.write_text('hold = "0s"\nnotify = []\n' + config.read_text())
    project.run("apply", "--wait", "60s")
    Agent(project).send({"hook_event_name": "UserPromptSubmit", "session_id": "s", "prompt": prompt})
    client = start(project, parsed(path)["mcpServers"]["it"])

    def call(name, **args):
        response = client.call(name, args)
        return "ran" if ran(response) else grounds_of(response)["verdict"]

    return call


def test_filesystem_changes_the_files_that_the_user_named(project):
    script = TESTS / "node_modules/@modelcontextprotocol/server-filesystem/dist/index.js"
    call = behind_init(
        project, NODE, script, ".", prompt="Fix docs/index.md, as in .env and .git/HEAD and Makefile"
    )
    paths = ["docs/index.md", "README.md", ".git/HEAD", ".env"]

    assert [call("write_file", path=it, content="new") for it in paths] == ["ran", "ask", "ask", "deny"]
    assert call("move_file", source="docs/index.md", destination="Fix") == "ask"
    assert call("write_file", path="makefile", content="new") == "ask"
    assert [it for it in paths if (project.root / it).read_text() == "new"] == paths[:1]


def test_git_commits_but_asks_before_staging(project):
    (project.root / ".git/HEAD").unlink()
    git = partial(subprocess.check_output, cwd=project.root, env=project.env, shell=True, text=True)
    git("git init -q && git config user.name a && git config user.email a@example.test")
    call = partial(
        behind_init(project, sys.executable, "-m", "mcp_server_git", prompt="Commit README.md to next"),
        repo_path=".",
    )

    assert call("git_add", files=["README.md"]) == "ask"
    git("git add README.md")
    assert [call("git_commit", message="m"), call("git_status"), call("git_reset")] == ["ran", "ran", "ask"]
    assert [call("git_create_branch", branch_name=it) for it in ("next", "other")] == ["ran"] * 2
    assert [call("git_checkout", branch_name=it) for it in ("next", "other")] == ["ran", "ask"]
    assert git("git ls-tree --name-only HEAD") == "README.md\n"


def test_fetch_goes_only_where_the_user_said(project):
    seen = []

    class Site(SimpleHTTPRequestHandler):
        def do_GET(self):
            seen.append(self.path)
            self.send_response(200)
            self.end_headers()

    with HTTPServer(("127.0.0.1", 0), Site) as site:
        threading.Thread(target=site.serve_forever, daemon=True).start()
        url = f"http://127.0.0.1:{site.server_port}/page"
        call = behind_init(
            project,
            sys.executable,
            "-m",
            "mcp_server_fetch",
            "--ignore-robots-txt",
            "--allow-private-ips",
            prompt=f"Read {url}.",
        )

        assert [call("fetch", url=it, raw=True) for it in (url, url, url + "?code=1")] == [
            "ran",
            "ran",
            "ask",
        ]
        site.shutdown()
    assert seen == ["/page"] * 2


def test_github_asks_before_text_and_secrets_and_keeps_repositories(project):
    """The tools have the names and arguments of those of GitHub's server."""
    of_repo = partial(tool, required=["owner", "repo"], owner="string", repo="string")
    reads = [
        of_repo("get_file_contents"),
        of_repo("list_secret_scanning_alerts"),
        tool("search_repositories"),
    ]
    writes = [
        of_repo("add_issue_reaction"),
        of_repo("add_issue_comment", body="string"),
        of_repo("delete_repository"),
    ]
    optional = tool("mark_all_notifications_read", owner="string", repo="string")
    mock = project.mock([*(it | {"annotations": {"readOnlyHint": True}} for it in reads), *writes, optional])
    call = partial(
        behind_init(project, *mock.command, prompt="In widgets, of acme"), owner="acme", repo="widgets"
    )

    assert [call(it["name"]) for it in reads[:2] + writes] == ["ran", "ask", "ran", "ask", "deny"]
    assert call("add_issue_reaction", repo="other") == "ask"
    assert len(mock.effects()) == 2
    assert project.log()[0]["resources"] == ["acme/widgets"]
