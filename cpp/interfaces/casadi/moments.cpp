#include "moments.hpp"

#include <dlfcn.h>

#include <list>
#include <mutex>
#include <stdexcept>

#include "gaussprop/gp_autodiff.hpp"
#include "target.hpp"

namespace gaussprop::casadi {
namespace {

/// Holds one workspace for each of the threads that have called at once.
class Moments final : public Target {
 public:
  Moments(const GaussianProcess& model, bool noise)
      : model_(model),
        noise_(noise),
        inputs_(idle_.emplace_back(model, noise).inputs()),
        outputs_(idle_.back().outputs()) {}

  long long inputs() const override { return inputs_; }
  long long outputs() const override { return outputs_; }

  void evaluate(const double* x, double* y) override { Loan(*this)->evaluate(x, y); }
  void jacobian(const double* x, double* out) override { Loan(*this)->jacobian(x, out); }
  void jacobian_change(const double* x, const double* direction, double* out) override {
    Loan(*this)->jacobian_change(x, direction, out);
  }

 private:
  class Loan {
   public:
    explicit Loan(Moments& owner) : owner_(owner) {
      const std::lock_guard<std::mutex> guard(owner.lock_);
      if (owner.idle_.empty()) owner.idle_.emplace_back(owner.model_, owner.noise_);
      held_.splice(held_.end(), owner.idle_, owner.idle_.begin());
    }
    ~Loan() {
      const std::lock_guard<std::mutex> guard(owner_.lock_);
      owner_.idle_.splice(owner_.idle_.begin(), held_);
    }
    FlatMoments* operator->() { return &held_.front(); }

   private:
    Moments& owner_;
    std::list<FlatMoments> held_;
  };

  GaussianProcess model_;
  bool noise_;
  std::mutex lock_;
  std::list<FlatMoments> idle_;
  Index inputs_, outputs_;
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
