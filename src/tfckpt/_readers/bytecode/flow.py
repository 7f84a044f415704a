"""Follows a function's steps in order, through its conditions and loops."""

import ast
from dataclasses import replace

from tfckpt._readers.bytecode import calls, expressions, statements
from tfckpt._readers.bytecode.branches import PathBranch, Unfinished, end, joined
from tfckpt._readers.bytecode.limits import (
    MAX_BRANCHES,
    MAX_LOOPS,
    MisfitError,
    TooLargeError,
    UnreadableError,
    tangled,
)
from tfckpt._readers.bytecode.loops import finish_loop
from tfckpt._readers.bytecode.stack import ITERATOR, NULL, CodePath, PendingTarget, expect, same_items
from tfckpt._readers.bytecode.steps import CONDITIONAL_JUMPS, CodeStep
from tfckpt._readers.bytecode.unsupported import refusal

_HANDLERS = {**expressions.HANDLERS, **calls.HANDLERS, **statements.HANDLERS}


def follow(start: CodePath) -> CodePath:
    """Until every path has returned or raised, or has reached the end of the loop's body."""
    root = PathBranch(start)
    waiting = {start.position: [root]}
    while waiting:
        position = min(waiting)
        for branch in joined(waiting.pop(position)):
            if position < len(start.scope.steps):
                for moved in _advance(branch):
                    waiting.setdefault(moved.path.position, []).append(moved)
        if sum(map(len, waiting.values())) > 2 * MAX_BRANCHES:
            raise tangled()
    if root.children:
        raise tangled()
    return root.path


def _advance(branch: PathBranch) -> list[PathBranch]:
    """Take one step. Gives the branches that go on."""
    path, scope = branch.path, branch.path.scope
    scope.work.spend(1 + len(path.stack) // 16)
    position = path.position
    step = scope.steps[position]
    path.position += 1
    if step.name in CONDITIONAL_JUMPS:
        return _fork(branch, step)
    if step.name == "JUMP":
        _jump(path, step.value)
    elif step.name == "FOR_ITER":
        _loop(path, position, step.value)
    elif step.name not in _HANDLERS:
        raise refusal(step.name)
    elif any(branch.unfinished):
        _take_or_wait(branch, step, scope.later_copies.get(position))
    else:
        _HANDLERS[step.name](path, step.value)
    if step.name == "POP_TOP" and not path.statements:
        _meet_rest_of_chain(branch)
    if len(branch.path.stack) > max(scope.code.stack_size, 1):
        raise MisfitError("it needs a larger stack than it declares")
    if branch.path.ended:
        end(branch)
        return []
    return [branch]


def _take_or_wait(branch: PathBranch, step: CodeStep, later_copy: int | None) -> None:
    """In the middle of an expression, whose ending the compiler may have copied into each branch.

    A step that uses what was computed before the test belongs to that ending. The branch then goes back to when it last
    had just its own value, and waits for its sibling at the same place in the next copy.
    """
    path, (size, awaits_result) = branch.path, branch.unfinished
    if len(path.stack) == size + 1:
        branch.retreat = None
        if later_copy is not None and not path.statements:
            branch.retreat = replace(path, position=later_copy, stack=list(path.stack), statements=[])
    if awaits_result and _is_part_of_test(branch, step):
        branch.retreat = None
    _HANDLERS[step.name](path, step.value)
    kept = size + awaits_result
    if branch.retreat and not same_items(path.stack[:kept], branch.retreat.stack[:kept]):
        branch.path, branch.retreat = branch.retreat, None


def _is_part_of_test(branch: PathBranch, step: CodeStep) -> bool:
    """Whether it drops what `and` or `or` tested, or is the second comparison of `a < b < c`."""
    if step.name != "COMPARE":
        return step.name in ("POP_TOP", "SWAP")
    left = expect(branch.path.peek(2), ast.expr)
    return left in branch.path.scope.copied and not (branch.parent and left is branch.parent.test)


def _jump(path: CodePath, target: int) -> None:
    if target >= path.position:
        path.position = target
    elif path.loops and target == path.loops[-1]:
        path.position = len(path.scope.steps)  # where all the paths through a loop's body meet
    else:
        raise UnreadableError("has a while loop")


def _fork(branch: PathBranch, step: CodeStep) -> list[PathBranch]:
    path = branch.path
    test = path.pop()
    keeps_value = step.name.endswith("_OR_POP")
    jumps_if = "TRUE" in step.name
    if step.name.endswith("_NONE"):
        test = ast.Compare(test, [ast.Is() if "NOT" in step.name else ast.IsNot()], [ast.Constant(None)])
    branch.fork(test, not jumps_if, _unfinished(branch, keeps_value or test in path.scope.copied))
    jumping = branch.children[jumps_if].path
    if keeps_value:
        path.scope.copied.add(test)
        jumping.push(test)
    _jump(jumping, step.value)
    for child in branch.children.values():
        _meet_rest_of_chain(child)
    return list(branch.children.values())


def _meet_rest_of_chain(branch: PathBranch) -> None:
    """`if a < b < c` fails in two ways, which must meet to be one test. Each may have its own copy of an ending."""
    path, scope = branch.path, branch.path.scope
    test = branch.parent.test if branch.parent else None
    if not isinstance(test, ast.Compare) or test in scope.copied or len(path.stack) > path.base:
        return
    if test.left not in scope.copied and test.comparators[-1] not in scope.copied:
        return
    while path.position < len(scope.steps):
        scope.work.spend()
        name, target = scope.steps[path.position]
        if name == "JUMP" and target > path.position:
            path.position = target
        elif path.position in scope.later_copies:
            path.position = scope.later_copies[path.position]
        else:
            return


def _unfinished(branch: PathBranch, awaits_result: bool) -> Unfinished:
    path, size = branch.path, len(branch.path.stack)
    # The copies of what was tested are about to be dropped or replaced.
    while size > path.base and isinstance(item := path.stack[size - 1], ast.expr) and item in path.scope.copied:
        size -= 1
    return Unfinished(size, awaits_result) if size > path.base or awaits_result else branch.unfinished


def _loop(path: CodePath, head: int, after: int) -> None:
    if len(path.loops) >= MAX_LOOPS:
        raise TooLargeError(f"nests loops more than {MAX_LOOPS} deep")
    iterator = [ITERATOR]
    if path.peek() is NULL:  # the index that 3.15 keeps
        iterator.append(ITERATOR)
        path.pop_item()
    iterable = expect(path.pop_item(), ast.expr)
    around = [*path.stack, *iterator]
    target: list[ast.expr] = [ast.Name("_", ast.Store())]
    stack = [*around, PendingTarget(target, 0)]
    body = follow(CodePath(path.scope, head + 1, stack, loops=(*path.loops, head), base=len(around)))
    if not body.ended and not same_items(body.stack, around):
        raise MisfitError("a loop leaves values on its stack")
    _jump(path, after)
    finish_loop(path, ast.For(target[0], iterable, body.statements or [ast.Expr(ast.Constant(None))], []))
