// The official Node package, unchanged.

import assert from "node:assert/strict";
import OpenAI from "openai";

const client = new OpenAI();
const messages = [{ role: "user", content: JSON.stringify({ steps: [[["lookup", {}]]], say: "one two three" }) }];

const whole = await client.chat.completions.create({ model: "default", messages });
assert.equal(whole.choices[0].message.content, "one two three");

const stream = client.chat.completions.stream({ model: "main", messages, stream_options: { include_usage: true } });
const streamed = await stream.finalChatCompletion();
assert.deepEqual([streamed.choices[0].message.content, streamed.usage.total_tokens], ["one two three", 30]);

assert.ok((await client.models.list()).data.some((model) => model.id === "default"));
await assert.rejects(client.chat.completions.create({ model: "default", messages, logprobs: true }), {
  status: 400,
  param: "logprobs",
});

const image = { type: "image_url", image_url: { url: "data:image/png;base64,iVBORw0KGgo=" } };
const content = [{ type: "text", text: "What is this?" }, image];
await client.chat.completions.create({
  model: "main",
  messages: [
    { role: "developer", content: "Be brief." },
    { role: "user", content },
  ],
  max_tokens: 77,
  temperature: 0.25,
});
