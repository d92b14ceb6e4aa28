"""The offline worker: net revenue by region, less the regions that are too small to publish."""

from task_kit import Json, call, main, task


def by_region(table: str, measure: str) -> Json:
    sql = f"SELECT region, {measure} FROM {table} GROUP BY region ORDER BY region"
    rows = call("warehouse.query", table=table, sql=sql)["rows"]
    return {"rows": [{"region": region, "amount": amount} for region, amount in rows]}


@task(tokens=900)
def sum_orders(inputs: Json) -> Json:
    return by_region("orders", "sum(cents)")


@task(tokens=900)
def sum_refunds(inputs: Json) -> Json:
    return by_region("refunds", "sum(cents)")


@task(tokens=800)
def count_customers(inputs: Json) -> Json:
    return by_region("customers", "count(*)")


@task(tokens=900)
def validate_report(inputs: Json) -> Json:
    orders, refunds, customers = (
        {row["region"]: row["amount"] for row in inputs[name]["rows"]}
        for name in ("sum_orders", "sum_refunds", "count_customers")
    )
    rows = [
        {"region": region, "net_cents": cents - refunds.get(region, 0), "customers": customers[region]}
        for region, cents in orders.items()
        if customers.get(region, 0) >= inputs["least_customers"]
    ]
    is_valid = bool(rows) and all(cents <= orders.get(region, 0) for region, cents in refunds.items())
    return {"valid": is_valid, "rows": rows, "suppressed": len(orders) - len(rows)}


@task(tokens=300)
def export_report(inputs: Json) -> Json:
    report: Json = inputs["validate_report"]
    call("warehouse.export", rows=report["rows"])
    return report


main()
