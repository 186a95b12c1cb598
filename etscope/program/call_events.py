"""The event that wraps each kind of instruction in a trace."""

from etscope.etdump import trace
from etscope.program.model import DelegateCall, Free, JumpIfFalse, KernelCall, Move

CALL_EVENTS = {
    KernelCall: trace.OPERATOR_CALL,
    DelegateCall: trace.DELEGATE_CALL,
    JumpIfFalse: trace.JUMP_CALL,
    Move: trace.MOVE_CALL,
    Free: trace.FREE_CALL,
}
