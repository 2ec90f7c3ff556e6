#!/bin/bash
{resourceDirectives}
# Runs a Scaler worker for each core until the job ends. Each worker's id holds the job's name.
# Needs the values schedulerAddress, and scalerBin: the folder of Scaler's programs, as the node sees it.

# Grid Engine warns of a kill with USR2, and of a suspension with USR1. The workers inherit this, and ignore both.
trap '' USR1 USR2
# A program's first line names its Python. Where that is a shell, as with a long path or a shim, Python is beside it.
read -ra python < <(sed -n '1{ /python[^/]*$/s/^#!//p; }' {scalerBin}/scaler_worker_manager) || python=({scalerBin}/python)
# The program is Scaler's own worker manager, with workers that finish their tasks before the host is given back.
"${python[@]}" -c {scalerWorkerProgram} baremetal_native {schedulerAddress} --mode fixed \
  --max-task-concurrency {nCorePerNode} --worker-manager-id {workerID} --worker-type {workerID} \
  --per-worker-capabilities {scalerCapabilities} &
manager=$!

# On TERM the workers leave the scheduler, which hands their tasks to others at once.
trap 'kill "$manager" 2>/dev/null; wait "$manager"; exit 0' TERM INT USR2
wait "$manager"
