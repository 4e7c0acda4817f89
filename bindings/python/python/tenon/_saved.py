"""Opening a saved model."""

import os
import warnings
from typing import Unpack

from tenon import _native
from tenon._compiled import Compiled, Recipe
from tenon._errors import FileError
from tenon._model import Source, path_or_bytes
from tenon._options import Options

# They hold the checksums of all the rest.
_HEADER_BYTES = 64


def load_saved(source: Source, **options: Unpack[Options]) -> Compiled:
    """Opens a `.tenon` file, or its contents, and RUNS THE MACHINE CODE IN IT.

    That code can do whatever the process can, so open only files from someone whom you would trust
    with an executable. Checksums refuse a file that is damaged, but do not stop malice.

    Of the options, `threads`, `device` and `seed` apply. If the code is for another processor or
    release, or a GPU is asked for, the model is compiled again, with a warning.
    """
    return _load(path_or_bytes(source), options)


def _load(source: str | bytes, options: Options) -> Compiled:
    native = _native.Compiled.load_saved(source, _native.Options(**options))
    if why := native.why_compiled_on_load():
        warnings.warn(f"the saved model was compiled again: {why}", RuntimeWarning, stacklevel=3)
    if isinstance(source, bytes):
        return Compiled(native, lambda: (_load, (source, options)))
    path = os.path.abspath(source)
    header = _read(path, _HEADER_BYTES)

    def recipe() -> Recipe:
        if not (contents := _read(path)).startswith(header):
            raise FileError(f"the model cannot be pickled: {path} has changed since it was opened")
        return _load, (contents, options)

    return Compiled(native, recipe)


def _read(path: str, length: int = -1) -> bytes:
    try:
        with open(path, "rb") as file:
            return file.read(length)
    except OSError as error:
        raise FileError(f"cannot read {path}: {error.strerror}") from error
