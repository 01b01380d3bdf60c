"""Runs tests/state/script, whose arguments are state calls, and reads what it prints."""

import json
import re
import shutil

PROGRAM = "tests/state/script"
OBJECTS = "copied:clock:24 tracked:table:150000 pair:grid:20000"


def run(cluster, ranks, steps, **options):
    return cluster.run(ranks, PROGRAM, *steps.split(), **options)


def versions(result, word):
    """The last version that each rank printed after `word`."""
    found = re.findall(rf"^rank (\d+): {word} (\d+)$", result.stdout, re.MULTILINE)
    return {int(rank): int(version) for rank, version in found}


def opened(result, ranks):
    """The one version at which all ranks opened the state."""
    found = versions(result, "opened")
    assert len(found) == ranks and len(set(found.values())) == 1, result
    return found[0]


def restore(cluster, ranks, objects=OBJECTS, **hints):
    """Opens the state "s", has the program check every byte, and gives the version."""
    return opened(run(cluster, ranks, f"open:s {objects} close", **hints), ranks)


def refused(cluster, ranks, steps, call, *words, on=None, **hints):
    """Expects `call` to fail on the ranks `on`, or all, with a message that holds the words."""
    result = run(cluster, ranks, steps, check=False, **hints)
    messages = dict(re.findall(rf"^rank (\d+): {call} failed: (.*)$", result.stdout, re.MULTILINE))
    assert result.returncode == 1, result
    assert sorted(map(int, messages)) == (on or list(range(ranks))), result
    for word in words:
        assert all(word in message for message in messages.values()), result


def wipe(cluster):
    """Deletes every store, as when the job comes to other nodes."""
    for store in cluster.shm.iterdir():
        shutil.rmtree(store)


def listed(cluster, name="s", **hints):
    """The versions on the file system."""
    found = json.loads(cluster.tool("versions", name, "--json", **hints).stdout)
    return [entry["version"] for entry in found]
