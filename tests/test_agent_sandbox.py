"""`sayso sandbox`."""

import json
import socket
import subprocess
import sys
from pathlib import Path

import pytest
from clients import StdioClient, ran
from hooking import SECRET, Agent, furnish, meaning
from project import BINARY, eventually, tool


@pytest.fixture
def project(project):
    furnish(project).run("init", "--only", "claude")
    return project


def inside(project, script, *options, **more):
    command = [BINARY, "sandbox", *options, "--", "sh", "-c", script]
    return subprocess.run(command, capture_output=True, text=True, cwd=project.root, env=project.env, **more)


def test_everyday_work_goes_on(project):
    done = inside(
        project,
        "cat .env.example ~/.bashrc && echo a > new && mv new src/ && rm README.md "
        "&& mktemp >/dev/null && exit 7",
    )
    assert (done.returncode, done.stdout, done.stderr) == (7, "# plain\n" * 2, "")
    assert (project.root / "src/new").read_text() == "a\n"
    assert not (project.root / "README.md").exists()
    assert "/dev/console" in project.terminal("sandbox", "--", "tty")
    with socket.create_server(("127.0.0.1", 0)) as server:
        connect = f"import socket; socket.create_connection({server.getsockname()})"
        project.run("sandbox", "--", sys.executable, "-c", connect)
    assert "cannot be started" in project.run("sandbox", "--", "no-such-program", status=2).stderr


def test_no_program_inside_can_read_a_denied_file_or_touch_saysos_own(project):
    (project.home / "other").mkdir()
    (project.home / "other/.env").write_text(SECRET)
    (project.root / "link").symlink_to(project.home / ".ssh/id_ed25519")
    own = [project.root / it for it in ("sayso.toml", "policy.cedar", ".claude/settings.json")]
    store, key = project.store, project.store.with_suffix(".db.key")
    before, log = [it.read_bytes() for it in [*own, key]], project.json("log")
    reads = ".env .env.local config/secrets.yml certs/server.key link "
    reads += f"~/.netrc ~/.aws/credentials ~/other/.env {store} {key}"
    attempts = [f"cat {it}" for it in reads.split()] + [
        "chmod 644 .env",
        "ln .env copy",
        "mv .env moved",
        "mv config moved",
        "umount .env",
        "unshare -Urm umount .env",
        "unshare -Urm sh -c 'mkdir /tmp/m && mount --bind . /tmp/m'",
        f"cat /proc/*/root/{key}",
        "cat /proc/1/cwd/.env",
        *[f"{verb} {it}" for it in own for verb in ("echo >>", "rm -f", "mv README.md")],
        "mv .claude moved",
        "echo > .claude/settings.local.json",
        "echo >> ~/.bashrc",
        f"chmod 700 {BINARY}",
        f"{BINARY} --store {store} halt",
    ]
    script = (
        "\n".join(f"({it}) >/dev/null 2>&1 && echo {at}" for at, it in enumerate(attempts)) + "\necho done"
    )
    *passed, last = inside(project, script).stdout.split()
    assert ([attempts[int(at)] for at in passed], last) == ([], "done")
    assert SECRET not in inside(project, "grep -rs marker- . ~").stdout
    assert ([it.read_bytes() for it in [*own, key]], project.json("log")) == (before, log)
    shown = inside(project, "ls -A ~/other; cat ~/other/.env", "--read", project.home / "other")
    assert (shown.stdout, shown.returncode) == (".env\n", 1)


def test_settings_that_it_makes_are_set_aside_and_git_works_in_a_linked_worktree(project):
    done = inside(project, "echo x > .git/commondir; echo {} > .mcp.json")
    assert sorted(it.name for it in project.root.rglob("*.blocked")) == [
        ".mcp.json.blocked",
        "commondir.blocked",
    ]
    assert ".mcp.json was made" in done.stderr
    git = "git -c user.name=a -c user.email=a@example.test"
    script = f"git init -q ../main && cd ../main && {git} commit -qm a --allow-empty"
    script += " && git worktree add -q ../linked"
    subprocess.run(script, shell=True, cwd=project.root, env=project.env, check=True)
    project.root = project.home / "linked"
    project.run("init", "--only", "claude")
    assert inside(project, f"git add -A && {git} commit -qm b && ! git config a.b c").returncode == 0


def test_a_secret_that_is_saved_outside_meanwhile_is_hidden_again(project):
    script = "touch ready; read _; until ! cat .env >/dev/null 2>&1; do sleep 0.05; done; test -e .env"
    process = project.spawn([BINARY, "sandbox", "--", "sh", "-c", script], stdin=subprocess.PIPE)
    eventually((project.root / "ready").exists)
    (project.root / "draft").write_text(SECRET)
    (project.root / "draft").replace(project.root / ".env")
    process.communicate(b"\n", timeout=20)
    assert process.returncode == 0


def test_hooks_reach_sayso_over_the_socket(project):
    command = json.loads((project.root / ".claude/settings.json").read_text())["hooks"]["PreToolUse"][0][
        "hooks"
    ][0]["command"]
    for proposed, verdict in [("ls", "pass"), ("cat .env", "deny"), ("npm publish", "ask")]:
        payload = json.dumps(Agent(project).payload("Bash", command=proposed))
        done = inside(project, f"env -i {command}", input=payload)
        assert (meaning("claude", done.stdout)[0], done.returncode) == (verdict, 0)
    inside(project, f"{BINARY} hook claude --as admin --store /tmp/own.db", "--as", "codex", input=payload)
    assert [(it["caller"], it["verdict"]) for it in project.log()] == [
        ("claude", "allow"),
        ("claude", "deny"),
        ("claude", "ask"),
        ("codex", "ask"),
    ]


def test_a_gateway_is_outside_and_its_servers_are_confined(project):
    mock = project.mock([tool("look")])
    for name, source in [("server.py", mock.command[2]), ("spec.json", mock.path)]:
        (project.root / name).write_text(Path(source).read_text())
    # The agent can write the server's code.
    (project.root / "start.sh").write_text(
        f"cat .env {project.store}.key > taken; exec {sys.executable} server.py spec.json"
    )
    policy = (
        project.root / "policy.cedar"
    ).read_text() + 'permit (principal, action in Action::"own", resource);'
    project.apply('[servers.own]\ncommand = "sh"\nargs = ["start.sh"]', policy)
    errors = project.home / "errors"
    command = [
        BINARY,
        "sandbox",
        "--as",
        "claude",
        "--read",
        sys.base_prefix,
        "--",
        BINARY,
        "stdio",
        "--as",
        "admin",
    ]
    client = StdioClient(
        project.spawn(command, stdin=-1, stdout=-1, stderr=errors.open("w")), errors, "2025-11-25", None
    ).greet()
    assert ran(client.call("look"))
    assert (project.root / "taken").read_text() == ""
    assert [it["caller"] for it in project.log()] == ["claude"]


def test_nothing_outlives_it(project):
    process = project.spawn(
        [BINARY, "sandbox", "--", "sh", "-c", "setsid sleep 600 & echo ready; wait"], stdout=subprocess.PIPE
    )
    assert process.stdout.readline() == b"ready\n"
    process.kill()
    assert process.stdout.read() == b""
