// Loaded into the bridge, to say what its memory is once the garbage has gone.
process.on("message", () => {
  // Buffers that one collection finds are counted as free only after the next.
  globalThis.gc?.();
  globalThis.gc?.();
  process.send?.(process.memoryUsage());
});
process.channel?.unref();
