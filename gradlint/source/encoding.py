"""Between a script's bytes and its text."""

from __future__ import annotations

import codecs
import re
from collections.abc import Sequence

from gradlint.source.text import SourceError, TextEdit, as_saved, place, with_plain_newlines

# tokenize.detect_encoding gives up on a stray byte in the first two lines, and does not know a lone CR.
_COOKIE = re.compile(rb"(?:[ \t\f]*(?:#[^\r\n]*)?(?:\r\n?|\n))??[ \t\f]*#[^\r\n]*?coding[:=][ \t]*([-\w.]+)")
_EMACS_NAME = re.compile(r"(utf[-_]8|latin[-_]1|iso[-_]8859[-_]1|iso[-_]latin[-_]1)[-_].*", re.IGNORECASE)
_SURROGATE = re.compile("[\ud800-\udfff]")
_WIDE_MARKS = {
    codecs.BOM_UTF32_LE: "UTF-32",
    codecs.BOM_UTF32_BE: "UTF-32",
    codecs.BOM_UTF16_LE: "UTF-16",
    codecs.BOM_UTF16_BE: "UTF-16",
}
_UNMARKED_UTF16 = re.compile(rb"(?:[\t-~]\0){4}|(?:\0[\t-~]){4}")


def decode(data: bytes) -> str:
    """The text as Python reads it. A stray byte in a comment becomes U+FFFD."""
    refuse_binary(data)
    encoding, saved = _decode_as_saved(data)
    text = with_plain_newlines(saved)
    if text.isascii() or not _SURROGATE.search(text):
        return text
    if stray := _stray_outside_comments(text):
        raise SourceError(
            f"byte 0x{ord(stray[0]) & 0xFF:02x} is not valid {encoding}: "
            "save the file as UTF-8, or name its encoding in a `# coding:` line",
            *place(text, stray.start()),
        )
    return without_surrogates(text)


def encode(text: str) -> bytes:
    """Bytes that `decode` reads as `text`, whatever its coding line says."""
    text = without_surrogates(text)
    data = text.encode()
    try:
        return text.encode(_declared_encoding(data))
    except (SourceError, UnicodeError):
        return codecs.BOM_UTF8 + data


def edit_script(data: bytes, edits: Sequence[TextEdit]) -> bytes:
    """Splice rather than encode afresh: some codecs have two spellings for one character."""
    encoding, saved = _decode_as_saved(data)
    mark = len(data) - len(data.removeprefix(codecs.BOM_UTF8))
    try:
        for edit in reversed(edits):
            edit = as_saved(saved, edit)
            start, end = (mark + len(saved[:at].encode(encoding, "surrogateescape")) for at in (edit.start, edit.end))
            data = data[:start] + edit.text.encode(encoding) + data[end:]
    except UnicodeError:
        raise SourceError(f"the change cannot be written in the file's encoding, {encoding}") from None
    return data


def refuse_binary(data: bytes) -> None:
    wide = next((name for mark, name in _WIDE_MARKS.items() if data.startswith(mark)), None)
    if wide or _UNMARKED_UTF16.match(data):
        raise SourceError(f"the file is saved as {wide or 'UTF-16'}, which Python cannot read: save it as UTF-8")
    if b"\0" in data:
        before = with_plain_newlines(data[: data.index(b"\0")].decode("utf-8-sig", "replace"))
        raise SourceError("the file is binary, not text: it holds a NUL byte", *place(before, len(before)))


def without_surrogates(text: str) -> str:
    return text if text.isascii() else _SURROGATE.sub("\ufffd", text)


def _decode_as_saved(data: bytes) -> tuple[str, str]:
    encoding = _declared_encoding(data)
    try:
        return encoding, data.removeprefix(codecs.BOM_UTF8).decode(encoding, "surrogateescape")
    except UnicodeError as error:
        before = with_plain_newlines(data[: getattr(error, "start", 0)].decode("latin-1"))
        raise SourceError(f"the file is not valid {encoding}", *place(before, len(before))) from None


def _declared_encoding(data: bytes) -> str:
    cookie = _COOKIE.match(data)
    if not cookie:  # Also behind a byte order mark, which overrules the coding line.
        return "UTF-8"
    name = cookie[1].decode()
    if emacs := _EMACS_NAME.fullmatch(name):
        name = emacs[1]
    if name.lower().replace("_", "-") == "iso-latin-1":
        name = "latin-1"
    try:
        if b"# coding\n".decode(name) == "# coding\n":
            return name
    except (LookupError, UnicodeError):
        pass
    before = with_plain_newlines(data[: cookie.start(1)].decode("latin-1"))
    raise SourceError(f"`{name}` is not an encoding that Python source can have", *place(before, len(before)))


def _stray_outside_comments(text: str) -> re.Match[str] | None:
    from gradlint.source.lexical import logical_lines, tokens

    for line in logical_lines(text):
        if _SURROGATE.search(text, line.code, line.end):
            done = line.code
            comments = [(start, end) for kind, start, end in tokens(text, line.code) if kind == "comment"]
            for start, end in [*comments, (line.end, line.end)]:
                if stray := _SURROGATE.search(text, done, start):
                    return stray
                done = end
    return None
