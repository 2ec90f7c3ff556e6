// Reads the output of `egosh resource list`, as it is printed or as a spreadsheet saves it. Pure.
import { parse } from "csv-parse/sync";

export interface EgoResource {
  name: string;
  ok: boolean;
  /** Set only on a host that an administrator or we have closed. */
  closed?: true;
  cpus: number | null;
}

export interface ResourceRow {
  resource: EgoResource;
  /** As it is written. */
  ncpus: string;
  line: number;
  /** Counts the headers above it, since a file may hold several lists. */
  list: number;
}

interface Cells {
  cells: string[];
  line: number;
}

const DELIMITER = /[,;\t]/;

const isHeader = (cells: string[]): boolean => cells.includes("name") && cells.includes("status");

/** Reads `egosh resource list -ll`, which is CSV. A row that cannot be read is passed over. */
export function parseResourceList(text: string): EgoResource[] {
  return resourcesIn(csvRows(text, true) ?? []).map(({ resource }) => resource);
}

/** Also reads the plain list, which cuts long names short. Throws on CSV that is damaged. */
export function parseSavedResources(text: string): ResourceRow[] {
  const plainRows = (): Cells[] =>
    text.split("\n").map((row, index) => ({ cells: row.trim().split(/\s+/), line: index + 1 }));
  return resourcesIn(csvRows(text, false) ?? plainRows());
}

/** From the header on, since a title or a prompt above it need not be CSV. */
function csvRows(text: string, skipsDamage: boolean): Cells[] | undefined {
  const lines = text.split(/\r?\n/);
  const start = lines.findIndex((line) =>
    isHeader(
      line
        .toLowerCase()
        .replace(/["\s]*([,;\t]|^|$)["\s]*/g, ",")
        .split(","),
    ),
  );
  const delimiter = DELIMITER.exec(lines[start]?.trim() ?? "")?.[0];
  if (!delimiter) return undefined;
  const rows: Cells[] = [];
  parse(lines.map((line, index) => (index < start ? "" : line)).join("\n"), {
    delimiter,
    record_delimiter: "\n",
    trim: true,
    relax_quotes: true,
    relax_column_count: true,
    skip_records_with_error: skipsDamage,
    on_record: (cells: string[], { lines: line }) =>
      void rows.push({ cells: cells.map((cell) => cell.trim()), line }),
  });
  return rows;
}

function resourcesIn(rows: Cells[]): ResourceRow[] {
  let columns: string[] = [];
  let list = 0;
  return rows.flatMap(({ cells, line }) => {
    const words = cells.map((cell) => cell.toLowerCase());
    if (isHeader(words)) {
      columns = words;
      list++;
      return [];
    }
    const name = cells[columns.indexOf("name")];
    const status = words[columns.indexOf("status")];
    if (!name || status === undefined) return [];
    const closed = status.startsWith("closed") && { closed: true as const };
    const ncpus = cells[columns.indexOf("ncpus")] ?? "";
    return [
      { resource: { name, ok: status === "ok", ...closed, cpus: wholeNumber(ncpus) }, ncpus, line, list },
    ];
  });
}

/** A spreadsheet may write 16 as 16.0 or 16,00. Three zeros could be thousands. */
export function wholeNumber(text: string | undefined): number | null {
  const digits = /^(\d{1,9})(?:[.,](?!000$)0+)?$/.exec(text ?? "")?.[1];
  return digits === undefined ? null : Number(digits);
}
