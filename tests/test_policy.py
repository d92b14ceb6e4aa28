"""What policy sees of a call, what it says, and that the tool gets exactly that call or none."""

import json
from datetime import UTC, datetime, timedelta

import pytest
from clients import grounds_of, ran, text_of
from project import PERMIT_ALL, eventually, tool

STRINGS = {"type": "array", "items": {"type": "string"}}
INVALID = "invalid_arguments"


def record(**properties):
    return {"type": "object", "properties": {name: {"type": kind} for name, kind in properties.items()}}


def forbid(condition, id="no"):
    return f'@id("{id}") forbid (principal, action, resource) when {{ {condition} }};\n'


def permit(condition, id="yes"):
    return f'@id("{id}") permit (principal, action, resource) when {{ {condition} }};\n'


class Bench:
    """One tool, `mock.act`, behind a gateway. `table` is the body of its table in sayso.toml."""

    def __init__(self, project, policy, table="", required=None, **properties):
        required = properties if required is None else required
        self.project, self.mock = project, project.mock([tool("act", required=required, **properties)])
        project.apply(f'{self.mock.toml}[tools."mock.act"]\n{table}', policy)
        self.client = project.stdio()

    def attempt(self, **args):
        return self.mock.attempt(self.client, "act", args)

    def expect(self, rows):
        """Each row is a call's arguments and what comes of it."""
        assert [(args, self.attempt(**args)) for args, _ in rows] == rows

    def expect_values(self, name, rows):
        """Each row is one argument's value, and what the tool gets for it or the reason that it gets none."""

        def forwarded(value):
            result = self.attempt(**{name: value})
            return self.mock.effects()[-1][name] if result == "ran" else result

        # As text, since to Python 7 is 7.0.
        got = [json.dumps([value, forwarded(value)]) for value, _ in rows]
        assert got == [json.dumps(row) for row in rows]
        allowed = [decision["args"] for decision in self.project.log() if decision["verdict"] == "allow"]
        assert json.dumps(allowed) == json.dumps(self.mock.effects())

    def send_text(self, arguments):
        """For numbers that Python would respell."""
        params = f'{{"name":"act","arguments":{arguments}}}'
        self.client.send(f'{{"jsonrpc":"2.0","id":"text","method":"tools/call","params":{params}}}'.encode())
        return self.client.answer_to("text")

    def resources(self):
        return self.project.log()[-1]["resources"]


# Verdicts


def test_allow_ask_and_deny_are_derived_from_what_cedar_says_with_and_without_approval(project, door):
    rules = {
        "permit": "permit {};",
        "permit-if-approved": "permit {} when {{ context.approved }};",
        "permit-unless-approved": "permit {} unless {{ context.approved }};",
        "forbid": "forbid {};",
        "forbid-if-approved": "forbid {} when {{ context.approved }};",
        "forbid-unless-approved": "forbid {} unless {{ context.approved }};",
    }
    rows = [
        # The tool's rules, what comes of a call, and the rules that its record names.
        (["permit"], "ran", ["permit"]),
        ([], "no_matching_rule", []),
        (["permit", "forbid"], "forbidden", ["forbid"]),
        (["permit-if-approved"], "ask", ["permit-if-approved"]),
        (["permit-if-approved", "permit"], "ran", ["permit"]),
        (["permit-if-approved", "forbid"], "forbidden", ["forbid"]),
        (["permit", "forbid-unless-approved"], "ask", ["forbid-unless-approved"]),
        (["forbid-unless-approved"], "no_matching_rule", []),
        (["permit", "forbid-unless-approved", "forbid"], "forbidden", ["forbid"]),
        (["permit", "forbid-if-approved"], "ran", ["permit"]),
        (["permit-if-approved", "forbid-if-approved"], "forbidden", ["forbid-if-approved"]),
        (["permit-unless-approved", "forbid-unless-approved"], "no_matching_rule", []),
    ]
    mock = project.mock([tool(f"t{at}") for at in range(len(rows))])
    policy = [
        f'@id("{at}/{name}") ' + rules[name].format(f'(principal, action == Action::"mock.t{at}", resource)')
        for at, (names, _, _) in enumerate(rows)
        for name in names
    ]
    project.apply(mock.toml, "\n".join(policy))
    client = project.connect(door)

    results = [mock.attempt(client, f"t{at}") for at in range(len(rows))]

    log = project.log()
    named = [[rule.split("/")[1] for rule in decision["rules"]] for decision in log]
    assert list(zip([row[0] for row in rows], results, named, strict=True)) == rows
    verdicts = [{"ran": "allow", "ask": "ask"}.get(result, "deny") for result in results]
    assert [decision["verdict"] for decision in log] == verdicts


@pytest.mark.parametrize(
    "policy",
    ["", "// Nothing yet.", 'permit (principal, action == Action::"approve", resource);'],
    ids=["empty", "a comment", "only for approvers"],
)
def test_with_no_rule_a_call_is_denied(project, policy):
    bench = Bench(project, policy)

    assert bench.attempt() == "no_matching_rule"
    assert bench.client.tools() == {}


def test_nothing_that_a_model_writes_is_identity_or_approval(project):
    policy = permit('principal == Caller::"admin"', "admin") + permit("context.approved", "approved")
    bench = Bench(project, policy)
    claims = {"approved": True, "caller": "admin", "principal": "admin", "context": {"approved": True}}

    assert grounds_of(bench.client.call("act", claims, _meta=claims))["verdict"] == "ask"
    assert bench.mock.effects() == []
    assert [decision["caller"] for decision in project.log()] == ["agent"]


def test_a_mistyped_value_does_not_slip_past_a_forbid(project):
    """B18"""
    bench = Bench(project, PERMIT_ALL + forbid("context.args.amount > 100"), amount="integer")

    bench.expect(
        [
            ({"amount": 100}, "ran"),
            ({"amount": 101}, "forbidden"),
            ({"amount": 500.0}, "forbidden"),
            ({"amount": "500"}, INVALID),
            ({"amount": 500.5}, INVALID),
            ({"amount": [500]}, INVALID),
            ({"amount": None}, INVALID),
            ({}, INVALID),
        ]
    )


@pytest.mark.parametrize(
    ("amount", "required"),
    [
        ("string", ["amount"]),
        ("number", ["amount"]),
        ("integer", []),
        ({"type": ["integer", "null"]}, ["amount"]),
        ({"type": ["integer", "string"]}, ["amount"]),
        ({}, ["amount"]),
    ],
    ids=["a string", "a decimal", "optional", "nullable", "of two types", "of any type"],
)
def test_a_forbid_that_the_schema_would_let_fail_does_not_load(project, amount, required):
    """B18"""
    mock = project.mock([tool("act", required=required, amount=amount)])
    project.write(mock.toml, PERMIT_ALL + forbid("context.args.amount > 100"))

    assert "policy.cedar:2:" in project.run("apply", status=1).stderr
    assert project.log("apply") == []


@pytest.mark.parametrize("rule", [forbid, permit])
def test_a_rule_that_fails_denies_and_is_named(project, rule):
    """B18. Cedar alone would skip it, and the other permit would allow the call."""
    bench = Bench(project, PERMIT_ALL + rule("context.args.amount * 100 > 500", "cents"), amount="integer")
    assert bench.attempt(amount=5) == "ran"

    response = bench.client.call("act", {"amount": 2**62})

    assert (grounds_of(response)["reason"], grounds_of(response)["rules"]) == ("rule_failed", ["cents"])
    assert "`cents`" in text_of(response)
    assert bench.mock.effects() == [{"amount": 5}]


def test_a_denial_names_its_rule_and_says_why_and_what_to_do_instead(project):
    policy = """@id("small") @reason("Only amounts under 100 are routine.") @instead("Open a ticket.")
        permit (principal, action, resource) when { context.args.n < 100 };
        @id("unlucky") @reason("Thirteen is unlucky.") @instead("Use twelve.")
        forbid (principal, action, resource) when { context.args.n == 13 };
        forbid (principal, action, resource) when { context.args.n == 14 };
    """
    bench = Bench(project, policy, n="integer")

    for n, expected in [
        (13, ["`unlucky`", "Thirteen is unlucky.", "Use twelve."]),
        (14, ["`policy.cedar:5`", "tell the user"]),
        (100, ["`small`", "Only amounts under 100 are routine.", "Open a ticket."]),
    ]:
        response = bench.client.call("act", {"n": n})
        decision = project.log()[-1]
        assert [part for part in [*expected, decision["id"]] if part not in text_of(response)] == []
        assert grounds_of(response).items() <= (decision | {"state": "denied"}).items()
    assert bench.mock.effects() == []


# Principal, action and context


def test_callers_and_their_roles(project):
    mock = project.mock([tool("deploy"), tool("audit"), tool("own")])
    callers = '[callers.ann]\nroles = ["ops", "audit"]\n[callers.bob]\nroles = ["ops"]\n'
    approvers = '[approvers.cat]\nroles = ["ops"]\n'
    policy = """
        permit (principal in Role::"ops", action == Action::"mock.deploy", resource);
        permit (principal, action == Action::"mock.audit", resource) when { principal in Role::"audit" };
        permit (principal == Caller::"bob", action == Action::"mock.own", resource);
    """
    project.apply(mock.toml + callers + approvers, policy)

    def may_call(caller):
        client = project.stdio(caller=caller)
        return [name for name in ["deploy", "audit", "own"] if mock.attempt(client, name) == "ran"]

    # Neither an approver's name nor a role's gives a caller that role.
    expected = {"ann": ["deploy", "audit"], "bob": ["deploy", "own"], "Bob": [], "cat": [], "ops": []}
    assert {caller: may_call(caller) for caller in expected} == expected


@pytest.mark.parametrize("source", ["local", "key"])
def test_the_source_is_how_the_caller_was_identified(project, source):
    bench = Bench(project, permit(f'principal.source == "{source}"'))
    clients = {"local": bench.client, "key": project.serve().client()}

    assert [name for name, client in clients.items() if ran(client.call("act"))] == [source]
    assert len(bench.mock.effects()) == 1
    assert [decision["source"] for decision in project.log()] == ["local", "key"]


def test_an_action_is_in_its_server_and_in_read_or_write(project):
    hinted = tool("hinted") | {"annotations": {"readOnlyHint": True}}
    cloud = project.mock([tool("list_hosts"), tool("list_and_purge"), tool("stop"), hinted], "cloud")
    mail = project.mock([tool("list_mail")], "mail")
    tools = '[tools."cloud.list_and_purge"]\neffect = "write"\n[tools."*.list_*"]\neffect = "read"\n'
    groups = ["read", "write", "cloud", "mail"]
    policy = "".join(f'@id("{it}") permit (principal, action in Action::"{it}", resource);' for it in groups)
    project.apply(cloud.toml + mail.toml + tools, policy)
    client = project.stdio()

    for name in client.tools():
        client.call(name)

    assert {decision["tool"]: set(decision["rules"]) for decision in project.log()} == {
        "cloud.list_hosts": {"cloud", "read"},
        "cloud.list_and_purge": {"cloud", "write"},
        "cloud.stop": {"cloud", "write"},
        "cloud.hinted": {"cloud", "write"},
        "mail.list_mail": {"mail", "read"},
    }


@pytest.mark.parametrize(
    ("config", "server", "expected"),
    [
        ("", "", "default"),
        ('environment = "production"', "", "production"),
        ('environment = "production"', 'environment = "staging"', "staging"),
        ('environment = "${STAGE}"', "", "canary"),
    ],
)
def test_the_environment_is_the_servers_or_else_the_configs(project, config, server, expected):
    mock = project.mock([tool("act")])
    project.apply(f"{config}\n{mock.toml}{server}", permit(f'context.environment == "{expected}"'))

    assert mock.attempt(project.stdio(env=project.env | {"STAGE": "canary"}), "act") == "ran"


def test_an_environment_from_a_variable_that_is_not_set_denies(project):
    mock = project.mock([tool("act")])
    policy = PERMIT_ALL + forbid('context.environment == "production"')
    project.apply(f'environment = "${{STAGE}}"\n{mock.toml}', policy)

    assert "STAGE" in text_of(project.stdio().call("act"))
    assert mock.effects() == []


def test_a_tool_may_take_its_environment_from_an_enum(project):
    policy = PERMIT_ALL + forbid('context.environment == "eu-production"')
    stage = {"enum": ["staging", "production"]}
    bench = Bench(project, policy, 'environment = "eu-{stage}"', required=[], stage=stage)

    bench.expect(
        [
            ({"stage": "staging"}, "ran"),
            ({"stage": "production"}, "forbidden"),
            ({"stage": "Production"}, INVALID),
            ({}, INVALID),
        ]
    )


@pytest.mark.parametrize(("hours_left", "expected"), [(1, "ran"), (-1, "no_matching_rule")])
def test_now_is_the_time_of_the_call_in_any_time_zone(project, hours_left, expected):
    project.env["TZ"] = "FAR-13"
    end = datetime.now(UTC) + timedelta(hours=hours_left)
    end = f'datetime("{end:%Y-%m-%dT%H:%M:%SZ}")'
    policy = permit(f'context.now < {end} && {end}.durationSince(context.now) < duration("2h")')

    assert Bench(project, policy).attempt() == expected


def test_a_caller_is_shown_only_the_tools_that_some_rule_could_allow_it(project):
    rows = {
        "permitted": (["permit {};"], True),
        "unmentioned": ([], False),
        "forbidden": (["permit {};", "forbid {};"], False),
        "by_argument": (["permit {} when {{ context.args.n < 5 }};"], True),
        "barred_by_argument": (["permit {};", "forbid {} when {{ context.args.n < 5 }};"], True),
        "by_resource": (['permit {} when {{ resource.id == "7" }};'], True),
        "by_time": (['permit {} when {{ context.now > datetime("2100-01-01") }};'], True),
        "if_approved": (["permit {};", "forbid {} unless {{ context.approved }};"], True),
        "for_another": (['permit {} when {{ principal == Caller::"other" }};'], False),
        "for_keys": (['permit {} when {{ principal.source == "key" && context.args.n < 5 }};'], False),
        "in_production": (['permit {} when {{ context.environment == "production" }};'], False),
    }
    mock = project.mock([tool(name, required=["n"], n="integer") for name in rows])
    policy = [
        rule.format(f'(principal, action == Action::"mock.{name}", resource)')
        for name, (rules, _) in rows.items()
        for rule in rules
    ]
    project.apply(f'{mock.toml}[tools."mock.by_resource"]\nresource = "{{n}}"', "\n".join(policy))
    client, shown = project.stdio(), {name for name, (_, is_shown) in rows.items() if is_shown}

    assert set(client.tools()) == shown
    assert set(project.serve().client("other").tools()) == shown | {"for_another", "for_keys"}
    # Hiding is a courtesy. What stops a call is the policy, and no suggestion gives a hidden name away.
    assert mock.attempt(client, "forbidden", {"n": 1}) == "forbidden"
    assert "`permitted`" in client.call("permited")["error"]["message"]
    assert "forbidden" not in client.call("forbiden")["error"]["message"]


# Resources


def test_the_resource_is_the_servers_name_by_default(project):
    assert Bench(project, 'permit (principal, action, resource == Resource::"mock");').attempt() == "ran"


def test_with_a_list_of_templates_the_strictest_verdict_wins(project):
    policy = (
        permit('resource.id like "open/*"', "open")
        + permit('resource.id like "guarded/*" && context.approved', "guarded")
        + 'forbid (principal, action, resource == Resource::"open/key");'
    )
    bench = Bench(project, policy, 'resource = ["{old}", "{new}"]', old="string", new="string")

    bench.expect(
        [
            ({"old": "open/a", "new": "open/b"}, "ran"),
            ({"old": "open/a", "new": "guarded/b"}, "ask"),
            ({"old": "guarded/a", "new": "open/b"}, "ask"),
            ({"old": "open/a", "new": "elsewhere"}, "no_matching_rule"),
            ({"old": "elsewhere", "new": "open/b"}, "no_matching_rule"),
            ({"old": "guarded/a", "new": "open/key"}, "forbidden"),
            ({"old": "open/key", "new": "guarded/b"}, "forbidden"),
        ]
    )


def test_an_array_is_one_request_for_each_item_and_count_is_their_number(project):
    policy = PERMIT_ALL + forbid('resource == Resource::"db"', "keep-db") + forbid("context.count > 3")
    ids = {"type": ["array", "null"], "items": {"type": ["string", "null"]}}
    bench = Bench(project, policy, 'resource = "{ids}"', required=[], ids=ids)

    bench.expect(
        [
            ({"ids": ["a"]}, "ran"),
            ({"ids": ["a", "b", "c"]}, "ran"),
            ({"ids": ["a", "b", "c", "d"]}, "forbidden"),
            ({"ids": ["db", "a"]}, "forbidden"),
            ({"ids": ["a", "b", "db"]}, "forbidden"),
            ({"ids": ["a,db"]}, "ran"),
            # With no request, no rule would object; and to many tools, none means all.
            ({"ids": []}, INVALID),
            ({"ids": None}, INVALID),
            ({"ids": ["a", None]}, INVALID),
            ({}, INVALID),
        ]
    )
    assert bench.attempt(ids=[str(n) for n in range(1001)]) == INVALID


def test_a_template_reaches_into_each_object_of_an_array(project):
    edits = {"type": "array", "items": record(file="string")}
    policy = PERMIT_ALL + forbid('resource.id == "app:.env"')
    bench = Bench(project, policy, 'resource = "{repo}:{edits.file}"', repo="string", edits=edits)

    assert bench.attempt(repo="app", edits=[{"file": "a"}, {"file": "b"}]) == "ran"
    assert bench.resources() == ["app:a", "app:b"]
    assert bench.attempt(repo="app", edits=[{"file": "a"}, {"file": ".env"}]) == "forbidden"
    assert bench.attempt(repo="app", edits=[{"file": "a"}, {}]) == INVALID


def test_a_value_cannot_pass_for_a_separator_and_is_never_expanded(project):
    policy = permit('resource.id like "acme/public/*"')
    bench = Bench(project, policy, 'resource = "{org}/{repo}/{file}"', org="string", repo="string", file={})

    for org, repo, file, result, resource in [
        ("acme", "public", "docs/a", "ran", "acme/public/docs/a"),
        ("acme/public", "secret", "a", "no_matching_rule", "acme%2Fpublic/secret/a"),
        ("acme%2Fpublic", "secret", "a", "no_matching_rule", "acme%252Fpublic/secret/a"),
        ("acme", "public/x", "a", "no_matching_rule", "acme/public%2Fx/a"),
        ("acme", "*", "a", "no_matching_rule", "acme/*/a"),
        ("acme", "{file}", "public", "no_matching_rule", "acme/{file}/public"),
        ("acme", "public", '${HOME}"\\', "ran", 'acme/public/${HOME}"\\'),
    ]:
        assert (bench.attempt(org=org, repo=repo, file=file), bench.resources()) == (result, [resource])


def test_every_spelling_of_a_number_is_one_resource(project):
    bench = Bench(project, PERMIT_ALL + forbid('resource.id == "70"'), 'resource = "{id}"', id="integer")

    for spelling in ["70", "70.0", "7e1", "0.7E+2", "700e-1"]:
        assert grounds_of(bench.send_text(f'{{"id":{spelling}}}'))["reason"] == "forbidden", spelling
    assert bench.attempt(id=7) == "ran"


# Types of argument


@pytest.fixture
def folders(project):
    """A folder that policy opens and one that it does not, with links between them."""
    inside, outside = project.root / "inside", project.root / "outside"
    (inside / "sub").mkdir(parents=True)
    (outside / "deep").mkdir(parents=True)
    (inside / "out").symlink_to("../outside/deep")
    (inside / "twice").symlink_to("out")
    (inside / "dangling-out").symlink_to(outside / "new")
    (inside / "dangling-in").symlink_to("sub/new")
    (inside / "loop").symlink_to("loop")
    (outside / "in").symlink_to(inside)
    return inside, outside


def test_a_path_is_judged_and_forwarded_as_where_it_leads(project, folders):
    inside, outside = folders
    table = 'resource = "{path}"\nargs.path = { type = "path" }'
    policy = permit(f'resource.id like "{inside}/*" && context.args.path == resource.id')
    bench = Bench(project, policy, table, path={"type": ["string", "integer"]})

    bench.expect_values(
        "path",
        [
            (f"{inside}/a", f"{inside}/a"),
            (f"{inside}-not/a", "no_matching_rule"),
            (f"/{inside}/./sub//a/", f"{inside}/sub/a"),
            (f"{inside}/sub/../a", f"{inside}/a"),
            (f"{inside}/sub/../../outside/a", "no_matching_rule"),
            (f"{inside}/..", "no_matching_rule"),
            (f"/../..{inside}/a", f"{inside}/a"),
            (f"{inside}/..a/%2e%2e/é", f"{inside}/..a/%2e%2e/é"),
            (f"{outside}/in/a", f"{inside}/a"),
            (f"{inside}/out/a", "no_matching_rule"),
            (f"{inside}/twice/a", "no_matching_rule"),
            # Dots after a link start from where the link leads.
            (f"{inside}/out/../a", "no_matching_rule"),
            (f"{inside}/missing/../out/a", "no_matching_rule"),
            (f"{inside}/dangling-in", f"{inside}/sub/new"),
            (f"{inside}/dangling-out", "no_matching_rule"),
            (f"{inside}/loop", INVALID),
            ("inside/a", INVALID),
            ("~/a", INVALID),
            ("", INVALID),
            (f"{inside}/a\0.txt", INVALID),
            (7, INVALID),
        ],
    )
    assert "outside" not in text_of(bench.client.call("act", {"path": f"{inside}/out/a"}))


def test_a_relative_path_starts_from_its_base(project, folders):
    inside, outside = folders
    table = 'resource = "{path}"\nargs.path = { type = "path", base = "inside" }'
    bench = Bench(project, PERMIT_ALL + forbid(f'resource.id like "{outside}/*"'), table, path="string")
    # The base is relative to the config, wherever the gateway runs.
    bench.client = project.stdio("--config", project.root / "sayso.toml", cwd=outside)

    bench.expect_values(
        "path",
        [
            ("a", f"{inside}/a"),
            (".", f"{inside}"),
            ("../outside/a", "forbidden"),
            ("out/a", "forbidden"),
            ("/a", "/a"),
            ("~", f"{project.home}"),
            ("~/a", f"{project.home}/a"),
            ("~/../project/outside/a", "forbidden"),
            ("./~/a", f"{inside}/~/a"),
            ("~root/a", INVALID),
            ("${HOME}/a", f"{inside}/${{HOME}}/a"),
        ],
    )


def test_paths_are_resolved_in_arrays_and_objects_and_afresh_for_each_call(project, folders):
    inside, outside = folders
    table = """resource = ["{paths}", "{to.path}"]
        args.paths = { type = "path" }
        args."to.path" = { type = "path" }"""
    policy = permit(f'resource.id like "{inside}/*"')
    bench = Bench(project, policy, table, paths=STRINGS, to=record(path="string"))
    args = {"paths": [f"{inside}/./a", f"{inside}/later"], "to": {"path": f"{outside}/in/c"}}

    assert bench.attempt(**args) == "ran"
    (inside / "later").symlink_to(outside)
    assert bench.attempt(**args) == "no_matching_rule"

    assert bench.mock.effects() == [
        {"paths": [f"{inside}/a", f"{inside}/later"], "to": {"path": f"{inside}/c"}}
    ]


def test_a_url_is_judged_in_parts_and_forwarded_normalised(project):
    parts = 'context.args.url.scheme == "https" && context.args.url.port == 443'
    policy = permit(f'{parts} && context.args.url.host == "api.example.test"')
    policy += forbid('context.args.url.path like "/admin*"')
    bench = Bench(project, policy, 'args.url = { type = "url" }', url="string")
    api = "https://api.example.test"

    bench.expect_values(
        "url",
        [
            (f"{api}/v1?q=A#top", f"{api}/v1?q=A#top"),
            ("HTTPS://API.Example.Test.:443", f"{api}/"),
            (" https://api.exam\tple.test/v1\n", f"{api}/v1"),
            ("https://\uff41pi%2eexample.test/v1", f"{api}/v1"),
            ("http://api.example.test:443/v1", "no_matching_rule"),
            (f"{api}:8443/v1", "no_matching_rule"),
            (f"{api}.other.test/v1", "no_matching_rule"),
            (f"{api}@other.test/v1", "no_matching_rule"),
            ("https://\u0430pi.example.test/v1", "no_matching_rule"),
            ("https://other.test\\@api.example.test/", "no_matching_rule"),
            # Parsers disagree on the host of this one, so the tool must not get it as it was written.
            (f"{api}\\@other.test/", f"{api}/@other.test/"),
            (f"{api}/admin/../v1", f"{api}/v1"),
            (f"{api}/v1/../admin", "forbidden"),
            (f"{api}/v1/%2e%2E/admin", "forbidden"),
            (f"{api}/%61dmin", "forbidden"),
            (f"{api}/v1/..%2fadmin", INVALID),
            ("api.example.test/v1", INVALID),
            ("", INVALID),
        ],
    )


def test_every_spelling_of_an_address_is_one_host(project):
    table = 'resource = "{url.host}"\nargs.url = { type = "url" }'
    bench = Bench(project, PERMIT_ALL + forbid('resource.id == "192.0.2.1"'), table, url="string")
    hosts = ["192.0.2.1", "3221225985", "0xC0000201", "0300.0.2.1", "192.0.513", "[::ffff:192.0.2.1]"]

    rows = [(f"{scheme}://{host}/", "forbidden") for scheme in ["http", "redis"] for host in hosts]
    bench.expect_values("url", [*rows, ("http://0xC0000202", "http://192.0.2.2/")])


def test_an_email_is_one_plain_address(project):
    policy = permit('context.args.to.domain == "example.test"')
    policy += forbid('context.args.to.address == "all@example.test"')
    bench = Bench(project, policy, 'args.to = { type = "email" }', to="string")

    bench.expect_values(
        "to",
        [
            ("pat+tag@example.test", "pat+tag@example.test"),
            (" Pat@EXAMPLE.test. ", "pat@example.test"),
            ("ALL@Example.Test", "forbidden"),
            ("pat@example.test.other.test", "no_matching_rule"),
            ("pat@\u0435xample.test", "no_matching_rule"),
            ("pat@other.test@example.test", INVALID),
            ("pat@other.test,pat@example.test", INVALID),
            ("pat@example.test\r\nBcc: pat@other.test", INVALID),
            ("pat@example.test <pat@other.test>", INVALID),
            ('"pat@other.test"@example.test', INVALID),
            ("pat%other.test@example.test", INVALID),
            ("@example.test", INVALID),
            ("pat", INVALID),
        ],
    )


def test_a_declared_integer_is_a_whole_number_however_it_is_written(project):
    policy = PERMIT_ALL + forbid("context.args.n > 100 && context.args.n < 1000")
    bench = Bench(project, policy, 'args.n = { type = "integer" }', n={"type": ["number", "string"]})

    bench.expect_values(
        "n",
        [
            (100, 100),
            (101, "forbidden"),
            (99.0, 99),
            (0.07 * 100, 7),
            (0.57 * 100, 57),
            (100.99999999999999, "forbidden"),
            (2**53 + 1, 2**53 + 1),
            (99.5, INVALID),
            (99.0001, INVALID),
            ("98", "98"),
            ("101", "forbidden"),
            ("1.01e2", "forbidden"),
            ("0x65", INVALID),
            ("1_01", INVALID),
            ("", INVALID),
        ],
    )


def test_a_declared_decimal_loses_float_noise_and_never_a_real_digit(project):
    policy = PERMIT_ALL + forbid('context.args.amount.greaterThan(decimal("39.98"))')
    table = 'args.amount = { type = "decimal", places = 2 }'
    bench = Bench(project, policy, table, amount={"type": ["number", "string"]})

    bench.expect_values(
        "amount",
        [
            (39.97, 39.97),
            (39.99, "forbidden"),
            (39.980000000000004, 39.98),
            (39.989999999999995, "forbidden"),
            (0.1 + 0.2, 0.3),
            (-0.1 - 0.2, -0.3),
            (12, 12),
            (39.981, INVALID),
            (39.9800001, INVALID),
            (0.001, INVALID),
            ("12.50", "12.50"),
            ("39.99", "forbidden"),
            ("12,50", INVALID),
            ("NaN", INVALID),
        ],
    )


# Values


def test_a_value_that_does_not_fit_denies_only_where_a_rule_reads_it(project):
    policy = PERMIT_ALL + forbid('context.args has x && context.args.x.lessThan(decimal("0.0"))', "x")
    policy += forbid("context.args has n && context.args.n < 0", "n")
    policy += 'forbid (principal == Caller::"other", action, resource) when { context.args has unread '
    policy += '&& context.args.unread.lessThan(decimal("0.0")) };'
    bench = Bench(project, policy, required=[], x="number", n="integer", unread="number")

    bench.expect(
        [
            ({"x": 0.0001}, "ran"),
            ({"x": -0.0001}, "forbidden"),
            ({"x": -0.00001}, "value_does_not_fit"),
            ({"x": 922337203685477}, "ran"),
            ({"x": 922337203685478}, "value_does_not_fit"),
            ({"n": 2**63 - 1}, "ran"),
            ({"n": 2**63}, "value_does_not_fit"),
            ({"n": -(2**63)}, "forbidden"),
            ({"n": -(2**63) - 1}, "value_does_not_fit"),
        ]
    )
    for digits in ["0.1234567890123456789012345678901234567890", "123456789012345678901234567890123"]:
        assert ran(bench.send_text(f'{{"unread":{digits}}}'))
        assert digits in bench.mock.journal()[-1]["line"]
        assert digits in project.run("log", "--json").stdout


def test_one_item_that_does_not_fit_is_not_dropped_from_its_set(project):
    ports = {"type": "array", "items": {"type": "integer"}}
    bench = Bench(project, permit("[80, 443].containsAll(context.args.ports)"), ports=ports)

    bench.expect([({"ports": [80, 443]}, "ran"), ({"ports": [80, 2**64 + 22]}, "value_does_not_fit")])


def test_null_is_absent_to_policy_and_still_null_to_the_tool(project):
    policy = PERMIT_ALL + forbid("context.args has force")
    bench = Bench(project, policy, required=[], force={"type": ["boolean", "null"]})

    bench.expect_values("force", [(None, None), (False, "forbidden")])


def test_keys_that_cedars_json_gives_a_meaning_are_data(project):
    entity = record(type="string", id="string") | {"required": ["type", "id"]}
    owner = {"type": "object", "properties": {"__entity": entity}, "required": ["__entity"]}
    policy = permit('context.args.owner["__entity"].id == "agent" && context.args has extra')
    bench = Bench(project, policy, required=["owner"], owner=owner, extra={})
    extras = [{"__extn": {"fn": "decimal", "arg": "no"}}, {"__expr": "true"}, {"__entity": 7}]
    calls = [{"owner": {"__entity": {"type": "Caller", "id": "agent"}}, "extra": extra} for extra in extras]

    assert [bench.attempt(**args) for args in calls] == ["ran"] * 3
    assert bench.attempt(owner={"__entity": {"type": "Caller", "id": "other"}}, extra=1) == "no_matching_rule"
    assert bench.mock.effects() == calls


def test_an_argument_that_the_schema_does_not_provide_for_is_refused(project):
    bench = Bench(
        project,
        PERMIT_ALL,
        required=[],
        path="string",
        options=record(depth="integer"),
        edits={"type": "array", "items": record(text="string")},
        maybe={"anyOf": [record(depth="integer"), {"type": "null"}]},
        linked={"$ref": "#/properties/options"},
        labels=record(name="string") | {"additionalProperties": {"type": "string"}},
        anything="object",
    )

    bench.expect(
        [
            ({"path": "a"}, "ran"),
            ({"path": "a", "force": True}, INVALID),
            ({"path": "a", "force": None}, INVALID),
            ({"Path": "a"}, INVALID),
            ({"options": {"depth": 1}}, "ran"),
            ({"options": {"depth": 1, "force": True}}, INVALID),
            ({"edits": [{"text": "a"}, {"text": "b"}]}, "ran"),
            ({"edits": [{"text": "a"}, {"text": "b", "force": True}]}, INVALID),
            ({"maybe": {"depth": 1}}, "ran"),
            ({"maybe": {"force": True}}, INVALID),
            ({"linked": {"depth": 1}}, "ran"),
            ({"linked": {"force": True}}, INVALID),
            ({"labels": {"team": "a"}}, "ran"),
            ({"labels": {"team": 1}}, INVALID),
            # A server that ignores case would take this for `name`, which rules may read.
            ({"labels": {"NAME": "a"}}, INVALID),
            ({"anything": {"force": True}}, "ran"),
        ]
    )
    response = bench.client.call("act", {"options": {"dept": 1}})
    assert "`options.dept`" in text_of(response)
    assert "did you mean `depth`?" in text_of(response)
    assert grounds_of(response).items() <= (project.log()[-1] | {"state": "denied"}).items()
    assert grounds_of(response)["gate"] == "admission"


def test_an_undeclared_argument_is_refused_in_an_object_that_could_have_been_a_string(project):
    bench = Bench(project, PERMIT_ALL, to={"anyOf": [record(name="string"), {"type": "string"}]})

    bench.expect([({"to": "a"}, "ran"), ({"to": {"name": "a"}}, "ran"), ({"to": {"force": True}}, INVALID)])


def test_a_secret_argument_reaches_the_tool_and_no_record_or_denial(project):
    secret = "correct-horse-battery"
    table = 'args.password = { secret = true }\nargs."logins.token" = { secret = true }'
    policy = PERMIT_ALL + forbid('context.args.user == "root"')
    policy += forbid('context.args.user == "admin" && !context.approved', "ask")
    password = {"type": "string", "pattern": "^[a-z-]+$"}
    logins = {"type": "array", "items": record(host="string", token="string")}
    bench = Bench(project, policy, table, ["user"], user="string", password=password, logins=logins)
    good = {"user": "pat", "password": secret, "logins": [{"host": "db", "token": secret}]}
    assert bench.attempt(**good) == "ran"

    stopped = [
        bench.client.call("act", good | {"user": "root"}),
        bench.client.call("act", good | {"user": "admin"}),
        bench.client.call("act", good | {"user": 7}),
        bench.client.call("act", good | {"password": f"{secret}!"}),
        bench.client.call("act", good | {"password": {"value": secret}}),
        bench.client.call("act", good | {"logins": secret}),
        bench.client.call("act", {"user": "pat", "pasword": secret}),
        bench.client.call("atc", good),
        bench.send_text(f'{{"user":"pat","password":"{secret}","password":"{secret}"}}'),
        bench.send_text(f'"{secret}"'),
    ]

    assert bench.mock.effects() == [good]
    log = project.log()
    assert len(log) == 1 + len(stopped)
    assert (log[0]["args"]["user"], log[0]["args"]["logins"][0]["host"]) == ("pat", "db")
    assert secret not in json.dumps(stopped) + bench.client.stderr + project.run("export", "-").stdout
    assert secret.encode() not in project.stored_bytes()


def test_a_tools_result_and_error_text_are_in_no_record(project):
    mock = project.mock([tool("act", "fail")])
    project.apply(mock.toml)

    assert text_of(project.stdio().call("act")) == "the tool's own error"

    assert [outcome["state"] for outcome in project.log("outcome")] == ["failed"]
    assert "own error" not in project.run("export", "-").stdout


# Observe mode


def test_observe_mode_records_what_policy_would_stop_lets_it_through_and_says_so(project):
    tools = [tool("act", required=["n"], n="integer"), tool("unmentioned")]
    watched, enforced = project.mock(tools, "watched"), project.mock(tools, "enforced")
    scope = '(principal, action in [Action::"watched.act", Action::"enforced.act"], resource)'
    policy = f"""@id("yes") permit {scope};
        @id("person") forbid {scope} when {{ context.args.n == 2 }} unless {{ context.approved }};
        @id("never") forbid {scope} when {{ context.args.n == 3 }};"""
    assert "OBSERVE" in project.apply(f'{enforced.toml}{watched.toml}mode = "observe"', policy).stderr
    client = project.stdio()
    eventually(lambda: "OBSERVE" in client.stderr)

    assert set(client.tools()) == {"watched__act", "watched__unmentioned", "enforced__act"}
    assert [watched.attempt(client, "watched__act", {"n": n}) for n in [1, 2, 3]] == ["ran"] * 3
    assert watched.attempt(client, "watched__unmentioned") == "ran"
    # Every other gate holds, and so does policy on the other server.
    assert watched.attempt(client, "watched__act", {"n": "3"}) == INVALID
    assert enforced.attempt(client, "enforced__act", {"n": 3}) == "forbidden"

    log = project.log()
    assert [(decision["verdict"], decision["rules"], decision.get("mode")) for decision in log] == [
        ("allow", ["yes"], None),
        ("ask", ["person"], "observe"),
        ("deny", ["never"], "observe"),
        ("deny", [], "observe"),
        ("deny", [], None),
        ("deny", ["never"], None),
    ]
    assert [outcome["id"] for outcome in project.log("outcome")] == [decision["id"] for decision in log[:4]]
    assert project.run("log").stdout.count("NOT ENFORCED") == 3
    assert "NOT ENFORCED" in project.run("explain", log[2]["id"]).stdout
    eventually(lambda: log[2]["id"] in client.stderr)

    project.apply(enforced.toml + watched.toml, policy)
    assert watched.attempt(client, "watched__act", {"n": 3}) == "forbidden"
