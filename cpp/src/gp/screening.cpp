#include "gp/screening.hpp"

namespace gaussprop::gp {
namespace {

constexpr Index kRememberedOutliers = 32;
/// Points are neighbours if their correlation is at least this, as it is within one length scale.
constexpr double kNeighbourCorrelation = 0.6;
/// An outlier is believed after this many neighbours on the same side, with no sound point between.
constexpr Index kWitnesses = 2;
/// With more of the prior's variance left than this, an outlier contradicts no data. A sensor that
/// fails to the same wild value gives such inputs time and again.
constexpr double kMostVariance = 0.5;
/// A change is over once so many inputs in a row have shown no sign of it.
constexpr double kSettling = 50;
/// Until then, an error of this many standard deviations is enough to doubt the old points near it.
constexpr double kDoubtful = 2;

}  // namespace

Screening::Screening(const Model& model)
    : model_(&model),
      detectors_(model.E),
      inputs_(Matrix::Zero(model.D, kRememberedOutliers)),
      signs_(Matrix::Zero(model.E, kRememberedOutliers)) {}

std::optional<Screening::Change> Screening::update(const double* input,
                                                   const PredictionError* errors) noexcept {
  const Eigen::Map<const Vector> x(input, model_->D);
  const auto sign_of = [](const PredictionError& error) {
    const bool contradicts = error.is_outlier() && error.model_variance < kMostVariance;
    return contradicts ? std::copysign(1.0, error.value) : 0.0;
  };
  std::optional<Change> changed, doubted;
  bool remember = false;
  for (Index e = 0; e < model_->E; ++e) {
    const double sign = sign_of(errors[e]);
    Index witnesses = 0;
    for (Index k = 0; k < kRememberedOutliers; ++k) {
      if (signs_(e, k) == 0 ||
          correlation(model_->outputs[e], inputs_.col(k), x) < kNeighbourCorrelation) {
        continue;
      }
      witnesses += signs_(e, k) == sign;
      if (!errors[e].is_outlier()) signs_(e, k) = 0;
    }
    if (detectors_[e].update(errors[e]) || witnesses >= kWitnesses) changed = {e, true};
    if (settling_ > 0 && std::abs(errors[e].value) > kDoubtful * std::sqrt(errors[e].variance()))
      doubted = {e, false};
    remember |= sign != 0;
  }
  if (changed && settling_ <= 0) old_points_ = static_cast<double>(model_->filled);
  settling_ = changed ? kSettling : std::max(settling_ - 1, 0.0);
  if (!changed) changed = doubted;
  if (!remember) return changed;
  for (Matrix* each : {&inputs_, &signs_}) {
    std::copy(each->data() + each->rows(), each->data() + each->size(), each->data());
  }
  inputs_.rightCols(1) = x;
  for (Index e = 0; e < model_->E; ++e) signs_(e, kRememberedOutliers - 1) = sign_of(errors[e]);
  return changed;
}

Index Screening::old_points() const noexcept {
  return static_cast<Index>(std::clamp<double>(old_points_, 0, model_->filled));
}

void Screening::visit_state(const StateVisitor& visit) {
  visit("old_points", &old_points_, 1);
  visit("settling", &settling_, 1);
  for (ChangeDetector& detector : detectors_) detector.visit_state(visit);
  visit("outlier_inputs", inputs_.data(), inputs_.size());
  visit("outlier_signs", signs_.data(), signs_.size());
}

}  // namespace gaussprop::gp
