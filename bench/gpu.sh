#!/usr/bin/env bash
# All that a GPU host needs, offline: build, tests, compute-sanitizer and timings.
#
# It needs nvcc, CMake, Ninja, pybind11, pytest, and the package's dependencies other than wfdb,
# vitaldb and typer. JAX is timed if it is there. Logs and results go to $OUT, or else to build/gpu.
# Each step has a time limit, set for 16 cores, and a failure does not stop the later ones.
set -uo pipefail
cd "$(dirname "$0")/.."
out=$(realpath -m "${OUT:-build/gpu}")
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
mkdir -p "$out"
failed=0

step() {
  local name=$1 limit=$2 start=$SECONDS verdict=passed
  timeout "$limit" "${@:3}" > "$out/$name.log" 2>&1 || { verdict="FAILED ($?)"; failed=1; }
  tail -n 20 "$out/$name.log"
  echo "== $name $verdict in $((SECONDS - start)) s" | tee -a "$work/summary"
}

cp -r physio_ext "$work"
export PYTHONPATH=$work XLA_PYTHON_CLIENT_PREALLOCATE=false
step configure 30 cmake -S . -B "$work/build" -G Ninja -DCMAKE_BUILD_TYPE=Release \
  -DPHYSIO_EXT_CUDA=ON -DCMAKE_CUDA_FLAGS=-lineinfo -DPython_EXECUTABLE="$(command -v python3)" \
  -Dpybind11_DIR="$(python3 -m pybind11 --cmakedir)"
step build 120 cmake --build "$work/build"
cp "$work"/build/_C.*.so "$work/physio_ext" || exit 1

step doctor 20 python3 -P -m physio_ext.doctor
PHYSIO_EXT_GPU=real step tests 110 python3 -P -m pytest -q -p no:cacheprovider \
  $(grep -rlE 'mark\.(gpu|cuda_tensors)|import .*parameters' python_tests --include='test_*.py')
for tool in memcheck racecheck; do
  # Without torch's cache, each tensor is an allocation of its own, whose ends memcheck can see.
  PYTORCH_NO_CUDA_MEMORY_CACHING=1 step $tool 45 compute-sanitizer --tool $tool --error-exitcode 1 \
    --kernel-name kns=physio_ext python3 -P -m physio_ext.doctor
done
step timings 220 python3 bench/gpu.py
cp bench/results/gpu.json "$out" 2> /dev/null

cat "$work/summary"
exit $failed
