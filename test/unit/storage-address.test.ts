// The addresses are made up, and nothing connects to them.
import { expect, it } from "vitest";
import { formatAddress, parseAddress } from "../../src/scaler/address.js";
import { mayHaveFaultyClient } from "../../src/scaler/client-fault.js";
import { chooseStorage } from "../../src/scaler/storage-address.js";

function choose(scheduler, announced, named) {
  const given = Object.entries({ scheduler, ...named }).map(([key, text]) => [key, parseAddress(text)]);
  const { bridge, hosts } = chooseStorage(parseAddress(announced), Object.fromEntries(given));
  return [bridge, hosts].map((address) => address && formatAddress(address));
}

it.each([
  ["tcp://head:1", "tcp://store:2", {}, "tcp://store:2", "tcp://store:2"],
  ["tls://head:1", "wss://0.0.0.0:2", {}, "wss://head:2", "wss://head:2"],
  ["tls://localhost:1", "tcp://0.0.0.0:2", {}, "tcp://localhost:2", "tcp://localhost:2"],
  ["tls://head:1", "tcp://127.0.0.2:2", {}, "tcp://127.0.0.2:2", undefined],
  ["tls://head:1", "tcp://[::1]:2", { workerStorage: "tls://head:3" }, "tcp://[::1]:2", "tls://head:3"],
  ["tls://head:1", "tcp://store:2", { storage: "tcp://other:2" }, "tcp://other:2", "tcp://other:2"],
  [
    "tls://head:1",
    "tcp://s:2",
    { storage: "tcp://s:2", workerScheduler: "tls://h:1" },
    "tcp://s:2",
    "tcp://s:2",
  ],
])(
  "%s, announcing %s, with %j, has storage at %s, and for hosts at %s",
  (scheduler, announced, named, ...both) => {
    expect(choose(scheduler, announced, named)).toEqual(both);
  },
);

const nested = { workerScheduler: "tls://head:1" };

it.each([
  ["tls://head:1", "tcp://store:2", {}, /in the clear.* --object-storage-address/],
  ["wss://head:1", "ws://0.0.0.0:2", {}, /at ws:\/\/head:2.* --object-storage-address/],
  ["tls://127.0.0.1:1", "tcp://127.0.0.1.example:2", {}, / --object-storage-address/],
  ["tls://head:1", "tcp://store:2", { workerStorage: "tcp://store:2" }, / --object-storage-address/],
  ["tls://127.0.0.1:1", "tcp://0.0.0.0:2", nested, /at tcp:\/\/head:2.*--worker-object-storage-address/],
  ["tls://head:1", "tcp://store:2", { ...nested, storage: "tls://store:3" }, /nested tasks.*in the clear/],
  ["tls://127.0.0.1:1", "tcp://127.0.0.1:2", nested, /their own compute host/],
])("%s, announcing %s, with %j, is refused", (scheduler, announced, named, message) => {
  expect(() => choose(scheduler, announced, named)).toThrow(message);
});

it.each([
  ["1.9", false, undefined, false],
  ["1.27", false, 0, false],
  ["2.1", false, 1, false],
  ["2.6", true, 1, true],
  ["2.7", true, 2, false],
])("tells whether Scaler %s may have the faulty client", (_, announcesScheme, version, expected) => {
  const storage = version === undefined ? undefined : { peer: { version } };
  expect(mayHaveFaultyClient({ announcesScheme }, storage)).toBe(expected);
});
