"""A captured graph, with the forms that its calls have needed."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import torch

from tenon._compiled import Compiled
from tenon._options import Options
from tenon.torch._export import Axis, Exported, Number, export, input_name
from tenon.torch._tensors import Snapshot, WithoutGradient, to_array, to_tensor

# How many exports of one graph are kept, and how many sets of weights for each. A layer that is
# compiled by itself is one graph with the weights of all its instances.
_MOST_FORMS = 16
_MOST_WEIGHTS = 64


@dataclass
class _Form:
    constants: list[Any]
    exported: Exported
    compiled: dict[tuple[int, ...], tuple[Snapshot, Compiled]]


def _is_weight(example: Any) -> bool:
    return isinstance(example, torch.nn.Parameter) or hasattr(example, "_dynamo_static_input_type")


def _is_float(node: torch.fx.Node) -> bool:
    traced = node.meta["example_value"]
    is_scalar = isinstance(traced, torch.Tensor) and (traced.dtype, traced.ndim) == (
        torch.float64,
        0,
    )
    return is_scalar and all(user.target == "item" for user in node.users)


class Graph:
    """PyTorch's guards see to it that every call has arguments like the examples."""

    def __init__(
        self, module: torch.fx.GraphModule, examples: Sequence[Any], options: Options
    ) -> None:
        self._module, self._options = module, options
        self._forms: list[_Form] = []
        nodes = module.graph.find_nodes(op="placeholder")
        traced = [node.meta["example_value"] for node in nodes]
        self._floats = [at for at, node in enumerate(nodes) if _is_float(node)]
        tensors = [at for at, own in enumerate(traced) if isinstance(own, torch.Tensor)]
        tensors = [at for at in tensors if at not in self._floats]
        self._weights = [at for at in tensors if _is_weight(examples[at])]
        self._inputs = {input_name(at): at for at in tensors if at not in self._weights}
        self._varying: dict[Axis, str] = {
            (at, axis): str(extent)
            for at in tensors
            for axis, extent in enumerate(traced[at].shape)
            if isinstance(extent, torch.SymInt)
        }
        axes = {symbol: axis for axis, symbol in self._varying.items()}
        others = [at for at in range(len(nodes)) if at not in tensors]
        symbols = {at: str(traced[at]) for at in others if isinstance(traced[at], torch.SymInt)}
        self._extents = {at: axes[symbol] for at, symbol in symbols.items() if symbol in axes}
        self._constants = [at for at in others if at not in self._extents]
        (results,) = module.graph.output_node().args
        self._is_tensor = [isinstance(own.meta["example_value"], torch.Tensor) for own in results]

    def _form(self, arguments: list[Any]) -> _Form:
        constants = [arguments[at] for at in self._constants]
        for form in self._forms:
            if form.constants == constants and form.exported.serves(arguments):
                return form
        form = _Form(constants, export(self._module, arguments, self._varying, self._extents), {})
        self._forms = [form, *self._forms][:_MOST_FORMS]
        return form

    def _compiled(self, arguments: list[Any]) -> Compiled:
        form, weights = self._form(arguments), [arguments[at] for at in self._weights]
        owners = tuple(map(id, weights))
        known = form.compiled.get(owners)
        if known is None or not known[0].holds(weights):
            arrays = {input_name(at): to_array(arguments[at]) for at in self._weights}
            compiled = form.exported.model.with_weights(arrays).compile(**self._options)
            known = Snapshot(weights), compiled
            form.compiled = dict([*form.compiled.items(), (owners, known)][-_MOST_WEIGHTS:])
        return known[1]

    def run(self, *given: Any) -> list[Any]:
        """The graph's results."""
        arguments = list(given)
        for at in self._floats:
            arguments[at] = Number(given[at].item())
        feed = {name: to_array(given[at]) for name, at in self._inputs.items()}
        arrays = self._compiled(arguments)._native.run(feed, None, None, None, False)
        results = [to_tensor(array) for array in arrays]
        if torch.is_grad_enabled():
            sources = [own for own in given if isinstance(own, torch.Tensor) and own.requires_grad]
            results = WithoutGradient.apply(results, *sources)
        kinds = zip(results, self._is_tensor, strict=True)
        return [result if is_tensor else result.item() for result, is_tensor in kinds]
