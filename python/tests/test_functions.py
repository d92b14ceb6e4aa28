"""A team with only its own functions."""

import asyncio
import datetime
import inspect
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from decimal import Decimal
from pathlib import Path
from typing import Annotated

import pytest
from project import PERMIT_ALL, tool
from pydantic import AfterValidator, BaseModel, Field, SecretStr

import sayso

LIMIT = (
    PERMIT_ALL
    + """@id("limit") forbid (principal, action == Action::"app.refund", resource)
when { context.args has amount && context.args.amount.greaterThan(decimal("50.0")) };"""
)
FACTS = """
[tools."app.order"]
effect = "read"
[tools."app.refund"]
lock = "{id}"
facts.order = { tool = "app.order", args = { id = "{id}" }, timeout = "1s" }
"""
WITHIN_TOTAL = """permit (principal, action == Action::"app.refund", resource)
when { context.args.amount.lessThanOrEqual(context.facts.order.left) };"""


class Order(BaseModel):
    left: float
    placed: datetime.date = datetime.date(2027, 1, 1)


@dataclass
class Line:
    item: str
    price: Decimal = Decimal("1.50")


def test_policy_sees_defaults_and_floats_as_they_are_meant(start, project):
    gate, ran = start(policy=LIMIT), []

    @gate.tool("app.refund")
    def refund(order: int, /, amount: float = 99.0) -> None:
        ran.append(amount)

    for amount in (19.99 + 19.99 + 1e-14, 0.1 + 0.2, 50, 100.1 - 100):
        refund(7, amount)
    assert ran == [39.98, 0.3, 50.0, 0.1]
    for args, reason in [
        ({}, "forbidden"),
        ({"amount": 50.01}, "forbidden"),
        ({"amount": 1 / 3}, "value_does_not_fit"),
    ]:
        with pytest.raises(sayso.Denied) as denied:
            gate.call("app.refund", {"order": 7} | args)
        assert denied.value.reason == reason
    assert [it["args"]["amount"] for it in project.log()][:5] == [*ran, 99.0]
    assert len(ran) == 4


def test_a_function_gets_its_own_types_and_the_checked_path(start, project):
    gate = start('[tools."app.save"]\nargs.path = { type = "path", base = "." }')

    @gate.tool("app.save")
    def save(
        path: Path,
        lines: list[Line],
        tags: set[str],
        cents: Annotated[int, AfterValidator(lambda it: it * 100)],
        json: int = Field(3, ge=1),
    ):
        return path, lines, tags, cents, json

    expected = (project.root / "b", [Line("tea")], {"b", "a"}, 200, 3)
    assert save(Path("a/../b"), [Line("tea")], {"b", "a"}, 2) == expected
    assert (
        gate.call("app.save", {"path": "b", "lines": [{"item": "tea"}], "tags": ["b", "a"], "cents": "2"})
        == expected
    )
    first, second = (it["args"] for it in project.log())
    assert first == second
    assert first["lines"] == [{"item": "tea", "price": 1.5}]
    assert (first["tags"], first["cents"]) == (["a", "b"], 200)
    assert inspect.unwrap(save) is save
    assert next(iter(inspect.signature(save).parameters)) == "path"


def test_what_only_the_function_refuses_does_not_run_and_spends_nothing(start):
    gate = start('[budgets.one]\ntools = ["app.*"]\nlimit = 1')

    def even(number):
        assert number % 2 == 0, "must be even"
        return number

    @gate.tool("app.halve")
    def halve(number: Annotated[int, AfterValidator(even)]) -> int:
        return number // 2

    with pytest.raises(sayso.Failed, match=r"did not run.*`number`.*must be even"):
        halve(3)
    assert halve(4) == 2


@pytest.mark.parametrize(
    ("raised", "effect", "state", "seen"),
    [
        (RuntimeError("secret"), "write", "unknown", sayso.OutcomeUnknown),
        (KeyboardInterrupt(), "write", "unknown", KeyboardInterrupt),
        (sayso.Failed("no"), "write", "failed", sayso.Failed),
        (KeyError("no"), "write", "failed", KeyError),
        (RuntimeError("secret"), "read", "failed", RuntimeError),
    ],
)
def test_an_exception_is_unknown_unless_it_is_declared(start, project, raised, effect, state, seen):
    gate, ran = start(f'[tools."app.act"]\neffect = "{effect}"'), []

    @gate.tool("app.act", fails=[LookupError])
    def act() -> None:
        ran.append(1)
        raise raised

    with pytest.raises(seen) as caught:
        act()
    assert raised in (caught.value, caught.value.__cause__)
    assert [it["state"] for it in project.log("outcome")] == [state]
    if effect == "write":
        with pytest.raises(sayso.OutcomeUnknown if state == "unknown" else sayso.Waiting):
            act()
        assert ran == [1]
    assert b"secret" not in project.stored_bytes()


def test_a_repeat_gets_the_first_result_or_is_told_that_it_is_gone(start):
    gate, results = (
        start(),
        {"typed": Order(left=2.5), "none": None, "odd": object(), "huge": "x" * (17 << 20)},
    )

    @gate.tool("app.make")
    def make(kind: str) -> Order | None:
        return results.pop(kind)

    for kind, result in list(results.items()):
        assert gate.call("app.make", {"kind": kind}, key=kind) is result
        if kind in ("typed", "none"):
            assert gate.call("app.make", {"kind": kind}, key=kind) == result
        else:
            with pytest.raises(sayso.AlreadyRan):
                gate.call("app.make", {"kind": kind}, key=kind)


def test_either_kind_of_function_runs_under_either_kind_of_call(start, project):
    gate = start()
    plain = gate.tool("app.plain")(lambda: "plain")

    @gate.tool("app.slow")
    async def slow(seconds: float) -> str:
        await asyncio.sleep(seconds)
        return "slow"

    async def in_a_loop():
        made = [await slow(0), gate.call("app.slow", {"seconds": 0}), await gate.acall("app.plain"), plain()]
        with pytest.raises(TimeoutError):
            await asyncio.wait_for(slow(30), 1)
        return made

    assert asyncio.run(in_a_loop()) == ["slow", "slow", "plain", "plain"]
    assert [it["state"] for it in project.log("outcome")] == ["succeeded"] * 4 + ["unknown"]


def test_an_outcome_that_cannot_be_recorded_is_unknown(start):
    gate = start()
    with pytest.raises(sayso.OutcomeUnknown, match="could not be recorded"):
        gate.tool("app.close")(lambda: gate.close())()


def test_what_cannot_be_governed_is_refused_at_once(start):
    gate = start(policy=LIMIT)

    def generator():
        yield

    def opaque(pool: ThreadPoolExecutor): ...

    for function, why in [
        (lambda **all: 0, "name each"),
        (lambda self: 0, "bound"),
        (generator, "generator"),
        (opaque, "JSON"),
    ]:
        with pytest.raises(TypeError, match=why):
            gate.tool("app.odd")(function)
    with pytest.raises(sayso.Refused, match="hosted = true"):
        gate.tool("crm.close")(lambda: 0)
    with pytest.raises(sayso.Refused, match=r"policy\.cedar"):
        gate.tool("app.refund")(lambda ammount: 0)
    with pytest.raises(TypeError, match="name"):
        gate.tool(opaque)


def test_another_programs_function_is_not_offered_and_nothing_is_spent_on_it(start, project):
    start().tool("app.theirs")(lambda: 0)
    gate = start()
    assert gate.tools() == []
    with pytest.raises(sayso.Refused, match="no such function"):
        gate.call("app.theirs")
    assert project.log("outcome")[0]["execution_attempted"] is False


@pytest.fixture
def orders(start):
    gate, left = start(FACTS, WITHIN_TOTAL), {1: 0.1 + 0.2}

    @gate.tool("app.order", fails=PermissionError)
    def order(id: int) -> Order | None:
        if id == 4:
            time.sleep(1.3)
            return Order(left=9)
        if id > 4:
            raise {5: PermissionError, 6: RuntimeError}[id]("secret")
        return Order(left=left[id]) if id in left else None

    @gate.tool("app.refund")
    def refund(id: int, amount: float) -> None:
        time.sleep(0.01)
        left[id] -= amount

    return gate, left


def test_a_function_is_a_fact_under_a_lock(orders, project):
    gate, left = orders
    with ThreadPoolExecutor(8) as pool:
        actions = list(
            pool.map(lambda n: gate.propose("app.refund", {"id": 1, "amount": 0.125}, key=str(n)), range(8))
        )
    assert sorted(it.state for it in actions) == ["denied"] * 6 + ["succeeded"] * 2
    assert left[1] == pytest.approx(0.05)
    assert project.log()[0]["facts"] == {"order": {"left": 0.3, "placed": "2027-01-01"}}
    with pytest.raises(sayso.Denied, match="no rule permits"):
        gate.call("app.order", {"id": 1})
    project.run("replay")


@pytest.mark.parametrize(
    ("id", "reason"),
    [(2, "target_missing"), (5, "target_missing"), (4, "state_unavailable"), (6, "state_unavailable")],
)
def test_a_fact_that_cannot_be_had_denies(orders, project, id, reason):
    with pytest.raises(sayso.Denied) as denied:
        asyncio.run(orders[0].acall("app.refund", {"id": id, "amount": 0.1}))
    assert denied.value.reason == reason
    assert "secret" not in str(denied.value)
    assert b"secret" not in project.stored_bytes()


def test_functions_give_facts_to_a_servers_tool_but_only_for_their_host(start, project):
    mock = project.mock([tool("ship", id="integer")])
    config = f"""{mock.toml}
[tools."app.*"]
effect = "read"
[tools."mock.ship"]
facts.order = {{ tool = "app.order", args = {{ id = "{{id}}" }} }}
facts.frozen = {{ tool = "app.frozen" }}
facts.country = {{ tool = "app.country", args = {{ customer = "{{facts.order.customer}}" }} }}
"""
    rule = 'context.facts.order.paid && !context.facts.frozen && context.facts.country == "NL"'
    gate = start(config, f'permit (principal, action == Action::"mock.ship", resource) when {{ {rule} }};')

    @gate.tool("app.order")
    def order(id: int) -> dict:
        return {"paid": id == 1, "customer": "c"}

    gate.tool("app.frozen")(lambda: False)
    gate.tool("app.country")(lambda customer: {"c": "NL"}[customer])
    assert [gate.propose("mock.ship", {"id": id}).state for id in (1, 2)] == ["succeeded", "denied"]
    assert mock.attempt(project.stdio(), "ship", {"id": 1}) == "state_unavailable"
    assert mock.effects() == [{"id": 1}]


APP = """
import sayso, pydantic
print("importing")
gate = sayso.local(caller="agent")

class Order(pydantic.BaseModel):
    left: float

@gate.tool("app.order")
def order(id: int) -> Order: ...

@gate.tool("app.refund")
def refund(id: int, amount: float) -> None: ...

refund(1, 1.0)
open("went-on", "w")
"""


@pytest.mark.parametrize(
    ("right", "wrong", "said"),
    [
        ("args.amount", "args.ammount", "`amount`"),
        ("order.left", "order.lefts", "`left`"),
        ('"app.refund"', '"app.refunds"', "`app.refund`"),
        ("import sayso", "import nothing", "No module named 'nothing'"),
        ('tool("app.', 'tool("other.', "declares no tool"),
    ],
)
def test_check_sees_the_functions_with_no_store_and_runs_none(project, right, wrong, said):
    config = f'[servers.app]\nhosted = true\ndescribe = ["{sys.executable}", "app.py"]\n{FACTS}'
    (project.root / "app.py").write_text(APP)
    project.write(config, WITHIN_TOTAL)
    assert "2 tools" in project.run("check").stdout
    project.write(config, WITHIN_TOTAL.replace(right, wrong))
    (project.root / "app.py").write_text(APP if right in WITHIN_TOTAL else APP.replace(right, wrong))
    assert said in project.run("check", status=1).stderr
    assert not (project.root / "went-on").exists()
    assert list(project.home.iterdir()) == []


def test_a_function_and_its_rules_can_change_together(start):
    def old(amount: float): ...

    def new(total: float): ...

    first = start(policy=LIMIT)
    first.tool("app.refund")(old)
    other = first.tool("app.other")(lambda: "kept")
    gate = start(policy=LIMIT.replace("amount", "total"))
    assert other() == "kept"
    with pytest.raises(sayso.Denied):
        gate.call("app.refund", {"amount": 99})
    with pytest.raises(sayso.Refused):
        gate.tool("app.refund")(old)
    refund = gate.tool("app.refund")(new)
    refund(1)
    with pytest.raises(sayso.Denied, match="limit"):
        refund(99)


def test_nothing_runs_that_policy_did_not_see(start):
    rules = "forbid (principal, action, resource) when { context.args has force && context.args.force };"
    rules += "forbid (principal, action, resource) when { context.args has how && context.args.how.hard };"
    gate, ran = start(policy=PERMIT_ALL + rules.replace("action,", 'action == Action::"app.delete",')), []

    class How(BaseModel):
        hard: bool = Field(exclude=True)

    @gate.tool("app.delete")
    def delete(id: int, force: bool = True, how: How | None = None) -> None:
        ran.append(id)

    with pytest.raises(sayso.Failed, match="`force`"):
        gate.call("app.delete", {"id": 3.0000000000000004})
    with pytest.raises(sayso.Denied):
        delete(3, False, How(hard=True))
    with pytest.raises(TypeError, match="secret = true"):
        gate.tool("app.log_in")(lambda password: ran.append(password))(SecretStr("one"))
    assert ran == []


def test_only_noise_is_removed_from_a_float(start):
    echo = start().tool("app.echo")(lambda number: number)
    for number in (0.999999999123456, 0.000100000876543211, 1.2345678901234567e-12, 1735689600.1234567):
        assert echo(number) == number


def test_each_wrapper_of_one_name_runs_its_own_function(start):
    gate = start()
    first, second = (gate.tool("app.who")(lambda it=it: it) for it in "ab")
    assert (first(), second()) == ("a", "b")


def test_describe_is_given_no_token(project):
    (project.root / "app.py").write_text(
        f"import os; assert 'SAYSO_TOKEN' not in os.environ; os.environ['OWN']{APP}"
    )
    project.write(f'[servers.app]\nhosted = true\ndescribe = ["{sys.executable}", "app.py"]\nenv.OWN = "1"')
    project.run("check", env=project.env | {"SAYSO_TOKEN": "sayso_x"})
