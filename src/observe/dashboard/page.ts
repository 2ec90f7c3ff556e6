// The page itself: one document, with the script and the style that the build has bundled from browser/.
import { createHash } from "node:crypto";
import { readFile } from "node:fs/promises";
import { shipped } from "../../support/files.js";
import { LOOK } from "../look/style.js";
import type { Credentials } from "./view.js";

export interface Page {
  /** Lets it run only its own script and style, and speak only to its own server. */
  policy: string;
  html(credentials: Credentials): string;
}

const hashOf = (text: string): string => `'sha256-${createHash("sha256").update(text).digest("base64")}'`;
const built = (name: string): Promise<string> => readFile(shipped(`dist/dashboard/${name}`), "utf8");

export async function loadPage(): Promise<Page> {
  // A browser hashes a script after it has made its line ends \n.
  const licences = (await built("LICENSES.txt")).replaceAll("\r", "").replaceAll("*/", "* /");
  const script = `/*\n${licences}*/\n${await built("main.js")}`;
  const style = LOOK + (await built("main.css"));
  return {
    policy: [
      ...[
        "default-src 'none'",
        `script-src ${hashOf(script)}`,
        `style-src ${hashOf(style)}`,
        "connect-src 'self'",
      ],
      ...["img-src data:", "base-uri 'none'", "form-action 'none'", "frame-ancestors 'none'"],
    ].join("; "),
    html: ({ pass, challenge, proof }) => `<!doctype html>
<html lang="en">
<head>
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<title>soam-bridge</title>
<link rel="icon" href="data:,">
<style>${style}</style>
</head>
<body data-pass="${pass}" data-challenge="${challenge}" data-proof="${proof}">
<noscript>This page needs JavaScript. In a terminal, soam-bridge tasks shows what is running.</noscript>
<script type="module">${script}</script>
</body>
</html>
`,
  };
}
