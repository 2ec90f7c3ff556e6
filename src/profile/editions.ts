export const EDITIONS = ["grid", "developer"] as const;
/** `grid` is any edition whose slots EGO shares out. */
export type Edition = (typeof EDITIONS)[number];
