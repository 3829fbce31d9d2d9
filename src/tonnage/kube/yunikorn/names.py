"""Names of users, groups and queues, ACLs and patterns."""

import re

import re2
from msgspec import Struct

from tonnage.kube.wire.schema import Report
from tonnage.model.errors import InputError
from tonnage.model.queues import ANYONE, Acl, compiled
from tonnage.model.wording import show_value

QUEUE_NAME = re.compile(r"[a-zA-Z0-9_:#/@-]{1,64}")
QUEUE_NAME_REMEDY = "Use 1 to 64 letters, digits and _ : # / @ -"


class Names(Struct, frozen=True):
    """The rules for names. Unlike YuniKorn's, they allow a leading digit, as Entra ID's object ids need."""

    noun: str
    legal: re.Pattern[str]
    punctuation: str
    lost_in_acls: str  # YuniKorn drops a name with one of these from an ACL.

    def illegal(self, name: str, outcome: str = "") -> InputError:
        problem = f"{show_value(name)} is not a {self.noun} name{outcome}"
        return InputError(problem, f"Use letters, digits and {self.punctuation}")

    def sift(self, names: list[str] | tuple[str, ...], warn: Report, *, acl: bool = False) -> frozenset[str]:
        """Returns the names that are legal."""
        kept = set()
        for name in names:
            if not self.legal.fullmatch(name):
                warn(self.illegal(name, ", so it is left out"))
                continue
            kept.add(name)
            if name[0].isdigit() or (acl and any(sign in name for sign in self.lost_in_acls)):
                warn(only_here(f"YuniKorn would ignore the {self.noun} {show_value(name)}"))
        return frozenset(kept)


USERS = Names("user", re.compile(r"\w[\w:#/.@-]*\$?", re.ASCII), "_ : # / . @ -", ":#/")
GROUPS = Names("group", re.compile(r"\w[\w:.-]*", re.ASCII), "_ : . -", ":.")


def only_here(upstream: str) -> InputError:
    """A warning about what Tonnage honours as it is written, and YuniKorn does not."""
    return InputError(f"{upstream}, but Tonnage honours it", "Keep that in mind if both read this file")


def check_acl(text: str) -> None:
    if len(text.split()) > 2:
        raise _not_an_acl(text)


def load_acl(text: str, warn: Report) -> Acl:
    if text.count(" ") > 1:
        raise _not_an_acl(text)
    users, _, groups = text.partition(" ")
    if ANYONE in (users, groups, text.strip()):
        return Acl(frozenset({ANYONE}))
    return Acl(
        USERS.sift([name for name in users.split(",") if name], warn, acl=True),
        GROUPS.sift([name for name in groups.split(",") if name], warn, acl=True),
    )


def _not_an_acl(text: str) -> InputError:
    remedy = 'Write users, one space, then groups, such as "ana,bo admins"'
    return InputError(f"{show_value(text)} has more than one space", remedy)


def check_pattern(pattern: str) -> None:
    try:
        compiled(pattern)
    except (re2.error, UnicodeError):
        raise InputError(
            f"{show_value(pattern)} is not a regular expression",
            "Use RE2 syntax, in which .* stands for any text",
        ) from None
