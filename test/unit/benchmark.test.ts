// The benchmark's arithmetic, on made-up figures.
import { expect, it } from "vitest";
import { chart } from "../../bench/peers/chart.js";
import { Figures } from "../../bench/peers/figures.js";
import { SCALER_MEASURES } from "../../bench/peers/scaler-trials.js";
import { judge } from "../../bench/peers/targets.js";

const { rate, roundTrip } = SCALER_MEASURES;

function figuresOf(...rows) {
  const figures = new Figures();
  for (const [measure, peer, ...values] of rows)
    for (const value of values) figures.add(measure, peer, value);
  return figures;
}

it("judges by medians, in either direction, and only what was measured", () => {
  const figures = figuresOf(
    [rate, "ceiling", 1000, 90, 100],
    [rate, "soam-bridge", 70, 90, 10, 200],
    [roundTrip, "ceiling", 2],
    [roundTrip, "soam-bridge", 4],
  );
  expect(figures.of(rate, "soam-bridge")).toEqual({ median: 80, least: 10, most: 200 });
  expect(judge(figures).map(({ row }) => row.slice(1))).toEqual([
    ["≥ 0.75", "0.8", "met"],
    ["≤ 1.5", "2", "MISSED"],
  ]);
});

it("draws bars in proportion, and keeps names as text", () => {
  const svg = chart(figuresOf([rate, "<a>", 1], [rate, "b", 4]), [rate, roundTrip], "x & y");
  const [longer, shorter] = [...svg.matchAll(/<rect width="([\d.]+)"/g)].map(([, width]) => Number(width));
  expect(longer / shorter).toBe(4);
  expect(svg).toMatch(/&lt;a&gt;.*x &amp; y/s);
});
