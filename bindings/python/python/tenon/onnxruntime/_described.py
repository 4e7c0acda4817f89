"""What a session tells of its model."""

from __future__ import annotations

import re
from dataclasses import dataclass
from typing import TYPE_CHECKING

from tenon._port import Extent

if TYPE_CHECKING:
    from tenon._native import _Declared

# By the standard's codes: ONNX Runtime's name, and NumPy's or that of `ml_dtypes`.
ELEMENT_TYPES = {
    1: ("float", "float32"),
    2: ("uint8", "uint8"),
    3: ("int8", "int8"),
    4: ("uint16", "uint16"),
    5: ("int16", "int16"),
    6: ("int32", "int32"),
    7: ("int64", "int64"),
    8: ("string", "object"),
    9: ("bool", "bool"),
    10: ("float16", "float16"),
    11: ("double", "float64"),
    12: ("uint32", "uint32"),
    13: ("uint64", "uint64"),
    14: ("complex64", "complex64"),
    15: ("complex128", "complex128"),
    16: ("bfloat16", "bfloat16"),
    17: ("float8e4m3fn", "float8_e4m3fn"),
    18: ("float8e4m3fnuz", "float8_e4m3fnuz"),
    19: ("float8e5m2", "float8_e5m2"),
    20: ("float8e5m2fnuz", "float8_e5m2fnuz"),
    21: ("uint4", "uint4"),
    22: ("int4", "int4"),
    23: ("float4e2m1", "float4_e2m1fn"),
    24: ("float8e8m0", "float8_e8m0fnu"),
    25: ("uint2", "uint2"),
    26: ("int2", "int2"),
    27: ("float6e2m3", "float6_e2m3fn"),
    28: ("float6e3m2", "float6_e3m2fn"),
}


@dataclass
class NodeArg:
    """An input or an output, as the file declares it."""

    name: str
    type: str
    """Such as `tensor(float)` or `seq(map(int64,tensor(float)))`."""
    shape: list[Extent]
    """Each extent is a number, a name, or None."""


@dataclass
class ModelMetadata:
    """What the file says of itself."""

    producer_name: str
    graph_name: str
    graph_description: str
    domain: str
    description: str
    version: int
    custom_metadata_map: dict[str, str]


def argument(name: str, coded_type: str, shape: list[Extent] | None) -> NodeArg:
    def named(code: re.Match[str]) -> str:
        return ELEMENT_TYPES.get(int(code[0]), ("undefined",))[0]

    return NodeArg(name, re.sub(r"-?\d+", named, coded_type), list(shape or []))


def metadata(file: _Declared) -> ModelMetadata:
    return ModelMetadata(
        file["producer_name"],
        file["graph_name"],
        file["graph_description"],
        file["domain"],
        file["description"],
        # ONNX Runtime's number for a file that has none.
        2**63 - 1 if file["version"] is None else file["version"],
        dict(file["metadata"]),
    )
