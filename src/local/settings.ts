import type { Edition } from "../symphony/install.js";

/** What a local grid is started with. */
export interface LocalGridSettings {
  home: string;
  hosts: number;
  slots: number;
  /** Added to each acknowledgement of a task. */
  latencyMs: number;
  /** The leaves of the consumer tree. Without them any consumer is accepted, as on Developer Edition. */
  consumers?: string[] | undefined;
  /** Versions of Python to have soamapi for, besides the usual ones. */
  pythonApis?: string[] | undefined;
  /** A grid by default. */
  edition?: Edition | undefined;
}
