#!/usr/bin/env bash
# Builds stand-ins for NVIDIA's libraries, which run the GPU's kernels on the CPU. See docs/gpus.md.
# Usage: build.sh CUDNN_GRAPH_H FOLDER
set -euo pipefail
sources=$(realpath "$(dirname "$0")")
mkdir -p "$2"
build=$(realpath "$2")

# The rest of the header needs the CUDA toolkit.
perl -0ne 's/CUDNN_DEPRECATED_ENUM//g; print "$&\n" while /typedef enum \{[^}]*\} \w+;/g' "$1" \
    >"$build/cudnn_constants.h"
c++ -std=c++20 -O3 -march=native -fopenmp-simd -shared -fPIC -I "$build" \
    -DSOURCES="\"$sources\"" -DBUILD="\"$build\"" "$sources"/*.cpp -o "$build/libcuda.so"
for library in nvrtc cudnn cublasLt; do
    ln -sf libcuda.so "$build/lib$library.so"
done
