// The input and the result of an `exec` or `shell` call.

/** For `shell`, `command` is a script, and the arguments are its $1 and on. */
export interface ProgramCall {
  command: string;
  args: readonly string[];
  cwd: string | undefined;
  input: Uint8Array | string | undefined;
}

export interface ProgramExit {
  /** Null if a signal ended the program. */
  status: number | null;
  signal: NodeJS.Signals | null;
  stdout: Buffer;
  stderr: Buffer;
}
