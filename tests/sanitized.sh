#!/usr/bin/env bash
# Runs the kernels' tests on a copy of the C that is built with AddressSanitizer and UndefinedBehaviorSanitizer.
# Usage: tests/sanitized.sh PYTHON [PYTEST OPTIONS]
set -euo pipefail
python=$1
copy=build/sanitized
kernels=dtype_lint/numerics/kernels
if [ "$(uname)" != Linux ]; then
    echo "Skipped: the sanitizers are set up only for GCC on Linux."
    exit
fi

# The build is kept until the C changes.
library=build/sanitized.so
if [ ! -e $library ] || [ -n "$(find $kernels/c -newer $library)" ]; then
    mkdir -p build
    gcc -shared -fPIC -std=gnu11 -O1 -g1 -ffp-contract=off -DPy_LIMITED_API=0x030B0000 \
        -fsanitize=address,undefined,float-cast-overflow -fno-sanitize-recover=all \
        -I"$("$python" -c 'import sysconfig; print(sysconfig.get_path("include"))')" $kernels/c/*.c -o $library
fi
rm -rf $copy
mkdir $copy
cp -Rp dtype_lint rules $copy
rm -f $copy/$kernels/*.so
cp $library $copy/$kernels/_native.abi3.so

# Python itself never frees some of its memory. A report goes straight to stderr, so pytest must not capture that.
export ASAN_OPTIONS=detect_leaks=0 PYTHONMALLOC=malloc PYTHONPATH=$copy OMP_NUM_THREADS=1
sanitized() { LD_PRELOAD="$(gcc -print-file-name=libasan.so) $(gcc -print-file-name=libstdc++.so.6)" "$python" -P "$@"; }
sanitized -c "from dtype_lint.numerics.kernels import backend; assert '$copy' in backend.native.__file__"
sanitized -m pytest -q --capture=sys -o "pythonpath=$copy ." tests/numerics/kernels "${@:2}"
