// Libraries that are linked into a package's binary. No package.json lists them.
export interface LinkedLibrary {
  name: string;
  license: string;
  author: string;
}

const LINKED: Record<string, LinkedLibrary[]> = {
  zeromq: [
    { name: "libzmq", license: "MPL-2.0", author: "The ZeroMQ authors" },
    { name: "libsodium", license: "ISC", author: "Frank Denis" },
  ],
  [`@esbuild/linux-${process.arch}`]: [
    { name: "Go standard library", license: "BSD-3-Clause", author: "The Go Authors" },
  ],
};

export function linkedInto(packageName: string): LinkedLibrary[] {
  return LINKED[packageName] ?? [];
}
