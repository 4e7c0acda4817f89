"""A model that is ready to run."""

from __future__ import annotations

import copy
import os
import threading
import warnings
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from tenon import _native
from tenon._errors import InputError
from tenon._model import Source, path_or_bytes
from tenon.onnxruntime import _environment
from tenon.onnxruntime._binding import IOBinding
from tenon.onnxruntime._defaults import Defaults
from tenon.onnxruntime._described import ModelMetadata, NodeArg, argument, metadata
from tenon.onnxruntime._options import GraphOptimizationLevel, RunOptions, SessionOptions
from tenon.onnxruntime._value import OrtValue, unwrapped

Providers = Sequence[str | tuple[str, Mapping[str, Any]]]

# In earlier files every initializer had to be listed as an input, so that says nothing.
_FIRST_IR_WITH_DEFAULTS = 4


def _warn_of_others(providers: Providers | None) -> None:
    listed = [providers] if isinstance(providers, str) else providers or []
    names = [own if isinstance(own, str) else own[0] for own in listed]
    if others := [name for name in names if name != _environment.PROVIDER]:
        warnings.warn(f"tenon has no {', '.join(others)}, and runs on the CPU", stacklevel=3)


class InferenceSession:
    """An ONNX model, compiled from its path or its contents. Any number of threads may run it.

    A provider other than `CPUExecutionProvider` gives a warning. A saved model is refused.
    """

    def __init__(
        self,
        path_or_bytes: Source,
        sess_options: SessionOptions | None = None,
        providers: Providers | None = None,
        provider_options: Sequence[Mapping[str, Any]] | None = None,
        **kwargs: object,
    ) -> None:
        _warn_of_others(providers)
        # Of the other keywords, ONNX Runtime reads two that cannot change results.
        if kwargs.get("read_config_from_model"):
            raise InputError("tenon does not read a session's options from its model")
        self._sess_options = copy.deepcopy(sess_options) or SessionOptions()
        if self._sess_options.enable_profiling:
            warnings.warn("no profile is written; see tenon.Compiled.profile", stacklevel=2)
        self._compile(path_or_bytes)

    def _compile(self, source: Source) -> None:
        given, source = self._sess_options, path_or_bytes(source)
        model, file = _native.Model.load_onnx(source)
        self._model_bytes = source if isinstance(source, bytes) else None
        self._model_path = None if isinstance(source, bytes) else os.path.abspath(source)
        self._metadata = metadata(file)
        declared = [argument(*own) for own in file["inputs"]]
        self._outputs = [argument(*own) for own in file["outputs"]]
        for own in declared + self._outputs:
            own.shape = [given._dimensions.get(str(extent), extent) for extent in own.shape]
        required = {name for name, _, _ in model.ports()[0]}
        self._inputs = [own for own in declared if own.name in required]
        defaults = [own for own in declared if own.name not in required]
        self._overridable = defaults if file["ir_version"] >= _FIRST_IR_WITH_DEFAULTS else []

        if fixed := given._initializers.keys() - {own.name for own in defaults}:
            raise InputError(f'"{min(fixed)}" is not an initializer that is also an input')
        model = model.with_weights(given._initializers)
        for name in given._dimensions.keys() & model.dimensions():
            model = model.with_dimension(name, given._dimensions[name])
        if given.optimized_model_filepath:
            model.export(given.optimized_model_filepath, None, {})

        is_exact = given.graph_optimization_level == GraphOptimizationLevel.ORT_DISABLE_ALL
        options = _native.Options(
            opt=1 if is_exact else 2,
            threads=given.intra_op_num_threads if given.intra_op_num_threads > 0 else None,
            seed=_environment.seed,
        )
        names = [own.name for own in self._overridable]
        self._defaults = Defaults(model, options, names) if names else None
        self._compiled = model.compile(options) if names else model.give_up(options)

    def run(
        self,
        output_names: Sequence[str] | None,
        input_feed: Mapping[str, Any],
        run_options: RunOptions | None = None,
    ) -> list[Any]:
        """Gives the outputs that are named, or else all of them. See `tenon.Compiled.run`."""
        compiled = self._compiled
        if type(input_feed) is not dict or self._defaults:
            input_feed = dict(input_feed)
            compiled = self._defaults and self._defaults.compiled_for(input_feed) or compiled
        cancel = run_options._cancel if run_options else None
        return compiled.run(input_feed, output_names or None, None, cancel, False)

    def run_async(
        self,
        output_names: Sequence[str] | None,
        input_feed: Mapping[str, Any],
        callback: Callable[[list[Any], Any, str], object],
        user_data: Any,
        run_options: RunOptions | None = None,
    ) -> None:
        """Runs on a new thread, and calls `callback(results, user_data, error)` there."""
        feed = dict(input_feed)

        def serve() -> None:
            try:
                results = self.run(output_names, feed, run_options)
            except Exception as error:
                callback([], user_data, str(error))
            else:
                callback(results, user_data, "")

        threading.Thread(target=serve).start()

    def run_with_ort_values(
        self,
        output_names: Sequence[str] | None,
        input_dict_ort_values: Mapping[str, OrtValue],
        run_options: RunOptions | None = None,
    ) -> list[OrtValue]:
        """As `run`, on `OrtValue`s."""
        feed = {name: unwrapped(value) for name, value in input_dict_ort_values.items()}
        return [OrtValue(result) for result in self.run(output_names, feed, run_options)]

    def io_binding(self) -> IOBinding:
        """A binding with no inputs and no outputs."""
        return IOBinding(self)

    def run_with_iobinding(
        self, iobinding: IOBinding, run_options: RunOptions | None = None
    ) -> None:
        """Runs on a binding's inputs, and leaves the results in it."""
        if not iobinding._places:
            raise InputError("no output has been bound")
        iobinding._receive(self.run(list(iobinding._places), iobinding._inputs, run_options))

    def get_inputs(self) -> list[NodeArg]:
        """The inputs that have no initializer."""
        return list(self._inputs)

    def get_outputs(self) -> list[NodeArg]:
        """The outputs, as the file declares them."""
        return list(self._outputs)

    def get_overridable_initializers(self) -> list[NodeArg]:
        """The inputs that have an initializer. A run that gives one a new value compiles."""
        return list(self._overridable)

    def get_modelmeta(self) -> ModelMetadata:
        """What the file says of itself."""
        return self._metadata

    def get_session_options(self) -> SessionOptions:
        """The options that it was made with."""
        return self._sess_options

    def get_providers(self) -> list[str]:
        """Just `CPUExecutionProvider`."""
        return [_environment.PROVIDER]

    def get_provider_options(self) -> dict[str, dict[str, str]]:
        """That provider has none."""
        return {_environment.PROVIDER: {}}

    def set_providers(
        self,
        providers: Providers | None = None,
        provider_options: Sequence[Mapping[str, Any]] | None = None,
    ) -> None:
        """Warns of any but `CPUExecutionProvider`."""
        _warn_of_others(providers)

    def enable_fallback(self) -> None:
        """Has no effect, since there is one provider."""

    def disable_fallback(self) -> None:
        """Has no effect, since there is one provider."""

    def end_profiling(self) -> str:
        """The empty string, since no profile is written."""
        return ""

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_compiled": None, "_defaults": None}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        self._compile(state["_model_bytes"] or state["_model_path"])
