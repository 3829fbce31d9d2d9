"""Seeded ways to spoil a text, a parsed document, or a Kubernetes object."""

import copy
import functools
import re

from msgspec import inspect as types

from tests.kube.wire import kind_of

LONG = 200_000  # An annotation can be this long, and then a pattern that backtracks takes minutes.
NUMBERS = [
    *("0", "-1", "-0", "+1", "08", "0x", "0x10", "1_0", "1.", ".", "1,5", "1e", "0.5", "1e-400", "1e40"),
    *("1e99", "1e999", "1e999999999", "nan", "NaN", ".nan", "inf", "-Infinity", str(2**31), str(2**63)),
    *("9" * 18, "9" * 63, "9" * 400, "9" * 5000, "0." + "0" * 400 + "1", "٣", "²", "①", "\uff11\uff12"),
    *("1Ei", "999Ei", "1n", "0%", "900%"),
]
TIMES = [
    *("0s", "-5s", "1ns", "2562047h", "9999999h", "1d", "Never", "*/0 * * * *", "0 0 30 2 *", "@reboot"),
    *(
        "0001-01-01T00:00:00+23:00",
        "9999-12-31T23:59:59-23:00",
        "1970-01-01T00:00:00Z",
        "2026-01-01T00:00:00",
    ),
]
WORDS = [
    *("", " ", "a b", "*", "(", "\\C", "[/]", "%s", "{0}", "/", "a/b", "..", "root", "Root", "fixed"),
    *("parent", "yes", "true", "null", "é", "İ", "\0", "\t", "\n", "\r", "\x1b[2J", "\x85", "\u2028"),
    *("\ufeff", "\ud800", "\udcff", "(a+)+$", "a{1000}{1000}"),
    *("cpu", "pods", "kubernetes.io/hostname", "topology.kubernetes.io/zone", "karpenter.sh/nodepool"),
    *(run * (LONG // len(run)) + "!" for run in ("a", "1", " ", "1s", "a.", "a,", "a-", "1 ", "\\", "a://")),
]
_BOMB = "[&a0 [x, x], " + ", ".join(f"&a{n + 1} [{f'*a{n}, ' * 9}]" for n in range(12)) + "]"
_MERGES = "[&m0 {a: 1}, " + ", ".join(f"&m{n + 1} {{<<: [{f'*m{n}, ' * 9}]}}" for n in range(12)) + "]"
SYNTAX = [
    *"\"'{}[]:,;-*&!|>%?\\=#",
    *("~", "[]", "{}", "[[]]", "[null]", "*none", "&x [*x]", "<<: ", "? [a]", "!!int x", "!!binary /"),
    *("!%ff", "\n---\n", '"\\0"', '"\\ud800"', '"\\U00110000"', "2026-13-45", "1:2:3", "!!python/name:id"),
    *(_BOMB, _MERGES),
    *("[" * LONG, "[" * 400 + "]" * 400, '{"a":' * 2000 + "1" + "}" * 2000, "- " * 2000),
]
TEXTS = [*NUMBERS, *TIMES, *WORDS]
INTEGERS = [0, 1, 2, -1, 101, 2**31 - 1, -(2**31), 2**63 - 1, -(2**63), 2**70]
OTHERS = [None, True, False, 0.5, 1e308, float("nan"), float("inf"), [], [None], [{}], {}, {"a": []}]


def in_text(rng, text):
    """Replaces a few words or marks, or cuts the text short."""
    pieces = re.findall(r"[\w.]+|.", text, re.DOTALL) or [""]
    marked = [at for at, piece in enumerate(pieces) if not piece.isspace()] or [0]
    words = [at for at in marked if pieces[at][:1].isalnum()] or marked
    for _ in range(rng.choice((1, 1, 1, 2, 4))):
        at = rng.choice(rng.choice((words, words, marked)))
        odd = rng.choice(rng.choice((NUMBERS, NUMBERS, TIMES, WORDS, SYNTAX, pieces)))
        pieces[at] = rng.choice((odd, odd, odd, pieces[at] + odd))
    return "".join(pieces[: rng.choice(marked)] if rng.random() < 0.03 else pieces)


def as_bytes(text):
    return text.encode(errors="surrogatepass")


def places(value, path=()):
    yield path
    if isinstance(value, dict | list):
        for key in value if isinstance(value, dict) else range(len(value)):
            yield from places(value[key], (*path, key))


def in_tree(rng, tree):
    """A copy with one value replaced, dropped, doubled or renamed. Most keep their type, to get further."""
    tree = parent = copy.deepcopy(tree)
    *above, last = rng.choice(list(places(tree))[1:])
    for key in above:
        parent = parent[key]
    value, roll = parent[last], rng.random()
    if roll < 0.1:
        del parent[last]
    elif roll < 0.2 and isinstance(parent, dict):
        parent[rng.choice(TEXTS)] = parent.pop(last)
    elif roll < 0.2:
        parent.append(value)
    elif roll < 0.9 and isinstance(value, str):
        parent[last] = rng.choice((rng.choice(TEXTS), in_text(rng, value)))
    elif roll < 0.9 and isinstance(value, int):
        parent[last] = rng.choice(INTEGERS)
    else:
        parent[last] = copy.deepcopy(rng.choice(rng.choice((OTHERS, INTEGERS, TEXTS))))
    return tree


def in_object(rng, obj):
    """As `in_tree`, or with a field that the object's kind has, and the sample may not."""
    return in_tree(rng, obj) if rng.random() < 0.6 else _grafted(rng, obj, _type_info(kind_of(obj).wire))


_type_info = functools.cache(types.type_info)


def _grafted(rng, value, wanted):
    """Follows one random path through the type, and makes what is missing on the way."""
    match wanted:
        case types.Metadata():
            return _grafted(rng, value, wanted.type)
        case types.UnionType():
            return _grafted(rng, value, rng.choice(wanted.types))
        case types.StructType(fields=fields):
            have = value if isinstance(value, dict) else {}
            chosen = [
                *(f for f in fields if f.required and f.encode_name not in have),
                *rng.sample(fields, bool(fields)),
            ]
            return have | {f.encode_name: _grafted(rng, have.get(f.encode_name), f.type) for f in chosen}
        case types.VarTupleType():
            first, *rest = value if isinstance(value, list) and value else [None]
            return [_grafted(rng, first, wanted.item_type), *rest]
        case types.DictType():
            have = value if isinstance(value, dict) else {}
            key = rng.choice(rng.choice((list(have) or ["cpu"], WORDS)))
            return have | {key: _grafted(rng, have.get(key), wanted.value_type)}
        case types.LiteralType():
            return rng.choice(wanted.values)
    pools = {
        types.StrType: TEXTS,
        types.IntType: INTEGERS,
        types.DateTimeType: TIMES[-4:],
        types.BoolType: [True, False],
    }
    return rng.choice(pools.get(type(wanted), OTHERS))
