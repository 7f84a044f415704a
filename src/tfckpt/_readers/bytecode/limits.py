"""The two ways in which reading fails, and the limits that keep it quick."""

#: Of the marshalled function, with its docstring and the functions inside it.
MAX_BYTES = 1 << 17
#: In one function.
MAX_INSTRUCTIONS = 5000
#: How many variables or other names one function has, and how long each is.
MAX_NAMES = 1000
#: Constants, functions and loops inside each other. Reading recurses through all three.
MAX_NESTING = 24
MAX_FUNCTIONS = 6
MAX_LOOPS = 12
#: Branches that have parted and not met again.
MAX_BRANCHES = 64
MAX_INTEGER_BITS = 1024
#: The syntax tree. Its depth leaves room for a recursive walk such as `ast.unparse`.
MAX_NODES = 20_000
MAX_DEPTH = 100
#: In all the names and strings of the tree. A few bytes can refer to a long string many times.
MAX_CHARACTERS = 1 << 18
#: Objects read, instructions decoded and steps followed, over all the attempts at one function.
MAX_WORK = 150_000


class UnreadableError(Exception):
    """The message completes "... is a Lambda layer whose function"."""


class MisfitError(Exception):
    """The version of Python that is being tried cannot have written these bytes."""


class TooLargeError(UnreadableError):
    """Ends all the attempts."""

    def __init__(self, what: str) -> None:
        super().__init__(f"is too large to read: it {what}")


def tangled() -> UnreadableError:
    return UnreadableError("has conditions or assignments that are too tangled to follow")


class WorkLeft:
    def __init__(self) -> None:
        self._left = MAX_WORK

    def spend(self, amount: int = 1) -> None:
        self._left -= amount
        if self._left < 0:
            raise TooLargeError(f"takes more than {MAX_WORK:,} steps")
