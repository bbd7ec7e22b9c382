// evaluate MODEL QUERY RESULT: runs a saved model where there is no Python. The other two files are
// records of arrays too.

#include "gaussprop/piece_moments.hpp"
#include "gaussprop/piece_record.hpp"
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
    const PieceMoments moments =
        vjp(restore_piece(model), query.get("mean"), query.get("cov"), false, one, one, one);
    result.arrays = {{"mean", moments.mean},
                     {"cov", moments.cov},
                     {"cross_cov", moments.cross_cov},
                     {"wrt_mean", moments.wrt_mean},
                     {"wrt_cov", moments.wrt_cov}};
  }
  save(result, paths[3]);
}
