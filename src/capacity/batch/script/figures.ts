// The numeric placeholders, under the names that PanDA Harvester's templates use.

export interface JobSize {
  cores?: number | undefined;
  coresPerNode?: number | undefined;
  factor?: number | undefined;
  memoryMiB?: number | undefined;
  diskMiB?: number | undefined;
  walltimeSeconds?: number | undefined;
}

const MIB = 2 ** 20;

export function jobFigures(size: JobSize): Record<string, number> {
  // One node unless told otherwise, since a job gives one host.
  const { coresPerNode = size.cores ?? 1, cores = coresPerNode, factor = 1, walltimeSeconds = 0 } = size;
  const memory = Math.max(size.memoryMiB ?? 0, cores);
  const nodes = Math.ceil(cores / coresPerNode);
  return {
    nNode: nodes,
    nCorePerNode: coresPerNode,
    nCoreFactor: factor,
    nCoreTotal: cores * factor,
    requestRam: memory * factor,
    requestRamBytes: memory * factor * MIB,
    requestRamPerCore: Math.ceil((memory * nodes) / cores),
    requestRamBytesPerCore: Math.ceil((memory * MIB * nodes) / cores),
    requestDisk: size.diskMiB ? size.diskMiB * 1024 : 1,
    requestWalltime: walltimeSeconds,
    requestWalltimeMinute: Math.ceil(walltimeSeconds / 60),
    requestCputime: walltimeSeconds * cores,
    requestCputimeMinute: Math.ceil((walltimeSeconds * cores) / 60),
  };
}
