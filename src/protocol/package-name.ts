/** In a package with a module, this file has the package's name. The runner gives it with each reply. */
export const PACKAGE_NAME_FILE = "soam-bridge-sdk/package-name";
