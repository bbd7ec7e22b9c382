#pragma once

#include <optional>
#include <vector>

#include "switching/model.hpp"

namespace gaussprop::switching {

/// Coordinate ascent on the product over one run's frames of q(x_t) q(z_t | x_t).
///
/// The run is cut into blocks of at least L frames, and a sweep visits the even ones and then the
/// odd. Blocks of one parity touch nothing in common, so threads may take them in any order.
class MeanField {
 public:
  /// Finds the start. `run` has been checked. It and `model` outlive this.
  MeanField(const Model& model, const Run& run, int threads);

  /// Sweeps until the settings say to stop.
  void converge(const InferenceSettings& settings);

  /// One more sweep, which gives every state's unnormalised log q, (T, K), and mean, (T, K, D).
  void sweep_and_record(Array& scores, Array& means);

  /// Needs at least one sweep.
  Posterior posterior();

 private:
  void allocate();
  void assign_tables();
  void start(const ArrayView& y);
  double sweep();

  /// How many passes a visit takes: one over all blocks, or the even ones and then the odd.
  enum Passes : Index { kAll = 1, kEvenThenOdd = 2 };
  /// Calls body(block, first frame, last frame, scratch) for every block.
  template <class Body>
  void visit(Passes passes, const Body& body);

  const Model& model_;
  const simd::MeanField& kernels_;
  const Index frames_, features_, states_, blocks_;
  const int threads_;
  TransitionTables transitions_;
  const Observed observed_;
  /// The tables of a run with missing frames, which the model's do not cover.
  std::optional<Conditionals> own_tables_;
  std::vector<const simd::Conditional*> tables_;
  Buffer memory_;
  Stack scratch_;
  std::vector<simd::Mode> modes_;
  /// A number from each block, to be combined in a fixed order.
  std::vector<double> partial_;
  simd::MeanFieldState field_{};
  Index iterations_ = 0;
  bool converged_ = false;
};

}  // namespace gaussprop::switching
