"""A thousand simulated nodes, each with a real log, shipped through the real shipper into one PostgreSQL."""

import shutil
import sys
import time
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from multiprocessing import get_context
from random import Random
from statistics import median

from dra_store.fleet.follow import catch_up, link_from
from tests.bench.footprint import cpu_s
from tests.bench.table import Row, figure
from tests.bench.timing import timed
from tests.bench.workload import busy_node
from tests.fleet.postgres import Postgres
from tests.tools import answer

EVENTS_PER_NODE = 5000


def _write(home, events, number):
    return busy_node(
        home / str(number), events, 16, log_id=f"log-{number}", node=f"node-{number}", first_pod=number * events
    )


def _ship(url, data):
    link = link_from(data, url)
    with link.database:
        catch_up(link)
    return link.records_sent


def _cpu_s(postgres):
    """Of the server, and of the sessions that have ended."""
    time.sleep(0.2)
    return cpu_s(postgres.process.pid)


async def fleet(home, scale):
    nodes, events, random = max(scale.of(1000), 10), max(scale.of(EVENTS_PER_NODE), 100), Random(1)
    with Postgres() as postgres, ProcessPoolExecutor(2, get_context("spawn")) as pool:
        logs = list(pool.map(partial(_write, home, events), range(nodes)))
        large, small = postgres.new_database(), postgres.new_database()
        list(pool.map(partial(_ship, small.url), logs[: nodes // 10]))
        before_s, started_s = _cpu_s(postgres), time.perf_counter()
        shipped = sum(pool.map(partial(_ship, large.url), logs))
        elapsed_s, used_s = time.perf_counter() - started_s, _cpu_s(postgres) - before_s
        reports = [link_from(data, large.url) for data in logs[:10]]
        idle_s = median(timed(link.step) for link in reports for _ in range(10))
        for link in reports:
            link.database.close()
        for data in logs:
            shutil.rmtree(data)
        for each in (large, small):
            each.sql("VACUUM ANALYZE")
        [(size_bytes,)] = large.sql("SELECT pg_database_size(current_database())")

        def on_one_node(database, question):
            numbers = [random.randrange(nodes // 10) for _ in range(9)]
            return median(timed(answer, *question(each), *database.of(f"node-{each}")) for each in numbers)

        def across(database, question):
            return timed(answer, "fleet", *question, "--fleet", database.url)

        own = {
            "claims": lambda number: ["claims", "--at", events // 2],
            "why": lambda number: ["why", f"ml/trainer-{number * events + 3}"],
            "who": lambda number: ["who", "gpu-3", "--since", "1"],
        }
        shared = {
            "where": ["where", "ml/trainer-3"],
            "findings": ["findings"],
            "prepares": ["prepares", "--since", "36000d"],
            "quiet": ["quiet"],
        }

        def rounds(measure, question):
            return [[measure(each, question) for each in (large, small)] for _ in range(scale.rounds)]

        notes = [
            f"{nodes} nodes shipped {shipped:,} events, two at a time, at {figure(shipped / elapsed_s, '/s')}.",
            f"An event took PostgreSQL {figure(max(used_s, 0.01) / shipped, 's')} of CPU.",
            f"It takes {size_bytes // shipped} bytes there.",
            f"An idle node's report took {figure(idle_s, 's')}.",
        ]
        print(*notes, file=sys.stderr)
        return [
            *(
                Row(f"`{name}` on one of 1,000 nodes", "with 100 nodes", "s", rounds(on_one_node, each), 2)
                for name, each in own.items()
            ),
            *(
                Row(f"`fleet {name}` across 1,000 nodes", "across 100", "s", rounds(across, each))
                for name, each in shared.items()
            ),
        ]
