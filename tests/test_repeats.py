"""A write runs at most once: repeats with and without a key, and outcomes that nobody saw."""

import json
import signal
import socket
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
from api import ALWAYS_ASK, KEY, PERMIT_AND_REVIEW, Shop, expect, together
from clients import PATIENCE, grounds_of, ran, text_of
from project import eventually

ONE_PAYMENT = '[budgets.one]\ntools = ["shop.pay"]\nlimit = 1'
HOST = ("--caller", "agent", "--host")
IMPATIENT = 'timeout = "1s"\n'


def unknown_id(response):
    assert (response["error"]["code"], response["error"]["data"]["state"]) == (502, "unknown")
    return response["error"]["data"]["id"]


def verdict_of(response):
    grounds = grounds_of(response)
    return grounds["verdict"], grounds["reason"]


# With no key


def test_a_write_that_succeeded_and_was_seen_may_be_made_again(project):
    shop = Shop(project)
    api = shop.api()

    first, second = (expect(api.pay(), 200, state="succeeded") for _ in range(2))

    assert first["id"] != second["id"]
    assert len(shop.payments()) == 2


def test_the_twin_of_a_running_write_is_refused_in_any_process_and_run(project):
    shop = Shop(project)
    client, api = project.stdio(), shop.api(*HOST)
    first = client.start_call("pay", shop.held())
    shop.await_payments()

    assert verdict_of(client.call("pay", shop.held())) == ("deny", "already_running")
    expect(api.pay(**shop.held(), run="other"), 409, reason="already_running")
    expect(api.propose("shop.pay", dict(reversed(shop.held().items()))), 409, reason="already_running")
    expect(api.pay(note="another call"), 200)

    shop.release()
    assert ran(client.answer_to(first))
    assert shop.payments() == [shop.held(), {"order": "a", "note": "another call"}]


def abandon_a_write(project, shop):
    client = project.stdio()
    request = client.start_call("pay", shop.held())
    id = shop.await_payments()
    client.notify("notifications/cancelled", {"requestId": request})
    eventually(lambda: shop.mock.received("notifications/cancelled"))
    shop.release()
    eventually(lambda: "succeeded" in shop.states(id))
    return client


def test_a_result_that_its_caller_missed_is_given_to_one_repeat(project):
    shop = Shop(project)
    client = abandon_a_write(project, shop)

    assert json.loads(text_of(project.stdio().call("pay", shop.held()))) == shop.held()
    assert len(shop.payments()) == 1
    assert ran(client.call("pay", shop.held()))
    assert len(shop.payments()) == 2


def test_a_missed_result_is_not_given_to_another_run(project):
    shop = Shop(project)
    abandon_a_write(project, shop)

    response = project.stdio("--run", "other").call("pay", shop.held())

    assert verdict_of(response) == ("ask", "repeat_from_other_run")
    assert len(shop.payments()) == 1


def test_a_result_is_kept_for_an_api_caller_that_hung_up(project):
    shop = Shop(project)
    api, leaver = shop.api(), shop.api()
    body = json.dumps({"tool": "shop.pay", "args": shop.held()})
    head = f"POST /v1/actions HTTP/1.1\r\nHost: 127.0.0.1\r\nAuthorization: Bearer {leaver.token}\r\n"
    with socket.create_connection(("127.0.0.1", api.http.base_url.port), PATIENCE) as connection:
        connection.sendall(f"{head}Content-Length: {len(body)}\r\n\r\n{body}".encode())
        id = shop.await_payments()
        connection.shutdown(socket.SHUT_WR)
        assert connection.recv(1) == b""
    shop.release()
    eventually(lambda: api.state(id) == "succeeded")

    assert expect(api.pay(**shop.held()), 200, id=id)["result"]
    assert len(shop.payments()) == 1


def test_the_repeat_of_a_failed_write_asks(project):
    shop = Shop(project, "fail")
    api = shop.api(*HOST)
    assert "the tool's own error" in str(expect(api.pay(), 200, state="failed", cause="tool_error")["result"])

    id = expect(api.pay(), 202, reason="repeat_after_failure")["id"]
    expect(api.pay(run="other"), 202, reason="repeat_after_failure")
    assert len(shop.payments()) == 1

    expect(api.pay(note="corrected"), 200)
    expect(shop.api("--caller", "other").pay(), 200)
    expect(shop.ana().post(id, "approve"), 200)
    expect(api.pay(), 200, id=id)
    expect(api.pay(), 202, reason="repeat_after_failure")
    assert len(shop.payments()) == 4


@pytest.mark.parametrize(("does", "status"), [("fail", 200), ("crash", 502)])
def test_a_repeatable_write_and_a_read_are_simply_run_again(project, does, status):
    shop = Shop(project, does, pay="repeatable = true", http=True)
    api = shop.api()

    assert len({expect(api.pay(), status)["id"] for _ in range(3)}) == 3
    assert len({expect(api.propose("shop.look", {}), 200)["id"] for _ in range(3)}) == 3
    assert len(shop.mock.effects()) == 6


def test_the_agent_is_told_when_an_unknown_write_is_harmless_to_repeat(project):
    api = Shop(project, "crash", pay="repeatable = true", http=True).api()

    assert "harmless to repeat" in expect(api.pay(), 502)["message"]
    assert "Do not repeat it" in expect(api.pay(key="k"), 502)["message"]


# Unknown outcomes


@pytest.mark.parametrize("http", [False, True], ids=["to-stdio", "to-http"])
def test_a_write_whose_connection_dropped_is_never_resent(project, http):
    """B30"""
    shop = Shop(project, "crash", http=http)
    client = project.stdio()

    id = unknown_id(client.call("pay", {"order": "a"}))
    shop.behave("echo")
    assert unknown_id(client.call("pay", {"order": "a"})) == id
    client.process.kill()
    client.process.wait()

    assert unknown_id(project.stdio().call("pay", {"order": "a"})) == id
    assert unknown_id(project.stdio("--run", "other").call("pay", {"order": "a"})) == id
    expect(shop.api().pay(), 502, id=id, state="unknown")
    assert shop.payments() == [{"order": "a"}]
    assert shop.states(id) == ["unknown"]
    project.run("verify")


def test_the_repeat_of_an_unknown_write_gets_the_same_answer(project):
    api = Shop(project, "crash", http=True).api()
    id = expect(api.pay(), 502, cause="disconnected")["id"]

    expect(api.pay(), 502, id=id, state="unknown", cause="disconnected")


def test_while_a_write_is_unknown_its_rewording_asks(project):
    shop = Shop(project, "crash", http=True)
    api = shop.api(*HOST)
    id = expect(api.pay(), 502)["id"]
    shop.behave("echo")

    expect(api.pay(note="again"), 202, reason="earlier_outcome_unknown", rules=[f"unknown:{id}"])
    expect(api.pay(note="again", run="other"), 202, reason="earlier_outcome_unknown")
    assert len(shop.payments()) == 1
    expect(api.pay("b"), 200)
    expect(shop.api("--caller", "other").pay(), 200)

    shop.reconcile(id, "--happened")
    expect(api.pay(note="something else"), 200, state="succeeded")


def test_a_new_key_does_not_get_an_unknown_write_repeated(project):
    """B30: a model invents a new key each time."""
    shop = Shop(project, "crash", http=True)
    api = shop.api()
    id = expect(api.pay(key="first"), 502)["id"]

    expect(api.pay(key="first"), 502, id=id)
    expect(api.pay(), 502, id=id)
    assert api.pay(key="second").status_code in (202, 502)
    assert len(shop.payments()) == 1


def test_a_servers_internal_error_is_unknown(project):
    shop = Shop(project, "raw")
    api = shop.api()
    lines = ['{"jsonrpc":"2.0","id":ID,"error":{"code":-32603,"message":"oops"}}']

    id = expect(api.pay(lines=lines), 502, cause="protocol_error")["id"]

    expect(api.pay(lines=lines), 502, id=id)
    assert len(shop.payments()) == 1


@pytest.mark.parametrize("http", [False, True], ids=["to-stdio", "to-http"])
def test_a_timeout_is_unknown_until_a_late_answer_settles_it(project, http):
    shop = Shop(project, pay=IMPATIENT, http=http)
    api = shop.api()
    id = expect(api.pay(**shop.held()), 502, cause="timeout")["id"]
    expect(api.pay(**shop.held()), 502, id=id)

    shop.release()
    eventually(lambda: api.state(id) == "succeeded")

    assert expect(api.pay(**shop.held()), 200, id=id, state="succeeded")["result"]
    assert shop.states(id) == ["unknown", "succeeded"]
    assert len(shop.payments()) == 1


def test_a_killed_gateways_write_becomes_unknown(project):
    """B30"""
    shop = Shop(project, http=True)
    api, client = shop.api(), project.stdio()
    client.start_call("pay", shop.held())
    id = shop.await_payments()

    client.process.kill()
    client.process.wait()
    expect(api.get(id, wait=40), 200, state="unknown", cause="process_ended")

    expect(api.pay(**shop.held()), 502, id=id)
    assert len(shop.payments()) == 1


def test_a_frozen_gateways_lease_lapses_and_a_live_ones_does_not(project):
    shop = Shop(project, http=True)
    api, frozen, live = shop.api(), project.stdio(), project.stdio()
    live_request = live.start_call("pay", shop.held(order="b"))
    live_id = shop.await_payments(1)
    request = frozen.start_call("pay", shop.held())
    id = shop.await_payments(2)

    frozen.process.send_signal(signal.SIGSTOP)
    expect(api.get(id, wait=45), 200, state="unknown")
    expect(api.pay(**shop.held()), 502, id=id)
    assert api.state(live_id) == "running"

    shop.release()
    frozen.process.send_signal(signal.SIGCONT)
    assert ran(frozen.answer_to(request))
    assert ran(live.answer_to(live_request))
    assert (shop.states(id), shop.states(live_id)) == (["unknown", "succeeded"], ["succeeded"])
    assert len(shop.payments()) == 2
    project.run("verify")


def test_a_write_that_happened_is_not_run_again(project):
    shop = Shop(project, "crash", http=True)
    api = shop.api()
    id = expect(api.pay(), 502)["id"]

    shop.reconcile(id, "--happened")
    shop.reconcile(id, "--did-not-happen", status=1)

    assert "already run" in expect(api.pay(), 200, id=id, state="succeeded")["message"]
    assert len(shop.payments()) == 1


@pytest.mark.parametrize("key", [None, "k"])
def test_a_write_that_did_not_happen_gives_back_its_key_and_budget_but_not_its_approval(project, key):
    shop = Shop(project, "crash", config=ONE_PAYMENT, policy=ALWAYS_ASK, http=True)
    api, ana = shop.api(), shop.ana()
    id = expect(api.pay(key=key), 202)["id"]
    expect(ana.post(id, "approve"), 200)
    expect(api.pay(key=key), 502, id=id)
    shop.behave("echo")

    shop.reconcile(id, "--did-not-happen")

    again = expect(api.pay(key=key), 202)["id"]
    assert (again != id, api.state(id), len(shop.payments())) == (True, "failed", 1)
    expect(ana.post(again, "approve"), 200)
    expect(api.pay(key=key), 200, state="succeeded")
    assert len(shop.payments()) == 2


def test_a_probe_proves_only_that_a_write_happened(project):
    # The read echoes its arguments, so it finds just the payment whose note is "found".
    probe = (
        'probe = { tool = "shop.look", args = { notes = "found" }, select = "$.notes", equals = "{note}" }'
    )
    policy = PERMIT_AND_REVIEW + 'forbid (principal, action == Action::"shop.look", resource);'
    shop = Shop(project, "crash", pay=probe, policy=policy, http=True)
    api = shop.api()

    lost = expect(api.pay("a", note="lost"), 502)["id"]
    eventually(lambda: {"notes": "found"} in shop.mock.effects())
    found = api.pay("b", note="found").json()["id"]
    eventually(lambda: api.state(found) == "succeeded")

    assert {record["id"] for record in project.log("probe")} == {lost, found}
    expect(api.pay("a", note="lost"), 502, id=lost)
    expect(api.pay("b", note="found"), 200, id=found)
    assert len(shop.payments()) == 2


def test_a_write_that_never_left_gives_back_its_approval_key_and_budget(project):
    shop = Shop(project, config=ONE_PAYMENT, policy=ALWAYS_ASK, http=True)
    api = shop.api()
    id = expect(api.pay(key="k"), 202)["id"]
    expect(shop.ana().post(id, "approve"), 200)

    shop.mock.stop()
    expect(api.pay(key="k"), 503, cause="not_sent")
    shop.mock.start()

    expect(api.pay(key="k"), 200, state="succeeded")
    assert len(shop.payments()) == 1
    project.run("verify")


# With a key


def test_a_key_admits_one_execution_through_every_door_and_restart(project):
    shop = Shop(project)
    api = shop.api(*HOST)
    first = expect(api.pay(key="k"), 200)

    for repeat in [api.pay(key="k"), api.pay(key='"k"')]:
        expect(repeat, 200, id=first["id"], result=first["result"])
    shop.served.process.kill()
    for door in ["stdio", "http"]:
        assert (
            project.connect(door).call("pay", {"order": "a"}, _meta={KEY: "k"})["result"] == first["result"]
        )
    assert len(shop.payments()) == 1


def test_a_key_in_meta_is_not_passed_on_and_a_request_id_is_no_key(project, door):
    shop = Shop(project)
    client = project.connect(door)

    for _ in range(2):
        assert ran(client.call("pay", {"order": "a"}, _meta={KEY: "my-own-key"}))
        assert ran(client.answer_to(client.start_call("pay", {"order": "b"}, id="same")))

    assert [it["order"] for it in shop.payments()] == ["a", "b", "b"]
    assert "my-own-key" not in str(shop.mock.journal())


def test_a_key_stands_for_one_call_of_one_caller(project):
    shop = Shop(project)
    api = shop.api()
    first = expect(api.pay(key="k"), 200)

    expect(api.pay("b", key="k"), 409, reason="idempotency_key_reused", result=None)
    assert expect(shop.api("--caller", "other").pay(key="k"), 200)["id"] != first["id"]
    expect(api.pay(key="k"), 200, id=first["id"])
    assert len(shop.payments()) == 2


def test_a_denial_uses_up_no_key(project):
    shop = Shop(project, policy=PERMIT_AND_REVIEW + 'forbid (principal, action, resource == Resource::"no");')
    api = shop.api()

    expect(api.pay("no", key="k"), 403)
    expect(api.pay(key="k", misspelt=1), 403)
    expect(api.pay(key="k"), 200, state="succeeded")
    assert shop.payments() == [{"order": "a"}]


def test_a_keyed_repeat_of_a_failed_write_gets_its_error(project):
    shop = Shop(project, "fail")
    api = shop.api()
    first = expect(api.pay(key="k"), 200, state="failed")

    expect(api.pay(key="k"), 200, id=first["id"], state="failed", result=first["result"])
    assert len(shop.payments()) == 1


def test_repeats_in_two_processes_wait_for_the_first(project):
    shop = Shop(project)
    apis = [shop.api(served=project.serve()) for _ in range(2)]

    with ThreadPoolExecutor(12) as pool:
        calls = [pool.submit(api.pay, key="k", **shop.held()) for api in apis * 6]
        id = shop.await_payments()
        together([lambda api=api: expect(api.get(id, wait=1), 200, state="running") for api in apis])
        assert not any(call.done() for call in calls)
        shop.release()

    results = [expect(call.result(), 200, id=id, state="succeeded")["result"] for call in calls]
    assert results == [{"content": [{"type": "text", "text": json.dumps(shop.held())}]}] * 12
    assert len(shop.payments()) == 1


def test_a_derived_key_replaces_any_that_is_sent_and_is_passed_on(project):
    shop = Shop(project, pay='idempotency = { from = ["order"], pass = "request_id" }')
    api = shop.api()
    id = expect(api.pay(key="one"), 200)["id"]

    expect(api.pay(key="two"), 200, id=id)
    expect(api.pay(), 200, id=id)
    expect(api.pay(amount=5), 409, reason="idempotency_key_reused")
    expect(api.pay("b", key="one", request_id="the model's"), 200)
    expect(shop.api("--caller", "other").pay(), 200)

    passed = [payment["request_id"] for payment in shop.payments()]
    assert len(passed) == len(set(passed) - {"the model's"}) == 3


def test_a_derived_key_is_free_again_after_its_window(project):
    shop = Shop(project, pay='idempotency = { from = ["order"], window = "1s" }')
    api, started = shop.api(), time.time()
    id = expect(api.pay(), 200)["id"]

    eventually(lambda: expect(api.pay(), 200)["id"] != id)

    assert time.time() - started >= 1
    assert len(shop.payments()) == 2


def test_a_derived_keys_window_does_not_free_an_unknown_write(project):
    shop = Shop(project, "crash", pay='idempotency = { from = ["order"], window = "1s" }', http=True)
    api = shop.api()
    id = expect(api.pay(), 502)["id"]
    lapsed = time.time() + 1

    eventually(lambda: time.time() > lapsed)

    expect(api.pay(), 502, id=id)
    assert len(shop.payments()) == 1


def test_a_derived_key_does_not_let_an_unknown_write_be_reworded(project):
    shop = Shop(project, "crash", pay='idempotency = { from = ["order", "amount"] }', http=True)
    api = shop.api()
    expect(api.pay(amount=5), 502)

    expect(api.pay(amount=5.01), 202, reason="earlier_outcome_unknown")
    assert len(shop.payments()) == 1


def test_one_number_in_two_spellings_is_one_call(project):
    shop = Shop(project, "crash", pay='args.amount = { type = "decimal", places = 2 }', http=True)
    api = shop.api()
    id = expect(api.pay(amount=5), 502)["id"]

    expect(api.pay(amount=5.0), 502, id=id)
    assert len(shop.payments()) == 1


def test_a_late_answer_overrules_a_reconciliation_and_takes_its_key_and_budget_again(project):
    shop = Shop(project, pay=IMPATIENT, config=ONE_PAYMENT)
    api = shop.api()
    id = expect(api.pay(key="k", **shop.held()), 502)["id"]
    shop.reconcile(id, "--did-not-happen")

    shop.release()

    eventually(lambda: shop.states(id) == ["unknown", "failed", "succeeded"], timeout=10)
    expect(api.pay(key="k", **shop.held()), 200, id=id, reason="repeat")
    expect(api.pay("another order"), 403, reason="over_budget")
    assert len(shop.payments()) == 1


def test_observe_mode_does_not_repeat_an_unknown_write(project):
    shop = Shop(project, "crash", server='mode = "observe"', policy="", http=True)
    api = shop.api()
    id = expect(api.pay(), 502)["id"]

    expect(api.pay(), 502, id=id)
    expect(api.pay(note="again"), 202, reason="earlier_outcome_unknown")
    assert len(shop.payments()) == 1
