import { sharedContext } from "soam-bridge";

export interface Bond {
  coupon: number;
  years: number;
}

/** The present value of a bond with a face value of 100. */
export function price({ coupon, years }: Bond): number {
  if (years < 1) throw new RangeError("The bond has matured.");
  const { rate } = sharedContext<{ rate: number }>();
  const discount = (1 + rate) ** -years;
  return (coupon * (1 - discount)) / rate + 100 * discount;
}
