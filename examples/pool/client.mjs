import { Pool } from "soam-bridge";

// In TypeScript: Pool.connect<typeof import("./pricing.js")>("Bonds", ...)
const pool = await Pool.connect("Bonds", { context: { rate: 0.05 } });
console.log("One bond:", (await pool.call("price", [{ coupon: 5, years: 10 }])).toFixed(2));

const bonds = Array.from({ length: 10_000 }, (_, index) => ({ coupon: index % 8, years: 1 + (index % 30) }));
const prices = await pool.map("price", bonds);
console.log("10,000 bonds:", prices.reduce((sum, price) => sum + price).toFixed(2));

await pool.call("price", [{ coupon: 5, years: 0 }]).catch((error) => console.log(`${error}`));
await pool.close();
