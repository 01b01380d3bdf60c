"""Kills jobs and deletes stores at random, and checks that nothing that was promised is lost."""

import argparse
import collections
import os
import sys
import time
import traceback
from concurrent.futures import ProcessPoolExecutor

from soak.rounds import KINDS, kind_of, play

OUTCOMES = ("passed", "in doubt", "failed")


def judge(seed):
    try:
        return "in doubt" if play(seed) else "passed"
    except Exception:
        print(f"seed {seed} ({kind_of(seed)[0]}) failed:\n{traceback.format_exc()}", flush=True)
        return "failed"


def summarize(outcomes, seconds):
    counts = collections.Counter((kind_of(seed)[0], outcome) for seed, outcome in outcomes.items())
    print(f"{'':36}", *(f"{outcome:>8}" for outcome in OUTCOMES))
    for kind, _ in KINDS:
        print(f"{kind:36}", *(f"{counts[kind, outcome]:8}" for outcome in OUTCOMES))
    for wanted in OUTCOMES[1:]:
        if seeds := [seed for seed, outcome in outcomes.items() if outcome == wanted]:
            print(f"seeds {wanted}:", *seeds)
    print(f"{len(outcomes)} rounds in {seconds:.0f} s")


def main():
    parser = argparse.ArgumentParser(prog="soak", description=__doc__)
    parser.add_argument("--rounds", type=int, default=1000, help="default: %(default)s")
    parser.add_argument("--seed", type=int, default=0, help="of the first round; the rest count on")
    parser.add_argument("--workers", type=int, default=min(os.cpu_count(), 8))
    options = parser.parse_args()
    seeds = range(options.seed, options.seed + options.rounds)
    began, outcomes = time.monotonic(), {}
    with ProcessPoolExecutor(options.workers) as pool:
        for seed, outcome in zip(seeds, pool.map(judge, seeds), strict=True):
            outcomes[seed] = outcome
            if len(outcomes) % 100 == 0:
                print(f"{len(outcomes)} of {len(seeds)}", file=sys.stderr)
    summarize(outcomes, time.monotonic() - began)
    return "failed" in outcomes.values()


if __name__ == "__main__":
    sys.exit(main())
