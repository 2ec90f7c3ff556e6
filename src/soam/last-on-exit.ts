/** Calls `action` after the program's own exit listeners, which may still write output or change the status. */
export function lastOnExit(action: (status: number) => void): void {
  const listener = (status: number): void => action(Number(process.exitCode ?? status));
  process.on("exit", listener);
  process.on("newListener", (event: string, added: unknown) => {
    if (event === "exit" && added !== listener)
      queueMicrotask(() => process.off("exit", listener).on("exit", listener));
  });
}
