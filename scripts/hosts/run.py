#!/usr/bin/env python3
"""Drives the real Claude Code, Codex and Gemini CLI against a scripted model, with and without sayso."""

import argparse
import sys
from pathlib import Path

from launch import HERE, HOSTS, install
from protection import check
from recording import record
from scratch import Failure


def arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("hosts", nargs="*", metavar="HOST", help=f"{', '.join(HOSTS)} (default: all)")
    parser.add_argument(
        "--sayso",
        type=Path,
        default=HERE.parents[1] / "target/debug/sayso",
        metavar="BINARY",
        help="default: the debug build",
    )
    mode = parser.add_mutually_exclusive_group()
    mode.add_argument("--sandbox", action="store_true", help="run each host under `sayso sandbox`")
    mode.add_argument("--record", action="store_true", help="rewrite tests/payloads, and check nothing")
    args = parser.parse_args()
    if unknown := [host for host in args.hosts if host not in HOSTS]:
        parser.error(f"unknown host {unknown[0]}: choose from {', '.join(HOSTS)}")
    if not args.record and not args.sayso.is_file():
        parser.error(f"{args.sayso} does not exist: run `cargo build`, or give --sayso")
    return args


def main() -> int:
    args = arguments()
    try:
        install()
    except Failure as failure:
        sys.exit(str(failure))
    status = 0
    for host in args.hosts or HOSTS:
        try:
            summary = record(host) if args.record else check(host, args.sayso.resolve(), args.sandbox)
            print(f"{host}: ok, {summary}", flush=True)
        except (Failure, OSError) as failure:
            print(f"{host}: FAILED, {failure}", flush=True)
            status = 1
    return status


if __name__ == "__main__":
    sys.exit(main())
