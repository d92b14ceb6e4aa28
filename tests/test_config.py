"""Files propose and `apply` decides: what loads, what the errors say, and what is in force when."""

import json
import shutil
import stat

import pytest
from clients import ran, text_of
from project import PERMIT_ALL, eventually, tool

FORBID_ALL = '@id("none") forbid (principal, action, resource);\n'
DEAD = '[servers.dead]\ncommand = "./no-such-program"\n'
OPTIONS = {"type": "object", "properties": {"depth": {"type": "integer"}}}


@pytest.fixture
def mock(project):
    refund = tool("refund", required=["amount"], amount="integer", note="string", options=OPTIONS)
    return project.mock([refund, tool("write", required=["path"], path="string"), tool("status")])


def problems(project, *args, status):
    """Under --json, `check` prints its problems as data, and other commands put them on stderr."""
    done = project.run(*args, "--json", status=status)
    lines = map(json.loads, (done.stdout + done.stderr).splitlines())
    return [line for line in lines if "severity" in line]


def assert_one_error(project, file, marked_text, status, *expected):
    """The error must be on the line of `marked_text` that ends in `<--`."""
    line = next(at for at, text in enumerate(marked_text.split("\n"), 1) if text.endswith("<--"))
    (problem,) = problems(project, "check", status=status)
    assert (problem["severity"], problem["file"], problem["line"]) == ("error", file, line), problem

    error = project.run("apply", status=status).stderr
    assert [part for part in [f"{file}:{line}:", *expected] if part not in error] == [], error
    assert project.log("apply") == []


def versions(project):
    return [record["applied"] for record in project.log("apply")]


# Errors in the files


def test_a_repeated_key_fails_naming_its_line_and_what_was_applied_stays(project, mock):
    """B17"""
    policy = 'permit (principal, action in Action::"read", resource);'
    config = f'{mock.toml}[tools."mock.status"]\neffect = "write"\n'
    project.apply(config, policy)
    running = project.stdio()

    for repeat in ['effect = "read"', '[tools."mock.status"]\neffect = "read"']:
        project.write(config + repeat, policy)
        for command in ["check", "apply"]:
            error = project.run(command, status=2).stderr
            assert "sayso.toml:7:" in error
            assert "duplicate" in error
        for client in [running, project.stdio()]:
            assert mock.attempt(client, "status") == "no_matching_rule"
    assert versions(project) == [1]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ('enviroment = "production" # <--', "did you mean `environment`?"),
        ('[server.a] # <--\ncommand = "a"', "did you mean `servers`?"),
        ('[servers.a]\ncomand = "a" # <--', "did you mean `command`?"),
        ('[servers.a]\ncommand = "a"\nmode = "observ" # <--', "did you mean `observe`?"),
        ('[callers.a]\nrole = ["ops"] # <--', "did you mean `roles`?"),
        ('[tools."*"]\nefect = "read" # <--', "did you mean `effect`?"),
        ('[tools."*"]\neffect = "raed" # <--', "did you mean `read`?"),
        ('[tools."*"]\nargs.a = { secert = true } # <--', "did you mean `secret`?"),
        ('[tools."*"]\nargs.a = { type = "paht" } # <--', "did you mean `path`?"),
        ('[tools."*"]\nargs.a = { type = "url", base = "." } # <--', "`base`"),
        ('[tools."*"]\nargs.a = { type = "decimal", places = 5 } # <--', "at most 4"),
        ('[tools."*"]\nresource = "{path" # <--', "not a template"),
        ('tools."*".resource = [] # <--', "empty"),
        ('[servers.cloud]\ncommand = "a"\n[tools."clod.stop"] # <--', "did you mean `cloud`?"),
        ('[servers.cloud]\ncommand = "a"\n[tools.cloud] # <--', '[tools."cloud.'),
        ("[servers.a] # <--", "`command` or `url`"),
        ('[servers.a] # <--\ncommand = "a"\nurl = "${URL}"', "`command` or `url`"),
        ('[servers.a__b] # <--\ncommand = "a"', "cannot name a server"),
        *[
            (f'[servers.{name}] # <--\ncommand = "a"', "reserved")
            for name in ["read", "write", "approve", "reconcile", "agent"]
        ],
    ],
)
def test_a_bad_config_is_an_error_with_its_line_and_its_fix(project, text, expected):
    project.write(text)

    assert_one_error(project, "sayso.toml", f"\n{text}", 2, expected)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ('[tools."mock.refnd"] # <--', "did you mean `mock.refund`?"),
        ('[tools."mock.list_*"] # <--', "no tool matches"),
        ('[tools."mock.write"]\nargs.pth = { type = "path" } # <--', "did you mean `path`?"),
        ('[tools."mock.refund"]\nargs.nots = { secret = true } # <--', "did you mean `note`?"),
        ('[tools."mock.refund"]\nargs."options.dept" = { secret = true } # <--', "depth`?"),
        ('[tools."mock.write"]\nresource = "{pth}" # <--', "did you mean `path`?"),
        ('[tools."mock.refund"]\nresource = "{options}" # <--', "`depth`"),
        ('[tools."mock.write"]\nargs.path = { secret = true }\nresource = "{path}" # <--', "secret"),
        ('[tools."mock.write"]\nenvironment = "{path}" # <--', "`enum`"),
    ],
)
def test_a_config_that_does_not_fit_the_tools_is_an_error_with_its_line(project, mock, text, expected):
    project.write(mock.toml + text)

    assert_one_error(project, "sayso.toml", f"\n{mock.toml}{text}", 1, expected)


@pytest.mark.parametrize(
    ("action", "condition", "expected"),
    [
        ("mock.refnd", "true", "did you mean `mock.refund`?"),
        ("refund", "true", "did you mean `mock.refund`?"),
        ("mok", "true", "did you mean `mock`?"),
        ("wirte", "true", "did you mean `write`?"),
        ("mock", 'action == Action::"mock.refnd"', "did you mean `mock.refund`?"),
        ("mock.refund", "context.args.amont > 100", "did you mean `amount`?"),
        ("mock.refund", "context.args has amont", "did you mean `amount`?"),
        ("mock", "context.args has amont && context.args.amont > 100", "did you mean `amount`?"),
        ("mock.refund", "context.args has options.dept", "did you mean `depth`?"),
        ("mock.refund", "context.args has path", "`path`"),
        ("mock", "context.args.amount > 100", "has"),
        ("mock", "context has aproved", "did you mean `approved`?"),
        ("mock", 'context.enviroment == "production"', "did you mean `environment`?"),
        ("mock", "principal has sorce", "`source`"),
        ("mock", "resource has path", "`id`"),
        ("mock", 'principal == Calller::"agent"', "Caller"),
        ("mock.refund", "context.args has note", "secret"),
        ("mock.refund", "context.args.amount >", "unexpected"),
    ],
)
def test_a_bad_rule_is_an_error_with_its_line_and_its_fix(project, mock, action, condition, expected):
    scope, clause = f'forbid (principal, action in Action::"{action}", resource)', f"when {{ {condition} }};"
    lines = [f"{scope} // <--", clause] if condition == "true" else [scope, f"{clause} // <--"]
    policy = "\n".join([PERMIT_ALL, *lines])
    project.write(f'{mock.toml}[tools."mock.refund"]\nargs.note = {{ secret = true }}', policy)

    assert_one_error(project, "policy.cedar", policy, 1, expected)


def test_a_misspelt_role_is_a_warning(project, mock):
    policy = 'permit (principal in Role::"operater", action, resource);'
    project.write(f'{mock.toml}[callers.ann]\nroles = ["operator"]', policy)

    (problem,) = problems(project, "check", status=0)

    assert (problem["severity"], problem["help"]) == ("warning", "did you mean `operator`?")


@pytest.mark.parametrize("command", [["check"], ["apply"], ["stdio", "--as", "agent"], ["allow", "mock"]])
def test_a_missing_file_is_bad_usage_and_makes_no_store(project, command):
    assert "sayso.toml" in project.run(*command, status=2).stderr
    assert "other.toml" in project.run(*command, "--config", "other.toml", status=2).stderr
    (project.root / "sayso.toml").write_text("")
    assert "`policy`" in project.run(*command, status=2).stderr
    (project.root / "sayso.toml").write_text('policy = "policy.cedar"')
    assert "policy.cedar" in project.run(*command, status=2).stderr

    assert list(project.home.iterdir()) == []


@pytest.mark.parametrize("command", [["stdio", "--as", "agent"], ["serve", "--listen", "127.0.0.1:0"]])
def test_a_gateway_does_not_start_on_a_first_policy_that_is_wrong(project, mock, command):
    project.write(mock.toml, PERMIT_ALL + 'forbid (principal, action == Action::"mock.refnd", resource);')

    done = project.run(*command, status=2)

    assert (done.stdout, "policy.cedar:2:" in done.stderr, versions(project)) == ("", True, [])


def test_a_credential_in_a_servers_environment_is_neither_shown_nor_recorded(project, mock):
    project.env["FROM_OUTSIDE"] = "outside-credential"
    config = f'{mock.toml}env = {{ A = "written-credential", B = "${{FROM_OUTSIDE}}" }}\n'
    applied = project.apply(config)
    project.write(config.replace(" }", ""))
    unclosed = project.run("check", status=2)

    assert "-credential" not in applied.stdout
    assert "written-credential" not in project.run("export", "-").stdout
    assert b"outside-credential" not in project.stored_bytes()
    assert "written-credential" not in unclosed.stderr


# Servers that are not there


def test_a_dead_server_is_a_warning_and_hides_no_other_error(project, mock):
    config = f'{mock.toml}{DEAD}[tools."dead.stop"]\nresource = "{{id}}"\n'
    policy = 'forbid (principal, action == Action::"dead.stop", resource) when { context.args.id == "db" };\n'
    project.write(config, PERMIT_ALL + policy)

    (problem,) = problems(project, "check", status=0)
    assert (problem["severity"], "`dead`" in problem["message"]) == ("warning", True)
    project.run("apply")
    assert mock.attempt(project.stdio(), "mock__status") == "ran"

    project.write(config, policy.replace("dead.stop", "mock.refund"))
    assert "policy.cedar:1:" in project.run("check", status=1).stderr


def test_apply_keeps_the_definitions_of_a_server_that_it_cannot_reach(project, mock):
    project.apply(mock.toml)
    mock.update(silent=["initialize", "server/discover"])
    rule = 'forbid (principal, action == Action::"mock.refund", resource) when { context.args.amount > 9 };'

    project.write(mock.toml, PERMIT_ALL + rule.replace("amount", "amont"))
    assert "did you mean `amount`?" in project.run("apply", "--wait", "1s", status=1).stderr
    project.write(mock.toml, PERMIT_ALL + rule)
    project.run("apply", "--wait", "1s")

    mock.update(silent=[])
    client = project.stdio()
    assert [mock.attempt(client, "refund", {"amount": n}) for n in [9, 10]] == ["ran", "forbidden"]
    assert versions(project) == [1, 2]


@pytest.mark.parametrize(("argument", "is_valid"), [("amount", True), ("amont", False)])
def test_a_server_never_reached_is_applied_at_first_contact_if_the_rules_fit(
    project, mock, argument, is_valid
):
    mock.update(silent=["initialize", "server/discover"])
    condition = f"context.args has {argument} && context.args.{argument} > 9"
    project.write(mock.toml, f"{PERMIT_ALL}forbid (principal, action, resource) when {{ {condition} }};")
    project.run("apply", "--wait", "1s")
    mock.update(silent=[])

    client = project.stdio()

    assert [ran(client.call("refund", {"amount": n})) for n in [9, 10]] == [is_valid, False]
    assert len(mock.effects()) == int(is_valid)
    assert versions(project) == ([1, 2] if is_valid else [1])


# check


def test_check_changes_nothing_and_says_whether_the_files_are_in_force(project, mock):
    project.write(mock.toml)
    assert project.json("check")[-1].items() >= {"ok": True, "applied": False}.items()
    assert not (project.home / ".local").exists()

    project.run("apply")
    assert project.json("check")[-1]["applied"] is True
    project.write(mock.toml, FORBID_ALL)
    assert "sayso apply" in project.run("check").stdout
    assert (versions(project), mock.effects()) == ([1], [])


def test_the_schema_shows_what_rules_can_read_even_while_the_policy_is_broken(project):
    arguments = {"n": "integer", "x": "number", "to": "string", "password": "string"}
    mock = project.mock([tool("send", required=["n", "to"], **arguments)])
    table = '[tools."mock.send"]\nargs.to = { type = "email" }\nargs.password = { secret = true }'
    project.write(mock.toml + table, "permit (")

    schema = project.run("check", "--schema").stdout

    compact = "".join(schema.replace("__cedar::", "").split())
    for part in [
        'action"mock.send"in[Action::"mock",Action::"write"]',
        "args:{n:Long,to:{address:String,domain:String},x?:decimal}",
        "now:datetime",
        "entityCallerin[Role]",
    ]:
        assert part in compact, schema
    assert "password" not in schema
    assert project.json("check", "--schema") == [{"schema": schema}]


TESTED_POLICY = """
@id("ops") permit (principal in Role::"ops", action, resource);
@id("large") forbid (principal, action == Action::"mock.refund", resource)
when { context.args.amount > 100 } unless { context.approved };
@id("no-keys") forbid (principal, action, resource) when { principal.source == "key" };
@id("expiry") forbid (principal, action, resource) when { context.now >= datetime("2100-01-01") };
"""


def write_tests(project, mock, *tests, name="sayso.tests.toml", config=""):
    project.write(f'{config}\n{mock.toml}[callers.ann]\nroles = ["ops"]', TESTED_POLICY)
    text = "".join(f'[[test]]\ncaller = "ann"\n{test}\n' for test in tests)
    (project.root / name).write_text(text)
    return text


def test_policy_tests_are_decided_as_calls_are_and_run_nothing(project, mock):
    write_tests(
        project,
        mock,
        'tool = "mock.refund"\nargs = { amount = 100 }\nexpect = "allow"\nrule = "ops"',
        'tool = "mock.refund"\nargs = { amount = 101 }\nexpect = "ask"\nrule = "large"',
        'tool = "mock.refund"\nargs = { amount = "101" }\nexpect = "deny"\nreason = "invalid_arguments"',
        'tool = "mock.status"\nsource = "key"\nexpect = "deny"\nrule = "no-keys"',
        'tool = "mock.status"\nnow = 2099-12-31T23:59:59Z\nexpect = "allow"',
        'tool = "mock.status"\nnow = "2100-01-01T00:00:00Z"\nexpect = "deny"\nrule = "expiry"',
    )

    assert "6 tests passed" in project.run("check").stdout
    project.run("apply")
    assert (project.log(), mock.effects()) == ([], [])


@pytest.mark.parametrize(
    ("test", "status", "expected"),
    [
        ('tool = "mock.refund"\nargs = { amount = 101 }\nexpect = "allow" # <--', 1, "got ask (`large`)"),
        ('name = "no status"\ntool = "mock.status"\nexpect = "deny" # <--', 1, "`no status` failed"),
        ('tool = "mock.status"\nrule = "large"\nexpect = "allow" # <--', 1, "expected allow by `large`"),
        # A typo is denied too, and must not pass for the denial that the test is about.
        ('tool = "mock.refnd"\nexpect = "deny" # <--', 1, "not decided by the policy"),
        ('tool = "mock.refund"\nargs = { amont = 1 }\nexpect = "deny" # <--', 1, "did you mean `amount`?"),
        ('tool = "mock.status"\nexpect = "alow" # <--', 2, "did you mean `allow`?"),
        ('tool = "mock.status"\nexpect = "allow"\nrules = "ops" # <--', 2, "did you mean `rule`?"),
    ],
)
def test_a_failing_policy_test_names_its_line_and_stops_apply(project, mock, test, status, expected):
    text = write_tests(project, mock, 'tool = "mock.status"\nexpect = "allow"', test)

    assert_one_error(project, "sayso.tests.toml", text, status, expected)


def test_the_config_may_name_the_tests_which_must_then_exist(project, mock):
    write_tests(
        project, mock, 'tool = "mock.status"\nexpect = "allow"', name="t.toml", config='tests = "t.toml"'
    )
    assert project.json("check")[-1]["tests_passed"] == 1

    (project.root / "t.toml").unlink()
    assert "t.toml" in project.run("check", status=2).stderr


def write_folder(project, mock, files):
    (project.root / "sayso.toml").write_text(f'policy = "rules"\n{mock.toml}')
    for name, text in files.items():
        (project.root / "rules" / name).parent.mkdir(parents=True, exist_ok=True)
        (project.root / "rules" / name).write_text(text)


def test_a_policy_folder_is_every_cedar_file_under_it(project, mock):
    forbid = 'forbid (principal, action == Action::"mock.write", resource);'
    others = {"README.md": "Not Cedar.", "old.cedar.bak": FORBID_ALL, ".#open.cedar": "An editor's lock."}
    write_folder(project, mock, {"base.cedar": PERMIT_ALL, "team/files.cedar": forbid, **others})
    project.run("apply")
    client = project.stdio()

    assert mock.attempt(client, "status") == "ran"
    assert "`rules/team/files.cedar:1`" in text_of(client.call("write", {"path": "a"}))

    write_folder(project, mock, {"more.cedar": f"\n{PERMIT_ALL}"})
    error = project.run("check", status=1).stderr
    assert "rules/base.cedar:1" in error
    assert "rules/more.cedar:2" in error


@pytest.mark.parametrize(("mark", "newline"), [("\ufeff", "\n"), ("", "\r\n"), ("\ufeff", "\r\n")])
def test_how_an_editor_saved_the_files_changes_nothing(project, mock, mark, newline):
    def resave():
        for path in project.root.iterdir():
            path.write_text(mark + path.read_text(), newline=newline)

    write_tests(project, mock, 'tool = "mock.status"\nexpect = "allow"')
    project.run("apply")
    resave()
    assert project.json("check")[-1].items() >= {"ok": True, "applied": True, "tests_passed": 1}.items()

    project.write(mock.toml, f"\n\n{PERMIT_ALL}forbid (principal, action, resorce);")
    resave()
    assert "policy.cedar:4:" in project.run("check", status=1).stderr


@pytest.mark.parametrize("name", ["sayso.toml", "policy.cedar"])
def test_a_file_in_utf_16_is_refused_saying_how_to_save_it(project, name):
    project.write("")
    (project.root / name).write_text((project.root / name).read_text(), encoding="utf-16")

    error = project.run("check", status=2).stderr

    assert name in error
    assert "UTF-8" in error


# What is in force


def test_the_first_start_applies_once_and_says_so(project, mock, door):
    project.write(mock.toml)

    def start():
        gateway = project.stdio() if door == "stdio" else project.serve()
        assert mock.attempt(gateway if door == "stdio" else gateway.client(), "status") == "ran"
        gateway.process.terminate()
        assert gateway.process.wait() == 0
        return gateway.stderr

    assert "applied version 1" in start()
    assert "appl" not in start().replace(str(project.root.parent), "")
    assert versions(project) == [1]


@pytest.mark.parametrize(
    "change",
    ["policy", "config", "broken policy", "broken config", "no policy", "no config", "linked config"],
)
def test_changed_files_warn_and_change_nothing_until_they_are_applied(project, mock, change):
    policy = 'permit (principal, action == Action::"mock.status", resource);'
    project.apply(mock.toml, policy)
    config = project.root / "sayso.toml"
    running = project.stdio()

    match change:
        case "policy":
            project.write(mock.toml, PERMIT_ALL)
        case "config":
            project.write(f'{mock.toml}mode = "observe"', policy)
        case "broken policy":
            project.write(mock.toml, "permit (")
        case "broken config":
            project.write("[servers", policy)
        case "no policy":
            (project.root / "policy.cedar").unlink()
        case "no config":
            config.unlink()
        case "linked config":
            project.write(mock.toml, PERMIT_ALL)
            config.symlink_to(config.rename(project.root / "other.toml"))
    restarted = project.stdio("--config", config)

    for client in [running, restarted]:
        assert mock.attempt(client, "status") == "ran"
        assert mock.attempt(client, "write", {"path": "a"}) == "no_matching_rule"
    eventually(lambda: "`sayso apply`" in restarted.stderr)
    assert len(project.json("log", "--kind", "apply", "--store", project.store)) == 1


def test_serve_with_apply_applies_at_every_start(project, mock):
    project.apply(mock.toml, FORBID_ALL)
    project.write(mock.toml, PERMIT_ALL)

    assert mock.attempt(project.serve().client(), "status") == "forbidden"
    assert mock.attempt(project.serve("--apply").client(), "status") == "ran"
    project.serve("--apply")
    assert versions(project) == [1, 2]

    project.write(mock.toml, "permit (")
    project.run("serve", "--apply", "--listen", "127.0.0.1:0", status=2)
    assert versions(project) == [1, 2]


def test_every_running_gateway_uses_a_new_version_from_its_next_decision(project, mock):
    policy = 'permit (principal in Role::"ops", action, resource);'
    with_role = f'{mock.toml}[callers.agent]\nroles = ["ops"]\n'
    project.apply(with_role, policy)
    clients = [project.stdio(), project.serve().client()]

    for version, (config, rules, expected) in enumerate(
        [
            (with_role, policy, "ran"),
            (with_role, policy + FORBID_ALL, "forbidden"),
            (with_role, policy, "ran"),
            (mock.toml, policy, "no_matching_rule"),
            ("", PERMIT_ALL, "unknown_tool"),
            (mock.toml, PERMIT_ALL, "ran"),
        ],
        1,
    ):
        project.apply(config, rules)
        assert [mock.attempt(client, "status") for client in clients] == [expected] * 2
        assert [decision["applied"] for decision in project.log()[-2:]] == [version] * 2


def test_apply_shows_what_changes_and_records_who_applied_it(project, mock):
    project.apply(mock.toml)
    mock.update(tools=[tool("refund", amount="number"), tool("purge"), mock.spec["tools"][1]])
    project.write(f'environment = "production"\n{mock.toml}', FORBID_ALL)

    *changes, result = project.json("apply", "--dry-run")
    assert {(change["what"], change["name"], change["change"]) for change in changes} == {
        ("config", "environment", "added"),
        ("rule", "none", "added"),
        ("rule", "all", "removed"),
        ("tool", "mock.refund", "changed"),
        ("tool", "mock.purge", "added"),
        ("tool", "mock.status", "removed"),
    }
    assert result == {"applied": False, "version": 1}

    shown = project.run("apply").stdout
    assert [part for part in ["production", FORBID_ALL, "mock.purge", "version 2"] if part not in shown] == []
    assert project.json("apply") == [{"applied": False, "version": 2}]
    assert ["tester" in record["by"] for record in project.log("apply")] == [True, True]


@pytest.mark.parametrize(
    ("options", "typed", "applies"),
    [([], "y\n", True), ([], "n\n", False), ([], "\n", False), ([], "\x04", False), (["--yes"], "", True)],
)
def test_on_a_terminal_apply_asks_first(project, mock, options, typed, applies):
    project.write(mock.toml)

    shown = project.terminal("apply", *options, typed=typed, status=0 if applies else 1)

    assert ("[y/N]" in shown) == (not options)
    assert versions(project) == ([1] if applies else [])


def test_off_a_terminal_apply_does_not_ask(project, mock):
    project.write(mock.toml)

    assert "[y/N]" not in project.run("apply", stdin=None, input="n\n").stderr
    assert versions(project) == [1]


def test_on_a_terminal_a_new_servers_command_is_shown_before_it_is_run(project, mock):
    """An agent may have written it."""
    project.apply("")
    project.write(mock.toml)

    assert "mock.py" in project.terminal("apply", typed="n\n", status=1)
    assert (mock.journal(), versions(project)) == ([], [1])

    project.terminal("apply", typed="y\ny\n")
    assert versions(project) == [1, 2]


# Finding the config and the store


def test_the_config_is_the_option_the_variable_the_nearest_or_the_users_own(project, tmp_path):
    own, below = project.home / ".config/sayso", project.root / "src/deep"
    folders = [own, project.root, project.root / "src", tmp_path / "variable", tmp_path / "option"]
    below.mkdir(parents=True)

    def found(*options, **variables):
        """Each config has as many rules as its place in `folders`."""
        return folders[project.json("check", *options, cwd=below, env=project.env | variables)[-1]["rules"]]

    for at, folder in enumerate(folders):
        folder.mkdir(parents=True, exist_ok=True)
        (folder / "sayso.toml").write_text('policy = "policy.cedar"')
        (folder / "policy.cedar").write_text("permit (principal, action, resource);\n" * at)
        assert found() == folders[min(at, 2)]
    variable = {"SAYSO_CONFIG": str(folders[3] / "sayso.toml")}
    assert found(**variable) == folders[3]
    assert found("--config", folders[4] / "sayso.toml", **variable) == folders[4]


def test_each_config_has_one_store_however_it_is_named_and_no_other_shares_it(project, tmp_path):
    project.apply("")
    (project.root / "src").mkdir()
    (tmp_path / "link").symlink_to(project.root)
    twin = shutil.copytree(project.root, tmp_path / "copy" / project.root.name)

    for config in ["../sayso.toml", "../src/../sayso.toml", "..", tmp_path / "link/sayso.toml"]:
        assert len(project.json("log", "--config", config, cwd=project.root / "src")) == 1
    assert project.json("log", cwd=twin) == []
    assert {path.name for path in project.root.iterdir()} == {"sayso.toml", "policy.cedar", "src"}


def test_the_store_is_the_option_the_variable_or_in_the_state_folder(project, tmp_path):
    project.write("")
    state = {"XDG_STATE_HOME": str(tmp_path / "state")}
    variable = state | {"SAYSO_STORE": str(tmp_path / "variable/log.db")}

    def stores():
        return {path.relative_to(tmp_path).parts[0] for path in tmp_path.rglob("*.db")}

    project.run("apply", "--store", "../option/log.db", env=project.env | variable)
    assert stores() == {"option"}
    project.run("apply", env=project.env | variable)
    assert stores() == {"option", "variable"}
    project.run("apply", env=project.env | state)
    assert stores() == {"option", "variable", "state"}


def test_with_its_store_named_a_moved_project_is_not_applied_afresh(project, mock, tmp_path):
    project.apply(mock.toml, FORBID_ALL)
    project.write(mock.toml, PERMIT_ALL)
    moved = shutil.copytree(project.root, tmp_path / "moved")

    assert mock.attempt(project.stdio("--store", project.store, cwd=moved), "status") == "forbidden"


def test_only_its_owner_can_open_the_store_whatever_the_umask(project, mock):
    project.write(mock.toml)
    assert mock.attempt(project.stdio(umask=0), "status") == "ran"

    folder = project.store.parent
    modes = {path.name: stat.S_IMODE(path.stat().st_mode) for path in [folder, *folder.iterdir()]}

    assert modes == {folder.name: 0o700} | {f"store.db{end}": 0o600 for end in ["", ".key", "-wal", "-shm"]}


# allow, ask and deny


def test_allow_ask_and_deny_rewrite_one_another_and_keep_the_rest_of_the_file(project, mock):
    own = '// Mine.\n@id("mine")\npermit (principal,   action == Action::"mock.refund", resource); // Too.\n'
    project.apply(mock.toml, own)
    client, path, texts = project.stdio(), project.root / "policy.cedar", {}
    results = {"allow": "ran", "ask": "ask", "deny": "forbidden"}

    for command in ["allow", "ask", "deny", "ask", "allow", "deny", "allow", "allow"]:
        project.run(command, "mock.status")
        assert mock.attempt(client, "status") == results[command]
        assert texts.setdefault(command, path.read_text()) == path.read_text()
        assert path.read_text().startswith(own)

    assert versions(project) == list(range(1, 9))
    assert project.json("check")[-1]["applied"] is True
    assert mock.attempt(client, "write", {"path": "a"}) == "no_matching_rule"
    # Each is stricter than the user's own permit.
    for command in ["ask", "deny"]:
        project.run(command, "mock.refund")
        assert mock.attempt(client, "refund", {"amount": 1}) == results[command]


def test_a_resource_pattern_is_read_as_the_calls_paths_are(project, mock):
    table = '[tools."mock.write"]\nresource = "{path}"\nargs.path = { type = "path", base = "." }'
    project.apply(mock.toml + table, "")
    (project.root / "link").symlink_to("src")
    odd = 'a"b\\c"); permit (principal, action, resource); //é'

    project.run("allow", "mock.write", "--resource", "./link/*")
    project.run("ask", "mock.write", "--resource", "src/build.rs")
    project.run("deny", "mock", "--resource", "*/.env")
    project.run("allow", "mock.write", "--resource", "~/notes/*")
    project.run("allow", "mock.write", "--resource", odd)

    client = project.stdio()
    rows = {
        "src/deep/a.rs": "ran",
        "src-not/a.rs": "no_matching_rule",
        "src/build.rs": "ask",
        "src/.env": "forbidden",
        "~/notes/a": "ran",
        "~/a": "no_matching_rule",
        odd: "ran",
    }
    assert {path: mock.attempt(client, "write", {"path": path}) for path in rows} == rows


@pytest.mark.parametrize(
    ("command", "clause", "status", "is_named"),
    [
        ("allow", "", 1, True),
        ("ask", "", 1, True),
        ("deny", "", 0, False),
        ("allow", "unless { context.approved }", 1, True),
        ("ask", "unless { context.approved }", 0, False),
        ("allow", 'when { principal == Caller::"intern" }', 1, True),
        ("allow", "when { context.args.amount > 100 }", 0, True),
        ("allow", 'when { context.environment == "production" }', 0, False),
    ],
)
def test_a_rule_that_still_wins_is_named(project, mock, command, clause, status, is_named):
    rule = f'@id("older") forbid (principal, action == Action::"mock.refund", resource) {clause};'
    project.apply(mock.toml, rule)

    error = project.run(command, "mock.refund", status=status).stderr

    assert ("`older`" in error and "policy.cedar:1:" in error) == is_named


def test_allowing_one_tool_of_a_denied_server_names_the_denial(project, mock):
    project.apply(mock.toml, "")
    project.run("deny", "mock")

    assert "`deny:mock`" in project.run("allow", "mock.status", status=1).stderr
    assert mock.attempt(project.stdio(), "status") == "forbidden"


@pytest.mark.parametrize("changed", ["sayso.toml", "policy.cedar"])
def test_a_simple_rule_is_refused_while_the_files_differ(project, mock, changed):
    project.apply(mock.toml, "")
    with (project.root / changed).open("a") as file:
        file.write({"sayso.toml": 'mode = "observe"', "policy.cedar": PERMIT_ALL}[changed])
    before = (project.root / "policy.cedar").read_text()

    for command in ["allow", "ask", "deny"]:
        assert "sayso apply" in project.run(command, "mock.status", status=1).stderr

    assert ((project.root / "policy.cedar").read_text(), versions(project)) == (before, [1])


def test_a_simple_rule_does_not_apply_a_new_tool_unseen(project, mock):
    project.apply(mock.toml, "")
    mock.update(tools=[*mock.spec["tools"], tool("purge")])

    project.run("allow", "mock")

    client = project.stdio()
    assert [mock.attempt(client, name) for name in ["status", "purge"]] == ["ran", "tool_withheld"]


@pytest.mark.parametrize(
    ("args", "expected"),
    [
        (["mock.refnd"], "did you mean `mock.refund`?"),
        (["refund"], "did you mean `mock.refund`?"),
        (["mock.write", "--resource", "/etc/*"], "set `resource`"),
    ],
)
def test_a_simple_rule_that_could_never_hold_is_bad_usage(project, mock, args, expected):
    project.apply(mock.toml)

    assert expected in project.run("deny", *args, status=2).stderr
    assert ((project.root / "policy.cedar").read_text(), versions(project)) == (PERMIT_ALL, [1])


def test_a_rewritten_policy_keeps_its_line_endings_its_mark_its_mode_and_its_link(project, mock):
    project.write(mock.toml)
    link, real = project.root / "policy.cedar", project.root / "real.cedar"
    link.unlink()
    link.symlink_to(real.name)
    real.write_bytes(original := f"\ufeff// Mine.\n{PERMIT_ALL}".replace("\n", "\r\n").encode())
    real.chmod(0o640)
    project.run("apply")

    project.run("ask", "mock.status")
    project.run("deny", "mock.status")

    rewritten = real.read_bytes()
    assert rewritten.startswith(original)
    assert rewritten.count(b"\n") == rewritten.count(b"\r\n") > original.count(b"\n")
    assert (link.is_symlink(), stat.S_IMODE(real.stat().st_mode)) == (True, 0o640)
    assert project.json("check")[-1].items() >= {"applied": True, "rules": 2}.items()


def test_in_a_policy_folder_simple_rules_get_a_file_of_their_own(project, mock):
    write_folder(project, mock, {"zone.cedar": PERMIT_ALL})
    project.run("apply")

    project.run("deny", "mock.status")
    project.run("ask", "mock.status")

    assert (project.root / "rules/zone.cedar").read_text() == PERMIT_ALL
    assert project.json("check")[-1]["applied"] is True
    assert mock.attempt(project.stdio(), "status") == "ask"
