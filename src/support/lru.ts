/** Options that bound an LRUCache by its entries. With `max`, it would allocate room for that many at once. */
export function upTo(entries: number): { maxSize: number; sizeCalculation(): number } {
  return { maxSize: entries, sizeCalculation: () => 1 };
}
