import io

import pytest

from tests.kube.wire import table
from tonnage.inputs import text
from tonnage.inputs.text import read_text
from tonnage.model.errors import InputError

BOM = "\N{BYTE ORDER MARK}"
SAMPLE = "name: caf\N{LATIN SMALL LETTER E WITH ACUTE}\r\n"


@pytest.mark.parametrize(
    ("mark", "encoding"), [("", "utf-8"), (BOM, "utf-8"), (BOM, "utf-16-le"), (BOM, "utf-16-be")]
)
def test_what_editors_and_shells_save_gives_the_same_text(tmp_path, encoding, mark):
    (tmp_path / "a").write_bytes((mark + SAMPLE).encode(encoding))
    assert read_text(str(tmp_path / "a")) == SAMPLE


def test_a_character_may_straddle_two_pieces(tmp_path):
    long = "a" + "\N{EURO SIGN}" * 800_000
    (tmp_path / "a").write_bytes(long.encode())
    assert read_text(str(tmp_path / "a")) == long


def test_a_bad_byte_in_a_later_piece_is_found_by_its_line(tmp_path):
    (tmp_path / "a").write_bytes(b"abc\n" * 300_000 + b"\xe9\n")
    with pytest.raises(InputError, match="line 300001 is not UTF-8"):
        read_text(str(tmp_path / "a"))


def test_a_dash_is_standard_input(monkeypatch):
    monkeypatch.setattr("sys.stdin", io.TextIOWrapper(io.BytesIO(SAMPLE.encode("utf-16"))))
    assert read_text("-") == SAMPLE


BAD = {
    "an archive": (b"PK\3\4\0\0", "unpack it"),
    "UTF-16 without a mark": ("a: b".encode("utf-16-le"), "Save it as UTF-8"),
    "UTF-32": ("a: b".encode("utf-32"), "Save it as UTF-8"),
    "a spreadsheet's code page": (b"a\ncaf\xe9\n", "line 2 is not UTF-8.*CSV UTF-8"),
    "half a UTF-16 character": (b"\xff\xfea\0b", "not UTF-16"),
    "too large": (b"a" * 101, "larger than the limit"),
    "missing": (None, "no such file"),
}


@table(("content", "words"), BAD)
def test_what_is_not_text_is_refused_by_name(tmp_path, monkeypatch, content, words):
    monkeypatch.setattr(text, "MAX_FILE_BYTES", 100)
    if content:
        (tmp_path / "a").write_bytes(content)
    with pytest.raises(InputError, match=words) as caught:
        read_text(str(tmp_path / "a"))
    assert caught.value.file == str(tmp_path / "a")
