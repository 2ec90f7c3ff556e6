/**
 * The C++ call that carries a byte array. Both ends must use the same one.
 * - `default-message`: `DefaultByteArrayMessage`, which IBM documents as cross-language.
 * - `byte-array`: `writeByteArray`, if the SDK has it.
 * - `data-block`: a `SoamDataBlock`.
 * - `length-prefixed`: an `unsigned long`, then `writeBytes`.
 */
export type ByteEncoding = "default-message" | "byte-array" | "data-block" | "length-prefixed";

/** Valid only during `onSerialize`. A value that does not fit its type is refused. */
export interface OutputStream {
  writeBoolean(value: boolean): void;
  writeInt8(value: number): void;
  writeUint8(value: number): void;
  writeInt16(value: number): void;
  writeUint16(value: number): void;
  writeInt32(value: number): void;
  writeUint32(value: number): void;
  writeInt64(value: bigint): void;
  writeUint64(value: bigint): void;
  writeFloat(value: number): void;
  writeDouble(value: number): void;
  writeString(value: string): void;
  writeByteArray(value: Uint8Array, encoding?: ByteEncoding): void;
}

/** Valid only during `onDeserialize`. Read the same types, in the same order, as were written. */
export interface InputStream {
  readBoolean(): boolean;
  readInt8(): number;
  readUint8(): number;
  readInt16(): number;
  readUint16(): number;
  readInt32(): number;
  readUint32(): number;
  readInt64(): bigint;
  readUint64(): bigint;
  readFloat(): number;
  readDouble(): number;
  readString(): string;
  readByteArray(encoding?: ByteEncoding): Buffer;
}
