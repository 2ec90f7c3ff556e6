/** In a runner's package, this file has the package's name, which each reply gives. soam_bridge_host.py reads it too. */
export const PACKAGE_NAME_FILE = "python/package-name";
