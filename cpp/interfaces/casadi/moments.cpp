#include "moments.hpp"

#include <dlfcn.h>

#include <stdexcept>

#include "gaussprop/flat_moments.hpp"
#include "target.hpp"

namespace gaussprop::casadi {
namespace {

class Moments final : public Target {
 public:
  Moments(const GaussianProcess& model, bool noise) : flat_(model, {noise}) {}

  long long inputs() const override { return flat_.inputs(); }
  long long outputs() const override { return flat_.outputs(); }

  void evaluate(const double* x, double* y) override { flat_.evaluate(x, y); }
  void jacobian(const double* x, double* out) override { flat_.jacobian(x, out); }
  void jacobian_change(const double* x, const double* direction, double* out) override {
    flat_.jacobian_change(x, direction, out);
  }

 private:
  FlatMoments flat_;
};

}  // namespace

void bind(const std::string& path, const GaussianProcess& model, bool noise,
          const std::function<void()>& load) {
  const auto close = [](void* handle) { dlclose(handle); };
  const std::unique_ptr<void, decltype(close)> library(dlopen(path.c_str(), RTLD_NOW | RTLD_LOCAL),
                                                       close);
  void* entry = library ? dlsym(library.get(), "gaussprop_bind") : nullptr;
  if (!entry) throw std::runtime_error(dlerror());
  reinterpret_cast<Bind*>(entry)(std::make_shared<Moments>(model, noise));
  load();
}

}  // namespace gaussprop::casadi
