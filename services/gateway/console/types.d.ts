// The API's shapes, which scripts/lint generates from the OpenAPI document.
type Api = import("../../../target/schema.d.ts").components["schemas"];
type Page<T> = { data: T[]; nextCursor?: string | null };
type Query = Record<string, string | number | null | undefined>;
/** What an element is to be. */
type Shape = { tag: string; properties: Record<string, any>; children: Child[]; isSvg?: boolean };
type Extras = { key?: string | number; "data-label"?: string; "data-steady"?: number };
type Child = Shape | string | number | false | null | undefined | Child[];
/** `signal` aborts when the reader leaves the page. */
type Visit = { id: string; query: URLSearchParams; signal: AbortSignal };
/** It reads what it needs, and returns how to draw it. */
type PageOpener = (visit: Visit) => Promise<() => Child>;
type List<T> = import("./live.js").Source<Page<T>> & { more(): Promise<void> };
type Column<T> = [name: string, cell: (row: T) => Child, style?: string, heading?: Child];
type Series = { name: string; values: number[] };
type Cell = string | number | boolean | null;
type Component = { title?: string } & (
  | { type: "text"; text: string }
  | { type: "table"; columns: string[]; rows: Cell[][] }
  | { type: "key-value"; items: { key: string; value: Cell }[] }
  | { type: "chart"; kind: "bar" | "line"; labels: string[]; series: Series[] }
);

interface JSON {
  rawJSON?: (text: string) => unknown;
}
