"""Takes secrets out of text by their shapes."""

import re

HIDDEN = "[hidden]"

_QUOTE = r"""\\{0,31}["']"""  # JSON may be quoted within JSON, up to five deep.
_VALUE = rf"""(?:(?<=")[^"\n]+?(?={_QUOTE})|(?<=')[^'\n]+?(?={_QUOTE})|[^\s"'\\&,;}}]+)"""
_ALWAYS = r"password|client[-_]?secret|token-secret|assertion|(?:custom|user|key)[-_]?data"
# What is to stay comes first, in a group.
_SHAPES = [
    re.compile(pattern)
    for pattern in (
        r"(?s)()-----BEGIN [A-Z ]*PRIVATE KEY-----.*?(?:-----END [A-Z ]*PRIVATE KEY-----|\Z)",
        r"(://)[^\s/]+(?=@)",
        r"\b(Bearer |Basic )[\w.~+/=-]{8,}",
        r"()(?<![\w-])eyJ[\w-]{8,}\.[\w-]+\.[\w-]*",
        r"()(?<![\w.-])[a-z0-9]{6}\.[a-z0-9]{16}(?![\w-])",  # A bootstrap token.
        rf"(?i)((?:{_ALWAYS})(?:{_QUOTE})?(?:=|: ?)(?:{_QUOTE})?){_VALUE}",
        # These words also come before a colon in prose.
        rf"(?i)((?:secret|token|\bsig)(?:=|{_QUOTE}: ?)(?:{_QUOTE})?){_VALUE}",
        r"()(?<![A-Za-z0-9+/])[A-Za-z0-9+/]{200,}={0,2}",  # Base64, as a VM's custom data is.
    )
]


def without_secrets(text: str) -> str:
    for shape in _SHAPES:
        text = shape.sub(rf"\1{HIDDEN}", text)
    return text
