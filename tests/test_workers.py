"""The model worker against a scripted provider, and Codex CLI as a command worker."""

import json
import re
import tomllib

import pytest
from governed import ASK_TO_PAY, CANARY, EVERYTHING, Governed, awaited, failure, task
from project import NODE, TESTS, eventually
from provider import completion, response_events

RIGHTS = EVERYTHING | {"model.small": "*"}
GRANT = {"exercise": RIGHTS, "delegate": RIGHTS}
DONE = completion(None, ("return_result", {"ok": True}))
BUSY = (429, {"error": {"message": "quoting the prompt"}}, {"retry-after": "0"})


def modelled(project, provider, tasks, grant=GRANT):
    return Governed(project, config=provider.toml()).write(
        tasks, grant, workers={"own": {"model": "small", "max_turns": 5}}
    )


def test_a_model_calls_its_own_tools_and_what_it_saw_stays_with_it(project, provider):
    reads = [("shop__read", {"id": id}) for id in ("passport", "menu")]
    provider.script = [completion(None, *reads), completion(None, ("return_result", {"ok": CANARY})), DONE]
    tasks = {
        "check": task("Check it.", uses={"shop.read": "passport"}, estimate=2000),
        "parent": task(needs=["check"]),
    }
    job = modelled(project, provider, tasks, GRANT | {"exercise": {"model.small": "*"}})

    assert job.run()["used"] == {"tokens": "120", "tool_calls": "1"}

    first, second, third, parent = provider.requests
    assert [it["function"]["name"] for it in first["tools"]] == ["shop__read", "return_result"]
    assert [it["content"][:26] for it in second["messages"][-2:]] == [CANARY, "Denied: this grant does no"]
    assert "`ok` must fit" in third["messages"][-1]["content"]
    assert json.loads(parent["messages"][1]["content"])["inputs"] == {"check": {"ok": True}}
    assert CANARY not in json.dumps(parent)
    assert CANARY.encode() not in project.stored_bytes()


@pytest.mark.parametrize(
    ("script", "reason", "requests"),
    [
        ([BUSY, (503, b"", {}), b"not json", DONE], None, 4),
        ([BUSY], "provider_failed", 4),
        ([{"choices": []}], "provider_failed", 4),
        ([(429, b"", {"retry-after": "3600"})], "provider_failed", 1),
        ([(400, {"error": {"message": "quoting the prompt"}}, {})], "provider_failed", 1),
        ([(401, b"", {})], "provider_failed", 1),
        (
            [{"choices": [], "error": {"type": "sayso", "message": "quoting the prompt"}}],
            "provider_failed",
            4,
        ),
        (
            [
                completion("Sure!"),
                completion(None, ("return_result", "{oops")),
                completion('```json\n{"ok": true}\n```'),
            ],
            None,
            3,
        ),
        ([completion("Sure!")], "malformed_output", 3),
        ([completion(None, ("no_such_tool", {}))], "malformed_output", 3),
        ([completion(None, ("shop__look", {}))], "too_many_turns", 5),
    ],
)
def test_reasoning_is_tried_again_a_few_times_and_then_fails_closed(
    project, provider, script, reason, requests
):
    provider.script = list(script)
    job = modelled(
        project,
        provider,
        {
            "a": task(),
            "pay": task(needs=["a"], when="a.ok", optional=True, uses={"shop.pay": "*"}, estimate=10**9),
        },
        GRANT | {"budget": {"tokens": 99_000}},
    )

    report = job.run(state="failed" if reason else "succeeded")

    assert ([it["reason"] for it in report["failed"]], len(provider.requests)) == (
        [reason] if reason else [],
        requests,
    )
    assert b"quoting" not in project.stored_bytes() + json.dumps(report).encode()


def test_a_retry_of_reasoning_repeats_no_write_and_a_model_is_told_what_to_claim(project, provider):
    pay = lambda order: completion(None, ("shop__pay", {"order": order}))  # noqa: E731
    provider.script = [pay("a"), BUSY, pay("dear"), pay("dear"), DONE]
    job = modelled(project, provider, {"a": task()})

    job.as_ana("approve", awaited(job.run(state="waiting"))["id"])
    job.run()

    assert job.calls("pay") == [{"order": "a"}, {"order": "dear"}]
    told = json.loads(provider.requests[3]["messages"][1]["content"])["earlier_calls"]
    assert told[1] == {"tool": "shop.pay", "args": {"order": "dear"}, "state": "approved"}


def test_a_model_s_own_call_waits_for_its_approval_at_any_turn(project, provider):
    provider.script = [completion(None, ("shop__look", {})), DONE]
    policy = (
        ASK_TO_PAY + 'forbid (principal, action in Action::"model", resource) unless { context.approved };'
    )
    job = Governed(project, config=provider.toml(), policy=policy)
    process = job.write({"a": task()}, GRANT, workers={"own": {"model": "small"}}).start()

    for turn in range(2):
        (waiting,) = eventually(lambda: [it for it in project.json("approvals") if it["state"] == "waiting"])
        assert len(provider.requests) == turn
        job.as_ana("approve", waiting["id"])

    assert (process.wait(), len(provider.requests)) == (0, 2)


def test_a_provider_s_words_are_shown_only_on_request_and_a_missing_key_stops_the_run_first(
    project, provider
):
    provider.script = [(404, {"error": {"message": "no such model"}}, {})]
    job = Governed(project, config=provider.toml('headers = { x = "${UNSET}" }'))
    job.write({"a": task()}, GRANT, workers={"own": {"model": "small"}})

    assert "UNSET is not set" in project.run("run", "workload.toml", status=2).stderr
    project.env["UNSET"] = "set"
    for more in ([], ["--show-output"]):
        done = project.run("run", "workload.toml", *more, status=1)
        assert ("no such model" in done.stdout + done.stderr) == bool(more)


def test_a_model_that_runs_out_of_tokens_fails_its_task(project, provider):
    provider.script = [
        completion(None, ("shop__look", {}), usage={"prompt_tokens": 500, "completion_tokens": 900})
    ]
    job = modelled(project, provider, {"a": task(uses={"shop.look": "*"}, gain=9, estimate=1000)})

    assert failure(job.run(state="failed")) == "BUDGET_EXCEEDED"
    assert len(provider.requests) == 2


@pytest.mark.parametrize("sandbox", ["bubblewrap", "landlock"])
def test_codex_works_as_the_manual_gives_it(project, provider, sandbox):
    (block,) = re.findall(
        r"```toml\n(\[workers\.codex\].*?)```", (TESTS.parent / "docs/workers.md").read_text(), re.DOTALL
    )
    worker = tomllib.loads(block)["workers"]["codex"] | {"model": "small"}
    # As `npm install --global` lays it out, but with its packages where the tests keep them.
    worker["read"] = [str(TESTS / "node_modules/@openai"), str(NODE.resolve().parents[1])]
    worker["env"] = {"PATH": f"{NODE.resolve().parent}:/usr/bin:/bin"}
    worker["command"][0] = str(TESTS / "node_modules/@openai/codex/bin/codex.js")
    (project.root / "passport").write_text(CANARY)

    def calls(name, args, **more):
        return response_events(
            {
                "type": "function_call",
                "call_id": name + str(len(args)),
                "name": name,
                "arguments": json.dumps(args),
                **more,
            }
        )

    answer = {
        "type": "message",
        "role": "assistant",
        "content": [{"type": "output_text", "text": '{"text": "done"}'}],
    }
    provider.script = [
        calls(
            "exec_command",
            {"cmd": f"echo $((6 * 7)) > note; cat note {project.root}/passport", "login": False},
        ),
        calls("pay", {"order": "a"}, namespace="mcp__sayso"),
        calls("pay", {"order": "b", "note": "more"}, namespace="mcp__sayso"),
        response_events(answer),
    ]
    project.env["PATH"] += f":{TESTS.parent / '.tools/bubblewrap/bin'}"
    job = Governed(project, top=f'sandbox = "{sandbox}"', config=provider.toml())
    job.write(
        {"fix": task("Pay order a.", returns="text", uses={"shop.pay": "a"}, gain=99, estimate=50_000)},
        GRANT,
        workers={"codex": worker},
    )

    report = job.run()

    assert (report["artifact"], report["used"]) == ({"text": "done"}, {"tokens": "120", "tool_calls": "1"})
    assert job.calls("pay") == [{"order": "a"}]
    shell, _, denied = [json.dumps(it["output"]) for it in provider.requests[-1]["input"] if "output" in it]
    assert "42" in shell
    assert "does not cover that resource" in denied
    assert "Pay order a." in json.dumps(provider.requests[0])
    assert CANARY not in json.dumps(provider.requests)
