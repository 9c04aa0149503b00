// Runs a task with a function that lives here, asks at the terminal before it runs, and checks the receipt.
//
// PRAXA_URL=http://127.0.0.1:7420 PRAXA_API_KEY=... npx tsx credit.mts "Give customer 7 a credit of 60 dollars"

import { createInterface } from "node:readline/promises";
import { Praxa, tool, verifyReceipt } from "praxa-fabric";
import { z } from "zod";

const praxa = new Praxa();
const terminal = createInterface({ input: process.stdin, output: process.stdout });

const giveCredit = tool({
  name: "give_credit",
  description: "Add store credit, in dollars, to a customer's account.",
  inputSchema: z.object({ customer_id: z.int(), amount: z.number() }),
  execute({ customer_id, amount }) {
    console.log(`Credited $${amount.toFixed(2)} to customer ${customer_id}.`);
    return "credited";
  },
});

const run = await praxa.run(process.argv[2], {
  tools: [giveCredit],
  onApproval: async (call) => (await terminal.question(`${call.summary}\nApprove? [y/N] `)) === "y",
});
terminal.close();
const receipt = await verifyReceipt(await praxa.receipt(run.id), await praxa.receiptKeys());
console.log(run.result?.text ?? run.failure);
console.log(`${receipt.status}, $${(run.usage.billableAmountMicros / 1e6).toFixed(6)}`);
