"""Runs a task with a function that lives here, asks at the terminal before it runs, and checks the receipt.

PRAXA_URL=http://127.0.0.1:7420 PRAXA_API_KEY=... python3 credit.py "Give customer 7 a credit of 60 dollars"
"""

import sys

from praxa_fabric import Praxa

praxa = Praxa()


@praxa.tool
def give_credit(customer_id: int, amount: float) -> str:
    """Add store credit, in dollars, to a customer's account."""
    print(f"Credited ${amount:.2f} to customer {customer_id}.")
    return "credited"


run = praxa.run(
    sys.argv[1], tools=[give_credit], on_approval=lambda call: input(f"{call['summary']}\nApprove? [y/N] ") == "y"
)
receipt = praxa.verify_receipt(praxa.receipt(run["id"]), praxa.receipt_keys())
result = run.get("result")
print(result["text"] if result else run.get("failure"))
print(f"{receipt['status']}, ${run['usage']['billableAmountMicros'] / 1e6:.6f}")
