import { isIP } from "node:net";

const normalise = (name: string): string => name.toLowerCase().replace(/\.$/, "");

function isShortFor(short: string, full: string): boolean {
  return !short.includes(".") && full.startsWith(`${short}.`) && isIP(full) === 0;
}

/** Case does not count, and a short name matches its fully qualified one. Two different domains do not match. */
export function isSameHost(a: string, b: string): boolean {
  const first = normalise(a);
  const second = normalise(b);
  return first === second || isShortFor(first, second) || isShortFor(second, first);
}

export function namesHost(names: string[] | undefined, host: string): boolean {
  return names?.some((name) => isSameHost(name, host)) === true;
}
