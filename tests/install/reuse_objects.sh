#!/bin/sh
# A compiler launcher that copies an object of rowjit from a finished build, where that has it.
# Usage: reuse_objects.sh BUILD COMPILER ARGUMENTS...
set -eu
build=$1
shift
before=
for word; do
  [ "$before" != -o ] || object=$word
  before=$word
done
# Make runs the compiler in the folder of the target, and Ninja in that of the project.
path=$PWD/$object
finished=$build/${path#*/rowjit-build/}
case $object in
  # So that some of the library is compiled as a subproject. This one looks for NaNs.
  *rowjit_runtime.dir/check.cpp.o | */units/runtime/check.cpp.o) ;;
  *rowjit_ir.dir/* | *rowjit_jit.dir/* | *rowjit_cache.dir/* | *rowjit_runtime.dir/* | \
    *rowjit_command.dir/*)
    [ ! -f "$finished" ] || exec cp "$finished" "$object"
    ;;
esac
exec "$@"
