#include "switching/accumulator.hpp"

#include <algorithm>

#include "switching/covariance.hpp"

namespace gaussprop::switching {
namespace {

Eigen::Map<Matrix> square(Array& stack, Index i) {
  const Index side = stack.shape[1];
  return {stack.data() + i * side * side, side, side};
}

}  // namespace

StatisticsAccumulator::StatisticsAccumulator(const GibbsTables& tables, ResponseLearning learning,
                                             std::uint64_t seed)
    : parts_(tables.parts),
      whitening_(tables.whitening),
      observed_(tables.observed),
      K_(parts_.parameters.states),
      D_(parts_.parameters.features),
      L_(parts_.parameters.response.shape[0]),
      T_(static_cast<Index>(observed_.size())),
      P_(parts_.parameters.noise_order()),
      learn_response_(learning != ResponseLearning::none),
      random_(seed),
      sums_{Array({K_}),
            Array({K_, D_}),
            Array({K_, D_, D_}),
            Array({K_}),
            Array({K_, K_}),
            Array({L_, L_}),
            Array({L_, D_}),
            Array({D_, D_}),
            Array({P_ + 1}),
            Array({P_ + 1}),
            Array({learn_response_ ? D_ : 0, L_, L_}),
            Array({learn_response_ ? D_ : 0, L_})},
      sorted_(D_, T_),
      noise_sum_(Matrix::Zero(D_, T_)) {
  if (P_ > 0) imputer_.emplace(parts_.parameters.noise_autocorrelation, observed_);
}

void StatisticsAccumulator::add(const Eigen::Ref<const Eigen::VectorXi>& x, const Chains::Field& z,
                                const Chains::Field& residual) {
  ++draws_;
  add_states(x, z);
  noise_ = residual;
  noise_sum_ += noise_;
  dense::add_product(1, noise_, plain, noise_, transposed, square(sums_.noise_squares, 0));
  if (learn_response_) add_lagged(z);
  if (P_ > 0) add_variogram();
}

void StatisticsAccumulator::add_states(const Eigen::Ref<const Eigen::VectorXi>& x,
                                       const Chains::Field& z) {
  std::vector<Index> ends(K_ + 1, 0);
  sums_.first[x[0]] += 1;
  for (Index t = 0; t < T_; ++t) {
    ++ends[x[t] + 1];
    if (t > 0) sums_.pairs[x[t - 1] * K_ + x[t]] += 1;
  }
  for (Index k = 0; k < K_; ++k) ends[k + 1] += ends[k];
  for (Index t = 0; t < T_; ++t) sorted_.col(ends[x[t]]++) = z.col(t) - parts_.means[0].col(x[t]);
  for (Index k = 0, start = 0; k < K_; start = ends[k++]) {
    if (ends[k] == start) continue;
    const auto own = sorted_.middleCols(start, ends[k] - start);
    sums_.counts[k] += static_cast<double>(own.cols());
    columns(sums_.deviations).col(k) += own.rowwise().sum();
    dense::add_product(1, own, plain, own, transposed, square(sums_.squares, k));
  }
}

void StatisticsAccumulator::add_variogram() {
  whitening_.colour(noise_);
  imputer_->fill(noise_, random_);
  // Missing frames at the ends would only repeat the present model.
  const Index first = std::find(observed_.begin(), observed_.end(), true) - observed_.begin();
  const Index end = observed_.rend() - std::find(observed_.rbegin(), observed_.rend(), true);
  for (Index l = 0; l <= P_ && first + l < end; ++l) {
    const Index count = end - first - l;
    const Eigen::Map<const Vector> earlier(&noise_(0, first), D_ * count),
        later(&noise_(0, first + l), D_ * count);
    sums_.variogram[l] += l == 0 ? later.squaredNorm() : (later - earlier).squaredNorm();
    sums_.variogram_pairs[l] += static_cast<double>(later.size());
  }
}

// Under the stationary filter, each diagonal of a a' is one running sum of products. The frames
// that have another are taken out of it, and added one by one.
void StatisticsAccumulator::add_lagged(const Chains::Field& z) {
  const Index p = whitening_.memory();
  const Vector scales = parts_.whiten.cwiseProduct(parts_.from_basis.transpose()).rowwise().sum();
  Matrix raw = Matrix::Zero(D_, p + L_ + T_);
  raw.rightCols(T_) =
      (scales.asDiagonal() * z).colwise() + parts_.whiten * parts_.response.centre();
  // The frames from `first`, which may be as early as -L.
  const auto filtered = [&](Index index, Index first, Index count) {
    Matrix sum = Matrix::Zero(D_, count);
    for (Index l = 0; l <= p; ++l) {
      sum += whitening_.filters()[index][l] * raw.middleCols(p + L_ + first - l, count);
    }
    return sum;
  };
  Eigen::Map<Matrix> cross(sums_.lagged_noise.data(), L_, D_);
  Matrix stationary_noise = noise_;
  std::vector<Index> others;
  for (Index t = 0; t < T_; ++t) {
    const Index index = whitening_.filter_index(t);
    if (index == Whitening::kStationary) continue;
    others.push_back(t);
    stationary_noise.col(t).setZero();
    if (index == Whitening::kMissing) continue;
    const Matrix own = filtered(index, t - L_ + 1, L_).rowwise().reverse().transpose();
    cross += own * noise_.col(t).asDiagonal();
    for (Index d = 0; d < D_; ++d) {
      square(sums_.lagged_squares, d).noalias() += own.col(d) * own.col(d).transpose();
    }
  }

  const Matrix a = filtered(Whitening::kStationary, -L_, L_ + T_);
  const auto lagged = [&](Index l) { return a.middleCols(L_ - l, T_); };
  Vector running(D_), seen(D_);
  for (Index gap = 0; gap < L_; ++gap) {
    cross.row(gap) += lagged(gap).cwiseProduct(stationary_noise).rowwise().sum().transpose();
    running = lagged(0).cwiseProduct(lagged(gap)).rowwise().sum();
    for (Index l = 0; l + gap < L_; ++l) {
      const auto products = lagged(l).cwiseProduct(lagged(l + gap));
      seen = running;
      for (const Index t : others) seen -= products.col(t);
      for (Index d = 0; d < D_; ++d) {
        auto sums = square(sums_.lagged_squares, d);
        sums(l + gap, l) = sums(l, l + gap) += seen[d];
      }
      running -= products.col(T_ - 1);
    }
  }
}

void StatisticsAccumulator::add_indicators() {
  auto indicator_squares = square(sums_.indicator_squares, 0);
  for (Index t = 0; t < T_; ++t) {
    const Vector& filter = whitening_.filters()[whitening_.filter_index(t)];
    const Index lags = std::min(filter.size(), t + 1);
    const auto indicator = [&](Index l) { return std::min(t - l, L_ - 1); };
    for (Index i = 0; i < lags; ++i) {
      columns(sums_.noise).col(indicator(i)) += filter[i] * noise_sum_.col(t);
      for (Index j = 0; j < lags; ++j)
        indicator_squares(indicator(i), indicator(j)) += draws_ * filter[i] * filter[j];
    }
  }
}

SwitchingStatistics StatisticsAccumulator::finish() {
  add_indicators();
  columns(sums_.deviations) = parts_.from_basis * columns(sums_.deviations);
  for (Index k = 0; k < K_; ++k) {
    square(sums_.squares, k) = transformed(parts_.from_basis, square(sums_.squares, k));
  }
  columns(sums_.noise) = parts_.unwhiten * columns(sums_.noise);
  columns(sums_.noise_squares) = transformed(parts_.unwhiten, columns(sums_.noise_squares));
  for (Array* sum : sums_.all()) {
    for (double& value : sum->values) value /= draws_;
  }
  return std::move(sums_);
}

}  // namespace gaussprop::switching
