"""ONNX's standard back-end interface. It needs the package `onnx`.

The module itself can be given to `onnx.backend.test.BackendTest`.
"""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import onnx
from onnx.backend import base

from tenon import _native
from tenon._errors import DeviceError, InputError, ModelError
from tenon._model import Source, path_or_bytes
from tenon.onnxruntime import InferenceSession


class BackendRep(base.BackendRep):
    """A compiled model, from `prepare`."""

    def __init__(self, session: InferenceSession) -> None:
        self._session = session
        self._names = [argument.name for argument in session.get_inputs()]
        names = [argument.name for argument in session.get_outputs()]
        self._results = base.namedtupledict("Outputs", names)

    def run(self, inputs: Any, **kwargs: Any) -> tuple[Any, ...]:
        """Runs it on a list of inputs, a dictionary of them, or just one.

        The results can be indexed by position and by name.
        """
        _refuse(kwargs)
        if not isinstance(inputs, Mapping):
            values = inputs if isinstance(inputs, list | tuple) else [inputs]
            if len(values) != len(self._names):
                count = len(self._names)
                raise InputError(f"the model takes {count} input(s), but was given {len(values)}")
            inputs = dict(zip(self._names, values, strict=True))
        return self._results(*self._session.run(None, inputs))


class Backend(base.Backend):
    """Compiles ONNX models for the processor."""

    @classmethod
    def supports_device(cls, device: str) -> bool:
        """Whether `device` is `CPU`."""
        return device.split(":")[0] == "CPU"

    @classmethod
    def is_compatible(
        cls, model: onnx.ModelProto | Source, device: str = "CPU", **kwargs: Any
    ) -> bool:
        """Whether tenon supports all that the model uses, on that device."""
        try:
            _native.Model.load_onnx(_source(model))
        except ModelError:
            return False
        return cls.supports_device(device)

    @classmethod
    def prepare(
        cls, model: onnx.ModelProto | Source, device: str = "CPU", **kwargs: Any
    ) -> BackendRep:
        """Compiles a `ModelProto`, the contents of an ONNX file, or the file at a path."""
        _refuse(kwargs)
        if not cls.supports_device(device):
            raise DeviceError(f"the device must be CPU, not {device}")
        return BackendRep(InferenceSession(_source(model)))

    @classmethod
    def run_model(
        cls, model: onnx.ModelProto | Source, inputs: Any, device: str = "CPU", **kwargs: Any
    ) -> tuple[Any, ...]:
        """Compiles a model, and runs it once."""
        return cls.prepare(model, device, **kwargs).run(inputs)

    @classmethod
    def run_node(
        cls,
        node: onnx.NodeProto,
        inputs: Any,
        device: str = "CPU",
        outputs_info: Sequence[tuple[np.dtype[Any], tuple[int, ...]]] | None = None,
        **kwargs: Any,
    ) -> tuple[Any, ...]:
        """Runs one node on arrays, at the keyword `opset_version` or else at the newest opset."""
        helper, names = onnx.helper, [name for name in node.input if name]
        if not isinstance(inputs, Mapping):
            if len(inputs) != len(names):
                raise InputError(f"the node takes {len(names)} input(s), not {len(inputs)}")
            inputs = dict(zip(names, inputs, strict=True))
        arrays = {name: np.asarray(value) for name, value in inputs.items()}
        typed = [
            helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(x.dtype), x.shape)
            for name, x in arrays.items()
        ]
        results = [helper.make_empty_tensor_value_info(name) for name in node.output if name]
        newest = {
            "": onnx.defs.onnx_opset_version(),
            "ai.onnx.ml": onnx.defs.onnx_ml_opset_version(),
        }
        opsets = newest | {node.domain: kwargs.pop("opset_version", newest.get(node.domain, 1))}
        model = helper.make_model(
            helper.make_graph([node], node.op_type, typed, results),
            opset_imports=[helper.make_opsetid(*opset) for opset in opsets.items()],
        )
        return cls.run_model(model, arrays, device, **kwargs)


def _source(model: onnx.ModelProto | Source) -> str | bytes:
    if isinstance(model, onnx.ModelProto):
        return bytes(model.SerializeToString())
    return path_or_bytes(model)


def _refuse(keywords: Mapping[str, Any]) -> None:
    # ONNX's test runner passes on the tolerances that it is given.
    if unknown := keywords.keys() - {"rtol", "atol"}:
        raise InputError(f"there is no option {min(unknown)}")


is_compatible = Backend.is_compatible
prepare = Backend.prepare
run_model = Backend.run_model
run_node = Backend.run_node
supports_device = Backend.supports_device
