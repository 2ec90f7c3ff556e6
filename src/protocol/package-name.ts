/** In a package of the Node runner, this file has the package's name. The runner gives it with each reply. */
export const PACKAGE_NAME_FILE = "soam-bridge-sdk/package-name";
