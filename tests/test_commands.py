"""The commands as a person or a script meets them."""

import json
import re
import subprocess
import sys
from datetime import UTC, datetime, timedelta

import pytest
from clients import grounds_of, ran
from project import BINARY, PERMIT_ALL, eventually, tool

POLICY = """@id("small") permit (principal, action, resource) when { context.args.n < 100 };
@id("unlucky") @reason("Thirteen is unlucky.")
forbid (principal, action, resource) when { context.args.n == 13 };
@id("person") forbid (principal, action, resource) when { context.args.n == 50 } unless { context.approved };
"""


@pytest.fixture
def mock(project):
    tools = [tool(name, does, ["n"], n="integer") for name, does in [("pay", "echo"), ("break", "fail")]]
    mock = project.mock(tools)
    project.apply(f'{mock.toml}[tools."mock.pay"]\nresource = "order/{{n}}"', POLICY)
    return mock


@pytest.fixture
def ids(project, mock):
    """The ids of a few actions, by their argument."""
    ann, bob = project.stdio(caller="ann"), project.stdio("--run", "nightly", caller="bob")
    for client, name, n in [
        (ann, "pay", 1),
        (ann, "pay", 13),
        (bob, "pay", 2),
        (bob, "break", 3),
        (bob, "pay", 50),
        (ann, "pay", 100),
        (ann, "pay", "four"),
    ]:
        client.call(name, {"n": n})
    assert (ann.close(), bob.close()) == (0, 0)
    return {decision["args"]["n"]: decision["id"] for decision in project.log()}


def missing(parts, text):
    return [part for part in parts if part not in text]


# demo, help and options


def test_the_demo_needs_nothing_and_leaves_nothing(project, tmp_path):
    project.write("This is not a config, and the demo must not read it.")
    (tmp_path / "temp").mkdir()
    before = set(tmp_path.rglob("*"))
    variables = {"TMPDIR": str(tmp_path / "temp"), "SAYSO_STORE": str(tmp_path / "mine.db"), "PATH": ""}

    shown = project.run("demo", env=project.env | variables).stdout

    assert re.search(r"\ballow\b.*\bdeny\b.*Verified.*does not verify", shown, re.DOTALL), shown
    assert re.search(r"\bask\b.*sayso approve.*approved.*allow +refunded 250.*\bask\b", shown, re.DOTALL)
    assert re.search(r"SIGKILL.*\bunknown\b.*sayso reconcile.*not run again", shown, re.DOTALL)
    *_, books = re.findall(r"own books: (.*)", shown)
    assert re.findall(r"on order (\d+)", books) == ["7", "8", "9"]
    assert set(tmp_path.rglob("*")) == before


def test_the_help_of_every_command_has_an_example(project):
    listed = project.run("--help").stdout.split("Commands:\n")[1].split("\n\n")[0]
    commands = set(re.findall(r"^  (\w+)", listed, re.MULTILINE)) - {"help", "demo"}

    assert len(commands) >= 12
    assert [name for name in commands if "Example" not in project.run(name, "--help").stdout] == []


@pytest.mark.parametrize(
    "args",
    [
        [],
        ["aply"],
        ["log", "--verdict", "maybe"],
        ["log", "--since", "yesterday-ish"],
        ["log", "--last", "-1"],
        ["explain", "7"],
        ["stdio"],
        ["stdio", "--as", ""],
        ["stdio", "--as", "agent", "--server", "mok"],
        ["serve", "--listen", "127.0.0.1:99999"],
        ["key", "add"],
        ["key", "add", "--caller", "a", "--approver", "a"],
        ["key", "add", "--viewer", "a", "--host"],
        ["key", "add", "--caller", "a\u202eb"],
        ["verify", "no-such-file"],
        ["verify", "--checkpoint", "policy.cedar"],
        ["export", "no-such-folder/log.jsonl"],
    ],
    ids=ascii,
)
def test_bad_usage_exits_with_2_and_prints_only_an_error(project, mock, args):
    done = project.run(*args, status=2)

    assert (done.stdout, bool(done.stderr)) == ("", True)


def test_global_options_go_before_between_or_after(project, tmp_path):
    project.write("")
    options = ["--config", project.root / "sayso.toml", "--store", tmp_path / "log.db", "--json"]
    project.run(*options[:2], "apply", *options[2:], cwd=tmp_path)
    project.run("key", "add", "--viewer", "vic", *options, cwd=tmp_path)

    for args in [[*options, "key", "list"], ["key", *options, "list"], ["key", "list", *options]]:
        assert json.loads(project.run(*args, cwd=tmp_path).stdout)["name"] == "vic"
    assert list(project.home.iterdir()) == []


def test_with_json_every_line_is_one_object(project, ids):
    def objects(*args, status=0):
        done = project.run(*args, "--json", status=status)
        lines = (done.stdout + done.stderr).splitlines()
        assert lines, args
        assert all(isinstance(json.loads(line), dict) for line in lines), args

    for args in [
        ["check"],
        ["check", "--schema"],
        ["apply"],
        ["allow", "mock.break"],
        ["ask", "mock.break"],
        ["deny", "mock.break"],
        ["key", "add", "--caller", "ann"],
        ["key", "list"],
        ["key", "revoke", "ann"],
        ["key", "public"],
        ["log"],
        ["log", "--last", "2"],
        ["explain", ids[13]],
        ["export", "log.jsonl"],
        ["export", "-"],
        ["verify"],
        ["verify", "log.jsonl"],
        ["checkpoint"],
        ["prove", ids[1]],
        ["prove", "--extends", "log.jsonl"],
    ]:
        objects(*args)
    objects("verify", "policy.cedar", status=1)
    objects("key", "revoke", "nobody", status=1)
    objects("allow", "mock.nothing", status=2)
    project.write("[servers")
    objects("check", status=2)


def test_output_is_coloured_on_a_terminal_unless_the_user_says_no(project, ids):
    assert "\x1b[" not in project.run("log").stdout
    assert "\x1b[" in project.terminal("log")
    project.env["NO_COLOR"] = "1"
    assert "\x1b[" not in project.terminal("log")


def test_a_reader_that_leaves_early_brings_no_error_message(project):
    mock = project.mock([tool("act")])
    project.apply(mock.toml)
    project.stdio().call("act", {"text": "More than a pipe holds. " * 50_000})

    for args in [["log", "--json"], ["export", "-"]]:
        process = project.spawn([BINARY, *args], stdout=subprocess.PIPE, stderr=subprocess.PIPE)
        process.stdout.read(1)
        process.stdout.close()
        assert process.stderr.read() == b""


@pytest.mark.parametrize("name", ["store.db", "store.db.key", "store.db-wal"])
def test_export_does_not_overwrite_a_file_of_the_store(project, mock, name):
    assert mock.attempt(project.stdio(), "pay", {"n": 1}) == "ran"

    project.run("export", project.store.with_name(name), status=2)

    assert project.json("verify")[0]["records"] == 3


# key


def test_a_token_is_printed_alone_and_once_and_is_never_stored(project, mock):
    holders = [["--caller", "ann"], ["--caller", "app", "--host"], ["--approver", "sre"], ["--viewer", "vic"]]
    outputs = [project.run("key", "add", *holder).stdout for holder in holders]

    assert all(re.fullmatch(r"\S{32,}\n", output) for output in outputs)
    assert len(set(outputs)) == 4
    keys = project.json("key", "list")
    assert {key["name"]: key["kind"] for key in keys} == {
        "ann": "caller",
        "app": "host",
        "sre": "approver",
        "vic": "viewer",
    }
    listing = project.run("key", "list").stdout
    assert missing([key["id"] for key in keys], listing) == []
    assert {record["key"] for record in project.log("key")} == {key["id"] for key in keys}
    everything = (listing + json.dumps(keys) + project.run("export", "-").stdout).encode()
    assert [token for token in outputs if token.strip().encode() in everything + project.stored_bytes()] == []


@pytest.mark.parametrize("holder", ["--approver", "--viewer"])
def test_only_a_callers_token_makes_calls(project, mock, holder):
    with pytest.raises(PermissionError):
        project.serve().client(token=project.token(holder, "ann"))


def test_revoking_by_id_or_by_name_stops_a_running_gateways_next_call(project, mock):
    served = project.serve()
    keys = [project.json("key", "add", "--caller", name)[0] for name in ["ann", "ann", "ann", "bob"]]
    clients = [served.client(token=key["token"]) for key in keys]

    def working():
        results = []
        for client in clients:
            try:
                results.append(ran(client.call("pay", {"n": 1})))
            except PermissionError:
                results.append(False)
        return results

    assert working() == [True, True, True, True]
    project.run("key", "revoke", keys[0]["id"])
    assert working() == [False, True, True, True]
    assert len(project.json("key", "revoke", "ann")) == 2
    assert working() == [False, False, False, True]

    assert len(mock.effects()) == 4 + 3 + 1
    assert [key["name"] for key in project.json("key", "list") if not key["revoked"]] == ["bob"]
    assert len(project.log("key")) == 4 + 3
    project.run("key", "revoke", "ann", status=1)


# log


def test_the_log_has_the_contracts_fields_oldest_first(project, ids):
    log = project.json("log")

    assert [record["seq"] for record in log] == list(range(len(log)))
    times = [datetime.fromisoformat(record["time"]) for record in log]
    assert all(abs(datetime.now(UTC) - time) < timedelta(minutes=30) for time in times)
    fields = ["caller", "run", "tool", "args", "verdict", "gate", "reason", "rules"]
    decisions = [[record[field] for field in fields] for record in log if record["kind"] == "decision"]
    ask = decisions.pop(4)
    assert [*ask[:5], ask[7]] == ["bob", "nightly", "mock.pay", {"n": 50}, "ask", ["person"]]
    assert decisions == [
        ["ann", "default", "mock.pay", {"n": 1}, "allow", "policy", "permitted", ["small"]],
        ["ann", "default", "mock.pay", {"n": 13}, "deny", "policy", "forbidden", ["unlucky"]],
        ["bob", "nightly", "mock.pay", {"n": 2}, "allow", "policy", "permitted", ["small"]],
        ["bob", "nightly", "mock.break", {"n": 3}, "allow", "policy", "permitted", ["small"]],
        ["ann", "default", "mock.pay", {"n": 100}, "deny", "policy", "no_matching_rule", []],
        ["ann", "default", "mock.pay", {"n": "four"}, "deny", "admission", "invalid_arguments", []],
    ]
    outcomes = [(record["id"], record["state"]) for record in log if record["kind"] == "outcome"]
    assert outcomes == [(ids[1], "succeeded"), (ids[2], "succeeded"), (ids[3], "failed")]


def test_a_message_that_named_no_tool_still_has_every_field(project, mock):
    client = project.stdio()
    client.send(b"{not json")

    (decision,) = eventually(project.log)

    assert decision.keys() >= {"id", "run", "caller", "tool", "args", "verdict", "gate", "reason", "rules"}
    assert missing(["deny", "admission"], project.run("explain", decision["id"]).stdout) == []


def test_filters_pick_actions_with_what_became_of_them(project, ids):
    numbers = {id: n for n, id in ids.items()}

    def shown(options):
        """A decision as its argument, and an outcome as its state."""
        records = project.json("log", *options.split())
        assert len(project.run("log", *options.split()).stdout.splitlines()) == len(records)
        return [record.get("state") or numbers.get(record.get("id"), record["kind"]) for record in records]

    everything = ["apply", 1, "succeeded", 13, 2, "succeeded", 3, "failed", 50, 100, "four"]
    rows = {
        "": everything,
        "--caller ann": [1, "succeeded", 13, 100, "four"],
        "--caller an": [],
        "--run nightly": [2, "succeeded", 3, "failed", 50],
        "--tool mock.break": [3, "failed"],
        "--tool *.b*": [3, "failed"],
        "--tool mock": [],
        "--verdict deny": [13, 100, "four"],
        "--verdict ask": [50],
        "--verdict allow --caller bob --tool mock.pay": [2, "succeeded"],
        "--kind apply": ["apply"],
        "--kind outcome --caller bob": ["succeeded", "failed"],
        "--since 2h": everything,
        "--since 2000-01-01": everything,
        "--since 2200-01-01T00:00:00Z": [],
        "--last 0": [],
        "--last 2": [100, "four"],
        "--last 99": everything,
        "--last 2 --caller bob": ["failed", 50],
    }
    assert {options: shown(options) for options in rows} == rows


def test_since_starts_at_its_own_instant_in_any_offset(project, ids):
    log = project.json("log")
    start = datetime.fromisoformat(log[4]["time"])
    expected = [record for record in log if datetime.fromisoformat(record["time"]) >= start]

    for time in [log[4]["time"], (start + timedelta(hours=2)).isoformat().replace("+00:00", "+02:00")]:
        assert project.json("log", "--since", time) == expected


def test_the_log_for_people_is_in_aligned_columns(project, ids):
    lines = [line for line in project.run("log").stdout.splitlines() if "mock." in line]

    assert len({(line.index("mock."), line.index("act_")) for line in lines}) == 1
    assert missing([ids[13], "deny", "ann", "mock.pay", "unlucky", '{"n":13}'], lines[1]) == []


def follow(project, *options):
    """Starts `log --follow`, and returns a function that gives the arguments that it has printed."""
    path = project.home / "followed"
    with path.open("w") as output:
        project.spawn([BINARY, "log", "--follow", "--json", "--kind", "decision", *options], stdout=output)
    return lambda: [json.loads(line)["args"]["n"] for line in path.read_text().split("\n")[:-1]]


def test_follow_prints_each_new_record_once_as_it_comes(project, ids):
    printed = follow(project, "--last", "1", "--verdict", "deny")
    eventually(printed)
    client = project.stdio()

    for count, n in enumerate([200, 300], 2):
        client.call("pay", {"n": count})
        client.call("pay", {"n": n})
        eventually(lambda count=count: len(printed()) >= count)

    assert printed() == ["four", 200, 300]


def test_before_there_is_a_store_the_log_is_empty_and_follow_waits(project):
    project.write(project.mock([tool("pay")]).toml)
    assert (project.json("log"), project.json("key", "list")) == ([], [])
    assert not (project.home / ".local").exists()

    printed = follow(project)
    project.stdio().call("pay", {"n": 1})

    assert eventually(printed) == [1]


# explain


def test_explain_says_what_was_asked_which_rule_decided_and_what_happened(project, ids):
    rows = {
        1: ["allow", "ann", "mock.pay", "order/1", "`small`", "policy.cedar:1", "succeeded"],
        3: ["allow", "bob", "nightly", "failed"],
        13: ["deny", "`unlucky`", "policy.cedar:2", "context.args.n == 13", "Thirteen", "did not run"],
        50: ["ask", "`person`", "policy.cedar:4"],
        100: ["deny", "did not meet `small`", "context.args.n < 100", "did not run"],
        "four": ["deny", "admission", "`n`", "integer", "did not run"],
    }
    assert {n: missing(parts, project.run("explain", ids[n]).stdout) for n, parts in rows.items()} == {
        n: [] for n in rows
    }

    (explained,) = project.json("explain", ids[1])
    assert explained.items() >= project.log()[0].items()
    assert [record["state"] for record in explained["later"]] == ["succeeded"]


def test_explain_shows_the_rules_as_they_were_then(project, mock, ids):
    project.apply(mock.toml, "\n\n" + POLICY.replace("== 13", "== 17"))
    (project.root / "policy.cedar").unlink()

    ((rule,),) = (explained["deciding_rules"] for explained in project.json("explain", ids[13]))

    assert (rule["id"], rule["line"], "== 13" in rule["text"]) == ("unlucky", 2, True)


def test_explain_names_the_resource_that_was_denied(project):
    mock = project.mock([tool("stop", hosts={"type": "array", "items": {"type": "string"}})])
    policy = PERMIT_ALL + 'forbid (principal, action, resource == Resource::"db");'
    project.apply(f'{mock.toml}[tools."mock.stop"]\nresource = "{{hosts}}"', policy)

    id = grounds_of(project.stdio().call("stop", {"hosts": ["web", "db", "mail"]}))["id"]

    assert "denied on `db`" in project.run("explain", id).stdout


def test_a_mistyped_id_explains_no_other_action(project, ids):
    for id in [ids[1][:-1] + ("1" if ids[1].endswith("0") else "0"), "act_0000000", "act_zzzzzzz"]:
        done = project.run("explain", id, status=1)
        assert (done.stdout, "no action" in done.stderr) == ("", True)


# Text from an agent or a server

# To clear the screen, set the title, overwrite the line, start a line, and reverse or hide what follows.
HOSTILE = "A\x1b[2J\x1b]0;title\x07\x9b2J\x7f\x08\r\nFORGED\u2028\u202e\u2066\u200b\U000e0041Z"
RAW = re.compile("[\x00-\x09\x0b-\x1f\x7f-\x9f\u2028\u202e\u2066\u200b\U000e0041]|^FORGED", re.MULTILINE)


def raw_controls(shown):
    """Less sayso's own: its colours, and the clearing of its progress line."""
    return RAW.findall(re.sub(r"\x1b\[[\d;]*m|\r\x1b\[2K", "", shown))


def assert_harmless(shown):
    assert raw_controls(shown) == [], shown
    assert "FORGED" in shown


@pytest.fixture
def hostile_ids(project):
    """Actions with hostile text in an argument, a resource, an argument's name and a tool's name."""
    mock = project.mock([tool("act", text="string")])
    policy = PERMIT_ALL + 'forbid (principal, action, resource) when { resource.id like "*!" };'
    project.apply(f'{mock.toml}[tools."mock.act"]\nresource = ["{{text}}", "other"]', policy)
    client = project.stdio()
    for name, args in [("act", {"text": HOSTILE}), ("act", {"text": f"{HOSTILE}!"}), ("act", {HOSTILE: 1})]:
        client.call(name, args)
    client.call(HOSTILE)
    assert client.close() == 0
    assert mock.effects() == [{"text": HOSTILE}]
    return [decision["id"] for decision in project.log()]


@pytest.mark.parametrize("options", [[], ["--json"]], ids=["text", "json"])
def test_an_agents_control_characters_are_spelt_out(project, hostile_ids, options):
    assert_harmless(project.terminal("log", *options))
    assert_harmless(project.terminal("prove", hostile_ids[-1], *options))
    for id in hostile_ids:
        assert_harmless(project.terminal("explain", id, *options))

    assert project.log()[0]["args"] == {"text": HOSTILE}


def test_an_export_does_not_put_control_characters_on_a_terminal(project, hostile_ids):
    """Its bytes are hashed and cannot be respelt, so refusing is right too."""
    assert raw_controls(project.terminal("export", "-", status=None)) == []


@pytest.mark.parametrize("options", [[], ["--json"]], ids=["text", "json"])
def test_control_characters_in_a_servers_tools_are_spelt_out(project, options):
    described = tool("act", **{HOSTILE: "string"}) | {"description": HOSTILE}
    mock = project.mock([described, tool(HOSTILE), tool("invalid", n={"type": HOSTILE})])
    project.write(mock.toml)
    assert_harmless(project.terminal("apply", "--yes", *options))
    assert_harmless(project.terminal("check", "--schema", *options))

    mock.update(tools=[described | {"description": HOSTILE * 2}])
    assert_harmless(project.terminal("apply", "--dry-run", *options))

    project.write(f'{mock.toml}[tools."mock.act"]\nresource = "{{nothing_like_it}}"')
    assert_harmless(project.terminal("check", *options, status=1))


def test_control_characters_that_a_server_prints_are_spelt_out(project):
    # Its own newlines do start lines, each under the server's name.
    script = f"import sys; sys.stderr.buffer.write({HOSTILE.encode()!r} + b'\\n')"
    project.write(
        f"[servers.loud]\ncommand = {json.dumps(sys.executable)}\nargs = {json.dumps(['-c', script])}"
    )

    assert_harmless(project.terminal("apply", "--yes"))

    client = project.stdio(env=project.env | {"CLICOLOR_FORCE": "1"})
    eventually(lambda: "FORGED" in client.stderr)
    assert_harmless(client.stderr_path.read_bytes().decode())
