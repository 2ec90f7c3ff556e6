export const STYLE = `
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
  max-width: 1180px; margin: auto; padding: 24px; background: var(--page); color: var(--ink);
  font: 14px/1.45 system-ui, sans-serif; font-variant-numeric: tabular-nums;
}
h1 { margin: 0; font-size: 24px }
h2 { margin: 0; font-size: 18px }
h3 { margin: 16px 0 0; font-size: 14px }
p { margin: 4px 0 12px }
p, i, small, dt, dd + dd, th, footer, .unit, .head, .legend { color: var(--soft) }
ul { margin: 0; padding: 0; list-style: none }
a, label { color: var(--succeeded) }
label, summary { cursor: pointer }
nav { display: flex; flex-wrap: wrap; gap: 4px 20px }
small { display: block }
small, code, footer, dd + dd, th, .unit, .head, .legend { font-size: 12px }
/* A name stays in its own box, however long it is or high its accents are piled. */
bdi { display: inline-block; max-width: 100%; overflow: clip; overflow-wrap: anywhere; white-space: pre-wrap; vertical-align: top }
section, dl > div { background: var(--card); border: 1px solid var(--rule); border-radius: 8px }
section { margin: 16px 0; padding: 16px 20px }
dl { display: grid; grid-template-columns: repeat(6, 1fr); gap: 10px; margin: 16px 0 }
dl > div { padding: 10px 14px }
dd { margin: 0 }
dt + dd { font-size: 24px; font-weight: 600 }
.warning { padding: 8px 14px; border-radius: 8px; background: var(--warning); color: var(--ink) }
.bad, .lanes b, summary b { color: var(--failed) }

.succeeded { --paint: var(--succeeded) }
.failed { --paint: var(--failed) }
.canceled { --paint: var(--canceled) }
.fold { --paint: var(--fold) }
rect { fill: var(--paint) }
.reach { fill: transparent }
g:hover .reach { fill: var(--rule) }
text { fill: var(--soft); font-size: 11px }
line { stroke: var(--rule) }
.caption, .legend { display: flex; flex-wrap: wrap; justify-content: space-between; align-items: baseline; gap: 2px 14px }
.caption { margin-bottom: 14px }
.legend { justify-content: start }
.legend li::before { content: ""; display: inline-block; width: 10px; height: 10px; margin-right: 5px; background: var(--paint) }
.chart { padding-left: 44px }
.plot, .times, .times svg { display: block; width: 100%; overflow: visible }
.plot { height: 240px }
.plot text { text-anchor: end }
.times { height: 36px }
.times path { stroke: var(--soft) }
.unit { text-align: center }

.scroll { overflow-x: auto }
table { width: 100%; border-collapse: collapse }
th, td { padding: 6px 20px 6px 0; border-bottom: 1px solid var(--rule); text-align: left; vertical-align: top }
th, .n { white-space: nowrap }
tr > :last-child { padding-right: 0 }
.n { width: 1%; text-align: right }
#failures td:first-child { width: 24% }
#slowest tr > :not(:last-child) { padding-right: 12px }
#slowest td:nth-child(2) { min-width: 246px }
#slowest td:nth-child(3) { min-width: 190px }
#slowest td:nth-child(4) { min-width: 110px }
label { display: inline-block; margin: 8px 0 }
.table:has(input:not(:checked)) .rest { display: none }
.meter { width: 64px; height: 8px; margin-left: 8px; background: var(--rule); --paint: var(--failed) }
.counts { display: flex; flex-wrap: wrap; gap: 0 18px }

.lanes { --name: 210px; --counts: 130px; font-size: 12px }
.lanes li, .head { display: grid; grid-template-columns: var(--name) minmax(0, 1fr) 74px 56px; align-items: center }
.lanes li { border-bottom: 1px solid var(--rule) }
.lanes li > :first-child { justify-self: start; padding-right: 10px }
.lanes li > span, .head :nth-child(2) { grid-column: 3 }
.lanes li > span, .lanes b, .head span + span { text-align: right }
.lanes li svg { width: 100%; height: 24px; margin-top: 8px; align-self: end; transform: scaleY(-1); fill: var(--succeeded) }
.lanes li path + path { stroke: var(--failed); stroke-width: 2 }
.body { position: relative }
.bands { position: absolute; left: var(--name); width: calc(100% - var(--name) - var(--counts)); height: 100% }
.foot { margin: 0 var(--counts) 8px var(--name) }
.groups { display: grid; grid-template-columns: repeat(auto-fill, minmax(min(100%, 480px), 1fr)); gap: 0 20px }
details[open] { grid-column: 1 / -1 }
summary { padding: 4px 0 }
summary b { margin-left: 6px; font-size: 12px; white-space: nowrap }

@media (max-width: 1100px) {
  dl { grid-template-columns: repeat(3, 1fr) }
  .lanes .spare { display: none }
}
@media (max-width: 800px) {
  body { padding: 12px }
  section { padding: 12px }
  .times .spare, .meter { display: none }
  #failures tr { display: grid; grid-template-columns: minmax(0, 1fr) 52px 100px; border-bottom: 1px solid var(--rule) }
  #failures tr > :nth-child(n) { width: auto; padding: 4px 0; border: 0 }
  #failures th:last-child { display: none }
  #failures tr > :last-child { grid-column: 1 / -1; padding: 0 0 6px 12px; font-size: 12px }
  .lanes { --name: 0px; --counts: 0px }
  .lanes li, .head { grid-template-columns: minmax(0, 1fr) 0 74px 56px }
  .lanes li > :not(svg) { z-index: 1; padding-top: 4px }
  .lanes li svg { grid-area: 2 / 1 / 3 / -1; margin: 0 }
}
@media (max-width: 520px) {
  dl { grid-template-columns: repeat(2, 1fr) }
}
`;
