"""Kills jobs and deletes stores at random, and checks that nothing that was promised is lost."""

import argparse
import collections
import functools
import os
import re
import sys
import time
import traceback
import unittest
from concurrent.futures import ProcessPoolExecutor
from itertools import count, islice

from soak.rounds import KINDS, kind_of, play

OUTCOMES = ("passed", "skipped", "failed")


def judge(seed, keep=False):
    try:
        play(seed, keep)
    except unittest.SkipTest:
        return "skipped"
    except Exception:
        print(f"seed {seed} ({kind_of(seed)[0]}) failed:\n{traceback.format_exc()}", flush=True)
        return "failed"
    return "passed"


def judge_and_time(seed, keep):
    """Gives the CPU's seconds too. Those of ranks that outlive their launcher are missed."""
    before = sum(os.times()[:4])
    return judge(seed, keep), sum(os.times()[:4]) - before


def summarize(results, seconds):
    print(f"{'':36}", *(f"{title:>8}" for title in (*OUTCOMES, "CPU, s")))
    for kind, _ in KINDS:
        if rounds := [result for seed, result in results.items() if kind_of(seed)[0] == kind]:
            outcomes, costs = zip(*rounds, strict=True)
            counts = collections.Counter(outcomes)
            cost = f"{sum(costs) / len(costs):8.2f}"
            print(f"{kind:36}", *(f"{counts[outcome]:8}" for outcome in OUTCOMES), cost)
    if failed := [seed for seed, (outcome, _) in results.items() if outcome == "failed"]:
        print("seeds failed:", *failed)
    print(f"{len(results)} rounds in {seconds:.0f} s")
    return bool(failed)


def main():
    parser = argparse.ArgumentParser(prog="soak", description=__doc__)
    parser.add_argument("--rounds", type=int, default=1000, help="default: %(default)s")
    parser.add_argument("--seed", type=int, default=0, help="of the first round; the rest count on")
    parser.add_argument("--kinds", default="", help="play only those that this regex matches")
    parser.add_argument("--workers", type=int, default=min(os.cpu_count(), 8))
    parser.add_argument("--keep", action="store_true", help="the files of rounds that fail")
    options = parser.parse_args()
    kinds = [kind for kind, _ in KINDS if re.search(options.kinds, kind)]
    if not kinds:
        parser.error("--kinds matches none of: " + "; ".join(kind for kind, _ in KINDS))
    wanted = (seed for seed in count(options.seed) if kind_of(seed)[0] in kinds)
    seeds = list(islice(wanted, options.rounds))
    began, results = time.monotonic(), {}
    with ProcessPoolExecutor(options.workers) as pool:
        played = pool.map(functools.partial(judge_and_time, keep=options.keep), seeds)
        for seed, result in zip(seeds, played, strict=True):
            results[seed] = result
            if len(results) % 100 == 0:
                print(f"{len(results)} of {len(seeds)}", file=sys.stderr)
    return summarize(results, time.monotonic() - began)


if __name__ == "__main__":
    sys.exit(main())
