"""A study on disk.

No file is ever changed in place, and no two runs write the same one, so nothing needs a lock.
"""

import io
import json
import os
import re
import secrets
import warnings
import zipfile
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from .cells import Name, Record, digest

FORMAT = 1

# Arrays with a row for each replicate, whose numbers are in the column "replicate".
Columns = dict[str, np.ndarray]

# A run keeps adding to its latest file until that holds this many bytes.
_FULL = 2**19
# What reading a file that was cut short or overwritten can raise.
_DAMAGE = (zipfile.BadZipFile, EOFError, ValueError, KeyError)


class Folder:
    """One cell's record and replicates."""

    def __init__(self, path: Path):
        self.path = path
        self._unsaved: list[Columns] = []
        self._open: tuple[Path, list[Columns]] | None = None

    @staticmethod
    def of(directory: Path, name: Name) -> "Folder":
        readable = "-".join(re.sub(r"[^A-Za-z0-9]+", "_", str(part))[:24].strip("_") for part in name).strip("-")
        return Folder(directory / "cells" / f"{readable}-{digest(json.dumps(name))[:16]}")

    @staticmethod
    def all(directory: Path) -> list["Folder"]:
        return [Folder(path) for path in sorted(directory.glob("cells/*/"))]

    def record(self) -> Record | None:
        """If its own file is damaged, from the copy beside some replicates."""
        record = self._own_record() or next((json.loads(str(each["record"])) for each in self._files()), None)
        if record and record["format"] > FORMAT:
            raise ValueError(f"{self.path} has format {record['format']}. Upgrade jaxcondu to read it.")
        return record

    def claim(self, record: Record) -> Record:
        """Store the record unless there is one, and return the one that stands."""
        if not self._own_record():
            self.path.mkdir(parents=True, exist_ok=True)
            path, text = self.path / "cell.json", json.dumps(self.record() or record, indent=1)
            damaged = path.exists() and not self._own_record()
            _write(path, text.encode(), overwrite=damaged)
        return self.record() or record

    def read(self) -> Columns:
        """Every intact replicate, once and in order."""
        files = [{name: each[name] for name in each if name != "record"} for each in self._files()]
        return joined(files)

    def add(self, columns: Columns) -> None:
        self._unsaved.append(columns)

    def save(self, record: Record) -> None:
        if not self._unsaved:
            return
        fresh = self.path / f"{self._unsaved[0]['replicate'][0]:09}-{secrets.token_hex(6)}.npz"
        path, earlier = self._open or (fresh, [])
        columns, content = joined(earlier + self._unsaved), io.BytesIO()
        np.savez(content, allow_pickle=False, record=np.array(json.dumps(record)), **columns)
        _write(path, content.getvalue(), overwrite=True)
        full = sum(column.nbytes for column in columns.values()) > _FULL
        self._open, self._unsaved = None if full else (path, [columns]), []

    def _own_record(self) -> Record | None:
        try:
            return json.loads((self.path / "cell.json").read_bytes())
        except (FileNotFoundError, ValueError):
            return None

    def _files(self) -> Iterator[Columns]:
        for path in sorted(self.path.glob("*.npz")):
            try:
                with np.load(io.BytesIO(path.read_bytes()), allow_pickle=False) as file:
                    content = {"record": file["record"], **file}
            except _DAMAGE:
                warnings.warn(f"{path} is damaged, and is ignored. You can delete it.", stacklevel=1)
            else:
                yield content


def joined(pieces: list[Columns]) -> Columns:
    pieces = [piece for piece in pieces if piece]
    if not pieces:
        return {}
    _, first = np.unique(np.concatenate([piece["replicate"] for piece in pieces]), return_index=True)
    return {name: np.concatenate([piece[name] for piece in pieces])[first] for name in pieces[0]}


def _write(path: Path, content: bytes, overwrite: bool) -> None:
    """All of it or nothing. Without `overwrite`, the first of several writers wins."""
    draft = path.with_name(f".{secrets.token_hex(6)}.tmp")
    try:
        with draft.open("wb") as file:
            file.write(content)
            file.flush()
            os.fsync(file.fileno())
        (os.replace if overwrite else os.link)(draft, path)
    except FileExistsError:
        pass
    finally:
        draft.unlink(missing_ok=True)
