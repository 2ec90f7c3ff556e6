// What the checks ask of the scratch application's Node service. Anything else that it is sent, it echoes.
import { Message } from "../../soam/message.js";
import type { ByteEncoding, InputStream, OutputStream } from "../../soam/streams.js";

export type ServiceRequest =
  | { op: "describe" | "reread" | "spawn" | "throw" | "write-values" }
  | { op: "write-bytes"; encoding: ByteEncoding }
  /** Keeps its slot. `mark` names it in later descriptions. */
  | { op: "hold"; ms: number; mark?: string; onInterrupt: "return" | "throw" | "outlast" };

/** The answer to `describe`. */
export interface Description {
  hasProfilePath: boolean;
  /** Tells this process from any other. */
  instance: string;
  host: string;
  /** How often onSessionEnter has been called. */
  entries: number;
  /** The values of the profile's variables, and what the service's context says that they should be. */
  variables: { home: string; deployDirectory: string; version: string };
  deployDirectory: string;
  canRunProgram: boolean;
  hasLink: boolean;
  /** The common data that each handler got, as text, by session. */
  commonData: string[];
  /** By the mark of the task that it came for. */
  interrupts: Record<string, { type: string; gracePeriod: number }>;
}

/** What the scratch profile gives as PATH. */
export const PROFILE_PATH = "/soam-bridge-check";
export const THROWN = { text: "Thrown on purpose.", code: 4242 };
/** How long a task that is to `outlast` an interrupt goes on after it. */
export const OUTLAST_MS = 1000;
export const PROGRAM = "run-bit-test";
/** A symbolic link to that. */
export const LINK = "links/link-test";
export const EVERY_BYTE = Buffer.from(Array.from({ length: 256 }, (_, byte) => byte));
export const SAMPLE_VALUES = [
  true,
  -128,
  -32_768,
  65_535,
  -(2 ** 31),
  2 ** 32 - 1,
  -(2n ** 63n),
  2n ** 64n - 1n,
  1.5,
  Math.PI,
  "Zürich €",
] as const;

/** This message holds one value of each type that a stream carries. */
export class Values extends Message {
  values: unknown[] = [];

  override onSerialize(stream: OutputStream): void {
    const [boolean, int8, int16, uint16, int32, uint32, int64, uint64, float, double, text] = SAMPLE_VALUES;
    stream.writeBoolean(boolean);
    stream.writeInt8(int8);
    stream.writeInt16(int16);
    stream.writeUint16(uint16);
    stream.writeInt32(int32);
    stream.writeUint32(uint32);
    stream.writeInt64(int64);
    stream.writeUint64(uint64);
    stream.writeFloat(float);
    stream.writeDouble(double);
    stream.writeString(text);
  }

  override onDeserialize(stream: InputStream): void {
    this.values = [
      stream.readBoolean(),
      stream.readInt8(),
      stream.readInt16(),
      stream.readUint16(),
      stream.readInt32(),
      stream.readUint32(),
      stream.readInt64(),
      stream.readUint64(),
      stream.readFloat(),
      stream.readDouble(),
      stream.readString(),
    ];
  }
}
