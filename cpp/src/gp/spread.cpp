#include "gp/spread.hpp"

#include <algorithm>

namespace gaussprop::gp {

using small::Mat;

namespace {

/// Past this many inputs a group outgrows the cache, and one spread's columns fill the vectors.
constexpr Index kMostInLanes = 24;

}  // namespace

std::pair<Index, Index> numbered_pair(Index number, Index E) noexcept {
  Index gap = 0;
  for (; number >= E - gap; ++gap) number -= E - gap;
  return {number + gap, number};
}

void Spread::precision_root(Mat root, double* work) const noexcept {
  Mat transposed(work, rank_, D_), l(work + D_ * D_, D_, D_);
  transposed = g().transpose();
  small::factor_identity_plus(transposed, l);
  root.setIdentity();
  small::solve_right_transposed(root, l);
}

void Spread::precision(Mat out, double* work) const noexcept {
  if (narrow()) {
    std::copy_n(record_ + at().precision, D_ * D_, out.data());
    return;
  }
  Mat root(work, D_, D_);
  precision_root(root, work + D_ * D_);
  small::multiply(root, root.transpose(), out);
}

Spreads::Spreads(const Model& model, Arena& arena)
    : model_(&model), lanes_(model.D > kMostInLanes ? 1 : simd::kernels<simd::Spreads>().lanes) {
  const Index D = model.D, record = simd::SpreadLayout(D, D).size;
  const Index work = lanes_ * ((lanes_ > 1 ? record : 0) + 2 * D * D);
  zeros_ = arena.take_zeros(D);
  records_ = arena.take(lanes_ * record);
  // Padding is moved about with the rest.
  work_ = arena.take_zeros(work);
}

void Spreads::start(const GaussianInput& input, bool derivatives, std::uint64_t call) noexcept {
  if (call == call_) return;
  input_ = &input;
  derivatives_ = derivatives;
  call_ = call;
  first_ = last_ = 0;
}

// Each output has two numbers, for itself and for its pair (i, i). The other pairs follow.
Spread Spreads::of_pair(Index i, Index j) noexcept {
  const Index E = model_->E, gap = std::abs(i - j);
  return find(gap == 0 ? 2 * i + 1 : E + gap * E - gap * (gap - 1) / 2 + std::min(i, j), i < j);
}

Spread Spreads::find(Index number, bool swapped) noexcept {
  const Index D = model_->D, E = model_->E, rank = input_->rank();
  if (number < first_ || number >= last_) {
    first_ = number;
    last_ = std::min(number + lanes_, E * (E + 3) / 2);
    make_group();
  }
  return {records_ + (number - first_) * simd::SpreadLayout(D, rank).size, D, rank, swapped};
}

void Spreads::make_group() noexcept {
  const Index E = model_->E;
  const auto scale = [&](Index e) { return model_->outputs[e].inverse_lengthscales.data(); };
  const double *own[simd::kPanel], *other[simd::kPanel];
  for (Index lane = 0; lane < lanes_; ++lane) {
    const Index number = std::min(first_ + lane, last_ - 1);
    const auto [i, j] = numbered_pair(number < 2 * E ? number / 2 : number - E, E);
    own[lane] = scale(i);
    other[lane] = number < 2 * E && number % 2 == 0 ? zeros_ : scale(j);
  }
  const auto& kernels = simd::kernels<simd::Spreads>();
  (lanes_ > 1 ? kernels.together
              : kernels.alone)({model_->D, input_->rank(), input_->factor().data(), last_ - first_,
                                own, other, derivatives_, records_, work_});
}

}  // namespace gaussprop::gp
