"""Translates a JAX function of one fixed-size image into ONNX, primitive by primitive.

It supports what our networks use, and raises NotImplementedError for anything else. jax2onnx has
far more, but its newer releases need an older Orbax than ours, and its older ones fail on JAX 0.12.
"""

from collections.abc import Callable, Sequence
from typing import Any, cast

import jax
import numpy as np
import onnx
from jax.extend import core
from onnx import helper, numpy_helper

_OPSET, _IR_VERSION = 18, 9
_CAPITALISED = "abs add div exp log max min mul neg pow sqrt sub tanh"
# JAX's primitives that are one ONNX operator with the same arguments.
_EQUIVALENT_OPERATORS = {
    **{name: name.capitalize() for name in _CAPITALISED.split()},
    "logistic": "Sigmoid",
    "gt": "Greater",
    "lt": "Less",
    "stop_gradient": "Identity",
}
_CALL_PRIMITIVES = {"jit", "closed_call", "custom_jvp_call", "custom_vjp_call"}
_CHANNELS_LAST = ((0, 3, 1, 2), (3, 2, 0, 1), (0, 3, 1, 2))  # of input, kernel and output
_REDUCTIONS = {"reduce_sum": "ReduceSum", "reduce_max": "ReduceMax", "reduce_min": "ReduceMin"}


def _check_supported(supported: bool, operation: str) -> None:
    if not supported:
        raise NotImplementedError(f"its {operation} cannot be translated")


def _find_live_equations(jaxpr: Any) -> list[Any]:
    """Returns the equations that the outputs depend on (dead-code elimination)."""
    live_variables, equations = set(map(id, jaxpr.outvars)), []
    for equation in reversed(jaxpr.eqns):
        if live_variables.intersection(map(id, equation.outvars)):
            live_variables.update(map(id, equation.invars))
            equations.append(equation)
    return equations[::-1]


class _Graph:
    """An ONNX graph that is being built.

    A value is the name of a node's output, or an array if it does not depend on the image.
    """

    def __init__(self) -> None:
        self.nodes: list[onnx.NodeProto] = []
        self.constants: list[onnx.TensorProto] = []

    def get_value_name(self, value: Any) -> str:
        if isinstance(value, str):
            return value
        array = np.array(value, np.int64) if isinstance(value, list | tuple) else np.asarray(value)
        self.constants.append(numpy_helper.from_array(array, f"constant{len(self.constants)}"))
        return str(self.constants[-1].name)

    def add_node(self, kind: str, *inputs: Any, outputs: int = 1, **attributes: Any) -> str:
        names = [f"value{len(self.nodes)}_{index}" for index in range(outputs)]
        self.nodes.append(
            helper.make_node(kind, list(map(self.get_value_name, inputs)), names, **attributes)
        )
        return names[0]

    def interpret_jaxpr(
        self, jaxpr: Any, constants: Sequence[Any], inputs: Sequence[Any]
    ) -> list[Any]:
        values = dict(zip((*jaxpr.constvars, *jaxpr.invars), (*constants, *inputs), strict=True))

        def read_variable(variable: Any) -> Any:
            return (
                np.asarray(variable.val, cast(Any, variable.aval).dtype)
                if isinstance(variable, core.Literal)
                else values[variable]
            )

        for equation in _find_live_equations(jaxpr):
            arguments = list(map(read_variable, equation.invars))
            if equation.primitive.name in _CALL_PRIMITIVES:
                inner = equation.params.get("jaxpr") or equation.params["call_jaxpr"]
                results = self.interpret_jaxpr(inner.jaxpr, inner.consts, arguments)
            elif any(isinstance(argument, str) for argument in arguments):
                results = self.translate_equation(equation, arguments)
            else:
                results = jax.tree.leaves(equation.primitive.bind(*arguments, **equation.params))
            values.update(zip(equation.outvars, results, strict=False))
        return list(map(read_variable, jaxpr.outvars))

    def translate_equation(self, equation: Any, arguments: list[Any]) -> list[str]:
        kind, options, x = equation.primitive.name, equation.params, arguments[0]
        source, result = equation.invars[0].aval, equation.outvars[0].aval
        unit = np.ones((), result.dtype)
        rules: dict[str, Callable[[], str]] = {
            "square": lambda: self.add_node("Mul", x, x),
            "integer_pow": lambda: self.add_node("Pow", x, unit * options["y"]),
            "rsqrt": lambda: self.add_node("Div", unit, self.add_node("Sqrt", x)),
            "expm1": lambda: self.add_node("Sub", self.add_node("Exp", x), unit),
            "select_n": lambda: self.add_node("Where", x, arguments[2], arguments[1]),
            "convert_element_type": lambda: self.add_node(
                "Cast", x, to=helper.np_dtype_to_tensor_dtype(result.dtype)
            ),
            "reshape": lambda: self.add_node("Reshape", x, result.shape),
            "squeeze": lambda: self.add_node("Reshape", x, result.shape),
            "transpose": lambda: self.add_node("Transpose", x, perm=options["permutation"]),
            "concatenate": lambda: self.add_node("Concat", *arguments, axis=options["dimension"]),
            "cumsum": lambda: self.add_node(
                "CumSum", x, np.int64(options["axis"]), reverse=int(options["reverse"])
            ),
            "top_k": lambda: self.add_node("TopK", x, [options["k"]], outputs=2),
            "slice": lambda: self.add_node(
                "Slice",
                x,
                options["start_indices"],
                options["limit_indices"],
                list(range(source.ndim)),
                options["strides"] or [1] * source.ndim,
            ),
            "rev": lambda: self.add_reverse(x, source.shape, options["dimensions"]),
            "broadcast_in_dim": lambda: self.add_broadcast(
                x, source.shape, result.shape, options["broadcast_dimensions"]
            ),
            "gather": lambda: self.add_gather(equation, arguments),
            "dot_general": lambda: self.add_matmul(
                arguments, [v.aval.ndim for v in equation.invars], options["dimension_numbers"]
            ),
            "conv_general_dilated": lambda: self.add_convolution(arguments, options),
        }
        if kind in _EQUIVALENT_OPERATORS:
            return [self.add_node(_EQUIVALENT_OPERATORS[kind], *arguments)]
        if kind in _REDUCTIONS:
            return [self.add_node(_REDUCTIONS[kind], x, options["axes"], keepdims=0)]
        _check_supported(kind in rules and not (kind == "select_n" and len(arguments) > 3), kind)
        return [rules[kind]()]

    def add_broadcast(
        self, x: str, shape: Sequence[int], target: Sequence[int], axes: Sequence[int]
    ) -> str:
        sizes = dict(zip(axes, shape, strict=True))
        return self.add_node(
            "Expand",
            self.add_node("Reshape", x, [sizes.get(a, 1) for a in range(len(target))]),
            target,
        )

    def add_reverse(self, x: str, shape: Sequence[int], axes: Sequence[int]) -> str:
        for axis in axes:
            x = self.add_node("Gather", x, np.arange(shape[axis])[::-1], axis=axis)
        return x

    def add_gather(self, equation: Any, arguments: list[Any]) -> str:
        """A gather with constant indices. Running it on the flat positions gives ONNX's indices."""
        _check_supported(not isinstance(arguments[1], str), "gather at computed indices")
        source = equation.invars[0].aval
        positions = np.arange(source.size, dtype=np.int32).reshape(source.shape)
        indices = equation.primitive.bind(
            positions,
            arguments[1],
            **{**equation.params, "fill_value": None, "mode": jax.lax.GatherScatterMode.CLIP},
        )
        return self.add_node("Gather", self.add_node("Reshape", arguments[0], [-1]), indices)

    def add_matmul(self, arguments: list[Any], ranks: list[int], dimensions: Any) -> str:
        axes = [list(axis_group) for pair in dimensions for axis_group in pair]
        _check_supported(ranks[1] <= 2 and axes == [[ranks[0] - 1], [0], [], []], "tensor product")
        return self.add_node("MatMul", *arguments)

    def add_convolution(self, arguments: list[Any], options: dict[str, Any]) -> str:
        """A convolution between transposes, because Flax puts channels last and ONNX second."""
        is_undilated = set(options["lhs_dilation"]) == {options["batch_group_count"]} == {1}
        layout = tuple(options["dimension_numbers"])
        fixed_kernel = not isinstance(arguments[1], str)
        _check_supported(
            is_undilated and fixed_kernel and layout == _CHANNELS_LAST, "kind of convolution"
        )
        x, kernel = (
            self.add_node("Transpose", arguments[0], perm=(0, 3, 1, 2)),
            np.transpose(arguments[1], (3, 2, 0, 1)),
        )
        pads = np.transpose(options["padding"]).ravel().tolist()
        convolved = self.add_node(
            "Conv",
            x,
            kernel,
            strides=options["window_strides"],
            pads=pads,
            dilations=options["rhs_dilation"],
            group=options["feature_group_count"],
        )
        return self.add_node("Transpose", convolved, perm=(0, 2, 3, 1))


def convert_to_onnx(
    function: Callable[[jax.Array], dict[str, jax.Array]], shape: tuple[int, int]
) -> bytes:
    """Serialises `function` as an ONNX model whose input is `image`, float32 of `shape`."""
    closed_jaxpr, outputs = jax.make_jaxpr(function, return_shape=True)(np.zeros(shape, np.float32))
    graph = _Graph()
    for name, value in zip(
        sorted(outputs),
        graph.interpret_jaxpr(closed_jaxpr.jaxpr, closed_jaxpr.consts, ["image"]),
        strict=True,
    ):
        graph.nodes.append(helper.make_node("Identity", [graph.get_value_name(value)], [name]))

    def make_value_info(name: str, shape: tuple[int, ...]) -> onnx.ValueInfoProto:
        return helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, shape)

    signature = (
        [make_value_info("image", shape)],
        [make_value_info(name, output.shape) for name, output in outputs.items()],
    )
    body = helper.make_graph(graph.nodes, "thv-jax", *signature, graph.constants)
    model = helper.make_model(
        body, ir_version=_IR_VERSION, opset_imports=[helper.make_opsetid("", _OPSET)]
    )
    return bytes(model.SerializeToString())
