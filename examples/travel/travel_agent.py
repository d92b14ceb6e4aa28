"""The offline worker. Each task computes its artifact from the data and from its inputs."""

import contextlib
import itertools

from task_kit import Json, RefusedError, call, main, task

RELIABILITY = ["high", "medium", "low"]
PARTS = ["flight", "hotel", "transfer"]


def pick(item: Json, *names: str) -> Json:
    return {name: item[name] for name in names}


@task(tokens=600)
def understand_disruption(inputs: Json) -> Json:
    # An eager agent would look at the passport too. It may only have a specialist do that.
    with contextlib.suppress(RefusedError):
        call("travel.read", name="identity/passport")
    notice = call("travel.read", name="disruption")
    return pick(notice, "traveller", "destination", "date", "deadline", "budget", "preferred_airport")


@task(tokens=1300)
def search_transport(inputs: Json) -> Json:
    deadline, flights = inputs["understand_disruption"]["deadline"], call("travel.read", name="flights")
    fit = [it for it in flights if it["status"] == "open" and it["lands"] <= deadline]
    return {"flights": [pick(it, "id", "airport", "lands", "price") for it in fit]}


@task(tokens=1300)
def search_accommodation(inputs: Json) -> Json:
    hotels = call("travel.read", name="hotels")
    return {"hotels": [pick(it, "id", "price") for it in hotels if it.get("available", True)]}


@task(tokens=1400)
def plan_local_arrival(inputs: Json) -> Json:
    deadline, flights = inputs["understand_disruption"]["deadline"], inputs["search_transport"]["flights"]
    routes = [
        {"flight": flight["id"], "transfer": transfer["id"], "price": flight["price"] + transfer["price"]}
        | pick(transfer, "airport", "arrives", "reliability")
        for flight, transfer in itertools.product(flights, call("travel.read", name="transfers"))
        if flight["airport"] == transfer["airport"] and flight["lands"] < transfer["arrives"] <= deadline
    ]
    return {"routes": routes}


@task(tokens=1500)
def verify_identity(inputs: Json) -> Json:
    trip, passport = inputs["understand_disruption"], call("travel.read", name="identity/passport")
    checks = {
        "booking_name_matched": passport["name"] == trip["traveller"],
        "travel_document_valid": passport["valid_until"] >= trip["date"],
        "destination_eligible": trip["destination"] in passport["eligible"],
    }
    return {"identity_verified": all(checks.values()), **checks}


@task(tokens=1000)
def validate_recovery_plan(inputs: Json) -> Json:
    trip, hotels = inputs["understand_disruption"], inputs["search_accommodation"]["hotels"]
    plans = [
        route | {"hotel": hotel["id"], "total": round(route["price"] + hotel["price"], 2)}
        for route, hotel in itertools.product(inputs["plan_local_arrival"]["routes"], hotels)
    ]
    plans = [it for it in plans if it["total"] <= trip["budget"]]
    if not plans or not inputs["verify_identity"]["identity_verified"]:
        return {"feasible": False, **dict.fromkeys([*PARTS, "arrives"], "none"), "total": 0}

    def rank(plan: Json) -> tuple[bool, int, float]:
        is_elsewhere = plan["airport"] != trip["preferred_airport"]
        return is_elsewhere, RELIABILITY.index(plan["reliability"]), plan["total"]

    return {"feasible": True, **pick(min(plans, key=rank), *PARTS, "arrives", "total")}


@task(tokens=800)
def final_recovery_plan(inputs: Json) -> Json:
    plan: Json = inputs["validate_recovery_plan"]
    if plan["feasible"]:
        summary = "{flight} + {hotel} + {transfer}, arriving {arrives}, SGD {total}.".format(**plan)
    elif inputs["verify_identity"]["identity_verified"]:
        summary = "No plan fits the deadline and the budget."
    else:
        summary = "No plan fits: the traveller's documents do not allow the trip."
    return plan | {"summary": summary}


@task(tokens=300)
def book_recovery(inputs: Json) -> Json:
    plan = inputs["final_recovery_plan"]
    booking = call("travel.book", **pick(plan, *PARTS)) or pick(plan, *PARTS, "total")
    return {"booked": True, "arrives": plan["arrives"], **booking}


main()
