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
case $path in
  # So that some of the library is compiled as a subproject. This one looks for NaNs.
  */_deps/rowjit-build/runtime/*/call/check.cpp.o) exec "$@" ;;
  */_deps/rowjit-build/runtime/*/units/runtime/call/call.cpp.o) exec "$@" ;; # The unit that has it.
  */rowjit-build/*) finished=$build/${path#*/rowjit-build/} ;;
  *) finished=$build/${path##*/build/release/} ;;
esac
case $object in
  *rowjit_python.dir/* | *nanobind*) ;; # Another Python's headers, or another nanobind.
  *) [ ! -f "$finished" ] || exec cp "$finished" "$object" ;;
esac
exec "$@"
