// evaluate MODEL QUERY RESULT: runs a saved model where there is no Python. The other two files are
// records of arrays too.

#include "gaussprop/piece_record.hpp"
#include "gaussprop/propagate.hpp"
#include "gaussprop/switching_record.hpp"

using namespace gaussprop;

int main(int count, char** paths) {
  if (count != 4) return 2;
  const Record model = load(paths[1]), query = load(paths[2]);
  Record result{"result", {}};
  if (model.kind == "switching_model") {
    InferenceSettings settings;
    if (query.kind == "mean_field") settings.method = InferenceMethod::mean_field;
    settings.tol = query.get("tol")[0];
    const Posterior posterior =
        restore_switching_model(model).infer({query.get("y"), query.find("stimulus")}, settings);
    result.arrays = {{"state_probs", posterior.state_probs},
                     {"activity_mean", posterior.activity_mean}};
  } else {
    const Array one(Shape{}, 1.0);
    const Piece piece = restore_piece(model);
    const Batch batch(piece, query.get("mean"), query.get("cov"));
    const Index D = piece.inputs(), E = piece.outputs();
    const auto room = [&](const char* name, const Shape& item) {
      return (result.arrays[name] = Array(batch.shape() + item)).data();
    };
    batch.vjp({false}, {one, one, one},
              {room("mean", {E}), room("cov", {E, E}), room("cross_cov", {D, E})},
              {room("wrt_mean", {D}), room("wrt_cov", {D, D})});
  }
  save(result, paths[3]);
}
