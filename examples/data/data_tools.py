"""A SQLite file, as an MCP server. It is made in state/, from data/seed.sql, at the first call."""

import contextlib
import json
import sqlite3
from pathlib import Path

from stdio_server import Json, Tool, ToolError, many, record, serve

HERE = Path(__file__).parent
DATABASE = HERE / "state/warehouse.db"
ROW = record(region="string", net_cents="integer", customers="integer")


def query(table: str, sql: str) -> Json:
    """Grants and policy have judged `table`, so SQLite lets the query read that and do nothing else."""

    def authorise(action: int, subject: str | None, *rest: str | None) -> int:
        is_own = action == sqlite3.SQLITE_READ and subject == table
        is_allowed = is_own or action in (sqlite3.SQLITE_SELECT, sqlite3.SQLITE_FUNCTION)
        return sqlite3.SQLITE_OK if is_allowed else sqlite3.SQLITE_DENY

    DATABASE.parent.mkdir(exist_ok=True)
    is_new = not DATABASE.exists()
    with contextlib.closing(sqlite3.connect(DATABASE)) as database:
        if is_new:
            database.executescript((HERE / "data/seed.sql").read_text("utf-8-sig"))
        database.set_authorizer(authorise)
        try:
            return {"rows": database.execute(sql).fetchall()}
        except sqlite3.Error as error:
            raise ToolError(str(error)) from None


def export(rows: list[Json]) -> Json:
    with (DATABASE.parent / "exports.jsonl").open("a") as exports:
        print(json.dumps(rows), file=exports)
    return {"exported": len(rows)}


serve(
    {
        "query": Tool("Runs a SELECT on one table.", record(table="string", sql="string"), query),
        "export": Tool("Sends rows to a partner.", record(rows=many(ROW)), export),
    }
)
