"""The DLLs that have a story of their own. Windows compares names without case."""

import re

# What Microsoft's redistributable installs.
VISUAL_CPP = re.compile(r"(?:msvcp|vcruntime|vcomp|concrt|vccorlib|vcamp)140(?:_[a-z\d_]{1,12})?\.dll", re.IGNORECASE)
CXX_LIBRARY = "msvcp140.dll"
INTEL_OPENMP = "libiomp5md.dll"
# Only Visual Studio itself has it: Microsoft lets nobody pass it on.
LLVM_OPENMP = "libomp140.x86_64.dll"
