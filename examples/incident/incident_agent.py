"""The offline worker: finds the service whose errors rose most, and the deployment just before that."""

from statistics import mean

from task_kit import Json, call, main, task

# A deployment is a suspect for this many minutes.
WINDOW = 3


@task(tokens=400)
def triage(inputs: Json) -> Json:
    alert = call("ops.read", source="alert")
    return {"incident": alert["id"], "since_minute": alert["since_minute"]}


@task(tokens=1100)
def analyse_errors(inputs: Json) -> Json:
    since = inputs["triage"]["since_minute"]
    rises = {
        it["service"]: mean(it["per_minute"][since:]) - mean(it["per_minute"][:since])
        for it in call("ops.read", source="telemetry/errors")
    }
    worst = max(rises, key=rises.__getitem__)
    return {"service": worst, "more_errors_a_minute": round(rises[worst])}


@task(tokens=900)
def analyse_deploys(inputs: Json) -> Json:
    since, deploys = inputs["triage"]["since_minute"], call("ops.read", source="telemetry/deploys")
    recent = [it for it in deploys if 0 <= since - it["minute"] <= WINDOW]
    return {"suspects": [{"service": it["service"], "previous": it["previous"]} for it in recent]}


@task(tokens=1000)
def inspect_evidence(inputs: Json) -> Json:
    failed = [it for it in call("ops.read", source="evidence/requests") if it["status"] >= 500]
    return {
        "customers_affected": len({it["customer"] for it in failed}),
        "card_data_logged": any("card=" in it["logged"] for it in failed),
    }


@task(tokens=800)
def propose_remediation(inputs: Json) -> Json:
    service, evidence = inputs["analyse_errors"]["service"], inputs["inspect_evidence"]
    versions = {it["service"]: it["previous"] for it in inputs["analyse_deploys"]["suspects"]}
    return {
        "roll_back": service in versions,
        "service": service,
        "version": versions.get(service, "none"),
        "customers_affected": evidence["customers_affected"],
        "notify_security": evidence["card_data_logged"],
    }


@task(tokens=300)
def remediate(inputs: Json) -> Json:
    proposal: Json = inputs["propose_remediation"]
    call("ops.roll_back", service=proposal["service"], version=proposal["version"])
    return proposal


main()
