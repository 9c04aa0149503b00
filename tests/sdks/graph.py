"""A LangGraph node whose process dies after its refund, and before its checkpoint. Run it again to resume."""

import os
import signal
from typing import TypedDict

from langgraph.checkpoint.sqlite import SqliteSaver
from langgraph.graph import START, StateGraph
from praxa_fabric import Praxa


def refund(order_id: int, amount: float) -> str:
    print("refunding", flush=True)
    return f"receipt-{os.getpid()}"


guarded = Praxa().guard(refund, key=lambda order_id, amount: f"refund-{order_id}")
is_rerun = os.path.exists("graph.db")


class State(TypedDict):
    receipt: str


def node(_: State) -> State:
    receipt = guarded(7, amount=60)
    print(receipt, flush=True)
    if not is_rerun:
        os.kill(os.getpid(), signal.SIGKILL)
    return {"receipt": receipt}


with SqliteSaver.from_conn_string("graph.db") as saver:
    graph = StateGraph(State).add_node(node).add_edge(START, "node").compile(saver)
    graph.invoke(None if is_rerun else {"receipt": ""}, {"configurable": {"thread_id": "1"}}, durability="sync")
