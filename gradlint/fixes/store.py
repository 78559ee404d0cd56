"""Writes a fixed file to disk, completely or not at all."""

from __future__ import annotations

import os
import stat
import tempfile
from contextlib import suppress

from gradlint.source.document import Document


class StoreError(Exception):
    """Why a file was not written. It is as it was."""


def store(before: Document, after: Document) -> None:
    """Replace the file that was read as `before`, or the one that it links to, keeping its mode and owner."""
    if after.data == before.data:
        return
    target = os.path.realpath(before.path)
    try:
        _check_unchanged(target, before.data)
        # Renaming needs no right to the file, and root may write anything: the mode says what its owner wants.
        if not os.stat(target).st_mode & (stat.S_IWUSR | stat.S_IWGRP | stat.S_IWOTH) or not os.access(target, os.W_OK):
            raise StoreError("the file is read-only")
        _replace(target, before.data, after.data)
    except OSError as error:
        raise StoreError(f"cannot write the file: {(error.strerror or str(error)).lower()}") from None


def _replace(target: str, old: bytes, new: bytes) -> None:
    try:
        descriptor, temporary = tempfile.mkstemp(prefix=".gradlint-", suffix=".tmp", dir=os.path.dirname(target))
    except PermissionError:
        raise StoreError("the file's folder is read-only") from None
    try:
        with open(descriptor, "wb") as file:
            file.write(new)
            file.flush()
            os.fsync(descriptor)
        _copy_attributes(target, temporary)
        # Syncing can take long enough for an editor to save.
        _check_unchanged(target, old)
        os.replace(temporary, target)
    except BaseException:
        with suppress(OSError):
            os.unlink(temporary)
        raise


def _check_unchanged(path: str, data: bytes) -> None:
    if not os.path.isfile(path):
        raise StoreError("the file was moved or deleted after it was read")
    with open(path, "rb") as file:
        if file.read(len(data) + 1) != data:
            raise StoreError("the file changed after it was read")


def _copy_attributes(source: str, destination: str) -> None:
    """The mode must carry over; the owner and access lists do as far as this user and file system allow."""
    status = os.stat(source)
    if hasattr(os, "chown"):
        with suppress(OSError):
            os.chown(destination, -1, status.st_gid)
            os.chown(destination, status.st_uid, -1)
    if hasattr(os, "listxattr"):
        with suppress(OSError):
            for name in os.listxattr(source):
                with suppress(OSError):
                    os.setxattr(destination, name, os.getxattr(source, name))
    # Some mounts give every file one mode and refuse to set any.
    if os.stat(destination).st_mode != status.st_mode:
        os.chmod(destination, stat.S_IMODE(status.st_mode))
