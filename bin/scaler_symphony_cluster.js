#!/usr/bin/env node
process.argv.splice(2, 0, "cluster");
await import("./soam-bridge.js");
