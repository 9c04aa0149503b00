// Passages that a search found or an answer cites, each linked to its place in its file.

import { path } from "./api.js";
import { code, link } from "./dom.js";
import { h } from "./view.js";

/** @param {Api["Passage"]} passage */
const place = ({ fileName, page, heading }) => [fileName, page && `page ${page}`, heading].filter(Boolean).join(", ");

/** @param {Api["Passage"]} passage */
export const drawPassage = (passage) =>
  h(
    "div",
    {},
    h(
      "p",
      {},
      [code(passage.marker), " "],
      link(path`/catalog/files/${passage.fileId}?page=${String(passage.page ?? "")}`, place(passage)),
    ),
    h("p", "prose muted", passage.text),
  );
