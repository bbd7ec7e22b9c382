#pragma once

namespace gaussprop {

/// Throws if the host wants the running call to stop (gaussprop/interrupt.hpp). It costs a look at
/// the clock, so long loops can call it every few microseconds, from any thread.
void check_interrupt();

}  // namespace gaussprop
