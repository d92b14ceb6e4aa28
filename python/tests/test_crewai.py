import pytest
from crewai.flow import and_, listen, router, start
from crewai.flow.persistence import SQLiteFlowPersistence
from crewai.tools import ToolExecutionFailedError
from driving import model_that_calls
from pydantic import BaseModel
from with_crewai import crew, drive

import sayso


class Order(BaseModel):
    cents: int


class State(BaseModel):
    seen: list[str] = []


def test_a_listener_and_a_router_run_again_with_their_input(shop, project, ana):
    class Work(sayso.crewai.Flow[State]):
        @start()
        def find(self):
            self.state.seen.append("find")
            return Order(cents=500)

        @listen(find)
        def pay(self, order: Order):
            return shop.refund(order.cents)

        @router(pay)
        async def tip(self, paid):
            self.state.seen = [*self.state.seen[:1], paid]
            await shop.gate.acall("app.refund", {"cents": 200})
            return "tipped"

        @listen("tipped")
        def finish(self):
            return self.state.seen

    pause = drive(Work, project.home)
    for _ in range(2):
        ana("approve", pause.id)
        pause = pause.resume()
    assert pause == ["find", "refunded 500"]
    assert shop.refunds == [500, 200]


def test_parallel_methods_that_both_wait_both_go_on(shop, project, ana):
    class Work(sayso.crewai.Flow):
        @start()
        def begin(self):
            pass

        @listen(begin)
        def one(self):
            shop.refund(200)

        @listen(begin)
        def two(self):
            shop.refund(300)

        @listen(and_(one, two))
        def finish(self):
            return "done"

    ended = drive(Work, project.home)
    for id in {it["id"] for it in project.log()}:
        ana("approve", id)
    assert ended.resume() == "done"
    assert sorted(shop.refunds) == [200, 300]


def test_a_crew_alone_is_told_to_wait_and_is_ended_by_an_unknown_outcome(shop, provider, project):
    model_that_calls(
        provider, ("refund", {"cents": 500}), ("refund", {"cents": 13}), ("refund", {"cents": 13})
    )
    with pytest.raises(ToolExecutionFailedError) as ended:
        crew(shop.gate, provider.url).kickoff()
    assert any("It is waiting" in str(it["content"]) for it in provider.requests[1]["messages"])
    assert ended.value.record.failure.details == {"id": project.log()[1]["id"]}
    assert (len(provider.requests), shop.refunds) == (2, [13])


def test_what_follows_a_pause_writes_once_however_often_it_is_resumed(shop, project, ana):
    class Work(sayso.crewai.Flow):
        @start()
        def pay(self):
            shop.refund(500)

        @listen(pay)
        def tip(self):
            shop.refund(1)

    ana("approve", drive(Work, project.home).id)
    saved = SQLiteFlowPersistence(str(project.home / "flow.db"))
    for flow in [Work.from_pending("default", saved) for _ in range(2)]:
        flow.resume()
    assert shop.refunds == [500, 1]


def test_one_flow_that_is_kicked_off_twice_writes_twice(shop):
    class Work(sayso.crewai.Flow):
        @start()
        def pay(self):
            shop.refund(1)

    flow = Work()
    for _ in range(2):
        flow.kickoff()
    assert shop.refunds == [1, 1]
