"""The validator's model file."""

import hashlib

import msgspec

from consense.core.errors import ConsenseError
from consense.core.file_header import decode_file
from consense.core.methods.statistics import SerializedMatrix

FORMAT = "consense-model"
VERSION = 2
"""The latest version. It changed only the tables of `adaptive`, so the other methods still write version 1."""


class Model(msgspec.Struct, kw_only=True, forbid_unknown_fields=True):
    """A method's initial state.

    Attributes:
        method: The method's name.
        counts: Sufficient statistics. The input's are added to them at run time, unless the model is frozen.
        parameters: Values that only training changes.
    """

    format: str = FORMAT
    version: int = 1
    method: str
    counts: dict[str, SerializedMatrix] = {}
    parameters: dict[str, SerializedMatrix] = {}

    def to_json(self) -> bytes:
        """Return the content of the model file. Equal models give equal bytes."""
        return msgspec.json.encode(self, order="deterministic") + b"\n"

    def compute_id(self) -> str:
        """Return the content hash that verdicts report in their `model` field."""
        return hashlib.sha256(self.to_json()).hexdigest()[:8]


def parse_model(data: bytes) -> Model:
    """Decode the content of a model file.

    Raises:
        ConsenseError: `data` is not a valid model of a supported version.
    """
    model = decode_file(data, FORMAT, VERSION, Model)
    for name, table in (*model.counts.items(), *model.parameters.items()):
        if len(set(table.names)) != len(table.names) or len(table.values) % (len(table.names) or 1):
            raise ConsenseError(f"the model file is damaged (table {name!r} is ragged)")
    return model
