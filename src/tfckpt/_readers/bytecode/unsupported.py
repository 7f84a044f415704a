"""What the instructions that are not read stand for, in a user's words."""

from tfckpt._readers.bytecode.limits import MisfitError, UnreadableError
from tfckpt._readers.bytecode.statements import LEAVES_A_LOOP

#: By how the instruction's name starts.
_CONSTRUCTS = {
    ("SETUP_WITH", "BEFORE_WITH", "LOAD_SPECIAL", "WITH_"): "has a with statement",
    ("SETUP_EXCEPT", "SETUP_FINALLY", "PUSH_EXC_INFO"): "has a try statement",
    ("BREAK_LOOP",): LEAVES_A_LOOP,
    ("STORE_ATTR",): "sets an attribute",
    ("STORE_GLOBAL",): "sets a global",
    ("DELETE_",): "has a del statement",
    ("LOAD_BUILD_CLASS", "BUILD_CLASS", "LOAD_LOCALS"): "defines a class",
    ("LOAD_SUPER_ATTR",): "calls super()",
    ("MATCH_", "GET_LEN", "ROT_N"): "has a match statement",
    ("SET_ADD", "SET_UPDATE", "BUILD_SET_UNPACK"): "builds a set",
    ("EXEC_STMT", "IMPORT_STAR"): "has exec or import *",
    ("PRINT_",): "prints to a file",
    ("UNARY_CONVERT",): "has backquotes",
    ("BUILD_TEMPLATE", "BUILD_INTERPOLATION"): "has a template string",
    ("CALL_INTRINSIC",): "has type parameters or a type statement",
    ("GET_AITER", "GET_AWAITABLE"): "is asynchronous",
}
#: These change what other steps mean, such as those in the body of a `try`, so they count wherever they are.
ANYWHERE = ("SETUP_WITH", "BEFORE_WITH", "LOAD_SPECIAL", "PUSH_EXC_INFO", "EXEC_STMT", "IMPORT_STAR")


def refusal(name: str) -> Exception:
    for starts, construct in _CONSTRUCTS.items():
        if name.startswith(starts):
            return UnreadableError(construct)
    return MisfitError("it has an instruction where none of that kind can be")
