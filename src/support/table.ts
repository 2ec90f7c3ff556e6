export function table(rows: (string | number)[][]): string {
  const width = (column: number): number =>
    rows.reduce((most, row) => Math.max(most, String(row[column]).length), 0);
  const widths = (rows[0] ?? []).map((_, column) => width(column));
  return rows
    .map(
      (row) =>
        `${row
          .map((cell, column) => String(cell).padEnd(widths[column] ?? 0))
          .join("  ")
          .trimEnd()}\n`,
    )
    .join("");
}
