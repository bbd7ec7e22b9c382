#include "operation.hpp"

#include <algorithm>

#include "gaussprop/expected_cost.hpp"
#include "gaussprop/propagate.hpp"

namespace gaussprop::hosts {
namespace {

struct Call {
  std::string_view words;
  const std::vector<Piece>& pieces;
  const std::vector<ArrayView>& arguments;
  const NextResult& next_result;

  bool has(std::string_view word) const { return words.find(word) != words.npos; }

  /// A host differentiates by one entry of a matrix at a time, so only the symmetric part counts.
  CovarianceTolerance tolerance() const {
    if (has("bfloat16")) return {Precision::bfloat16, true};
    if (has("float16")) return {Precision::float16, true};
    return {has("float32") ? Precision::float32 : Precision::float64, true};
  }
};

void propagate(const Call& call) {
  const Piece& piece = call.pieces.at(0);
  const std::vector<ArrayView>& in = call.arguments;
  const Batch batch(piece, in.at(0), in.at(1));
  const Index D = piece.inputs(), E = piece.outputs();
  const Shape mean = batch.shape() + Shape{E}, cov = mean + Shape{E},
              cross = batch.shape() + Shape{D, E};
  MomentOptions options{call.has("noise")};
  options.tolerance = call.tolerance();
  const auto gradient_of = [&](const Shape& value) {
    return GradientView{call.next_result(value + Shape{D}), call.next_result(value + Shape{D, D})};
  };
  if (call.has("vjp")) {
    Array unused[] = {Array(mean), Array(cov), Array(cross)};
    return batch.vjp(options, {in.at(2), in.at(3), in.at(4), /*require_finite=*/false},
                     {unused[0].data(), unused[1].data(), unused[2].data()},
                     gradient_of(batch.shape()));
  }
  const MomentsView out{call.next_result(mean), call.next_result(cov), call.next_result(cross)};
  if (!call.has("jacobians")) return batch.propagate(options, out);
  batch.jacobians(options, out, {gradient_of(mean), gradient_of(cov), gradient_of(cross)});
}

/// The results of a rollout or its cost, for items that share one policy. Each is followed by the
/// gradient by the parameters only if those were given.
std::vector<Array> roll_out(const Call& call, const System& system,
                            const std::vector<ArrayView>& in) {
  const ArrayView& controls = in[2];
  const RolloutArguments start{in[0], in[1], system.policy ? ArrayView{} : controls,
                               controls.shape[controls.shape.rank() - 2], call.tolerance()};
  const auto in_order = [&](auto& found, std::vector<Array> results) {
    results.insert(results.end(), {found.wrt_mean, found.wrt_cov, found.wrt_controls,
                                   in[3].size() > 0 ? found.wrt_parameters : Array(in[3])});
    return results;
  };
  const ModelError error =
      call.has("persistent") ? ModelError::persistent : ModelError::independent;
  if (call.has("expected_cost")) {
    const std::size_t first = system.policy ? 2 : 1;
    Costs costs{call.pieces.at(first)};
    if (call.pieces.size() > first + 1) costs.terminal = call.pieces.back();
    const ExpectedCost found = expected_cost(system, costs, start, error);
    return call.has("jacobians") ? in_order(found, {found.cost}) : std::vector{found.cost};
  }
  if (call.has("vjp")) {
    const RolloutGradient found =
        rollout_vjp(system, start, error, {in.at(4), in.at(5), /*require_finite=*/false});
    return in_order(found, {});
  }
  const Trajectory found = rollout(system, start, error);
  return {found.means, found.covs};
}

/// The core takes one policy for a whole batch, so a batch of parameters is split into runs of
/// items that have the same ones.
void roll_out_each_policy(const Call& call) {
  System system{call.pieces.at(0), {}, call.has("differences"), call.has("noise")};
  if (call.has("policy")) system.policy = call.pieces.at(1);
  const ArrayView& parameters = call.arguments.at(3);
  const int rank = parameters.shape.rank() - 1;
  if (rank < 0 || call.arguments[2].shape.rank() != rank + 2) {
    Status::invalid("the controls and parameters of a rollout must have its batch axes").raise();
  }
  const Shape batch(parameters.shape.begin(), parameters.shape.end() - 1);
  const Index items = batch.size(), P = parameters.shape[rank];
  std::vector<double*> out;
  Index first = 0;
  do {
    const double* own = parameters.data + first * P;
    Index last = first;
    while (last < items && std::equal(own, own + P, parameters.data + last * P)) ++last;
    // NaN equals nothing, and is for the policy to refuse.
    if (P > 0 && items > 0) system.policy = system.policy.value().with_parameters({own, {P}});
    const Shape run = last - first == items ? batch : Shape{last - first};
    std::vector<ArrayView> in;
    for (const ArrayView& all : call.arguments) {
      const Shape item(all.shape.begin() + std::min(rank, all.shape.rank()), all.shape.end());
      if (all.shape != batch + item) Status::invalid("the arguments' batch axes differ").raise();
      in.push_back({all.data + first * item.size(), run + item});
    }
    std::size_t k = 0;
    for (const Array& found : roll_out(call, system, in)) {
      const Shape item(found.shape.begin() + run.rank(), found.shape.end());
      if (first == 0) out.push_back(call.next_result(batch + item));
      std::copy(found.values.begin(), found.values.end(), out[k++] + first * item.size());
    }
    first = last;
  } while (first < items);
}

}  // namespace

void run(std::string_view words, const std::vector<Piece>& pieces,
         const std::vector<ArrayView>& arguments, const NextResult& next_result) {
  const Call call{words, pieces, arguments, next_result};
  call.has("propagate") ? propagate(call) : roll_out_each_policy(call);
}

}  // namespace gaussprop::hosts
