// An unchanged agent on the Vercel AI SDK. It prints what with_frameworks.py does. Usage: with_vercel.js TASK

import assert from "node:assert/strict";
import { createOpenAI } from "@ai-sdk/openai";
import { generateText, stepCountIs, streamText, tool } from "ai";
import { z } from "zod";

const model = createOpenAI({ baseURL: process.env.OPENAI_BASE_URL })("default");
const made = [];
const refund = tool({ inputSchema: z.object({ amount: z.number() }), execute: ({ amount }) => made.push(amount) });

for (const ask of [generateText, streamText]) {
  const answer = await ask({ model, prompt: process.argv[2], tools: { refund }, stopWhen: stepCountIs(9) });
  const text = await answer.text;
  console.log(JSON.stringify([made.splice(0), text]));

  // With no tools, and with a reference in place of the earlier answer.
  const greeting = [{ role: "user", content: "hi" }];
  const first = await ask({ model, messages: greeting });
  const second = await ask({ model, messages: [...greeting, ...(await first.response).messages, ...greeting] });
  assert.equal(await second.text, "done");
}
