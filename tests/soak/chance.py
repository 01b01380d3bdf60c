"""What all kinds of rounds share: the choices that a seed makes, and ways to do harm."""

import random
import re
import time

import numpy as np

from harness import configured


class TooLate(Exception):
    """The job ended before the kill, so the round proves nothing."""


class Chance(random.Random):
    def hints(self, **choices):
        """Leaves each hint at its default half of the time."""
        return {key: self.choice(values) for key, values in choices.items() if self.random() < 0.5}

    def layout(self, cluster, losing, cuts=True):
        """Gives the ranks, the hints that protect them, and the stores to lose."""
        ranks = self.choice([1, 2, 2, 3] if not losing else [2, 2, 2, 3, 3, 4])
        if losing or self.random() < 0.5:
            cluster.spread()
        # With test_power_loss the kill is a power cut too.
        cut = [{"test_power_loss": self.randint(1, 99)}] * cuts
        hints = self.choice([{}, {"flush": "cpu"}, *cut])
        if not losing:
            return ranks, hints, []
        copies = self.randint(1, min(2, ranks - 1))
        return ranks, {**hints, "failsafe": "log", "copies": copies}, self.some(ranks, copies)

    def redundancy(self):
        return self.choice(["copy", "parity"]) if configured("ISAL_LIBS") else "copy"

    def some(self, ranks, count=None):
        return self.sample(range(ranks), count or self.randint(1, ranks))

    def kill(self, job, ranks, after):
        """Kills some ranks, within a few milliseconds of the job's printing `after`."""
        job.wait_for(after)
        time.sleep(self.random() / 200)
        return job.kill(self.some(ranks))

    def death(self, points):
        """A hint that kills a run at one of its first persist points, as a power cut would."""
        return {"test_power_loss": f"{self.randint(1, 99)}:{self.randint(1, points)}"}

    def flip(self, path, near=None):
        """Flips a bit in a byte that is in use; with `near`, just behind a match of that."""
        data = path.read_bytes()
        places = [found.start() + self.randrange(128) for found in re.finditer(near or b"$^", data)]
        places = places or np.flatnonzero(np.frombuffer(data, np.uint8))
        if not data or not len(places):
            return
        place = min(int(places[self.randrange(len(places))]), len(data) - 1)
        mode = path.stat().st_mode
        path.chmod(0o600)
        with path.open("r+b") as file:
            file.seek(place)
            file.write(bytes([data[place] ^ 1 << self.randrange(8)]))
        path.chmod(mode)
