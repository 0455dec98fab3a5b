"""The checkpoint's file: a NumPy .npz with a JSON member, whose comment is a checksum."""

import hashlib
import io
import json
import zipfile
from pathlib import Path
from typing import Any

import numpy as np

from ..utils._files import replacing

FORMAT_VERSION = 1

_CONTENTS = "checkpoint.json"
_DIGEST_LENGTH = 64


def write_archive(path: Path, contents: dict[str, Any], arrays: list[np.ndarray]) -> None:
    """Replace the file in one step."""
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        archive.writestr(_CONTENTS, json.dumps({"format_version": FORMAT_VERSION} | contents))
        for number, array in enumerate(arrays):
            with archive.open(f"{number}.npy", "w", force_zip64=True) as member:
                np.save(member, np.ascontiguousarray(array), allow_pickle=False)
        archive.comment = bytes(_DIGEST_LENGTH)  # The last bytes of the file.
    body = buffer.getbuffer()[:-_DIGEST_LENGTH]
    with replacing(path) as file:
        file.writelines([body, _digest(body)])


def read_archive(path: Path) -> tuple[dict[str, Any], list[np.ndarray]]:
    """Return what ``write_archive`` got, or refuse a file in which any byte has changed."""
    data = path.read_bytes()
    try:
        if _digest(memoryview(data)[:-_DIGEST_LENGTH]) != data[-_DIGEST_LENGTH:]:
            raise ValueError("its checksum is wrong")
        with zipfile.ZipFile(io.BytesIO(data)) as archive:
            members = archive.infolist()
            if sum(m.file_size for m in members) > len(data) or any(
                m.compress_type for m in members
            ):
                raise ValueError("it is compressed")
            contents = json.loads(archive.read(_CONTENTS))
            if (version := contents["format_version"]) == FORMAT_VERSION:
                return contents, [np.load(archive.open(member)) for member in members[1:]]
    except Exception as error:  # zipfile and NumPy raise many kinds for bad bytes.
        raise ValueError(
            f"The checkpoint {path} is damaged ({error}), and was left as it is. Restore it from a "
            "copy, or remove it to fit from the start."
        ) from error
    raise ValueError(
        f"The checkpoint {path} has format version {version!r:.20}, and this release reads version "
        f"{FORMAT_VERSION}. Upgrade sklearn_decentral, or use another directory."
    )


def _digest(body: memoryview) -> bytes:
    return hashlib.sha256(body).hexdigest().encode()
