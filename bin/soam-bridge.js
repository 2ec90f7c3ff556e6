#!/usr/bin/env node
import { readdirSync } from "node:fs";

const own = `only-${process.argv[2]}.js`;
const hasOwn = readdirSync(new URL("../dist/command", import.meta.url)).includes(own);
await import(`../dist/command/${hasOwn ? own : "main.js"}`);
