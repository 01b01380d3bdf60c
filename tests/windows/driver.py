"""Runs tests/windows/epochs and reads what it prints."""

import re
import time

PROGRAM = "tests/windows/epochs"


def words(options):
    return [f"{key}={value}" for key, value in options.items()]


def events(text, event):
    """Maps each rank to the last version in its lines of one kind."""
    found = re.findall(rf"^{event} (\d+) (\d+)\n", text, re.MULTILINE)
    return {int(rank): int(version) for rank, version in found}


def take_events(cluster):
    """All that the program has reported since the last call, even if it was killed."""
    path = cluster.dir / "events"
    text = path.read_text() if path.exists() else ""
    path.unlink(missing_ok=True)
    return text


def run(cluster, ranks=2, env=None, **options):
    """Runs epochs that must succeed, and returns the versions that the ranks started from."""
    restored = events(cluster.run(ranks, PROGRAM, *words(options), env=env).stdout, "restored")
    return [restored[rank] for rank in sorted(restored)]


def refusal(cluster, ranks=2, env=None, **options):
    """Runs epochs that must fail alike on all ranks, and returns the message."""
    result = cluster.run(ranks, PROGRAM, *words(options), env=env, check=False)
    errors = re.findall(r"^error \d+ (.*)$", result.stdout, re.MULTILINE)
    assert len(errors) == ranks and len(set(errors)) == 1, str(result)
    return errors[0]


def kill_at_random(cluster, chance, ranks, **options):
    """Kills all ranks in a run of endless epochs, and returns what they had reported."""
    job = cluster.start(ranks, PROGRAM, *words(options), "steps=100000000")
    job.wait_for(chance.choice(["restored", "persisted", "persisted"]))
    time.sleep(chance.random() * 0.01)
    assert not job.has_ended(), job.wait()
    job.kill()
    return take_events(cluster)


def check_recovery(cluster, ranks, before, output, **options):
    """After a crash, each rank is at its last persist that returned, or at the one after."""
    returned = {**dict(enumerate(before)), **events(output, "persisted")}
    restored = run(cluster, ranks, **options)
    if options.get("sync", "fence") == "fence":
        assert restored == restored[:1] * ranks
        returned = dict.fromkeys(returned, max(returned.values()))
    for rank, version in returned.items():
        assert version <= restored[rank] <= version + 1, (returned, restored)
    return restored
