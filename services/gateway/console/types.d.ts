// The API's shapes, which scripts/lint generates from the OpenAPI document.
type Api = import("../../../target/schema.d.ts").components["schemas"];
type Page<T> = { data: T[]; nextCursor?: string | null };
type Child = Node | string | number | false | null | undefined | Child[];
/** `signal` aborts when the reader leaves the page. */
type Visit = { id: string; query: URLSearchParams; signal: AbortSignal };
type Column<T> = [heading: string, cell: (row: T) => Child, style?: string];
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
