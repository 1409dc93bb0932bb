"""The container: a zip of one JSON document and the arrays that it names."""

import hashlib
import io
import json
import math
import os
import shutil
import uuid
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import numpy as np

from hlikmodels._version import __version__

FORMAT, VERSION = "hlikmodels", 1
MOST_BYTES = 1_000_000_000
_DOCUMENT = "result.json"
_JSON_GROWTH = 32  # parsed, JSON can take this many times its length
_KINDS = "biufMm"  # truth values, numbers, dates and durations: nothing that needs a pickle

Json = Any
FilePath = str | os.PathLike[str]


class Refusal(ValueError):
    """A file is not loaded, for a reason that the message already gives in full."""


class Writer:
    """Gathers the arrays of a file, each only once."""

    def __init__(self) -> None:
        self._members: dict[bytes, tuple[str, bytes]] = {}

    def add(self, array: np.ndarray) -> str:
        """Take an array, and return the name of its member."""
        buffer = io.BytesIO()
        np.lib.format.write_array(buffer, np.ascontiguousarray(array), (1, 0), allow_pickle=False)
        content, name = buffer.getvalue(), f"{len(self._members)}.npy"
        return self._members.setdefault(hashlib.sha256(content).digest(), (name, content))[0]

    def write(self, path: FilePath, result: Json) -> None:
        """Write the file beside `path`, and put it in place only when it is whole."""
        document = {"format": FORMAT, "version": VERSION, "release": __version__, "result": result}
        text = json.dumps(document, allow_nan=False, separators=(",", ":"))
        target = Path(path).resolve()
        if not target.parent.is_dir():
            raise FileNotFoundError(f"There is no folder {target.parent} to save {target.name} in.")
        draft = target.with_name(f".{uuid.uuid4().hex}.tmp")
        try:
            with draft.open("xb") as file:
                with suppress(FileNotFoundError):  # a private file stays private
                    shutil.copymode(target, draft)
                with zipfile.ZipFile(file, "w") as archive:
                    for name, content in [(_DOCUMENT, text.encode()), *self._members.values()]:
                        archive.writestr(zipfile.ZipInfo(name), content, zipfile.ZIP_DEFLATED, 3)
                file.flush()
                os.fsync(file.fileno())
            draft.replace(target)
        finally:
            draft.unlink(missing_ok=True)


class Reader:
    """Reads the members of a file, within one budget of bytes for them all."""

    def __init__(self, archive: zipfile.ZipFile, max_size: int) -> None:
        self._archive, self._max_size, self._spent = archive, max_size, 0

    def result(self) -> Json:
        """Return what the document says of the result, if this release can read it."""
        document = None
        if _DOCUMENT in self._archive.namelist():
            document = json.loads(self._read(_DOCUMENT, _JSON_GROWTH))
        if not isinstance(document, dict) or document.get("format") != FORMAT:
            raise Refusal(f"{self._archive.filename} is a zip file, but not a saved result.")
        version = document["version"]
        if not isinstance(version, int) or version < 1:
            raise ValueError(f"its version is {version!r:.20}")
        if version > VERSION:
            raise Refusal(
                f"{self._archive.filename} is in format {version}, from hlikmodels"
                f" {document.get('release')!s:.20}. This is {__version__}, which reads up to format"
                f" {VERSION}. Upgrade hlikmodels."
            )
        return document["result"]

    def array(self, name: str) -> np.ndarray:
        """Read an array, whose header is believed only if the bytes are there."""
        content = self._read(name)
        buffer = io.BytesIO(content)
        if np.lib.format.read_magic(buffer) != (1, 0):
            raise ValueError(f"{name} is not in version 1.0 of the .npy format")
        shape, _, dtype = np.lib.format.read_array_header_1_0(buffer)
        if dtype.kind not in _KINDS:
            raise ValueError(f"{name} holds {dtype!s:.40}, and not numbers or dates")
        if math.prod(shape) * dtype.itemsize != len(content) - buffer.tell():
            raise ValueError(f"{name} does not hold the array of shape {shape} that it claims")
        return np.load(io.BytesIO(content), allow_pickle=False)

    def spend(self, size: int) -> None:
        """Count bytes that are about to be allocated."""
        self._spent += max(size, 0)
        if self._spent > self._max_size:
            raise _too_large(self._archive.filename, self._max_size)

    def _read(self, name: str, growth: int = 1) -> bytes:
        member = self._archive.getinfo(name)
        # zipfile bounds its output for these two methods only.
        if member.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
            raise ValueError(f"{name} is compressed by another method than deflate")
        self.spend(member.file_size * growth)
        with self._archive.open(member) as stream:
            return stream.read(member.file_size)


def _too_large(path: object, max_size: int) -> Refusal:
    return Refusal(
        f"{path} unpacks to more than the limit of {max_size:,} bytes. If you trust the file, pass"
        " a larger max_size=."
    )


@contextmanager
def reading(path: FilePath, max_size: int) -> Iterator[Reader]:
    """Open a file. Whatever goes wrong with its contents is a ValueError that names it."""
    with Path(path).open("rb") as file:
        if os.fstat(file.fileno()).st_size > max_size:
            raise _too_large(path, max_size)
        if (start := file.read(2)) != b"PK":
            pickled = " It looks like a pickle, which load() never opens." * (start[:1] == b"\x80")
            raise Refusal(f"{path} is not a result that save() wrote.{pickled}")
        try:
            with zipfile.ZipFile(file) as archive:
                yield Reader(archive, max_size)
        except (Refusal, Warning):
            raise
        except Exception as error:  # zipfile, json, numpy and pandas each have errors of their own
            reason = f"it lacks {error}" if isinstance(error, KeyError) else str(error)
            raise ValueError(f"{path} is damaged or cut short: {reason:.300}") from error
