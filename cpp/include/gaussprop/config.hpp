#pragma once

#include <string>
#include <vector>

namespace gaussprop {

/// How the library runs in this process.
struct Config {
  /// "baseline", "avx2" or "avx512": the widest that the CPU has, unless the environment variable
  /// GAUSSPROP_ISA names a narrower one. It is read once.
  std::string instruction_set;
  std::vector<std::string> available_instruction_sets;
  /// The most threads that a call from this thread would use.
  int threads;
  bool openmp;
  std::string compiler;
  std::string eigen;
};

/// Throws std::invalid_argument if GAUSSPROP_ISA names no instruction set.
Config config();

}  // namespace gaussprop
