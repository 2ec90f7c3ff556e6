// Bars of the medians, with whiskers for their spread, as SVG.
import { escapeXml } from "../../dist/profile/xml.js";
import { type Figures, rounded } from "./figures.js";

const WIDTH = 740;
const LABELS = 215;
const BARS = 440;
const ROW = 22;
const MARGIN = 14;
const OURS = /^(soam-bridge|Session|Pool)/;

export function chart(figures: Figures, measures: string[], caption: string): string {
  const shapes: string[] = [];
  let y = MARGIN / 2;
  const text = (x: number, words: string, attributes = ""): number =>
    shapes.push(`<text x="${x.toFixed(1)}" y="${y + 15}" ${attributes}>${escapeXml(words)}</text>`);
  for (const measure of measures.filter((each) => figures.samples[each])) {
    const bars = Object.keys(figures.samples[measure] ?? {}).map((peer) => ({
      peer,
      ...figures.of(measure, peer),
    }));
    const scale = BARS / Math.max(...bars.map(({ most }) => most));
    text(MARGIN, measure, 'font-weight="bold"');
    for (const { peer, median, least, most } of bars.sort((a, b) => b.median - a.median)) {
      y += ROW;
      const [length, from, to] = [median, least, most].map((value) => (value * scale).toFixed(1));
      text(LABELS - 8, peer, 'text-anchor="end"');
      shapes.push(
        `<g transform="translate(${LABELS} ${y + 3})">` +
          `<rect width="${length}" height="16" fill="${OURS.test(peer) ? "#4a90d9" : "#c3c8cf"}"/>` +
          `<path d="M${from} 4v8m0-4H${to}m0-4v8" stroke="#1f2328" fill="none"/></g>`,
      );
      text(LABELS + most * scale + 8, rounded(median));
    }
    y += ROW + MARGIN;
  }
  text(MARGIN, caption, 'font-size="11"');
  return [
    `<svg xmlns="http://www.w3.org/2000/svg" width="${WIDTH}" height="${y + ROW + MARGIN / 2}" font-family="sans-serif" font-size="13" fill="#1f2328">`,
    `<title>${escapeXml(measures.join("; "))}</title>`,
    '<rect width="100%" height="100%" fill="#fff"/>',
    ...shapes,
    "</svg>\n",
  ].join("\n");
}
