#pragma once

#include "gp/change_detector.hpp"

namespace gaussprop::loops {

/// What the errors of one state's predictions have shown, from step to step.
class StepErrors {
 public:
  struct SensorNoise {
    double mean, variance;
  };

  /// Before `start`: what is known of the noise in the measurement at which the step starts.
  SensorNoise sensor_noise(double sensor_variance, bool linked) const noexcept;

  /// Starts a step, and returns the multiple of the last error that whitens this one.
  ///
  /// A sensor's noise enters the errors of two steps, and a controller reacts to it in between, so
  /// plain errors are correlated with the inputs. This is the Kalman filter whose innovations are
  /// not. `slope` is the next state's by this one, and `linked` says whether this step starts at
  /// the measurement where the last one ended.
  double start(double process_variance, double sensor_variance, double slope, bool linked) noexcept;

  /// After `start`: the innovation of a plain error. Its noise is the model's or, if that is more,
  /// what the last steps have shown. `rounding` is the least noise that the numbers can have.
  gp::PredictionError innovation(double error, double model_variance, double rounding) noexcept;

  /// Ends a step. True if its error completes the evidence that the machine has changed.
  bool record(const gp::PredictionError& error) noexcept;

  /// Takes from the last innovation what the model has learned from it.
  void explain(double amount) noexcept { last_ -= amount; }

  /// The typical size of the last few errors.
  double recent_size() const noexcept;

  void visit_state(const gp::StateVisitor& visit);

 private:
  /// The noise is a median over so many steps, which is within a fifth of the truth. Glitches in up
  /// to one reading in six leave it sound.
  static constexpr Index kNoiseSteps = 31;
  /// The detector raises no alarm in fewer steps.
  static constexpr Index kRecentSteps = 5;

  double gain(double sensor_variance, bool linked) const noexcept;
  double noise_level() const noexcept;

  gp::ChangeDetector detector_;
  /// The last innovation, and its variance by the model's noise.
  double last_ = 0, variance_ = 0;
  /// The last errors, newest first: as they were, and scaled to the share that is noise.
  std::array<double, kRecentSteps> recent_{};
  std::array<double, kNoiseSteps + 1> scaled_{};
  /// A slow average of the noise level.
  double usual_level_ = 0;
  /// How much of the way from the gain of the model's noise to one the errors have shown it to be.
  double extra_gain_ = 0;
  double carried_ = 0, link_ = 0;
};

}  // namespace gaussprop::loops
