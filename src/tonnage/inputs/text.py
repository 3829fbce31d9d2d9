"""Reads a file as text, as kubectl does: it is UTF-8, unless a byte order mark says UTF-16."""

import io
import os
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO

import webencodings

from tonnage.model.errors import InputError
from tonnage.model.resources import GIB, MIB, show_amount

STDIN = "-"
MAX_FILE_BYTES = 4 * GIB

_SAVE_AS_UTF8 = 'Save it as UTF-8 (in a spreadsheet, as "CSV UTF-8"), or unpack it if it is an archive'


def show_path(path: str) -> str:
    return "standard input" if path == STDIN else path


def read_text(path: str) -> str:
    """Returns the text of a file, or of standard input for "-", without a byte order mark."""
    return read_utf8(path).decode()


def read_utf8(path: str) -> bytes:
    """Reads a file as valid UTF-8, which for a large dump is the only copy held in memory."""
    try:
        return _read(path)
    except InputError as error:
        raise error.within(file=show_path(path)) from None


def _read(path: str) -> bytes:
    try:
        if path == STDIN:
            if sys.stdin is None:
                raise InputError("it is closed", "Pipe the input in, or name a file")
            return _as_utf8(sys.stdin.buffer)
        with Path(path).open("rb") as file:
            _check_size(os.fstat(file.fileno()).st_size)
            return _as_utf8(file)
    except (FileNotFoundError, NotADirectoryError, ValueError):
        raise InputError("no such file", "Check the path") from None
    except IsADirectoryError:
        raise InputError("this is a folder", "Name a file") from None
    except OSError as error:
        raise InputError(f"cannot be read ({error.strerror})", "Check the path and its permissions") from None


def _as_utf8(file: BinaryIO) -> bytes:
    data = io.BytesIO()
    try:
        for text in webencodings.iter_decode(_pieces(file), "utf-8", errors="strict")[0]:
            if "\0" in text:
                raise InputError("this is not UTF-8 text: it holds zero bytes", _SAVE_AS_UTF8)
            data.write(text.encode())
    except UnicodeDecodeError as error:
        line = data.getvalue().count(b"\n") + error.object.count(b"\n", 0, error.start) + 1
        problem = f"line {line} is not {error.encoding.upper()} (byte 0x{error.object[error.start]:02x})"
        raise InputError(problem, _SAVE_AS_UTF8) from None
    return data.getvalue()


def _pieces(file: BinaryIO) -> Iterator[bytes]:
    """Reads in chunks and limits their total, since a pipe has no size to check beforehand."""
    size = 0
    while piece := file.read(MIB):
        _check_size(size := size + len(piece))
        yield piece


def _check_size(size: int) -> None:
    if size > MAX_FILE_BYTES:
        limit = show_amount("memory", MAX_FILE_BYTES)
        raise InputError(f"is larger than the limit of {limit}", "Split it into several files")
