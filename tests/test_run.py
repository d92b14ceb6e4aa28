"""`sayso run`: routing, context, and going on after a wait, a failure or a kill."""

import json
import random
import re
import signal
import time

import pytest
from governed import ASK_TO_PAY, CANARY, Governed, awaited, failure, losses, task
from project import Disk, eventually

SPECIAL = {"gain": 1, "cost": 100}


def last_line(process):
    return json.loads(process.communicate()[0].splitlines()[-1])


# Routing


def test_delegated_tasks_really_run_side_by_side_and_the_current_agent_does_one_at_a_time(project):
    job = Governed(project)
    held = task(f"call('look', until={str(job.gate)!r}, by=context['task'])", uses={"shop.look": "*"})
    job.write({"a": held | SPECIAL, "b": held | SPECIAL, "c": held, "d": held})

    process = job.start()
    eventually(lambda: len(job.calls("look")) == 3)
    time.sleep(0.3)
    assert sorted(call["by"] for call in job.calls("look")) == ["a", "b", "c"]
    job.gate.touch()

    assert last_line(process)["done"] == 4
    assert [job.routes(name)[0]["how"] for name in "abcd"] == ["PARALLEL", "PARALLEL", "DIRECT", "DIRECT"]


def test_usage_raises_the_threshold_for_the_next_decision(project):
    same = {"gain": 0.45, "cost": 500}
    tasks = {"first": task("spend(tokens=100)", **same), "hog": task("spend(tokens=6000)", after=["first"])}
    job = Governed(project).write(
        tasks | {"last": task(after=["hog"], **same)}, {"budget": {"tokens": 12000}}
    )

    assert job.run()["used"] == {"tokens": "6100"}

    (first,), (last,) = job.routes("first"), job.routes("last")
    assert (first["value"], first["threshold"], first["who"]) == (3.333, 1, "DELEGATE_SPECIALIST")
    assert (last["value"], last["threshold"], last["who"]) == (3.333, 4.05, "REUSE_CURRENT")
    assert losses(first) == {"DIRECT": "outscored", "SERIAL": None, "PARALLEL": "alone"}
    assert losses(last) == {"DIRECT": None, "SERIAL": "below_threshold", "PARALLEL": "below_threshold"}


def test_a_slot_is_kept_for_the_task_that_only_a_specialist_may_do(project):
    grant = {"exercise": {"shop.look": "*"}, "children": 1}
    tasks = {"eager": task(**SPECIAL), "secret": task(after=["eager"], uses={"shop.read": "passport"})}
    job = Governed(project).write(tasks, grant)

    job.run()
    assert losses(job.routes("eager")[0])["SERIAL"] == "slots_kept"
    assert losses(job.routes("secret")[0])["DIRECT"] == "NOT_EXERCISABLE_DELEGATE_ONLY"
    assert (
        failure(job.run("--new", "--routing", "always-delegate", state="failed")) == "MAX_CHILDREN_EXCEEDED"
    )
    assert (
        failure(job.run("--new", "--routing", "always-reuse", state="failed"))
        == "NOT_EXERCISABLE_DELEGATE_ONLY"
    )


def test_a_tight_budget_degrades_defers_skips_and_blocks(project):
    job = Governed(project)
    big = task("spend(tokens=10)", estimate=400, **SPECIAL)
    job.write({"a": big, "b": big}, {"budget": {"tokens": 1000}}, routing="always-delegate").run()
    assert [it["state"] for it in job.routes("b")] == ["degraded", "delegated"]
    assert losses(job.routes("b")[0])["PARALLEL"] == "too_tight"

    tasks = {"c": big | {"estimate": 700}, "d": big, "e": task(estimate=900, optional=True)}
    job.write(tasks, {"budget": {"tokens": 1000}}, routing="always-delegate", name="second").run()
    assert job.states("d") == ["ready", "deferred", "running", "done"]
    assert job.states("e")[-1] == "skipped"

    job.write({"f": task(estimate=1001), "g": task(needs=["f"])}, {"budget": {"tokens": 1000}}, name="third")
    assert failure(job.run(state="failed")) == "BUDGET_EXCEEDED"
    assert (job.states("f"), job.states("g")) == (["ready", "blocked"], [])


def test_no_gain_gets_a_task_past_policy(project):
    job = Governed(
        project, policy=ASK_TO_PAY + 'forbid (principal, action == Action::"shop.look", resource);'
    )
    job.write({"a": task("call('look')", uses={"shop.look": "*"}, gain=1e9)})

    assert failure(job.run(state="failed")) == "no_matching_rule"
    assert job.calls("look") == []


# Context


def test_a_task_gets_only_what_it_asks_for_and_may_see(project):
    says = lambda text, **more: task(f"result = {{'text': {text!r}}}", returns="text", **more)  # noqa: E731
    tasks = {
        "needed": says("one"),
        "unasked": says("two"),
        "private": says("three", visible_to=["unasked"]),
        "broken": task("raise SystemExit(3)", optional=True),
        "last": task(
            "report(got=inputs)", needs=["needed", "brief"], wants=["private", "broken"], after=["unasked"]
        ),
    }
    job = Governed(project).write(tasks, inputs={"brief": [1], "other": 2})

    assert [it["task"] for it in job.run()["failed"]] == ["broken"]

    assert job.findings("last")["got"] == {"needed": {"text": "one"}, "brief": [1]}
    (context,) = [it for it in project.log("context") if it.get("task") == "last"]
    assert context["withheld"] == {
        "private": "not_visible",
        "broken": "not_published",
        "other": "not_required",
        "unasked": "not_required",
    }


def test_a_false_condition_skips_a_task_and_those_that_need_it(project):
    tasks = {"check": task("result = {'ok': False}"), "act": task("call('pay', order='a')", when="check.ok")}
    job = Governed(project).write(tasks | {"then": task(needs=["act"]), "anyway": task(after=["act"])})

    report = job.run()

    assert (report["done"], report["skipped"], report["task"], job.calls("pay")) == (2, 2, "anyway", [])


# Going on


PAYS = "report(earlier=context['earlier_calls'], first=call('pay', order='a')); call('pay', order='dear')"


def test_a_run_waits_for_an_approval_and_then_repeats_no_task_and_no_write(project):
    tasks = {"plan": task("call('look'); result = {'text': 'the plan'}", returns="text")}
    job = Governed(project).write(tasks | {"pay": task(PAYS, needs=["plan"]), "other": task(after=["plan"])})

    report = job.run(state="waiting")
    # The worker said that all was well, which it could not know.
    assert (report["done"], awaited(report)["state"]) == (2, "waiting")
    assert awaited(job.run(state="waiting")) == awaited(report)
    assert len(job.calls("report")) == 1

    job.as_ana("approve", awaited(report)["id"])
    assert job.run()["done"] == 3

    assert (job.calls("look"), job.calls("pay")) == ([{}], [{"order": "a"}, {"order": "dear"}])
    found = job.findings("pay")
    assert [(it["args"]["order"], it["state"]) for it in found["earlier"]] == [
        ("a", "succeeded"),
        ("dear", "approved"),
    ]
    assert (found["first"]["reason"], found["first"]["result"]["content"][0]["text"]) == (
        "repeat",
        '{"order": "a"}',
    )
    assert job.run()["was_over"]
    assert len(job.calls("pay")) == 2
    project.run("verify")
    project.run("replay", "--strict")


def test_with_wait_it_stays_and_a_rejection_reaches_the_worker(project):
    job = Governed(project).write(
        {"pay": task("result = {'ok': call('pay', order='dear')['state'] != 'rejected'}")}
    )

    process = job.start("--wait")
    job.as_ana("reject", eventually(lambda: project.json("approvals"))[0]["id"])

    assert (last_line(process)["artifact"], job.calls("pay")) == ({"ok": False}, [])


def test_the_same_write_twice_in_one_task_is_two_writes_also_after_a_kill(project):
    job = Governed(project)
    job.write(
        {"a": task(f"call('pay', order='a'); call('look', until={str(job.gate)!r}); call('pay', order='a')")}
    )

    process = job.start()
    eventually(lambda: job.calls("look"))
    process.kill()
    process.wait()
    assert project.json("runs")[0]["state"] == "interrupted"
    job.gate.touch()
    job.run()

    assert job.calls("pay") == [{"order": "a"}] * 2


def test_a_reworded_write_after_a_restart_asks(project):
    code = (
        "call('pay', order='a', note=str(len(context['earlier_calls']) > 0)); assert context['earlier_calls']"
    )
    job = Governed(project).write({"a": task(code)})

    assert failure(job.run(state="failed")) == "worker_failed"
    waiting = awaited(job.run(state="waiting"))
    assert (project.log()[-1]["reason"], len(job.calls("pay"))) == ("repeat_after_resume", 1)

    job.as_ana("approve", waiting["id"])
    job.run()
    assert [call["note"] for call in job.calls("pay")] == ["False", "True"]
    project.run("replay", "--strict")


@pytest.mark.parametrize(("finding", "payments"), [("--happened", 1), ("--did-not-happen", 2)])
def test_a_write_that_a_kill_left_unknown_waits_for_a_person(project, finding, payments):
    job = Governed(project)
    job.write({"a": task(f"call('pay', order='a', until={str(job.gate)!r})")})
    process = job.start()
    eventually(lambda: job.calls("pay"))
    process.kill()
    process.wait()
    job.gate.touch()

    unknown = awaited(job.run(state="waiting"))
    assert (unknown["state"], len(job.calls("pay"))) == ("unknown", 1)
    assert awaited(job.run("--run", "other", state="waiting")) == unknown
    job.as_ana("reconcile", unknown["id"], finding)

    job.run()
    assert len(job.calls("pay")) == payments


def test_kills_at_random_moments_repeat_no_finished_task_and_no_write(project):
    dice, names = random.Random(5), [f"t{n}" for n in range(24)]
    code = "report(); [call('pay', order=context['task'] + part) for part in 'xy']"
    tasks = {
        name: task(
            code, uses={"shop.*": "*"}, needs=dice.sample(names[:at], min(at, 1)), gain=dice.choice([0, 1])
        )
        for at, name in enumerate(names)
    }
    job, kills = Governed(project).write(tasks), 0

    while True:
        done = {it["task"] for it in project.log("task") if it["state"] == "done"}
        seen, process = len(job.calls("report")), job.start()
        eventually(lambda: len(job.calls("report")) > seen or process.poll() is not None)  # noqa: B023
        time.sleep(dice.uniform(0, 0.06))
        process.kill()
        kills += process.wait() == -signal.SIGKILL
        assert not done & {call["task"] for call in job.calls("report")[seen:]}
        if process.returncode == 0:
            break
        project.run("runs")
        for action in project.json("approvals"):
            happened = action["args"] in job.calls("pay")
            job.as_ana("reconcile", action["id"], "--happened" if happened else "--did-not-happen")

    assert kills >= 3
    assert sorted(call["order"] for call in job.calls("pay")) == sorted(n + p for n in names for p in "xy")
    project.run("verify")


def test_a_signal_interrupts_a_run_and_a_second_process_is_refused_meanwhile(project):
    job = Governed(project)
    job.write({"a": task("import time; call('look'); time.sleep(60)")})
    process = job.start()
    eventually(lambda: job.calls("look"))

    assert "another process is at work" in project.run("run", "workload.toml", status=1).stderr
    process.send_signal(signal.SIGINT)
    assert (last_line(process)["state"], process.returncode) == ("interrupted", 1)

    job.write({"a": task()}).run()
    assert job.states("a") == ["ready", "running", "pending", "ready", "running", "done"]


CHILD = """
    token = api('POST', '/v1/grants', {'exercise': {'shop.*': '*'}})['token']
    for order in ('a', 'dear'):
        api('POST', '/v1/actions', {'tool': 'shop.pay', 'args': {'order': order}}, token)
"""


def test_the_calls_of_a_worker_s_children_are_its_task_s(project):
    job = Governed(project).write({"a": task(CHILD, uses={"shop.*": "*"}, children=1)}, {"depth": 2})

    job.as_ana("approve", awaited(job.run(state="waiting"))["id"])
    job.run()

    assert job.calls("pay") == [{"order": "a"}, {"order": "dear"}]


def test_a_task_s_budget_holds_for_all_its_attempts(project):
    job = Governed(project, pay='cost = "{amount}"')
    code = """
        call('pay', order=f"a{len(context['earlier_calls'])}", amount=90)
        call('pay', order='dear', amount=0)
    """
    job.write({"a": task(code, budget={"money": 100})})
    job.as_ana("reject", awaited(job.run(state="waiting"))["id"])

    assert job.run()["used"]["money"] == "90"

    assert [it["reason"] for it in project.log()][-2:] == ["BUDGET_EXCEEDED", "rejected"]
    assert len(job.calls("pay")) == 1


@pytest.mark.parametrize("reason", ["expired", "left_running"])
def test_a_worker_cannot_have_itself_started_over(project, reason):
    job = Governed(project, pay='approval.ttl = "300ms"')
    leaves = f"""
        import threading
        threading.Thread(target=lambda: call('pay', order='a', until={str(job.gate)!r}), daemon=True).start()
        call('look', until={str(job.gate) + "2"!r})
    """
    job.write({"a": task("call('pay', order='dear')" if reason == "expired" else leaves)})

    process = job.start("--wait")
    if reason == "left_running":
        eventually(lambda: job.calls("pay"))
        (project.home / "gate2").touch()
        eventually(lambda: "waiting" in job.states("a"))
        job.gate.touch()

    assert failure(last_line(process)) == reason
    assert job.states("a").count("running") == 1


def test_a_budget_and_rights_can_be_mended_within_a_run(project):
    tasks = {"pay": task("call('pay', order='a')"), "big": task("spend(tokens=900)", after=["pay"])}
    job = Governed(project).write(
        tasks | {"big": tasks["big"] | {"estimate": 900}}, {"budget": {"tokens": 500}}
    )
    assert failure(job.run(state="failed")) == "BUDGET_EXCEEDED"

    tasks["big"] |= {"uses": {"shop.read": "passport"}, "estimate": 900}
    job.write(tasks, {"budget": {"tokens": 1000}, "exercise": {}})

    assert job.run()["used"] == {"tokens": "900", "tool_calls": "1"}
    assert (len(job.calls("pay")), [it["state"] for it in project.log("grant")].count("amended")) == (1, 1)


@pytest.mark.parametrize(
    ("code", "said"),
    [
        (
            "call('read', id='x'); 1 / 0",
            r"status 1\. Its last call, act_\w+, was denied \(RESOURCE_NOT_GRANTED\)$",
        ),
        ("spend(tokens=9999); 1 / 0", "its usage was refused: BUDGET_EXCEEDED$"),
        ("call('read', id='x'); call('read', id='menu'); 1 / 0", "status 1$"),
        ("print('starting')", "its logs on stderr; it printed something else, or more$"),
        ("result = ''", "it printed nothing$"),
    ],
)
def test_a_failure_names_its_likely_cause(project, code, said):
    job = Governed(project).write({"a": task(code, uses={"shop.read": "menu"}, **SPECIAL)})

    assert re.search(said, job.run(state="failed")["failed"][0]["message"])


def test_a_run_is_chosen_by_its_exact_name_or_as_its_workload_s_latest(project):
    job = Governed(project).write({"a": task("call('pay', order='dear')")})
    job.run(state="waiting")
    job.write({"b": task()}, name="job-2").run()
    job.write({"a": task("call('pay', order='dear')")})
    assert job.run(state="waiting")["run"] == "job"

    assert (
        "Then: sayso run workload.toml --run job-3\n"
        in project.run("run", "workload.toml", "--new", status=1).stdout
    )

    assert [job.run(*args, state="waiting")["run"] for args in ([], ["--run", "job"])] == ["job-3", "job"]


def test_a_halt_blocks_an_optional_task_too_until_it_is_lifted(project):
    job = Governed(project)
    job.write({"a": task(f"call('look', until={str(job.gate)!r})", optional=True)})
    process = job.start()
    eventually(lambda: job.calls("look"))
    project.run("halt")
    job.gate.touch()

    assert (last_line(process)["state"], job.states("a")[-1]) == ("failed", "blocked")
    project.run("resume")
    assert job.run()["done"] == 1


def test_check_validates_a_workload_and_runs_nothing(project):
    job = Governed(project).write({"a": task("report()", uses={"shop.look": "*"})})
    project.run("check", "workload.toml")

    job.write({"a": task(uses={"shop.look": "*"})}, {"exercise": {}, "delegate": {}})

    assert "nobody may do `a`" in project.run("check", "workload.toml", status=1).stderr
    assert project.json("runs") == []


def test_a_changed_graph_needs_a_new_run(project):
    job = Governed(project).write({"a": task("1 / 0")})
    job.run(state="failed")

    job.write({"a": task(), "b": task()})
    assert "--new" in project.run("run", "workload.toml", status=1).stderr

    assert (job.run("--new")["run"], job.run()["run"]) == ("job-2", "job-2")
    assert [(it["run"], it["state"]) for it in project.json("runs")] == [
        ("job", "failed"),
        ("job-2", "succeeded"),
    ]


def test_ending_a_run_withdraws_its_request_and_frees_it_for_erasure(project):
    tasks = {"plan": task("result = {'text': 'private-plan'}", returns="text")}
    job = Governed(project).write(tasks | {"pay": task("call('pay', order='dear')", after=["plan"])})
    waiting = awaited(job.run(state="waiting"))
    assert "`sayso runs end`" in project.run("erase", "--run", "job").stdout
    assert job.run(state="waiting")["artifact"] == {"text": "private-plan"}

    assert project.json("runs", "end", "job") == [
        {"run": "job", "caller": "agent", "grants": 1, "requests": 1}
    ]

    assert project.json("explain", waiting["id"])[0]["state"] == "expired"
    project.run("erase", "--run", "job")
    assert b"private-plan" not in project.stored_bytes()
    assert (job.run(state="ended")["artifact"], job.calls("pay")) == (None, [])
    project.run("verify")


def test_a_halt_stops_a_run_from_starting_anything(project):
    job = Governed(project).write({"a": task("call('look')")})
    project.run("halt", "--run", "job")

    assert "`sayso resume`" in project.run("run", "workload.toml", status=1).stderr
    project.run("resume", "--all")
    job.run()
    assert job.calls("look") == [{}]


def test_earlier_calls_show_handles_and_not_their_values(project):
    job = Governed(
        project,
        config='[tools."shop.re*"]\nmask = { "$" = "passport" }',
        pay='args.note = { handle = "passport" }',
    )
    code = """
        handle = call('read', id='passport')['result']['content'][0]['text']
        call('pay', order='dear', note=handle)
        result = {'text': json.dumps(context['earlier_calls'])}
    """
    job.write({"a": task(code, returns="text")})
    job.as_ana("approve", awaited(job.run(state="waiting"))["id"])

    (earlier,) = json.loads(job.run()["artifact"]["text"])

    assert earlier["args"]["note"].startswith("passport_")
    assert job.calls("pay") == [{"order": "dear", "note": CANARY}]


# The rest


def test_a_task_takes_one_sync_of_the_governor_s(project):
    job, disk = Governed(project), Disk(project)
    job.write({f"t{n}": task(after=[f"t{n - 1}"] if n else [], gain=n % 2) for n in range(40)})

    job.run(env=disk.env)

    assert 40 <= sum(entry["event"] == "synced" for entry in disk.journal()) < 80


def test_on_a_terminal_it_draws_the_graph_as_it_goes(project):
    tasks = {
        "first": task("import time; time.sleep(0.5)"),
        "second": task("result = {'text': '\\x1b[2J'}", needs=["first"], returns="text"),
    }
    Governed(project).write(tasks)

    shown = project.terminal("run", "workload.toml")

    plain = re.sub(r"\x1b\[[\d;]*m", "", shown)
    assert re.search(r"0 of 2 tasks\s+\S first +running, by the current agent\s+· second +after first", plain)
    assert re.search(r"2 of 2 tasks\n✓ first +done.*\n✓ second +done", plain)
    assert "\x1b[2J" not in shown


@pytest.mark.parametrize(
    ("tasks", "top", "message"),
    [
        (
            {"a": task(needs=["b"]), "b": task(after=["a"]), "c": task(needs=["a"])},
            {},
            "wait for each other: `a`, `b`\n",
        ),
        ({"first": task(), "b": task(needs=["frist"])}, {}, "did you mean `first`?"),
        ({"a": task(returns="txet")}, {}, "did you mean `text`?"),
        ({"a": task(estimat=1)}, {}, "did you mean `estimate`?"),
        ({"a": task(uses={"shop.lok": "*"})}, {}, "did you mean `shop.look`?"),
        ({"a": task(uses={"shop.read": "a*b"})}, {}, "must be exact, `prefix/*` or `*`"),
        ({"a": task(optional=True), "b": task(needs=["a"])}, {}, "put it under `wants`"),
        ({"a": task(visible_to=[]), "b": task(needs=["a"])}, {}, "not among its `visible_to`"),
        ({"a": task(returns="text"), "b": task(when="a.text")}, {}, "a boolean that another task returns"),
        ({"a": task(gain=-1)}, {}, "not negative"),
        ({}, {}, "1 to 100000 tasks"),
        ({"a": task()}, {"artifacts": {"ok": {"fields": {"ok": "bool"}}}}, "expected one of `boolean`"),
        ({"a": task()}, {"workers": {"m": {"model": "gpt"}}}, "no [models.gpt] is applied"),
    ],
)
def test_a_fault_in_a_workload_is_named_with_its_line_and_starts_no_run(project, tasks, top, message):
    Governed(project).write(tasks, **top)

    said = project.run("run", "workload.toml", status=2).stderr

    assert message in said
    assert re.search(r"workload\.toml:\d+:\d+", said)
    assert project.json("runs") == []
