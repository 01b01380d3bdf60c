#!/bin/sh
# usage: bench/lost_work.sh BUILD [CACHE]
# Cuts the power under a simulated LRU cache (2M), and prints the work that each size of problem
# loses. BUILD is a build tree in which `make check` has built the examples.
set -eu
examples=$1/examples/algorithms
cache=${2:-2M}
MPIPMEM_PATH=$(mktemp -d /dev/shm/mpipmem-lost-XXXXXX)
export MPIPMEM_PATH
trap 'rm -rf "$MPIPMEM_PATH"' EXIT

# measure POINT EXAMPLE ARGUMENTS...: the step that is cut short at POINT counts as lost.
measure() {
    point=$1 name=$2
    shift 2
    (MPIPMEM_TEST_POWER_LOSS=0:$point MPIPMEM_TEST_CACHE=$cache "$examples/$name" "$@" || :) \
        >/dev/null 2>&1
    "$examples/$name" "$@" 2>&1 | awk -v problem="$name $*" '$1 == "kept" {
        printf "%-24s lost %4d of %4d %s\n", problem, $4 + 1 - $2, $4 + 1, $5 }'
}

for side in 32 64 96 128 192 256; do
    measure 30 cg "$side"
done
for n in 128 256 384 512 1024; do
    measure 40 matmul "$n" $((n / 16))
done
