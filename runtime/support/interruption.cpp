#include "runtime/support/interruption.h"

#include <utility>

#include "runtime/support/error.h"

namespace reprise {
namespace {

thread_local const StopTest* own_test = nullptr;

}  // namespace

Interruptible::Interruptible(const StopTest* test) : outer_(std::exchange(own_test, test)) {}
Interruptible::~Interruptible() { own_test = outer_; }
const StopTest* Interruptible::current() { return own_test; }

void check_interruption() {
  require(own_test == nullptr || !(*own_test)(), Status::kCancelled, "the work was cut short");
}

}  // namespace reprise
