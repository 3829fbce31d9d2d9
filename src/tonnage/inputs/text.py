"""Reads a file as text, however an editor, a shell or a spreadsheet encoded it."""

import codecs
import io
import os
import sys
from pathlib import Path
from typing import BinaryIO

from tonnage.model.errors import InputError
from tonnage.model.resources import GIB, MIB, show_amount

STDIN = "-"
MAX_FILE_BYTES = 4 * GIB

# UTF-32 first: its little-endian mark begins with UTF-16's.
_MARKS = {
    codecs.BOM_UTF32_LE: "utf-32",
    codecs.BOM_UTF32_BE: "utf-32",
    codecs.BOM_UTF16_LE: "utf-16",
    codecs.BOM_UTF16_BE: "utf-16",
    codecs.BOM_UTF8: "utf-8",
}
# Without a mark, the zero bytes of the first character, which is ASCII, give the encoding away.
_ZEROS = {
    (False, True, True, True): "utf-32-le",
    (True, True, True, False): "utf-32-be",
    (False, True): "utf-16-le",
    (True, False): "utf-16-be",
}
_SAVE_AS_TEXT = "Unpack it if it is an archive or a workbook, or save it as UTF-8 text"


def show_path(path: str) -> str:
    return "standard input" if path == STDIN else path


def read_text(path: str) -> str:
    """The text of a file, or of standard input for "-", without a byte order mark."""
    return read_utf8(path).decode()


def read_utf8(path: str) -> bytes:
    """The same text as valid UTF-8, which for a large dump is the only copy held in memory."""
    try:
        return _as_utf8(_read_bytes(path))
    except InputError as error:
        raise error.within(file=show_path(path)) from None


def _read_bytes(path: str) -> bytes:
    try:
        if path == STDIN:
            if sys.stdin is None:
                raise InputError("it is closed", "Pipe the input in, or name a file")
            return _drain(sys.stdin.buffer)
        with Path(path).open("rb") as file:
            _check_size(os.fstat(file.fileno()).st_size)
            return _drain(file)
    except (FileNotFoundError, NotADirectoryError, ValueError):
        raise InputError("no such file", "Check the path") from None
    except IsADirectoryError:
        raise InputError("this is a folder", "Name a file") from None
    except OSError as error:
        raise InputError(f"cannot be read ({error.strerror})", "Check the path and its permissions") from None


def _drain(file: BinaryIO) -> bytes:
    """Reads in pieces, as a pipe has no size to check beforehand."""
    data = io.BytesIO()
    while piece := file.read(MIB):
        if not data.tell() and piece.startswith(b"\0\0\0\0"):
            raise InputError("this is not a text file", _SAVE_AS_TEXT)
        data.write(piece)
        _check_size(data.tell())
    return data.getvalue()


def _check_size(size: int) -> None:
    if size > MAX_FILE_BYTES:
        limit = show_amount("memory", MAX_FILE_BYTES)
        raise InputError(f"is larger than the limit of {limit}", "Split it into several files")


def _as_utf8(data: bytes) -> bytes:
    if (encoding := _encoding(data[:4])) != "utf-8":
        try:
            data = data.decode(encoding).encode()
        except UnicodeError:
            raise InputError(f"this is not valid {encoding.upper()} text", _SAVE_AS_TEXT) from None
    if b"\0" in data:
        raise InputError("this is not a text file", _SAVE_AS_TEXT)
    if not data.isascii():
        _check_utf8(data)
    return data.removeprefix(codecs.BOM_UTF8)


def _check_utf8(data: bytes) -> None:
    checked = 0
    while checked < len(data):
        end = checked + MIB
        try:
            checked += codecs.utf_8_decode(data[checked:end], "strict", end >= len(data))[1]
        except UnicodeDecodeError as error:
            offset = checked + error.start
            line = data.count(b"\n", 0, offset) + 1
            raise InputError(
                f"line {line} is not UTF-8 (byte 0x{data[offset]:02x})", "Save the file as UTF-8"
            ) from None


def _encoding(head: bytes) -> str:
    for mark, encoding in _MARKS.items():
        if head.startswith(mark):
            return encoding
    zeros = tuple(byte == 0 for byte in head)
    return _ZEROS.get(zeros) or _ZEROS.get(zeros[:2], "utf-8")
