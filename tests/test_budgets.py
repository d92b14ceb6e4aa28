"""Budgets: reserved with the decision, exactly, across processes."""

import subprocess
import time

import pytest
from api import PERMIT_AND_REVIEW, Shop, expect, together
from clients import grounds_of, ran
from project import BINARY, eventually, tool


def budget(limit, more="", amount="{amount}", name="cash", tools="shop.pay"):
    amount = f'amount = "{amount}"\n' if amount else ""
    return f'[budgets.{name}]\ntools = ["{tools}"]\nlimit = {limit}\n{amount}{more}\n'


def spend(api, *amounts, **more):
    return [api.pay(amount=amount, **more).status_code for amount in amounts]


def test_parallel_calls_in_several_processes_share_one_budget(project):
    """B31"""
    shop = Shop(project, config=budget(100, 'per = "all"'), http=True)
    clients = [project.stdio(caller=f"child-{n}") for n in range(4)]

    def burst(client):
        ids = [client.start_call("pay", {"order": str(n), "amount": 30}) for n in range(5)]
        return [client.answer_to(id) for id in ids]

    responses = [it for its in together([lambda it=it: burst(it) for it in clients]) for it in its]

    assert [grounds_of(it)["reason"] for it in responses if not ran(it)] == ["over_budget"] * 17
    assert len(shop.payments()) == 3
    for client in clients:
        client.process.kill()
    api = shop.api()
    expect(api.pay(amount=-30), 403, gate="budget", reason="invalid_amount")
    assert spend(api, 30, 10, 0.01) == [403, 200, 403]
    assert sum(payment["amount"] for payment in shop.payments()) == 100
    project.run("verify")


@pytest.mark.parametrize(
    ("limit", "fits", "over"),
    [
        (0.3, [0.1, 0.2], 1e-9),
        (1, [0.1] * 10, 1e-12),
        (10**12, [10**12 - 1, 0.999999999, 1e-9], 1e-9),
        (0, [0], 1e-300),
    ],
)
def test_amounts_are_exact_and_never_rounded_down(project, limit, fits, over):
    shop = Shop(project, config=budget(limit))
    api = shop.api()

    assert spend(api, *fits, over) == [200] * len(fits) + [403]
    assert [payment["amount"] for payment in shop.payments()] == fits


@pytest.mark.parametrize("over", ["deny", "ask"])
def test_an_amount_that_cannot_be_charged_is_denied(project, over):
    """B31"""
    shop = Shop(project, config=budget(10, f'over = "{over}"'))
    api = shop.api()

    for args in [{"amount": -1}, {"amount": -1e-12}, {"amount": 1e300}, {}]:
        expect(api.pay(**args), 403, gate="budget")
    assert shop.payments() == []
    assert spend(api, 10) == [200]


def test_an_array_is_summed_and_no_item_may_be_negative(project):
    api = Shop(project, config=budget(10, amount="{parts}")).api()

    expect(api.pay(parts=[50, -45]), 403, reason="invalid_amount")
    expect(api.pay(parts=[6, 6]), 403, reason="over_budget")
    expect(api.pay(parts=[4, 6]), 200)
    expect(api.pay(parts=[1]), 403, reason="over_budget", rules=["budget:cash"])


@pytest.mark.parametrize(
    ("per", "other_order", "other_run", "other_caller"),
    [("caller", 403, 403, 200), ("run", 403, 200, 200), ("all", 403, 403, 403), ("{order}", 200, 403, 403)],
)
def test_what_a_budget_is_counted_per(project, per, other_order, other_run, other_caller):
    shop = Shop(project, config=budget(1, f'per = "{per}"', amount=None))
    api, other = shop.api("--caller", "agent", "--host"), shop.api("--caller", "other")

    statuses = [it.status_code for it in [api.pay(), api.pay(), api.pay("b"), api.pay(run="r"), other.pay()]]

    assert statuses == [200, 403, other_order, other_run, other_caller]
    assert len(shop.payments()) == statuses.count(200)


def test_a_pattern_makes_one_rate_limit_of_reads_and_writes(project):
    shop = Shop(project, config=budget(2, amount=None, tools="shop.*"))
    api = shop.api()

    expect(api.propose("shop.look", {}), 200)
    expect(api.pay(), 200)
    expect(api.propose("shop.look", {}), 403, reason="over_budget")
    assert len(shop.mock.effects()) == 2


def test_only_a_call_that_starts_is_charged(project):
    policy = PERMIT_AND_REVIEW + (
        'forbid (principal, action, resource == Resource::"no");'
        'forbid (principal, action == Action::"shop.pay", resource == Resource::"ask") '
        "unless { context.approved };"
    )
    api = Shop(project, config=budget(10) + budget(2, amount=None, name="rate"), policy=policy).api()

    assert spend(api, 10, order="no") + spend(api, 10, order="ask") == [403, 202]
    assert spend(api, 11, 11, 11) == [403] * 3
    assert spend(api, 5, 5, 5, key="k") == [200] * 3
    assert spend(api, 5) == [200]
    expect(api.pay(amount=0), 403, rules=["budget:rate"])


def test_a_charge_counts_for_its_window(project):
    shop = Shop(project, config=budget(10, 'window = "1s"'))
    api, started = shop.api(), time.time()
    assert spend(api, 10) == [200]

    eventually(lambda: spend(api, 10) == [200])

    assert time.time() - started >= 1
    assert len(shop.payments()) == 2


def test_a_person_can_approve_going_over_once(project):
    shop = Shop(project, config=budget(10, 'over = "ask"'))
    api = shop.api()
    assert spend(api, 4) == [200]
    id = expect(api.pay(amount=8), 202, reason="over_budget", rules=["budget:cash"])["id"]

    expect(shop.ana().post(id, "approve"), 200)

    assert spend(api, 9, 8, 8, 1) == [202, 200, 202, 202]
    assert [payment["amount"] for payment in shop.payments()] == [4, 8]


@pytest.mark.parametrize(("does", "state"), [("fail", "failed"), ("crash", "unknown")])
def test_failed_and_unknown_writes_stay_charged(project, does, state):
    """B31"""
    shop = Shop(project, does, config=budget(10), http=True)
    api = shop.api()
    first = api.pay(amount=8).json()
    assert first["state"] == state
    shop.behave("echo")

    assert spend(api, 3, order="b") == [403]
    if state == "unknown":
        shop.reconcile(first["id"], "--happened")
    assert spend(api, 3, 2, order="b") == [403, 200]


def test_usage_is_kept_under_the_budgets_name(project):
    api, config = Shop(project, config=budget(10)).api(), project.root / "sayso.toml"
    assert spend(api, 10) == [200]

    config.write_text(config.read_text().replace("limit = 10", "limit = 12"))
    project.run("apply")
    assert spend(api, 3, 2) == [403, 200]

    config.write_text(config.read_text().replace("budgets.cash", "budgets.fresh"))
    project.run("apply")
    assert spend(api, 12, 1) == [200, 403]


def test_observe_mode_records_what_a_budget_would_have_stopped(project):
    shop = Shop(project, config=budget(10), server='mode = "observe"')
    api = shop.api()

    assert spend(api, 8, 8) == [200, 200]

    last = project.log()[-1]
    assert (last["verdict"], last["reason"], last["mode"]) == ("deny", "over_budget", "observe")
    assert len(shop.payments()) == 2
    assert "observe" in shop.served.stderr


@pytest.mark.parametrize(
    ("table", "named"),
    [
        (budget(-1), "limit"),
        (budget('"lots"'), "limit"),
        (budget("nan"), "limit"),
        ('[budgets.cash]\ntools = ["shop.pay"]', "limit"),
        ("[budgets.cash]\nlimit = 1", "tools"),
        ("[budgets.cash]\nlimit = 1\ntools = []", "tools"),
        (budget(1, tools="shop.pya"), "shop.pya"),
        (budget(1, tools="shpo.pay"), "shpo"),
        (budget(1, amount="{amuont}"), "amuont"),
        (budget(1, amount="{amount}{amount}"), "amount"),
        (budget(1, "amount = -1", amount=None), "amount"),
        (budget(1, 'per = "{ordre}"'), "ordre"),
        (budget(1, 'per = "calller"'), "calller"),
        (budget(1, 'window = "soon"'), "soon"),
        (budget(1, 'window = "0s"'), "window"),
        (budget(1, 'over = "allow"'), "allow"),
        (budget(1, 'windwo = "1h"'), "`window`"),
    ],
)
def test_a_bad_budget_is_not_applied(project, table, named):
    project.write(project.mock([tool("pay", order="string", amount="number")], name="shop").toml + table)

    process = project.spawn([BINARY, "apply"], stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)
    shown, _ = process.communicate()

    assert process.returncode in (1, 2), shown
    assert named in shown
