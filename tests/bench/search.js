// How well a collection's search finds, and how fast.

import assert from "node:assert/strict";
import { execFileSync, spawn } from "node:child_process";
import { once } from "node:events";
import fs from "node:fs";
import { until } from "./fabric.js";
import { closedLoop, memoryMb, percentiles, round } from "./load.js";

const LANGUAGES = { en: "english", ru: "russian", el: "greek", ar: "arabic", zh: "chinese", th: "thai" };
const MODEL = "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2";
const here = (name) => new URL(name, import.meta.url).pathname;
const embedding = (provider) =>
  `embedding = { provider = "${provider}", name = "mini", dimensions = 384, input_usd_per_mtok = 0.02 }`;

export const SEARCH_SETTINGS = {
  async recallCombined() {
    const server = spawn(`${process.env.PRAXA_BENCH_EMBEDDER}/bin/python`, [here("../embedder.py"), MODEL], {
      stdio: ["ignore", "pipe", "inherit"],
    });
    process.on("exit", () => server.kill());
    const url = `http://127.0.0.1:${Number(await once(server.stdout, "data"))}`;
    return `providers.local = { kind = "openai", base_url = "${url}" }\n${embedding("local")}`;
  },
  searchCombined: () => embedding("stub"),
};

async function collect(tenant, id, texts) {
  const fileIds = [];
  for (const text of texts) fileIds.push((await tenant.call("POST", "/v1/files?name=a.txt", text)).id);
  let collection = await tenant.call("PUT", `/v1/collections/${id}`, { fileIds });
  // Indexing 100,000 vectors outlasts one wait.
  for (let seen = ""; collection.status !== "ready"; seen = JSON.stringify(collection.progress))
    await until(async () => {
      collection = await tenant.call("GET", `/v1/collections/${id}`);
      return collection.status === "ready" || JSON.stringify(collection.progress) !== seen;
    }, 1000);
  return { fileIds, passages: collection.progress.passages };
}

async function search(tenant, id, query) {
  const { data, warning } = await tenant.call("POST", `/v1/collections/${id}/search`, { query, limit: 5 });
  assert.equal(warning, undefined);
  return data;
}

// Each paragraph is a file. A question is a hit when one of the five passages is of its paragraph.
async function recall(_, tenant) {
  const results = {};
  for (const code of process.env.PRAXA_LANGUAGES?.split(" ") ?? Object.keys(LANGUAGES)) {
    const { data } = JSON.parse(fs.readFileSync(`${process.env.PRAXA_XQUAD}/xquad.${code}.json`));
    const paragraphs = data.flatMap((article) => article.paragraphs);
    const passages = paragraphs.map(({ context }) => context);
    const asked = paragraphs.flatMap(({ qas }, place) => qas.map(({ question }) => ({ question, place })));
    const input = JSON.stringify({ language: LANGUAGES[code], passages, questions: asked.map((it) => it.question) });
    const theirs = JSON.parse(execFileSync(`${process.env.PRAXA_BENCH_BM25}/bin/python`, [here("bm25.py")], { input }));
    const { fileIds } = await collect(tenant, code, passages);
    const hits = { bm25s: asked.filter(({ place }, number) => theirs[number].includes(place)).length, ours: 0 };
    for (const { question, place } of asked)
      hits.ours += (await search(tenant, code, question)).some(({ fileId }) => fileId === fileIds[place]);
    results[code] = { questions: asked.length, ...hits };
    console.error(JSON.stringify({ [code]: results[code] }));
  }
  return results;
}

// Words are drawn from 50,000 by Zipf's law, so most queries have some that nearly every passage has.
async function speed(fabric, tenant) {
  let seed = 1;
  const word = () => `w${Math.floor(50_000 ** ((seed = (seed * 48271) % 2147483647) / 2147483647))}`;
  const words = (count) => Array.from({ length: count }, word).join(" ");
  const files = Array.from({ length: 100 }, () => Array.from({ length: 1000 }, () => words(150)).join("\n\n"));
  const started = performance.now();
  const { passages } = await collect(tenant, "large", files);
  assert(passages >= 100_000);
  const indexedInSeconds = round((performance.now() - started) / 1000);
  const time = async () => {
    const before = performance.now();
    assert.equal((await search(tenant, "large", words(10))).length, 5);
    return performance.now() - before;
  };
  const [firstMs, samples] = [round(await time()), []];
  await closedLoop(async () => samples.push(await time()), { clients: 1, count: 1100 });
  return { passages, indexedInSeconds, firstMs, ...percentiles(samples.slice(100)), memoryMb: memoryMb(fabric.pids) };
}

export const SEARCH_MEASURES = { recall, recallCombined: recall, search: speed, searchCombined: speed };
