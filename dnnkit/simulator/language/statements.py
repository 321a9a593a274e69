"""Translates statements. A branch divides the active threads, and they join again after it."""

import numpy as np
from pycparser import c_ast

from dnnkit.simulator.datatypes import BOOL, VOID
from dnnkit.simulator.faults import SourceError
from dnnkit.simulator.language.declarations import declaration, nothing
from dnnkit.simulator.language.expressions import expression
from dnnkit.simulator.language.operators import condition
from dnnkit.simulator.language.parser import Node
from dnnkit.simulator.language.scope import Scope, Statement
from dnnkit.simulator.language.values import constant, constant_integer, convert, integer
from dnnkit.simulator.machine.loops import Loop
from dnnkit.simulator.machine.state import Machine
from dnnkit.simulator.machine.threads import NOBODY


def statement(scope: Scope, node: Node) -> Statement:
    with scope.at(node):
        match node:
            case c_ast.Compound():
                with scope.nested():
                    return block(scope, node.block_items)
            case c_ast.Decl() | c_ast.Typedef() | c_ast.StaticAssert():
                return declaration(scope, node)
            case c_ast.DeclList():
                return sequence([statement(scope, each) for each in node.decls])
            case c_ast.If():
                return _if(scope, node)
            case c_ast.For() | c_ast.While() | c_ast.DoWhile():
                with scope.nested("break", "continue"):
                    return _loop(scope, node)
            case c_ast.Switch():
                with scope.nested("break"):
                    return _switch(scope, node)
            case c_ast.Break() | c_ast.Continue():
                return _jump(scope, type(node).__name__.lower())
            case c_ast.Return():
                return _return(scope, node)
            case c_ast.EmptyStatement():
                return nothing
            case c_ast.Label() | c_ast.Case() | c_ast.Default():
                raise SourceError("a label is only supported as a `case` directly in a switch")
        value = expression(scope, node)
        return lambda m: m.compute(value)


def block(scope: Scope, nodes: list[Node] | None) -> Statement:
    return sequence([statement(scope, node) for node in nodes or []])


def sequence(steps: list[Statement]) -> Statement:
    def run(m: Machine) -> None:
        for step in steps:
            if not m.active:
                return
            step(m)

    return run


def _if(scope: Scope, node: Node) -> Statement:
    test, line = condition(expression(scope, node.cond)), scope.line
    then, otherwise = block(scope, [node.iftrue]), block(scope, node.iffalse and [node.iffalse])

    def run(m: Machine) -> None:
        everyone = m.active
        m.active, others = m.branch(m.use(test), line)
        then(m)
        done, m.active = m.active, others
        otherwise(m)
        m.active = everyone.join([done, m.active])

    return run


def _loop(scope: Scope, node: Node) -> Statement:
    start = statement(scope, node.init) if getattr(node, "init", None) else nothing
    test = condition(expression(scope, node.cond)) if node.cond else constant(BOOL, True)
    step = block(scope, [node.next] if getattr(node, "next", None) else [])
    body = block(scope, getattr(node.stmt, "block_items", [node.stmt]))  # in the loop's own scope
    line, tests_first = scope.line, not isinstance(node, c_ast.DoWhile)

    def run(m: Machine) -> None:
        everyone, outer, loop = m.active, m.left, Loop(m, line)
        m.left = {"break": [], "continue": []}
        start(m)
        while m.active and not loop.is_stuck():
            if tests_first or loop.iteration > 1:
                m.active, finished = m.branch(m.use(test), line)
                m.left["break"] += [finished] if finished else []
            running = m.active
            body(m)
            m.active, m.left["continue"] = running.join([m.active, *m.left["continue"]]), []
            step(m)
        loop.end()
        m.active, m.left = everyone.join([m.active, *m.left["break"]]), outer

    return run


def _switch(scope: Scope, node: Node) -> Statement:
    value, line = integer(expression(scope, node.cond), "the value of a switch"), scope.line
    cases: dict[int | None, Statement] = {}  # None stands for `default`
    for case in getattr(node.stmt, "block_items", [node.stmt]) or []:
        with scope.at(case), scope.nested():
            if not isinstance(case, c_ast.Case | c_ast.Default):
                raise SourceError("a switch must begin with `case` or `default`")
            label = None
            if isinstance(case, c_ast.Case):
                written = integer(expression(scope, case.expr), "a case")
                label = constant_integer(convert(written, value.type), "a case")
            if label in cases:
                raise SourceError("this case appears twice")
            cases[label] = block(scope, case.stmts)
    labels = np.array([label for label in cases if label is not None], value.type.dtype)

    def run(m: Machine) -> None:
        everyone, outer, values = m.active, m.left, m.use(value)
        m.left, m.active = {**outer, "break": []}, NOBODY
        paths = {int(label): everyone.where(values == label) for label in labels}
        unmatched = everyone.where(~np.isin(values, labels))
        m.count_divergence([*paths.values(), unmatched], line)
        for label, body in cases.items():  # threads that did not break go on to the next case
            m.active = everyone.join([m.active, unmatched if label is None else paths[label]])
            body(m)
        skipped = NOBODY if None in cases else unmatched
        m.active, m.left = everyone.join([m.active, skipped, *m.left["break"]]), outer

    return run


def _jump(scope: Scope, keyword: str) -> Statement:
    if keyword not in scope.jumps:
        raise SourceError(f"this `{keyword}` is not inside a loop")

    def run(m: Machine) -> None:
        m.left[keyword].append(m.active)
        m.active = NOBODY

    return run


def _return(scope: Scope, node: Node) -> Statement:
    function, value = scope.function, node.expr and expression(scope, node.expr)
    if (value.type if value else VOID) == VOID and function.result != VOID:
        raise SourceError(f"{function.name} must return {function.result}")
    if value and value.type != VOID:
        if function.result == VOID:
            raise SourceError(f"{function.name} is void, so it cannot return a value")
        value = convert(value, function.result)

    def run(m: Machine) -> None:
        if value:
            values, causes = m.compute(value)
            if function.result != VOID:
                m.registers[function].write(m, values, causes)
        if function.is_kernel:
            m.exited[m.active.ids - m.first_id] = True
        m.active = NOBODY

    return run
