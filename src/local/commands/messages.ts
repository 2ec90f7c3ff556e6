// What a command's process sends to the broker, and what it gets back.

export interface CommandRequest {
  name: string;
  args: string[];
  cwd: string;
  /** The user has answered yes to the question. */
  confirmed: boolean;
  /** The host that the caller's `egosh ego start` would have added. */
  host?: string | undefined;
}

export interface CommandReply {
  status: number;
  text: string;
  /** Nothing was done: ask this, and on a yes send the request again. */
  question?: string;
  /** Nothing was done: ask for the value of each option, and send the request again with them. */
  prompts?: { option: string; text: string; secret: boolean }[];
}
