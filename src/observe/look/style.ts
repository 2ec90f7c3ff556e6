/** The colours, type, cards and tables that the report and the dashboard share. */
export const LOOK = `
:root {
  color-scheme: light dark;
  --page: #f4f5f7; --card: #fff; --ink: #1b212b; --soft: #586273; --rule: #dfe3e9; --warning: #fff2cc;
  --succeeded: #3b78c4; --failed: #cc3a21; --canceled: #9aa3b1; --fold: #f0e9d8;
}
@media (prefers-color-scheme: dark) {
  :root {
    --page: #111419; --card: #1a1f27; --ink: #e5e9ef; --soft: #9ca7b7; --rule: #303845; --warning: #43370f;
    --succeeded: #5b9be6; --failed: #ff8266; --canceled: #707b8c; --fold: #353226;
  }
}
* { box-sizing: border-box; print-color-adjust: exact }
body {
  margin: auto; padding: 24px; background: var(--page); color: var(--ink);
  font: 14px/1.45 system-ui, sans-serif; font-variant-numeric: tabular-nums;
}
h1 { margin: 0; font-size: 24px }
h2 { margin: 0; font-size: 18px }
h3 { margin: 16px 0 0; font-size: 14px }
p { margin: 4px 0 12px }
p, i, small, dt, dd + dd, th, footer, .legend { color: var(--soft) }
ul { margin: 0; padding: 0; list-style: none }
a, label { color: var(--succeeded) }
label, summary { cursor: pointer }
small { display: block }
small, code, footer, dd + dd, th, .legend { font-size: 12px }
/* A name stays in its own box, however long it is or high its accents are piled. */
bdi { display: inline-block; max-width: 100%; overflow: clip; overflow-wrap: anywhere; white-space: pre-wrap; vertical-align: top }
section, dl > div { background: var(--card); border: 1px solid var(--rule); border-radius: 8px }
section { padding: 16px 20px }
dl { display: grid; grid-template-columns: repeat(6, 1fr); gap: 10px; margin: 16px 0 }
dl > div { padding: 10px 14px }
dd { margin: 0 }
dt + dd { font-size: 24px; font-weight: 600 }
.bad { color: var(--failed) }

.succeeded { --paint: var(--succeeded) }
.failed { --paint: var(--failed) }
.canceled { --paint: var(--canceled) }
.caption, .legend { display: flex; flex-wrap: wrap; justify-content: space-between; align-items: baseline; gap: 2px 14px }
.caption { margin-bottom: 14px }
.legend { justify-content: start }
.legend li::before { content: ""; display: inline-block; width: 10px; height: 10px; margin-right: 5px; background: var(--paint) }

.scroll { overflow-x: auto }
table { width: 100%; border-collapse: collapse }
th, td { padding: 6px 20px 6px 0; border-bottom: 1px solid var(--rule); text-align: left; vertical-align: top }
th, .n { white-space: nowrap }
tr > :last-child { padding-right: 0 }
.n { width: 1%; text-align: right }

@media (max-width: 1100px) {
  dl { grid-template-columns: repeat(3, 1fr) }
}
@media (max-width: 800px) {
  body { padding: 12px }
  section { padding: 12px }
}
@media (max-width: 520px) {
  dl { grid-template-columns: repeat(2, 1fr) }
}
`;
