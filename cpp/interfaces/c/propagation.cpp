#include "boundary.hpp"
#include "gaussprop/propagate.hpp"

using namespace gaussprop;

struct gaussprop_workspace {
  Workspace work;
};

namespace {

/// Checks what both calls take, and then calls work(moments).
template <class Work>
gaussprop_status with_moments(const gaussprop_workspace* workspace, const double* mean,
                              const double* cov, const gaussprop_moments* moments,
                              gaussprop_error* error, Work work) {
  const gaussprop_moments out = moments ? *moments : gaussprop_moments{};
  return c::run({{"workspace", workspace},
                 {"mean", mean},
                 {"cov", cov},
                 {"moments", moments},
                 {"moments->mean", out.mean},
                 {"moments->cov", out.cov},
                 {"moments->cross_cov", out.cross_cov}},
                error, [&] { return work(MomentsView{out.mean, out.cov, out.cross_cov}); });
}

}  // namespace

gaussprop_status gaussprop_workspace_create(const gaussprop_model* model, unsigned flags,
                                            gaussprop_workspace** workspace,
                                            gaussprop_error* error) {
  return c::create(workspace, {{"model", model}}, error, [&] {
    const bool process = model->piece.recipe().process.has_value();
    c::require_flags(flags, GAUSSPROP_NO_NOISE | (process ? GAUSSPROP_NO_SHORTCUTS : 0));
    return Workspace(model->piece, {!(flags & GAUSSPROP_NO_NOISE), Cross::covariance,
                                    !(flags & GAUSSPROP_NO_SHORTCUTS)});
  });
}

gaussprop_status gaussprop_propagate(gaussprop_workspace* workspace, const double* mean,
                                     const double* cov, const gaussprop_moments* moments,
                                     gaussprop_error* error) {
  return with_moments(workspace, mean, cov, moments, error,
                      [&](MomentsView out) { return workspace->work.propagate(mean, cov, out); });
}

gaussprop_status gaussprop_propagate_with_jacobians(gaussprop_workspace* workspace,
                                                    const double* mean, const double* cov,
                                                    const gaussprop_moments* moments,
                                                    const gaussprop_jacobians* jacobians,
                                                    gaussprop_error* error) {
  return with_moments(workspace, mean, cov, moments, error, [&](MomentsView out) {
    const gaussprop_jacobians by = jacobians ? *jacobians : gaussprop_jacobians{};
    const Status given = c::check_given({{"jacobians", jacobians},
                                         {"jacobians->mean_wrt_mean", by.mean_wrt_mean},
                                         {"jacobians->mean_wrt_cov", by.mean_wrt_cov},
                                         {"jacobians->cov_wrt_mean", by.cov_wrt_mean},
                                         {"jacobians->cov_wrt_cov", by.cov_wrt_cov},
                                         {"jacobians->cross_cov_wrt_mean", by.cross_cov_wrt_mean},
                                         {"jacobians->cross_cov_wrt_cov", by.cross_cov_wrt_cov}});
    if (!given.ok()) return given;
    return workspace->work.jacobians(mean, cov, out,
                                     {{by.mean_wrt_mean, by.mean_wrt_cov},
                                      {by.cov_wrt_mean, by.cov_wrt_cov},
                                      {by.cross_cov_wrt_mean, by.cross_cov_wrt_cov}});
  });
}

void gaussprop_workspace_destroy(gaussprop_workspace* workspace) { delete workspace; }
