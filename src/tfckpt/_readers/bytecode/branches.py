"""The paths through a function's conditions, as a tree that shrinks wherever they meet again.

A conditional jump gives a branch two children. The steps are followed in order, so all the branches that can reach a
step are there before it is taken. Those that cannot be joined each take it for themselves, which copies that code.
"""

import ast
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from tfckpt._readers.bytecode.conditions import chosen, combined, conditional, negated
from tfckpt._readers.bytecode.limits import MAX_BRANCHES, TooLargeError
from tfckpt._readers.bytecode.stack import CodePath, same_items


class Unfinished(NamedTuple):
    """The part of the stack that holds an expression which was begun before a test."""

    size: int
    #: Whether the item above it will be the result of `and`, `or` or `a < b < c`.
    awaits_result: bool


_NOTHING = Unfinished(0, False)


@dataclass(eq=False)
class PathBranch:
    #: Once it has children, only the statements count: they come before the test.
    path: CodePath
    parent: "PathBranch | None" = None
    depth: int = 0
    unfinished: Unfinished = _NOTHING
    #: The path as it would be, had it stopped before a copied ending and gone to the next copy.
    retreat: CodePath | None = None
    test: ast.expr | None = None
    #: By the truth of the test, in the order of the source.
    children: dict[bool, "PathBranch"] = field(default_factory=dict)

    def fork(self, test: ast.expr, first: bool, unfinished: Unfinished) -> None:
        if self.depth >= MAX_BRANCHES:
            raise TooLargeError(f"has more than {MAX_BRANCHES} conditions inside each other")
        self.test = test
        for truth in (first, not first):
            path = replace(self.path, stack=list(self.path.stack), statements=[])
            self.children[truth] = PathBranch(path, self, self.depth + 1, unfinished)

    @property
    def truth(self) -> bool:
        assert self.parent
        return self.parent.children[True] is self

    @property
    def sibling(self) -> "PathBranch":
        assert self.parent
        return self.parent.children[not self.truth]

    @property
    def has_ended(self) -> bool:
        return not self.children and self.path.ended


def joined(branches: list[PathBranch]) -> list[PathBranch]:
    """What is left of these branches, which are all at one step, once as many as can be are joined."""
    here = list(branches)
    while True:
        here[0].path.scope.work.spend(len(here) - 1)
        if any(_combine_tests(branch, here) for branch in here):
            continue
        if not any(_rejoin(branch, here) for branch in here):
            return here


def end(branch: PathBranch) -> None:
    """The branch has returned or raised. So has its parent, if the sibling has too."""
    while branch.parent and branch.sibling.has_ended:
        branch = branch.parent
        _absorb_after_exit(branch, list(branch.children.values())[-1])


def _combine_tests(branch: PathBranch, here: list[PathBranch]) -> bool:
    """Two tests in a row that both lead straight here are one test, with `and` or `or`."""
    outer = branch.parent
    if not outer or branch.path.statements or branch.sibling.path.statements:
        return False
    inner = branch.sibling
    for truth, twin in inner.children.items():
        if twin in here and not twin.path.statements and same_items(twin.path.stack, branch.path.stack):
            assert outer.test and inner.test
            first = outer.test if branch.truth == truth else negated(outer.test)
            outer.test = combined(ast.Or if truth else ast.And, first, inner.test)
            outer.children = inner.children
            for child in outer.children.values():
                child.parent = outer
            here.remove(branch)
            return True
    return False


def _rejoin(branch: PathBranch, here: list[PathBranch]) -> bool:
    parent = branch.parent
    if not parent:
        return False
    sibling = branch.sibling
    if sibling.has_ended:
        _absorb_after_exit(parent, branch)
    elif sibling in here and _absorb_both(parent):
        here.remove(sibling)
    else:
        return False
    here[here.index(branch)] = parent
    return True


def _take_over(parent: PathBranch, child: PathBranch) -> None:
    parent.path = replace(child.path, statements=parent.path.statements)
    parent.test, parent.children = None, {}


def _absorb_after_exit(parent: PathBranch, going_on: PathBranch) -> None:
    """The other child has returned or raised, so what this one does needs no `else`."""
    assert parent.test
    test = parent.test if going_on.truth else negated(parent.test)
    own, other = going_on.path.statements, going_on.sibling.path.statements
    is_first = going_on is next(iter(parent.children.values()))
    if is_first and own:
        parent.path.statements.append(conditional(test, own, other))
    else:
        exit_test = negated(parent.test) if going_on.truth else parent.test
        parent.path.statements += [conditional(exit_test, other, []), *own]
    _take_over(parent, going_on)


def _absorb_both(parent: PathBranch) -> bool:
    """The children differ in their statements, which makes an `if`, or else in one value."""
    assert parent.test
    test, true_first = parent.test, next(iter(parent.children))
    if_true, if_false = parent.children[True].path, parent.children[False].path
    if same_items(if_true.stack, if_false.stack):
        _take_over(parent, parent.children[True])
        if true_first or not if_false.statements:
            parent.path.write(conditional(test, if_true.statements, if_false.statements))
        else:
            parent.path.write(conditional(negated(test), if_false.statements, if_true.statements))
        return True
    if if_true.statements or if_false.statements or len(if_true.stack) != len(if_false.stack):
        return False
    one, other = if_true.stack[-1], if_false.stack[-1]
    if not (isinstance(one, ast.expr) and isinstance(other, ast.expr)):
        return False
    if not same_items(if_true.stack[:-1], if_false.stack[:-1]):
        return False
    _take_over(parent, parent.children[True])
    parent.path.pop()
    parent.path.push(chosen(test, one, other, true_first=true_first))
    return True
