import { LOOK } from "../../look/style.js";

export const STYLE = `${LOOK}
body { max-width: 1180px }
nav { display: flex; flex-wrap: wrap; gap: 4px 20px }
section { margin: 16px 0 }
.unit, .head { color: var(--soft); font-size: 12px }
.warning { padding: 8px 14px; border-radius: 8px; background: var(--warning); color: var(--ink) }
.lanes b, summary b { color: var(--failed) }

.fold { --paint: var(--fold) }
rect { fill: var(--paint) }
.reach { fill: transparent }
g:hover .reach { fill: var(--rule) }
text { fill: var(--soft); font-size: 11px }
line { stroke: var(--rule) }
.chart { padding-left: 44px }
.plot, .times, .times svg { display: block; width: 100%; overflow: visible }
.plot { height: 240px }
.plot text { text-anchor: end }
.times { height: 36px }
.times path { stroke: var(--soft) }
.unit { text-align: center }

#functions td:first-child { min-width: 160px }
#functions .n { width: 9% }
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
  .lanes .spare { display: none }
}
@media (max-width: 800px) {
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
`;
