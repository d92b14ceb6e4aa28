"""`sayso learn`."""

import subprocess
import sys

from api import ALWAYS_ASK, Shop, expect
from hooking import Agent, furnish
from project import BINARY, TESTS, tool


def adopt(project):
    (learned,) = project.json("learn")
    (project.root / "policy.cedar").write_text(learned["policy"])
    project.run("apply")
    return learned["policy"]


def test_half_of_the_cloud_s_benign_calls_teach_a_policy_for_the_rest(tmp_path):
    script = TESTS.parent / "examples/cloud/learning.py"

    subprocess.run(
        [sys.executable, "-B", script, "--sayso", BINARY, "--intents", "600"], cwd=tmp_path, check=True
    )


def test_it_keeps_to_the_callers_tools_folders_hosts_and_amounts_that_were_seen(project):
    tools = [
        tool("save", "echo", ["path", "url", "size"], path="string", url="string", size="integer"),
        tool("wipe"),
    ]
    mock = project.mock(tools)
    table = '[tools."mock.save"]\nresource = "{path}"\nargs.path.type = "path"\nargs.url.type = "url"\n'
    project.apply(f'{mock.toml}mode = "observe"\n{table}', "")
    assert "nothing to learn" in project.run("learn", status=1).stderr
    usual, client = {"path": '/srv/a"*/one', "url": "https://a.example/x", "size": 30}, project.stdio()
    for size in (10, 30):
        client.call("save", usual | {"size": size})
    config = project.root / "sayso.toml"
    config.write_text(config.read_text().replace('mode = "observe"', ""))

    assert "// 2 calls" in adopt(project)

    client = project.stdio()
    assert (
        mock.attempt(client, "save", {"path": '/srv/a"*/b/c', "url": "https://a.example/y", "size": 45})
        == "ran"
    )
    for other in [{"path": '/srv/a"b/one'}, {"url": "https://b.example/x"}, {"size": 51}, {"size": -1}]:
        assert mock.attempt(client, "save", usual | other) == "no_matching_rule"
    assert mock.attempt(client, "wipe") != "ran"
    assert mock.attempt(project.stdio(caller="other"), "save", usual) != "ran"


def test_what_asked_still_asks_and_what_was_denied_teaches_nothing(project):
    shop = Shop(project, policy=ALWAYS_ASK + 'forbid (principal, action, resource == Resource::"x");')
    api, ana = shop.api(), shop.ana()
    expect(ana.post(expect(api.pay("a", amount=10), 202)["id"], "approve"), 200)
    expect(api.pay("a", amount=10), 200)
    expect(api.pay("x", amount=9000), 403)
    expect(api.pay("b", amount=9000), 202)

    adopt(project)

    api = shop.api(served=project.serve())
    assert [api.pay(*it, amount=n).status_code for *it, n in [("c", 12), ("c", 9000), ("x", 1)]] == [
        202,
        403,
        403,
    ]
    expect(ana.post(expect(api.pay("d", amount=1), 202)["id"], "approve"), 200)
    assert len(shop.payments()) == 1


def test_a_coding_agent_keeps_its_programs_and_the_starter_s_guards(project):
    furnish(project).run("init", "--only", "claude")
    agent = Agent(project)
    assert [agent.shell(it) for it in ("git status", "cat README.md")] == ["pass"] * 2

    adopt(project)

    commands = ["cat src/main.py", "git log", "cat .env", "make", "git push --force"]
    assert [agent.shell(it) for it in commands] == ["pass", "pass", "deny", "deny", "deny"]


def test_a_rule_that_was_made_stricter_stays_so(project):
    shop = Shop(project)
    expect(shop.api().pay("a", note="eve"), 200)
    only_ana = 'permit (principal, action == Action::"shop.pay", resource)\n'
    (project.root / "policy.cedar").write_text(
        only_ana + 'when { context.args has note && context.args.note == "ana" };'
    )
    project.run("apply")
    expect(shop.api(served=project.serve()).pay("b", note="ana"), 200)

    adopt(project)

    api = shop.api(served=project.serve())
    assert [api.pay("c", note=it).status_code for it in ("eve", "ana")] == [403, 200]


def test_a_permit_for_reads_teaches_no_write(project):
    reads = 'permit (principal, action in Action::"read", resource);'
    furnish(project).apply(
        "", reads + 'permit (principal, action in Action::"agent", resource) when { context.approved };'
    )
    agent, commands = Agent(project), ["git status", "git commit -m x"]
    assert [agent.shell(it) for it in commands] == ["pass", "ask"]

    adopt(project)

    assert [agent.shell(it) for it in commands] == ["pass", "ask"]
