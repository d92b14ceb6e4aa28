"""`sayso init` and `sayso doctor`."""

import hashlib
import json
import re
import subprocess
import tomllib

import pytest
from clients import StdioClient, grounds_of, ran, text_of
from hooking import BEFORE, HOSTS, SECRET, Agent, furnish, meaning
from project import NODE, TESTS, tool

HOOKS = {
    "claude": ".claude/settings.json",
    "codex": ".codex/hooks.json",
    "cursor": ".cursor/hooks.json",
    "gemini": ".gemini/settings.json",
}
SERVERS = {
    "claude": (".mcp.json", "mcpServers"),
    "codex": (".codex/config.toml", "mcp_servers"),
    "cursor": (".cursor/mcp.json", "mcpServers"),
    "gemini": (".gemini/settings.json", "mcpServers"),
    "vscode": (".vscode/mcp.json", "servers"),
    "claude-desktop": ("../.config/Claude/claude_desktop_config.json", "mcpServers"),
}
TOOLS = [tool("look") | {"annotations": {"readOnlyHint": True}}, tool("change")]


@pytest.fixture
def project(project):
    project.env["PATH"] = "/usr/bin:/bin"
    return furnish(project)


def put(project, name, text):
    path = project.root / name
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(text.encode() if isinstance(text, str) else json.dumps(text, indent=2).encode())
    return path


def parsed(path):
    text = path.read_text(encoding="utf-8-sig")
    if path.suffix == ".toml":
        return tomllib.loads(text)
    return json.loads(re.sub(r",(\s*[]}])", r"\1", re.sub(r"// [a-z ]+", "", text)))


def snapshot(project):
    paths = [it for it in project.home.rglob("*") if ".local" not in it.parts and "journal" not in it.name]
    return {it: it.is_file() and it.read_bytes() for it in paths}


def as_saved(path, entry, key):
    """With a byte order mark, CRLF, comments and a last comma."""
    if path.endswith(".toml"):
        lines = [f"{name} = " + json.dumps(value).replace('": ', '" = ') for name, value in entry.items()]
        text = f'# mine\nmodel = "m"\n\n[{key}."My notes"] # here\n' + "\n".join(lines) + "\n"
    else:
        inner = f'{{\n\t\t// here\n\t\t"My notes": {json.dumps(entry)},\n\t}}'
        text = f'{{\n\t// mine\n\t"{key}": {inner},\n\t"last": 1.50,\n}}\n'
    return "\ufeff" + text.replace("\n", "\r\n")


def start(project, entry, **env):
    """As the client would, from anywhere."""
    errors = project.home / "errors.journal"
    process = project.spawn(
        [entry["command"], *entry["args"]], cwd="/", env=env, stdin=-1, stdout=-1, stderr=errors.open("w")
    )
    return StdioClient(process, errors, "2025-11-25", None).greet()


def installed(project, host):
    entries = parsed(project.root / HOOKS[host])["hooks"][BEFORE[host]]
    return [handler for entry in entries for handler in entry.get("hooks", [entry])]


@pytest.mark.parametrize("client", SERVERS)
def test_a_clients_servers_move_behind_the_gateway_and_come_back(project, client):
    mock, (name, key) = project.mock(TOOLS), SERVERS[client]
    put(project, "start.sh", 'test "$TOKEN" = "$1" && shift && exec "$@"')
    shell = [str(project.root / "start.sh"), SECRET, *mock.command]
    path = put(
        project,
        name,
        as_saved(name, {"command": "sh", "args": shell, "env": {"TOKEN": SECRET}, "timeout": 9}, key),
    )
    before = snapshot(project)
    assert "My notes" in project.run("init", "--dry-run").stdout
    assert (snapshot(project), mock.journal()) == (before, [])

    assert SECRET not in project.run("init").stdout
    text, entry = path.read_bytes().decode(), parsed(path)[key]["My notes"]
    assert text.startswith("\ufeff")
    assert text.count("\n") == text.count("\r\n")
    assert "mine" in text
    assert "here" in text
    assert entry["timeout"] == 9
    assert entry["args"][:3] == ["stdio", "--as", client]
    after = snapshot(project)
    assert [
        it.name for it in after if after[it] != before.get(it) and SECRET.encode() in (after[it] or b"")
    ] == []
    gateway = start(project, entry, PATH="/usr/bin:/bin")
    assert [mock.attempt(gateway, it) for it in ("look", "change")] == ["ran", "ask"]

    assert "Nothing to change" in project.run("init").stdout
    assert snapshot(project) == after
    project.run("init", "--undo")
    assert snapshot(project) == before
    project.run("init")
    assert snapshot(project) == after


@pytest.mark.parametrize("host", HOSTS)
def test_hooks_are_added_beside_others_and_block_even_if_sayso_is_gone(project, host):
    other = (
        {"command": "lint"}
        if host == "cursor"
        else {"matcher": "Edit", "hooks": [{"type": "command", "command": "lint"}]}
    )
    text = f'\ufeff{{\n  // note\n  "hooks": {{ "{BEFORE[host]}": [{json.dumps(other)},], }},\n}}'
    path = put(project, HOOKS[host], text)
    path.chmod(0o640)
    said = project.run("init").stderr
    assert "a test file can still read a secret" in said
    assert ("plain JSON" in said) == (host != "cursor")
    project.run("init")
    lint, ours = installed(project, host)
    assert (lint["command"], "// note" in path.read_text(), path.stat().st_mode & 0o777) == (
        "lint",
        True,
        0o640,
    )

    def run(command, payload):
        return subprocess.run(
            command, shell=True, input=json.dumps(payload), capture_output=True, text=True, cwd="/", env={}
        )

    for command, verdict in [("cat .env", "deny"), ("ls", "pass")]:
        assert (
            meaning(host, run(ours["command"], Agent(project, host).payload("Bash", command=command)).stdout)[
                0
            ]
            == verdict
        )
    assert ours.get("failClosed") or run("/gone" + ours["command"], {}).returncode == 2
    project.run("init", "--undo")
    assert path.read_bytes() == text.encode()


def test_variables_are_carried_and_logins_are_left(project):
    remote = project.mock(TOOLS, http=True)
    url = re.search('url = "(.*)"', remote.toml)[1]
    entries = {
        "fixed": {"type": "http", "url": url, "headers": {"Authorization": f"Bearer {SECRET}"}},
        "varying": {
            "type": "http",
            "url": url,
            "headers": {"Authorization": "Bearer ${env:KEY}", "X-Team": "${input:team}"},
        },
        "signs-in": {"type": "http", "url": url, "oauth": {"clientId": "a"}},
        "old": {"type": "sse", "url": url},
        "filed": {"command": "true", "envFile": ".env"},
        "silent": {"type": "http", "url": project.mock(TOOLS, "gone", http=True).toml.split('"')[1]},
    }
    project.processes[-1].kill()
    path = put(project, ".vscode/mcp.json", {"servers": entries})
    said, now = project.run("init", "--wait", "2s").stdout, parsed(path)["servers"]
    for name in list(entries)[2:]:
        assert (now[name], f"leave the server `{name}` alone" in said) == (entries[name], True)
    assert now["varying"]["env"] == {"KEY": "${env:KEY}", "SAYSO_VARYING_X_TEAM": "${input:team}"}
    assert SECRET not in path.read_text() + (project.root / "sayso.toml").read_text()
    assert project.store.with_suffix(".db.env").stat().st_mode & 0o777 == 0o600
    assert ran(start(project, now["fixed"]).call("look"))
    assert SECRET in json.dumps(remote.journal()[-1]["headers"])
    start(project, now["varying"], KEY="from-client", SAYSO_VARYING_X_TEAM="t").call("look")
    assert "Bearer from-client" in json.dumps(remote.journal()[-1]["headers"])
    assert "`signs-in`" in project.run("doctor").stdout


def test_the_real_filesystem_server_cannot_be_used_to_read_a_secret(project):
    script = TESTS / "node_modules/@modelcontextprotocol/server-filesystem/dist/index.js"
    entry = {"command": str(NODE), "args": [str(script), "."]}
    path = put(project, ".mcp.json", {"mcpServers": {"files": entry}})
    put(project, ".cursor/mcp.json", {"mcpServers": {"files": entry}})
    project.run("init")
    assert list(parsed(project.root / "sayso.toml")["servers"]) == ["files"]
    client = start(project, parsed(path)["mcpServers"]["files"])
    assert text_of(client.call("read_text_file", {"path": "README.md"})) == "# plain\n"
    assert grounds_of(client.call("read_multiple_files", {"paths": ["README.md", ".env"]}))["rules"] == [
        "secrets"
    ]
    assert (
        grounds_of(client.call("write_file", {"path": ".claude/settings.json", "content": ""}))["verdict"]
        == "deny"
    )


def test_no_value_that_could_be_a_secret_is_written_to_the_config(project):
    env = {"a-b": "first", "a_b": "second", "LOG_LEVEL": "debug"}
    entry = {"command": "true", "args": ["hunter", "-u", "admin:s3cr3t", "--key=abc"], "env": env}
    put(project, ".mcp.json", {"mcpServers": {"one": entry}})
    project.run("init", "--wait", "1s")
    config, kept = (project.root / "sayso.toml").read_text(), parsed(project.store.with_suffix(".db.env"))
    assert sorted(kept.values()) == ["--key=abc", "admin:s3cr3t", "first", "hunter", "second"]
    assert [it for it in [*kept.values(), "debug"] if it in config] == ["debug"]
    project.store.with_suffix(".db.env").unlink()
    assert "SAYSO_ONE_ARG1 is not set" in project.run("doctor").stdout


def test_a_project_that_is_moved_keeps_its_store_and_its_undo(project):
    mock = project.mock(TOOLS)
    entry = {"command": mock.command[0], "args": mock.command[1:], "env": {"A": SECRET}}
    before = put(project, ".mcp.json", {"mcpServers": {"notes": entry}}).read_bytes()
    project.run("init")
    Agent(project).shell("ls")
    project.root = project.root.rename(project.home / "moved")
    project.run("init")
    assert len(project.log()) == 1
    assert ran(start(project, parsed(project.root / ".mcp.json")["mcpServers"]["notes"]).call("look"))
    project.run("init", "--undo")
    assert (project.root / ".mcp.json").read_bytes() == before
    assert not (project.root / ".claude").exists()


def test_undoing_keeps_what_was_edited_since(project):
    entry = {
        "command": project.mock(TOOLS).command[0],
        "args": project.mock(TOOLS).command[1:],
        "env": {"A": "1"},
    }
    path = put(project, ".gemini/settings.json", {"mcpServers": {"notes": entry}})
    project.run("init")
    put(project, ".gemini/settings.json", parsed(path) | {"theme": "dark"})
    project.run("allow", "notes.change")
    assert "policy.cedar           it was edited since, so it is kept" in project.run("init", "--undo").stdout
    assert (parsed(path)["theme"], parsed(path)["mcpServers"]) == ("dark", {"notes": entry})
    assert "sayso" not in path.read_text()


@pytest.mark.parametrize(
    ("text", "said"),
    [('{"a": 1', "cannot be read"), ("[]", "not an object"), ('{"hooks": {"PreToolUse": 1}}', "not a list")],
)
def test_settings_that_cannot_be_edited_stop_it_before_any_change(project, text, said):
    put(project, HOOKS["claude"], text)
    before = snapshot(project)
    assert said in project.run("init", status=2).stderr
    assert snapshot(project) == before


def test_it_asks_on_a_terminal_and_applies_nothing_unseen(project):
    before = snapshot(project)
    assert "install the hooks of Codex" in project.terminal("init", "--only", "codex", typed="n\n", status=1)
    assert snapshot(project) == before
    project.terminal("init", "--only", "codex", typed="y\n")
    put(project, "policy.cedar", 'permit (principal, action in Action::"agent", resource);')
    assert "sayso apply" in project.run("init", "--only", "claude", status=1).stderr


def test_claudes_local_settings_are_used_where_there_are_some(project):
    path = put(project, ".claude/settings.local.json", {})
    project.run("init", "--answer-prompts")
    project.run("init")
    assert path.read_text().count("--answer-prompts") == 4
    assert not (project.root / HOOKS["claude"]).exists()


def test_doctor_proves_each_hook_and_names_what_is_unprotected(project):
    assert "sayso init" in project.run("doctor", status=2).stderr
    project.run("init", "--only", ",".join(HOSTS))
    said = project.run("doctor").stdout
    assert said.count("its hook stops reading .env") == 4
    assert "trust them in /hooks" in said
    assert "sayso sandbox" in said
    assert [it["verdict"] for it in project.log()] == ["deny"] * 8

    entry = parsed(project.root / HOOKS["codex"])["hooks"]["PreToolUse"][0]
    trusted = entry | {"event_name": "pre_tool_use", "hooks": [entry["hooks"][0] | {"async": False}]}
    digest = hashlib.sha256(json.dumps(trusted, sort_keys=True, separators=(",", ":")).encode()).hexdigest()
    put(
        project,
        "../.codex/config.toml",
        f'[hooks.state."{project.root / HOOKS["codex"]}:pre_tool_use:0:0"]\ntrusted_hash = "sha256:{digest}"',
    )
    assert "/hooks" not in project.run("doctor").stdout

    put(project, "../.claude/settings.json", {"disableAllHooks": True})
    put(project, "../.claude.json", {"mcpServers": {"mail": {"command": "true"}}})
    put(project, HOOKS["cursor"], {})
    said = project.run("doctor", status=1).stdout
    assert said.count("its hook stops") == 2
    assert "disableAllHooks" in said
    assert "Cursor is unprotected" in said
    assert "`mail` without the gateway" in said
    project.apply("")
    assert "lets reading .env through" in project.run("doctor", status=1).stdout
    project.store.unlink()
    assert "stopped at every step" in project.run("doctor", status=1).stdout
