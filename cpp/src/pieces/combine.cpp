// The two ways to combine pieces, in series and side by side. All of the chain rule is here:
// equations (C1) and (C2) of docs/dynamics-mathematics.md.

#include "pieces/curvature.hpp"

namespace gaussprop::pieces {
namespace {

/// out = a b. Most slopes within a model select or place entries, so this skips the zeros of `a`.
void sparse_product(const Rows& a, const Rows& b, Rows out) noexcept {
  out.setZero();
  for (Index i = 0; i < a.rows(); ++i) {
    for (Index k = 0; k < a.cols(); ++k) {
      if (a(i, k) == 0) continue;
      for (Index j = 0; j < b.cols(); ++j) out(i, j) += a(i, k) * b(k, j);
    }
  }
}

/// Two evaluators, whose tapes follow this one's moments.
class Composite : public Evaluator {
 public:
  void clear_gradient() noexcept override {
    first_->clear_gradient();
    second_->clear_gradient();
  }

  double* write_gradient(double* out) override {
    return second_->write_gradient(first_->write_gradient(out));
  }

 protected:
  Composite(EvaluatorPointer& first, EvaluatorPointer& second, Index outputs)
      : Evaluator(first->D, outputs, first->tape_size + second->tape_size,
                  {first->errors.inputs + second->errors.inputs,
                   first->errors.outputs + second->errors.outputs}),
        first_(std::move(first)),
        second_(std::move(second)),
        at_first_(moments_size(D, E)),
        at_second_(at_first_ + first_->tape_size),
        by_first_(moments_size(D, first_->E)),
        by_second_(moments_size(second_->D, second_->E)),
        residual_first_(first_->E, first_->E),
        residual_second_(second_->E, second_->E) {}

  void find_residuals(const double* in_first, const double* in_second,
                      const double* tape) noexcept {
    first_->unexplained(in_first, tape + at_first_, {residual_first_.data(), first_->E, first_->E});
    second_->unexplained(in_second, tape + at_second_,
                         {residual_second_.data(), second_->E, second_->E});
  }

  template <class Number>
  Packed<Number> first(Number* packed) const noexcept {
    return {packed, first_->E, D};
  }

  template <class Number>
  Packed<Number> second(Number* packed) const noexcept {
    return {packed, second_->E, second_->D};
  }

  EvaluatorPointer first_, second_;
  Index at_first_, at_second_;
  Vector by_first_, by_second_;
  RowMatrix residual_first_, residual_second_;
};

class Sequential final : public Composite {
 public:
  Sequential(EvaluatorPointer& a, EvaluatorPointer& b)
      : Composite(a, b, b->E),
        sensitivity_(first_->errors.outputs, first_->E),
        exposure_(second_->errors.inputs, first_->E),
        product_(first_->E, E),
        by_first_slope_(RowMatrix::Zero(D, first_->E)),
        by_second_slope_(RowMatrix::Zero(first_->E, E)) {}

  Status forward(const double* in, double* tape) noexcept override {
    double *a = tape + at_first_, *b = tape + at_second_;
    RETURN_IF_ERROR(first_->forward(in, a));
    RETURN_IF_ERROR(second_->forward(a, b));
    std::copy_n(b, gaussian_size(E), tape);
    Packed(tape, E, D).slope = first(a).slope.lazyProduct(second(b).slope);
    return {};
  }

  Status linearise(const double* in, double* tape) noexcept override {
    double *a = tape + at_first_, *b = tape + at_second_;
    RETURN_IF_ERROR(first_->linearise(in, a));
    RETURN_IF_ERROR(second_->linearise(a, b));
    std::copy_n(b, E, tape);
    sparse_product(first(a).slope, second(b).slope, Packed(tape, E, D).slope);
    return {};
  }

  Status backward(const double* in, const double* tape, const double* cotangent,
                  double* gradient) noexcept override {
    const double *a = tape + at_first_, *b = tape + at_second_;
    const Packed by_y(cotangent, E, D);
    std::copy_n(cotangent, gaussian_size(E), by_second_.data());
    second(by_second_.data()).slope =
        first(a).slope.transpose().lazyProduct(by_y.slope) + by_second_slope_;
    first(by_first_.data()).slope =
        by_y.slope.lazyProduct(second(b).slope.transpose()) + by_first_slope_;
    RETURN_IF_ERROR(second_->backward(a, b, by_second_.data(), by_first_.data()));
    return first_->backward(in, a, by_first_.data(), gradient);
  }

  void unexplained(const double* in, const double* tape, Rows out) noexcept override {
    find_residuals(in, tape + at_first_, tape);
    const Packed b = second(tape + at_second_);
    if (residual_first_.isZero(0)) {
      out = residual_second_;
      return;
    }
    product_ = residual_first_.lazyProduct(b.slope);
    out = residual_second_ + b.slope.transpose().lazyProduct(product_);
    symmetrise(out);
  }

  ErrorSource* locate_errors(const double* in, const double* tape, ErrorSource* sources,
                             ErrorSlopes slopes) noexcept override {
    const double *a = tape + at_first_, *b = tape + at_second_;
    const ErrorCounts early = first_->errors, late = second_->errors;
    sources = first_->locate_errors(in, a, sources,
                                    {sensitivity_, slopes.exposure.topRows(early.inputs)});
    sources = second_->locate_errors(a, b, sources,
                                     {slopes.sensitivity.bottomRows(late.outputs), exposure_});
    slopes.sensitivity.topRows(early.outputs) = sensitivity_.lazyProduct(second(b).slope);
    slopes.exposure.bottomRows(late.inputs) = exposure_.lazyProduct(first(a).slope.transpose());
    return sources;
  }

  void set_error_cotangents(const double* tape, ErrorSlopes by) noexcept override {
    const double *a = tape + at_first_, *b = tape + at_second_;
    const ErrorCounts early = first_->errors, late = second_->errors;
    const auto by_sensitivity = by.sensitivity.topRows(early.outputs);
    const auto by_exposure = by.exposure.bottomRows(late.inputs);
    by_first_slope_ = by_exposure.transpose().lazyProduct(exposure_);
    by_second_slope_ = sensitivity_.transpose().lazyProduct(by_sensitivity);
    sensitivity_ = by_sensitivity.lazyProduct(second(b).slope.transpose());
    exposure_ = by_exposure.lazyProduct(first(a).slope);
    first_->set_error_cotangents(a, {sensitivity_, by.exposure.topRows(early.inputs)});
    second_->set_error_cotangents(b, {by.sensitivity.bottomRows(late.outputs), exposure_});
  }

  Status sample(const double* x, double* y, double* tape, Sampler& sampler) override {
    RowMatrix between(Sampler::kBlock, first_->E);
    RETURN_IF_ERROR(first_->sample(x, between.data(), tape, sampler));
    return second_->sample(between.data(), y, tape, sampler);
  }

 private:
  /// The errors' slopes at the first's outputs, and then their cotangents.
  RowMatrix sensitivity_, exposure_, product_;
  /// The cotangents of the two slopes, by way of those.
  RowMatrix by_first_slope_, by_second_slope_;
};

/// The first's outputs lead and the second's end the result. Where they overlap, they add.
class Parallel final : public Composite {
 public:
  Parallel(EvaluatorPointer& a, EvaluatorPointer& b, bool add)
      : Composite(a, b, add ? a->E : a->E + b->E),
        A_(first_->E),
        B_(second_->E),
        by_input_(gaussian_size(D)),
        through_a_(D, B_),
        through_b_(D, A_),
        by_cross_cov_(A_, B_) {}

  Status forward(const double* in, double* tape) noexcept override {
    RETURN_IF_ERROR(first_->forward(in, tape + at_first_));
    RETURN_IF_ERROR(second_->forward(in, tape + at_second_));
    const double* parts = tape;
    const Packed x(in, D), a = first(parts + at_first_), b = second(parts + at_second_);
    Packed y(tape, E, D);
    std::fill_n(tape, moments_size(D, E), 0.0);
    // Every step of a rollout comes through here, with a few entries and a selection for the first
    // part. Loops that skip its zeros cost a fraction of Eigen's products at such sizes.
    const Index at = E - B_;
    double* through = through_a_.data();
    for (Index d = 0; d < D; ++d) {
      bool known = false;
      for (Index i = 0; i < A_; ++i) {
        const double slope = a.slope(d, i);
        if (slope == 0) continue;
        y.slope(d, i) = slope;
        for (Index j = 0; j < B_; ++j) {
          if (!known) through[j] = x.cov.row(d).dot(b.slope.col(j));
          y.cov(i, at + j) += slope * through[j];
          y.cov(at + j, i) += slope * through[j];
        }
        known = true;
      }
    }
    const auto add = [&](const Packed<const double>& part, Index offset) {
      for (Index i = 0; i < part.mean.size(); ++i) {
        y.mean[offset + i] += part.mean[i];
        for (Index j = 0; j < part.mean.size(); ++j)
          y.cov(offset + i, offset + j) += part.cov(i, j);
      }
    };
    add(a, 0);
    add(b, at);
    for (Index j = 0; j < B_; ++j) y.slope.col(at + j) += b.slope.col(j);
    return {};
  }

  Status linearise(const double* in, double* tape) noexcept override {
    double *a = tape + at_first_, *b = tape + at_second_;
    RETURN_IF_ERROR(first_->linearise(in, a));
    RETURN_IF_ERROR(second_->linearise(in, b));
    const auto join = [this](const double* left, const double* right, double* out) {
      if (E == B_) {
        for (Index i = 0; i < E; ++i) out[i] = left[i] + right[i];
      } else {
        for (Index i = 0; i < E; ++i) out[i] = i < A_ ? left[i] : right[i - A_];
      }
    };
    join(a, b, tape);
    for (Index d = 0; d < D; ++d) {
      join(&first(a).slope(d, 0), &second(b).slope(d, 0), &Packed(tape, E, D).slope(d, 0));
    }
    return {};
  }

  Status backward(const double* in, const double* tape, const double* cotangent,
                  double* gradient) noexcept override {
    const Packed x(in, D), by_y(cotangent, E, D);
    const Packed a = first(tape + at_first_), b = second(tape + at_second_);
    Packed by_a = first(by_first_.data()), by_b = second(by_second_.data());
    by_cross_cov_ = 2 * by_y.cov.topRightCorner(A_, B_);
    through_a_ = a.slope.lazyProduct(by_cross_cov_);
    through_b_ = b.slope.lazyProduct(by_cross_cov_.transpose());
    by_a.mean = by_y.mean.head(A_);
    by_b.mean = by_y.mean.tail(B_);
    by_a.cov = by_y.cov.topLeftCorner(A_, A_);
    by_b.cov = by_y.cov.bottomRightCorner(B_, B_);
    by_a.slope = by_y.slope.leftCols(A_) + x.cov.lazyProduct(through_b_);
    by_b.slope = by_y.slope.rightCols(B_) + x.cov.lazyProduct(through_a_);
    RETURN_IF_ERROR(first_->backward(in, tape + at_first_, by_first_.data(), gradient));
    RETURN_IF_ERROR(second_->backward(in, tape + at_second_, by_second_.data(), by_input_.data()));
    Values(gradient, gaussian_size(D)) += by_input_;
    Packed by_x(gradient, D);
    by_x.cov += through_a_.lazyProduct(b.slope.transpose());
    symmetrise(by_x.cov);
    return {};
  }

  void unexplained(const double* in, const double* tape, Rows out) noexcept override {
    find_residuals(in, in, tape);
    out.setZero();
    out.topLeftCorner(A_, A_) = residual_first_;
    out.bottomRightCorner(B_, B_) += residual_second_;
  }

  ErrorSource* locate_errors(const double* in, const double* tape, ErrorSource* sources,
                             ErrorSlopes slopes) noexcept override {
    slopes.sensitivity.setZero();
    sources = first_->locate_errors(in, tape + at_first_, sources, of_first(slopes));
    return second_->locate_errors(in, tape + at_second_, sources, of_second(slopes));
  }

  void set_error_cotangents(const double* tape, ErrorSlopes by) noexcept override {
    first_->set_error_cotangents(tape + at_first_, of_first(by));
    second_->set_error_cotangents(tape + at_second_, of_second(by));
  }

  Status sample(const double* x, double* y, double* tape, Sampler& sampler) override {
    RowMatrix a(Sampler::kBlock, A_), b(Sampler::kBlock, B_);
    RETURN_IF_ERROR(first_->sample(x, a.data(), tape, sampler));
    RETURN_IF_ERROR(second_->sample(x, b.data(), tape, sampler));
    Rows out(y, Sampler::kBlock, E);
    out.setZero();
    out.leftCols(A_) = a;
    out.rightCols(B_) += b;
    return {};
  }

 private:
  ErrorSlopes of_first(ErrorSlopes& all) const noexcept {
    return {all.sensitivity.topLeftCorner(first_->errors.outputs, A_),
            all.exposure.topRows(first_->errors.inputs)};
  }

  ErrorSlopes of_second(ErrorSlopes& all) const noexcept {
    return {all.sensitivity.bottomRightCorner(second_->errors.outputs, B_),
            all.exposure.bottomRows(second_->errors.inputs)};
  }

  Index A_, B_;
  Vector by_input_;
  RowMatrix through_a_, through_b_, by_cross_cov_;
};

enum class Join { chain, stack, sum };

void require_fit(const char* kind, Join join, const std::vector<Piece>& parts) {
  if (parts.empty()) Status::invalid("a %s needs at least one part", kind).raise();
  for (std::size_t k = 1; k < parts.size(); ++k) {
    const Piece &before = parts[k - 1], &part = parts[k];
    const char* fault = nullptr;
    if (join == Join::chain) {
      if (part.inputs() != before.outputs()) fault = "take what the one before gives";
    } else if (part.inputs() != before.inputs()) {
      fault = "take the same inputs";
    } else if (join == Join::sum && part.outputs() != before.outputs()) {
      fault = "give as many outputs";
    }
    if (!fault) continue;
    Status::invalid("each part of a %s must %s, but part %zu is %s, and part %zu is %s", kind,
                    fault, k - 1, describe(before).c_str(), k, describe(part).c_str())
        .raise();
  }
}

void extend(Array& whole, const Array& more) {
  whole.values.insert(whole.values.end(), more.values.begin(), more.values.end());
  whole.shape = {static_cast<Index>(whole.values.size())};
}

EvaluatorPointer evaluator_of(Join join, const std::vector<Piece>& parts, const Mode& mode) {
  // In a chain, a part's covariance bears on the mean and slope of a later one that is not linear.
  const auto of_part = [&](std::size_t k) {
    Mode own = mode;
    for (std::size_t later = k + 1; join == Join::chain && later < parts.size(); ++later) {
      own.covariance = own.covariance || !parts[later].node().linear;
    }
    return parts[k].node().evaluator(own);
  };
  EvaluatorPointer whole = of_part(0);
  for (std::size_t k = 1; k < parts.size(); ++k) {
    EvaluatorPointer next = of_part(k);
    if (join == Join::chain) {
      whole = std::make_unique<Sequential>(whole, next);
    } else {
      whole = std::make_unique<Parallel>(whole, next, join == Join::sum);
    }
  }
  const bool curved = mode.curvature && mode.covariance && join != Join::chain;
  if (!curved || !curvatures_covary(parts)) return whole;
  return with_curvature(std::move(whole), parts, join == Join::sum, mode);
}

Piece combine(const char* kind, Join join, const std::vector<Piece>& parts) {
  require_fit(kind, join, parts);
  Node node{{kind, {}, parts}, parts[0].inputs(), 0, [join, parts](const Mode& mode) {
              return evaluator_of(join, parts, mode);
            }};
  node.linear = true;
  for (const Piece& part : parts) {
    const Node& inner = part.node();
    node.E = inner.E + (join == Join::stack ? node.E : 0);
    extend(node.parameters, inner.parameters);
    extend(node.scales, inner.scales);
    node.processes.insert(node.processes.end(), inner.processes.begin(), inner.processes.end());
    const bool sees_input = join != Join::chain || &part == &parts[0];
    if (sees_input && node.input_scales.empty()) node.input_scales = inner.input_scales;
    node.work += inner.work;
    node.concurrent = node.concurrent && inner.concurrent;
    node.parts += inner.parts;
    node.linear = node.linear && inner.linear;
  }
  // Two more passes for each input, of which a Gaussian process's cost little.
  if (join != Join::chain && curvatures_covary(parts)) node.work *= 1 + node.D;
  return finish(std::move(node));
}

}  // namespace

Piece chain(const std::vector<Piece>& parts) { return combine("chain", Join::chain, parts); }
Piece stack(const std::vector<Piece>& parts) { return combine("stack", Join::stack, parts); }
Piece sum(const std::vector<Piece>& parts) { return combine("sum", Join::sum, parts); }

Piece append(const Piece& part) {
  const Index D = part.inputs();
  return rename(stack({select(D, range(0, D)), part}), {"append", {}, {part}});
}

}  // namespace gaussprop::pieces
