"""`sayso hook`, with each host's own payloads."""

import json
import re
import sqlite3

import pytest
from hooking import BEFORE, HOSTS, SECRET, Agent, furnish, meaning
from project import PERMIT_ALL, TESTS, eventually, tool

each_host = pytest.mark.parametrize("host", HOSTS)


@pytest.fixture
def project(project):
    furnish(project).run("init", "--only", ",".join(HOSTS))
    return project


def recorded(project, host):
    text = (TESTS / "payloads" / f"{host}.jsonl").read_text()
    text = text.replace('"/project', f'"{project.root}').replace(" /project", f" {project.root}")
    return [json.loads(line) for line in text.replace("/home/user", str(project.home)).splitlines()]


@each_host
def test_a_recorded_session_passes_and_is_in_the_log(project, host):
    agent = Agent(project, host)
    # Cursor sends these only to those who ask for them.
    extra = ("beforeShellExecution", "beforeReadFile", "beforeMCPExecution")
    payloads = [it for it in recorded(project, host) if it["hook_event_name"] not in extra]
    for payload in payloads:
        answer = agent.send(payload)
        if payload["hook_event_name"] == BEFORE[host]:
            assert meaning(host, answer) == ("pass", ""), payload
        else:
            assert answer.strip() in ("", "{}", '{"continue":true}'), payload
    events = [it["hook_event_name"].lower() for it in payloads]
    decisions, outcomes = project.log(), project.log("outcome")
    assert len(decisions) == events.count(BEFORE[host].lower())
    assert len(outcomes) == sum(it.startswith(("post", "after")) for it in events)
    assert {it["tool"] for it in decisions} >= {"agent.shell", "agent.read", "agent.write", "agent.other"}
    assert {(it["caller"], it["run"]) for it in decisions} == {(host, it["session_id"]) for it in payloads}
    assert {it["state"] for it in outcomes} == ({"succeeded"} if host == "codex" else {"succeeded", "failed"})
    assert len(project.log("prompt")) == 1
    assert payloads[0]["prompt"].encode() not in project.stored_bytes()
    project.run("verify")


@pytest.mark.parametrize(
    ("host", "name", "input"),
    [
        ("claude", "Read", {"file_path": ".env"}),
        ("claude", "Grep", {"pattern": "x", "glob": ".env"}),
        ("claude", "Monitor", {"command": "tail -f .env"}),
        ("claude", "NotebookEdit", {"notebook_path": ".claude/settings.local.json"}),
        ("claude", "WebFetch", {"url": "file:///etc/shadow"}),
        ("claude", "mcp__files__read_file", {"path": "~/.ssh/id_ed25519"}),
        ("claude", "Write", {}),
        ("claude", "Bash", {"command": "cat .env", "ws": {}}),
        ("claude", "mcp__files__move_file", {"source": "a", "destination": ".claude"}),
        ("gemini", "read_many_files", {"include": [".en*"]}),
        ("codex", "apply_patch", {"command": "*** Update File: a\n*** Move to: .codex/hooks.json\n"}),
        ("codex", "view_image", {"path": ".env"}),
        ("cursor", "Delete", {"file_path": "sayso.toml"}),
        ("cursor", "Shell", {"command": "cat credentials", "working_directory": "~/.aws"}),
        ("gemini", "run_shell_command", {"command": "cat secrets.yml", "dir_path": "config"}),
        ("gemini", "read_many_files", {"include": ["README.md", ".env"]}),
        ("gemini", "grep_search", {"pattern": "API_", "include_pattern": ".e*"}),
    ],
)
def test_one_policy_covers_every_hosts_tools(project, host, name, input):
    assert Agent(project, host).use(name, **input) == "deny"


def test_one_rule_covers_a_file_or_an_address_by_every_route(project):
    project.run("deny", "agent.read", "--resource", "./docs/*")
    project.run("deny", "agent.fetch", "--resource", "https://paste.example/*")
    agent = Agent(project)
    assert [agent.use("Read", file_path="docs/index.md"), agent.shell("head docs/*")] == ["deny"] * 2
    assert [
        agent.use("WebFetch", url="https://PASTE.example/a"),
        agent.shell("curl https://paste.example/a"),
    ] == ["deny"] * 2
    assert [
        agent.use("Write", file_path="docs/a.md", content=SECRET),
        agent.shell("curl https://example.test"),
    ] == ["pass"] * 2
    assert SECRET.encode() not in project.stored_bytes()


@each_host
@pytest.mark.parametrize("marks", [1, 2])
def test_byte_order_marks_are_stripped(project, host, marks):
    agent = Agent(project, host)
    for command, wanted in [("cat .env", "deny"), ("ls", "pass")]:
        payload = agent.payload("Shell", command=command) | {"workspace_roots": [], "cwd": ""}
        verdict, why = meaning(host, agent.send(b"\xef\xbb\xbf" * marks + json.dumps(payload).encode()))
        assert (verdict, "could not decide" in why) == (wanted, False)


@each_host
def test_every_failure_denies_in_the_hosts_format(project, host):
    def failure(agent, payload=None):
        verdict, why = meaning(
            host, agent.send(agent.payload("Bash", command="ls") if payload is None else payload)
        )
        assert (verdict, "sayso doctor" in why) == ("deny", True)
        return why

    for payload in [b"", b"{", b"[]", b"{}", b"\xff\xfe", b"[" * 100_000]:
        assert "its input" in failure(Agent(project, host), payload)
    assert "please report" in failure(Agent(project, host, SAYSO_HOOK_PANICS="1"))
    missing = project.home / "gone/store.db"
    assert "there is no store" in failure(Agent(project, host, "--store", missing))
    assert not missing.parent.exists()
    (project.home / "bad.db").write_bytes(b"not a database" * 100)
    assert "cannot be used" in failure(Agent(project, host, "--store", project.home / "bad.db"))
    prompt = json.loads(Agent(project, host, "--store", missing).send(recorded(project, host)[0]))
    assert prompt.get("continue") is False or prompt["decision"] == "block"


def test_a_locked_store_and_input_that_never_ends_deny_in_time(project):
    agent = Agent(project, "codex")
    waiting = project.spawn([project.run("--version").args[0], "hook", "gemini"], stdin=-1, stdout=-1)
    with sqlite3.connect(project.store, isolation_level=None) as holder:
        holder.execute("BEGIN IMMEDIATE")
        assert agent.shell("ls") == "deny"
    assert "locked" in agent.why
    assert "over 8 seconds" in meaning("gemini", waiting.stdout.read())[1]


def test_a_hook_never_applies_the_files(project):
    (project.root / "policy.cedar").write_text(PERMIT_ALL)
    assert Agent(project).shell("cat .env") == "deny"
    store = project.home / "empty.db"
    project.run("key", "add", "--viewer", "a", "--store", store)
    agent = Agent(project, "claude", "--store", store)
    assert (agent.shell("ls"), "nothing is applied" in agent.why) == ("deny", True)


@each_host
def test_where_no_prompt_is_enforced_a_retry_claims_the_approval_once(project, host):
    agent = Agent(project, host, CLAUDE_CODE_SESSION_ATTENDED="0")
    assert agent.shell("git push --force origin main") == "deny"
    (id,) = re.findall(r"sayso approve (\w+)", agent.why)
    agent.finish()
    assert [it["state"] for it in project.json("approvals")] == ["waiting"]
    assert agent.shell(f"sayso approve {id}") == "deny"
    project.run("approve", id, status=1)
    assert "sayso allow agent.shell --resource 'git push --force *'" in project.terminal(
        "approve", id, typed="y\n"
    )
    assert agent.shell("git push --force origin other") == "deny"
    assert [agent.shell("git push --force origin main") for _ in range(2)] == ["pass", "deny"]
    assert [it["approval"] for it in project.log("approval") if it.get("approval")] == [
        "unauthorized_approver"
    ]
    project.run("allow", "agent.shell", "--resource", "git push --force *")
    assert [agent.shell("git push --force origin x"), agent.shell("git push --delete origin x")] == [
        "pass",
        "deny",
    ]


def test_a_yes_at_claudes_own_prompt_is_recorded_and_spent(project):
    agent = Agent(project)
    assert agent.use("Write", file_path=str(project.home / "Documents/a.txt"), content="a") == "ask"
    assert "sayso allow agent.write" in json.loads(agent.finish())["systemMessage"]
    id = project.log()[0]["id"]
    assert [(it["id"], it["approver"], it["source"]) for it in project.log("approval")] == [
        (id, "owner", "form")
    ]
    assert [(it["id"], it["state"]) for it in project.log("outcome")] == [(id, "succeeded")]
    assert (agent.finish(), project.json("approvals")) == ("", [])
    assert "succeeded" in project.run("explain", id).stdout
    assert agent.use("Write", **agent.last["tool_input"]) == "ask"


@pytest.mark.parametrize(
    ("config", "rule"),
    [
        ('[tools."agent.*"]\napproval = { count = 2 }', ""),
        ('[budgets.commands]\ntools = ["agent.shell"]\nlimit = 5', ""),
        (
            "",
            'forbid (principal, action == Action::"approve", resource) when { principal.source == "form" };',
        ),
    ],
)
def test_claudes_prompt_is_not_used_where_one_yes_is_not_enough(project, config, rule):
    project.apply(config, (project.root / "policy.cedar").read_text() + rule)
    agent = Agent(project)
    assert (agent.shell("npm publish"), "sayso approve" in agent.why) == ("deny", True)


def test_prompts_are_answered_only_if_the_user_said_so(project):
    agent = Agent(project, "claude", "--answer-prompts")
    assert [agent.shell("ls"), agent.use("ExitPlanMode"), agent.shell("npm publish")] == [
        "allow",
        "pass",
        "ask",
    ]
    assert Agent(project, "codex", "--answer-prompts").shell("ls") == "pass"


def test_a_call_whose_outcome_never_comes_is_recorded_and_blocks_nothing(project):
    project.apply('[tools."agent.shell"]\ntimeout = "1ms"', (project.root / "policy.cedar").read_text())
    agent = Agent(project)
    assert agent.shell("make") == "pass"
    first = agent.last
    eventually(lambda: agent.shell("make") == "pass" and project.log("outcome"))
    assert (project.log("outcome")[0]["state"], project.json("approvals")) == ("unknown", [])
    agent.finish(first)
    assert [it["state"] for it in project.log("outcome") if it["id"] == project.log()[0]["id"]] == [
        "unknown",
        "succeeded",
    ]


def test_the_gateways_tools_and_cursors_second_call_are_not_counted_again(project):
    project.apply(project.mock([tool("add_note")], name="my-notes").toml)
    for host, name in [
        ("claude", "mcp__my-notes__add_note"),
        ("codex", "mcp__my_notes__add_note"),
        ("cursor", "MCP:add_note"),
    ]:
        assert Agent(project, host).use(name) == "pass"
    cursors = Agent(project, "cursor").payload("Shell", command="ls") | {"cursor_version": "3"}
    assert meaning("cursor", Agent(project).send(cursors))[0] == "pass"
    assert project.log() == []
    (project.root / ".cursor/hooks.json").unlink()
    Agent(project).send(cursors)
    Agent(project).use("mcp__other__add_note")
    assert [(it["caller"], it["tool"]) for it in project.log()] == [
        ("cursor", "agent.shell"),
        ("claude", "agent.other"),
    ]


def test_a_halt_a_notice_and_observing_work_through_hooks(project):
    policy, agent = (project.root / "policy.cedar").read_text(), Agent(project, "codex")
    project.apply('notify = ["sh", "-c", "echo $SAYSO_TOOL > told"]', policy)
    assert agent.shell("npm publish") == "deny"
    eventually(lambda: (project.root / "told").exists())
    project.apply('[agent]\nmode = "observe"', policy)
    assert (agent.shell("cat .env"), project.log()[-1]["verdict"]) == ("pass", "deny")
    project.run("halt", "--tool", "agent")
    assert agent.shell("ls") == "deny"
