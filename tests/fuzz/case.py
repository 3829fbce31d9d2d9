"""One seeded case, and the limits that every target is held to."""

import contextlib
import json
import random
import signal
from pathlib import Path

from tests.fuzz import damage
from tonnage.model.errors import InputError

SAMPLES = Path(__file__).with_name("samples")
MOST_CPU_SECONDS = 10  # A sound sample takes under a twentieth of this.
LONGEST_ERROR = 4000


class Hang(BaseException):
    """No `except Exception` can swallow it."""


class Case:
    """Case 0 spoils nothing, so that it shows the samples to be valid."""

    def __init__(self, name, number, folder):
        self.rng, self.spoils, self._folder = random.Random(f"{name} {number}"), number > 0, folder

    def text(self, text):
        return damage.in_text(self.rng, text) if self.spoils else text

    def argument(self, text):
        """As Python would get it from a command line."""
        return damage.as_bytes(self.text(text)).replace(b"\0", b"").decode(errors="surrogateescape")

    def tree(self, tree):
        return damage.in_tree(self.rng, tree) if self.spoils else tree

    def object(self, obj):
        return damage.in_object(self.rng, obj) if self.spoils else obj

    def document(self, tree):
        """JSON with a fault in its syntax, or more often in a value."""
        text = self.text(json.dumps(tree)) if self.rng.random() < 0.25 else json.dumps(self.tree(tree))
        return damage.as_bytes(text)

    def file(self, name):
        text = (SAMPLES / name).read_text()
        return self.write(
            name, self.document(json.loads(text)) if name.endswith(".json") else self.text(text)
        )

    def write(self, name, content):
        path = self._folder / name
        path.write_bytes(content if isinstance(content, bytes) else damage.as_bytes(content))
        return str(path)


@contextlib.contextmanager
def _cpu_limit(seconds):
    def interrupt(*_):
        raise Hang(f"it took more than {seconds} CPU seconds")

    before = signal.signal(signal.SIGPROF, interrupt)
    signal.setitimer(signal.ITIMER_PROF, seconds, 1)
    try:
        yield
    finally:
        signal.setitimer(signal.ITIMER_PROF, 0)
        signal.signal(signal.SIGPROF, before)


def outcome(target, case, seconds=MOST_CPU_SECONDS):
    """Accepted, or refused with a message that a person can read. Anything else is raised."""
    with _cpu_limit(seconds):
        try:
            target(case)
        except InputError as error:
            refusal = error
        else:
            return "accepted"
    assert refusal.problem.strip()
    assert len(str(refusal)) < LONGEST_ERROR, str(refusal)[:300]
    return "refused"
