"""Translates a whole source: its functions, and the declarations between them."""

from dataclasses import dataclass

import numpy as np
from pycparser import c_ast

from dnnkit.simulator import datatypes as dt
from dnnkit.simulator.faults import SourceError
from dnnkit.simulator.language import typenames
from dnnkit.simulator.language.declarations import declaration, initialise
from dnnkit.simulator.language.expressions import expression, type_of, variable
from dnnkit.simulator.language.parser import CONSTEXPR, DEVICE, GLOBAL, REFERENCE, Node, parse
from dnnkit.simulator.language.preprocessor import TYPEDEFS, Preprocessed
from dnnkit.simulator.language.scope import Function, Scope, Statement, Variable, walk
from dnnkit.simulator.language.statements import block, sequence
from dnnkit.simulator.language.values import constant_integer

MAX_CALL_DEPTH = 16


@dataclass
class Program:
    """A kernel with all that it uses."""

    parameters: list[Variable]
    variables: list[Variable]  # those that are in memory
    max_threads: int
    run: Statement
    gpu_source: str


def translate(source: str, name: str) -> Program:
    preprocessed = Preprocessed(source)
    types = {new: typenames.from_keywords(old.split()) for new, old in TYPEDEFS.items()}
    types |= typenames.BUILT_IN
    if preprocessed.has_half:
        types |= {"half": dt.HALF, "half2": dt.HALF2}
    file = Function("", 1, dt.VOID, [])
    scope, nodes, steps = Scope(types, file), parse(preprocessed.tokens, types), []
    try:
        with np.errstate(all="ignore"):
            for node in nodes:
                with scope.at(node):
                    if isinstance(node, c_ast.FuncDef):
                        _define(scope, node)
                    elif isinstance(getattr(node, "type", None), c_ast.FuncDecl):
                        _declare(scope, node)
                    else:
                        steps.append(declaration(scope, node, top_level=True))
    except SourceError as error:
        raise SourceError(error.reason, scope.line) from None
    except RecursionError:
        raise SourceError("the code is nested too deeply", scope.line) from None
    kernels = {f.name: f for f in scope.names.values() if isinstance(f, Function) and f.is_kernel}
    if name not in kernels:
        found = ", ".join(kernels) or "none"
        raise ValueError(f"the source has no __global__ function named {name!r}; it has: {found}")
    kernel, used = kernels[name], {file: 0}
    _follow_calls(kernel, kernel.line, [], used)
    variables = [each for function in used for each in function.variables]
    run = sequence([*steps, kernel.body])  # type: ignore[list-item]
    return Program(kernel.parameters, variables, kernel.max_threads, run, preprocessed.for_gpu())


def _declare(scope: Scope, node: Node) -> Function:
    """As under CuPy, a function with neither `__global__` nor `__device__` is a device function."""
    keywords = getattr(node, "funcspec", [])
    if (
        not isinstance(node.type, c_ast.FuncDecl)
        or {GLOBAL, DEVICE} <= set(keywords)
        or set(node.storage) - {"static", "extern", CONSTEXPR}
    ):
        raise SourceError(f"`{node.name}` must be a function with either __global__ or __device__")
    result, parameters = type_of(scope, node.type.type), []
    for each in node.type.args.params if node.type.args else []:
        if not isinstance(each, c_ast.Decl | c_ast.Typename) or any(
            getattr(each, kind, None) for kind in ("storage", "funcspec")
        ):
            raise SourceError("each parameter needs a type and a name, and nothing else")
        type = type_of(scope, each.type)
        parameters.append(Variable(each.name, dt.pointer(type.target) if type.shape else type))
    if [(each.name, each.type) for each in parameters] == [(None, dt.VOID)]:
        parameters = []
    function = Function(node.name, scope.line, result, parameters, GLOBAL in keywords)
    for bounds in node.align:
        first = getattr(bounds.alignment, "exprs", [bounds.alignment])[0]
        function.max_threads = constant_integer(expression(scope, first), "__launch_bounds__")
    if function.is_kernel and (result != dt.VOID or any(p.type.reference for p in parameters)):
        raise SourceError("a __global__ function must return void, and cannot take a reference")
    if result.reference or result.kind in ("array", "auto"):
        raise SourceError("a function that returns a reference, an array or auto is not supported")
    if any(not each.type.size for each in parameters):
        raise SourceError("a parameter cannot be void or auto")
    earlier = scope.names.get(node.name)
    if isinstance(earlier, Function):
        if _signature(earlier) != _signature(function):
            raise SourceError(f"two functions named {node.name} are not supported; rename one")
        if not earlier.body:
            earlier.parameters, earlier.max_threads = parameters, function.max_threads
        return earlier
    scope.add(node.name, function)
    return function


def _signature(function: Function) -> list[object]:
    parameters = [(each.type, each.type.reference) for each in function.parameters]
    return [function.is_kernel, function.result, *parameters]


def _define(scope: Scope, node: Node) -> None:
    function, file = _declare(scope, node.decl), scope.function
    if function.body or node.param_decls:
        raise SourceError(f"{function.name} is already defined, or its head is not valid")
    scope.function, scope.addressed = function, _addressed(scope, node.body)
    with scope.nested():
        steps = []
        for parameter in function.parameters:  # an argument arrives in a register
            own = scope.new_variable(parameter.name, parameter.type)
            scope.add(parameter.name, own if own.array else parameter)
            if own.array:
                steps.append(initialise(own, variable(parameter, scope.line)))
        steps.append(block(scope, node.body.block_items))
    match node.body.block_items:
        case [c_ast.Return(expr=formula)] if CONSTEXPR in node.decl.storage:
            function.formula = formula
    function.body, scope.function, scope.addressed = sequence(steps), file, set()


def _addressed(scope: Scope, body: Node) -> set[str]:
    """The names that follow `&`, or that are bound to a reference."""
    operands = []
    for node in walk(body):
        match node:
            case c_ast.UnaryOp(op="&"):
                operands.append(node.expr)
            case c_ast.Decl(type=c_ast.PtrDecl(quals=quals)) if REFERENCE in quals:
                operands.append(node.init)
            case c_ast.Cast(to_type=c_ast.Typename(type=c_ast.PtrDecl(quals=quals))) if (
                REFERENCE in quals
            ):
                operands += (
                    walk(node.expr) if isinstance(node.expr, c_ast.FuncCall) else [node.expr]
                )
            case c_ast.FuncCall(name=c_ast.ID(name=name), args=c_ast.ExprList(exprs=arguments)):
                parameters = getattr(scope.names.get(name), "parameters", [])
                pairs = zip(arguments, parameters, strict=False)
                operands += [argument for argument, each in pairs if each.type.reference]
    return {operand.name for operand in operands if isinstance(operand, c_ast.ID)}


def _follow_calls(
    function: Function, line: int, callers: list[Function], used: dict[Function, int]
) -> None:
    """Add to `used` the function that is called on `line`, and all that it calls.

    Its value in `used` is the depth of the calls that it makes.
    """
    if not function.body:
        raise SourceError(f"{function.name} is declared, but it has no body", line)
    if function in callers or len(callers) + used.get(function, 0) > MAX_CALL_DEPTH:
        raise SourceError(
            f"recursion, or more than {MAX_CALL_DEPTH} nested calls, is not supported; use a loop",
            line,
        )
    if function not in used:
        for callee, call_line in function.calls.items():
            _follow_calls(callee, call_line, [*callers, function], used)
        used[function] = max((used[callee] + 1 for callee in function.calls), default=0)
