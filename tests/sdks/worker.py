"""A worker that notes each refund in the file LEDGER, and dies in the middle of one in twenty-five."""

import os
import signal
import time

from praxa_fabric import Praxa, current_call


def refund(order_id: int) -> str:
    with open(os.environ["LEDGER"], "a+") as ledger:
        ledger.write(f"{order_id} {current_call()['runId']}\n")
    if order_id % 25 == 0 and not os.path.exists(os.environ["LEDGER"] + ".calm"):
        os.kill(os.getpid(), signal.SIGKILL)
    time.sleep(0.05)
    return "refunded"


print("ready", flush=True)
Praxa().serve([refund], concurrency=2)
