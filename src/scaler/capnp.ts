// Cap'n Proto structs by layout rather than by generated class, since a worker needs few of Scaler's.
import {
  CompositeList,
  DataList,
  type ListCtor,
  Message,
  ObjectSize,
  Struct,
  type StructCtor,
  utils,
} from "capnp-es";

export type Layout = StructCtor<Struct>;

/** A struct that arrives smaller than its layout reads as zeros from there on. */
export function layout(dataBytes: number, pointers: number): Layout {
  return class extends Struct {
    static override readonly _capnp = {
      displayName: "Struct",
      id: "0",
      size: new ObjectSize(dataBytes, pointers),
    };
  };
}

export function listOf(element: Layout): ListCtor<Struct> {
  return CompositeList(element);
}

// Scaler's root is a union: a u16 tag, and a pointer to the body.
const ROOT = layout(8, 1);

export function openMessage(frame: Uint8Array): { tag: number; body: (as: Layout) => Struct } {
  const root = new Message(frame, false).getRoot(ROOT);
  return { tag: utils.getUint16(0, root), body: (as) => utils.getStruct(0, as, root) };
}

export function buildMessage(tag: number, as: Layout, fill: (body: Struct) => void): Uint8Array {
  const message = new Message();
  const root = message.initRoot(ROOT);
  utils.setUint16(0, tag, root);
  fill(utils.initStructAt(0, as, root));
  return new Uint8Array(message.toArrayBuffer());
}

/** A copy, so that a queued task does not keep its whole message alive. */
export function getBytes(pointer: number, struct: Struct): Buffer {
  return Buffer.from(utils.getData(pointer, struct).toUint8Array());
}

export function setBytes(pointer: number, bytes: Uint8Array, struct: Struct): void {
  utils.initData(pointer, bytes.length, struct).copyBuffer(bytes);
}

export function getBytesList(pointer: number, struct: Struct): Buffer[] {
  return utils.getList(pointer, DataList, struct).map((data) => Buffer.from(data.toUint8Array()));
}

/** Sets a List(Data) of one element. */
export function setSingleBytes(pointer: number, bytes: Uint8Array, struct: Struct): void {
  const element = utils.initList(pointer, DataList, 1, struct).get(0);
  const scratch = new Message().initRoot(ROOT);
  setBytes(0, bytes, scratch);
  utils.copyFrom(utils.getData(0, scratch), element);
}
